// Two passes for a stock llc or clang: one writes each function as greedy receives it, the other LLVM's score
// after the rewrite. They append to the file that REGALLOC_ML_CAPTURE names. With REGALLOC_ML_SCORE_ONLY set,
// only the scores are written.
//
// Asking the target about folds changes the function, so the first pass works in a forked child, and the
// compiler's own output stays what it would be without the plugin.

#include "Function.h"
#include "Refusal.h"
#include "RegisterFile.h"

#include "llvm/CodeGen/MachineFunctionPass.h"
#include "llvm/CodeGen/TargetPassConfig.h"
#include "llvm/InitializePasses.h"
#include "llvm/PassRegistry.h"
#include "llvm/Target/RegisterTargetPassConfigCallback.h"

#include <cerrno>
#include <csignal>
#include <cstring>
#include <sys/wait.h>
#include <unistd.h>

namespace regalloc_ml {
namespace {

const char *outputPath() { return std::getenv("REGALLOC_ML_CAPTURE"); }

void write(const MachineFunction &MF, const Record &Out) {
  if (!Out.appendTo(outputPath()))
    MF.getFunction().getContext().emitError(Twine("regalloc-ml cannot write its capture: ") + std::strerror(errno));
}

bool usesClass(const MachineFunction &MF, function_ref<bool(StringRef)> Matches) {
  const MachineRegisterInfo &MRI = MF.getRegInfo();
  for (unsigned Index = 0; Index < MRI.getNumVirtRegs(); ++Index) {
    Register Reg = Register::index2VirtReg(Index);
    if (!MRI.reg_nodbg_empty(Reg) && Matches(MRI.getTargetRegisterInfo()->getRegClassName(MRI.getRegClass(Reg))))
      return true;
  }
  return false;
}

// x86 allocates AMX tiles, and RISC-V its vectors, in a greedy run of their own before the main one.
bool needsEarlierRun(const MachineFunction &MF) {
  const Triple &Target = MF.getTarget().getTargetTriple();
  return usesClass(MF, [&](StringRef Name) {
    return Target.isX86() ? Name.starts_with("TILE") : Target.isRISCV() && Name.starts_with("V");
  });
}

// What the two instances of the capture pass share.
struct ModuleState {
  std::map<std::vector<uintptr_t>, int> RegisterFiles;
  bool HasEarlierRun = false;
  // llc was given machine code, which unlike the compiler's own may break the rules.
  bool IsMachineInput = false;
  VariablesByRegister Variables;
};

enum class Place { AfterScheduler, AfterEarlierRun, Only };

class CapturePass : public MachineFunctionPass {
public:
  static char ID;

  CapturePass(Place Where, std::shared_ptr<ModuleState> State) : MachineFunctionPass(ID), Where(Where), State(State) {}

  StringRef getPassName() const override { return "regalloc-ml capture"; }

  void getAnalysisUsage(AnalysisUsage &Usage) const override {
    Usage.addRequired<LiveIntervalsWrapperPass>();
    Usage.addRequired<MachineBlockFrequencyInfoWrapperPass>();
    Usage.addRequired<MachineLoopInfoWrapperPass>();
    Usage.addRequired<MachineDominatorTreeWrapperPass>();
    Usage.setPreservesAll();
    MachineFunctionPass::getAnalysisUsage(Usage);
  }

  bool runOnMachineFunction(MachineFunction &MF) override {
    if (Where == Place::AfterScheduler)
      State->HasEarlierRun = needsEarlierRun(MF);
    if (Where != Place::AfterEarlierRun)
      State->Variables = VariableFinder(MF).find();
    if (isLastBeforeMainRun(MF))
      capture(MF);
    return false;
  }

private:
  bool isLastBeforeMainRun(const MachineFunction &MF) const {
    bool ComesLater = State->HasEarlierRun || MF.getTarget().getTargetTriple().isRISCV();
    return Where == Place::Only || (Where == Place::AfterEarlierRun) == ComesLater;
  }

  void capture(MachineFunction &MF) {
    if (hasBundles(MF))
      return write(MF, describeRefusal(MF, "it has instruction bundles before register allocation"));
    auto [Entry, IsNew] = State->RegisterFiles.try_emplace(registerFileKey(MF), State->RegisterFiles.size());
    if (IsNew)
      inChild(MF, [&](const RegisterClassInfo &Classes) { return describeRegisterFile(MF, Classes).appendTo(outputPath()); });
    int Number = Entry->second;
    inChild(MF, [&](const RegisterClassInfo &Classes) { return writeFunction(MF, Classes, Number); });
  }

