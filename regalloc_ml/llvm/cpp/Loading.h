// What every library of ours needs to be loaded by clang, llc and lld, and to find its place in the pipeline.
#pragma once

#include "llvm/CodeGen/MachineFunctionPass.h"
#include "llvm/CodeGen/TargetPassConfig.h"
#include "llvm/PassInfo.h"
#include "llvm/PassRegistry.h"
#include "llvm/Plugins/PassPlugin.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Target/RegisterTargetPassConfigCallback.h"
#include "llvm/Target/TargetMachine.h"

namespace regalloc_ml {
// What a library adds to the optimizer's pipeline. The back end's passes are added by static constructors.
inline void (*ExtendOptimizer)(llvm::PassBuilder &) = [](llvm::PassBuilder &) {};
} // namespace regalloc_ml

// `--load-pass-plugin` and `-fpass-plugin` insist on this entry point.
extern "C" __attribute__((visibility("default"))) llvm::PassPluginLibraryInfo llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "regalloc-ml", "1", regalloc_ml::ExtendOptimizer};
}

namespace regalloc_ml {
using namespace llvm;

// Another of our libraries may have declared it already.
template <typename Value> cl::Option *declareOption(StringRef Name) {
  return cl::getRegisteredOptions().lookup(Name) ?: new cl::opt<Value>(Name, cl::Hidden, cl::ZeroOrMore);
}

// ccache and lld's ThinLTO cache hash the options, so this one makes them tell policies apart. Nothing reads its value.
inline cl::Option *const Identity = declareOption<std::string>("regalloc-ml-identity");

// A pass of ours requires these analyses and preserves all. Naming its `Own` class gives it an ID of its own.
template <typename Own, typename... Required> class PluginPass : public MachineFunctionPass {
public:
  static inline char ID = 0;

  explicit PluginPass(StringRef Job) : MachineFunctionPass(ID), Name("regalloc-ml " + Job.str()) {}

  StringRef getPassName() const override { return Name; }

  void getAnalysisUsage(AnalysisUsage &Usage) const override {
    (Usage.addRequired<Required>(), ...);
    Usage.setPreservesAll();
    MachineFunctionPass::getAnalysisUsage(Usage);
  }

private:
  std::string Name;
};

inline void insertAfter(TargetPassConfig &Config, StringRef Name, Pass *Inserted) {
  const PassInfo *Info = PassRegistry::getPassRegistry()->getPassInfo(Name);
  if (!Info)
    reportFatalUsageError("regalloc-ml: this LLVM has no pass named " + Name);
  Config.insertPass(Info->getTypeInfo(), Inserted);
}

inline bool isModelled(const Triple &Target) {
  return is_contained({Triple::x86_64, Triple::aarch64, Triple::riscv64}, Target.getArch());
}

// The last pass that changes a function before the main run of greedy, unless it has AMX tiles.
inline StringRef lastPassBeforeGreedy(const Triple &Target) {
  return Target.isAArch64() ? "aarch64-post-coalescer-pass" : Target.isRISCV() ? "riscv-dead-defs" : "machine-scheduler";
}

} // namespace regalloc_ml