  // `Write` returns false, with errno set, if it could not write.
  void inChild(MachineFunction &MF, function_ref<bool(const RegisterClassInfo &)> Write) {
    pid_t Child = fork();
    if (Child == 0) {
      // The compiler's own handlers would delete its output file.
      for (int Signal : {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGABRT, SIGFPE})
        std::signal(Signal, SIG_DFL);
      remove_fatal_error_handler();
      install_fatal_error_handler(
          [](void *Function, const char *Reason, bool) {
            _exit(describeRefusal(*static_cast<MachineFunction *>(Function), Reason).appendTo(outputPath()) ? 0 : errno);
          },
          &MF);
      // Greedy does this first, and it can reserve more than instruction selection did.
      MF.getRegInfo().freezeReservedRegs();
      RegisterClassInfo Classes;
      Classes.runOnMachineFunction(MF);
      _exit(Write(Classes) ? 0 : errno);
    }
    int Status = 0;
    while (Child > 0 && waitpid(Child, &Status, 0) < 0 && errno == EINTR) {
    }
    if (Child < 0 || (WIFEXITED(Status) && WEXITSTATUS(Status)))
      MF.getFunction().getContext().emitError("regalloc-ml cannot capture " + MF.getName() + ": " +
                                              std::strerror(Child < 0 ? errno : WEXITSTATUS(Status)));
    else if (WIFSIGNALED(Status))
      write(MF, describeRefusal(MF, std::string("the probe ended with: ") + strsignal(WTERMSIG(Status))));
  }

  bool writeFunction(MachineFunction &MF, const RegisterClassInfo &Classes, int RegisterFile) {
    if (std::string Cause = State->IsMachineInput ? findMalformation(MF) : ""; !Cause.empty())
      return describeRefusal(MF, Cause).appendTo(outputPath());
    auto *Map = MF.getTarget().getTargetTriple().isX86() ? getAnalysisIfAvailable<VirtRegMapWrapperLegacy>() : nullptr;
    Analyses Known{getAnalysis<LiveIntervalsWrapperPass>().getLIS(),
                   getAnalysis<MachineBlockFrequencyInfoWrapperPass>().getMBFI(),
                   getAnalysis<MachineLoopInfoWrapperPass>().getLI(),
                   getAnalysis<MachineDominatorTreeWrapperPass>().getDomTree(), Map ? &Map->getVRM() : nullptr};
    FunctionDescriber Describer(MF, Known, Classes);
    // Nothing is written until all is described, so that a crash leaves no part of the function.
    std::vector<Record> Records{Describer.describe(RegisterFile, State->HasEarlierRun)};
    if (MF.getFunction().getSubprogram())
      Records.push_back(Describer.describeSource(State->Variables));
    return all_of(Records, [](const Record &Out) { return Out.appendTo(outputPath()); });
  }

  Place Where;
  std::shared_ptr<ModuleState> State;
};

class ScorePass : public MachineFunctionPass {
public:
  static char ID;

  ScorePass() : MachineFunctionPass(ID) {}

  StringRef getPassName() const override { return "regalloc-ml score"; }

  void getAnalysisUsage(AnalysisUsage &Usage) const override {
    Usage.addRequired<MachineBlockFrequencyInfoWrapperPass>();
    Usage.setPreservesAll();
    MachineFunctionPass::getAnalysisUsage(Usage);
  }

  bool runOnMachineFunction(MachineFunction &MF) override {
    write(MF, describeScore(MF, getAnalysis<MachineBlockFrequencyInfoWrapperPass>().getMBFI()));
    return false;
  }
};

char CapturePass::ID = 0;
char ScorePass::ID = 0;

void insertAfter(TargetPassConfig &Config, StringRef Name, Pass *Inserted) {
  const PassInfo *Info = PassRegistry::getPassRegistry()->getPassInfo(Name);
  if (!Info)
    reportFatalUsageError("regalloc-ml: this LLVM has no pass named " + Name);
  Config.insertPass(Info->getTypeInfo(), Inserted);
}

RegisterTargetPassConfigCallback Registration([](TargetMachine &Machine, PassManagerBase &, TargetPassConfig *Config) {
  if (!outputPath() || Machine.getOptLevel() == CodeGenOptLevel::None)
    return;
  Triple::ArchType Arch = Machine.getTargetTriple().getArch();
  if (Arch != Triple::x86_64 && Arch != Triple::aarch64 && Arch != Triple::riscv64)
    reportFatalUsageError("regalloc-ml captures x86-64, AArch64 and RISC-V 64, not " + Triple::getArchTypeName(Arch));
  if (StringRef Cause = refusedOption(); !Cause.empty())
    reportFatalUsageError("regalloc-ml: " + Cause);
  initializeRegAllocScoringPass(*PassRegistry::getPassRegistry());
  insertAfter(*Config, "regallocscoringpass", new ScorePass());
  if (std::getenv("REGALLOC_ML_SCORE_ONLY"))
    return;
  auto State = std::make_shared<ModuleState>();
  State->IsMachineInput = TargetPassConfig::hasLimitedCodeGenPipeline();
  if (Arch == Triple::aarch64)
    return insertAfter(*Config, "aarch64-post-coalescer-pass", new CapturePass(Place::Only, State));
  insertAfter(*Config, "machine-scheduler", new CapturePass(Place::AfterScheduler, State));
  insertAfter(*Config, Arch == Triple::x86_64 ? "x86-tile-config" : "riscv-dead-defs",
              new CapturePass(Place::AfterEarlierRun, State));
});

} // namespace
} // namespace regalloc_ml
