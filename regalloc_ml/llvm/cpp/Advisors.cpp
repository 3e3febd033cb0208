// A library that carries a frozen policy's networks. LLVM's own ML advisors compute the features, and ask them.
//
// A stock LLVM has no model, and makes a runner only where its provider has none yet. So we give the providers ours.

#include "FinishedCode.h"
#include "Hazards.h"

#include "llvm/Analysis/MLModelRunner.h"
#include "llvm/CodeGen/RegAllocEvictionAdvisor.h"
#include "llvm/CodeGen/RegAllocPriorityAdvisor.h"
#include "llvm/IR/LegacyPassManager.h"

#include <cmath>

// Generated for each policy. A decision that it leaves to the heuristic has no function.
extern "C" {
extern int (*const regalloc_ml_evict)(const char *Observation);
extern float (*const regalloc_ml_priority)(const char *Observation);
// Each tensor's name and bytes, as in "mask:264,".
extern const char regalloc_ml_evict_signature[];
}

namespace regalloc_ml {
namespace {

// What the two advisors of a module share.
class Guard {
public:
  explicit Guard(TargetPassConfig &Config) : Check(addChecks(Config, Link)) {}

  // Both advisors ask at the start of each run of greedy, and a function may have two runs.
  bool admits(const MachineFunction &MF) {
    if (std::exchange(Current, &MF) == &MF && Number == MF.getFunctionNumber())
      return IsSafe;
    Number = MF.getFunctionNumber();
    StringRef Cause = whySpared(MF).empty() ? findHazard(MF) : whySpared(MF);
    if ((IsSafe = Cause.empty()))
      Check->watch(MF);
    else
      Link->reportUnserved(MF, Cause);
    ++Functions;
    Link->greet(*MF.getFunction().getParent());
    Allowance = 20'000 + 40 * int64_t(MF.getInstructionCount());
    return IsSafe;
  }

  void count(int &Decisions) {
    ++Decisions;
    if (--Allowance < 0)
      Check->abandon(*Current, "the model keeps greedy from ever finishing");
  }

  [[noreturn]] void failOnNaN() {
    std::string Cause;
    raw_string_ostream Stream(Cause);
    printEscapedString(Current->getName(), Stream);
    Link->fail(*Current->getFunction().getParent(), Cause + ": the model's output is NaN");
  }

  void report(const Module &Whole) {
    if (Host::folder() && Functions)
      Link->tell(Whole, (Record(Tag::Tally) << "evict\npriority" << Column{Functions, Evictions, Priorities}).bytes());
    Functions = 0;
  }

  int Evictions = 0, Priorities = 0;

private:
  std::shared_ptr<Host> Link = std::make_shared<Host>();
  std::shared_ptr<FinishedCode> Check;
  const MachineFunction *Current = nullptr;
  unsigned Number = 0;
  bool IsSafe = true;
  int Functions = 0;
  int64_t Allowance = 0;
};

// Its tensors lie in one buffer, as they do in an observation.
class Runner : public MLModelRunner {
protected:
  Runner(LLVMContext &Context, ArrayRef<TensorSpec> Tensors, Guard &Shared)
      : MLModelRunner(Context, Kind::Release, Tensors.size()), Shared(Shared) {
    for (const TensorSpec &Tensor : Tensors)
      Observation.resize(Observation.size() + Tensor.getTotalTensorBufferSize());
    char *Place = Observation.data();
    for (auto [Number, Tensor] : enumerate(Tensors))
      setUpBufferForTensor(Number, Tensor, std::exchange(Place, Place + Tensor.getTotalTensorBufferSize()));
  }

  std::vector<char> Observation;
  Guard &Shared;
};

struct EvictionRunner : Runner {
  EvictionRunner(LLVMContext &Context, ArrayRef<TensorSpec> Tensors, Guard &Shared) : Runner(Context, Tensors, Shared) {}

  void *evaluateUntyped() override {
    Shared.count(Shared.Evictions);
    if ((Choice = regalloc_ml_evict(Observation.data())) < 0)
      Shared.failOnNaN();
    return &Choice;
  }

  int64_t Choice = 0;
};

struct PriorityRunner : Runner {
  PriorityRunner(LLVMContext &Context, Guard &Shared)
      : Runner(Context,
               {TensorSpec::createSpec<int64_t>("li_size", {1}), TensorSpec::createSpec<int64_t>("stage", {1}),
                TensorSpec::createSpec<float>("weight", {1})},
               Shared) {}

  void *evaluateUntyped() override {
    Shared.count(Shared.Priorities);
    if (std::isnan(Priority = regalloc_ml_priority(Observation.data())))
      Shared.failOnNaN();
    return &Priority;
  }

  float Priority = 0;
};

// LLVM keeps its release-mode providers private. These mirror their fields in LLVM 22.
struct EvictionFields : RegAllocEvictionAdvisorProvider {
  std::vector<TensorSpec> Tensors;
  std::unique_ptr<MLModelRunner> Model;
};

struct PriorityFields : RegAllocPriorityAdvisorProvider {
  std::unique_ptr<MLModelRunner> Model;
};

static_assert(LLVM_VERSION_MAJOR == 22, "compare the fields above with this LLVM's");

void requireKnownLayout(bool IsKnown) {
  if (!IsKnown)
    reportFatalUsageError("regalloc-ml: this LLVM's ML advisors are not laid out as LLVM 22's are; "
                          "use `regalloc-ml cc --route apply`");
}

class EvictionProvider : public RegAllocEvictionAdvisorProvider {
public:
  EvictionProvider(LLVMContext &Context, Guard &Shared)
      : RegAllocEvictionAdvisorProvider(AdvisorMode::Release, Context), Shared(Shared),
        Learned(createReleaseModeAdvisorProvider(Context)) {
    auto &Fields = static_cast<EvictionFields &>(*Learned);
    StringRef Expected = regalloc_ml_evict_signature;
    // The count comes first: if it is right, this is a list of tensors and may be read.
    requireKnownLayout(Fields.Tensors.size() == Expected.count(',') && !Fields.Model);
    std::string Signature;
    for (const TensorSpec &Tensor : Fields.Tensors)
      Signature += Tensor.name() + ":" + std::to_string(Tensor.getTotalTensorBufferSize()) + ",";
    requireKnownLayout(Signature == Expected);
    Fields.Model = std::make_unique<EvictionRunner>(Context, Fields.Tensors, Shared);
  }

  std::unique_ptr<RegAllocEvictionAdvisor> getAdvisor(const MachineFunction &MF, const RAGreedy &Greedy,
                                                      MachineBlockFrequencyInfo *Frequencies,
                                                      MachineLoopInfo *Loops) override {
    if (Shared.admits(MF))
      return Learned->getAdvisor(MF, Greedy, Frequencies, Loops);
    return std::make_unique<DefaultEvictionAdvisor>(MF, Greedy);
  }

private:
  Guard &Shared;
  std::unique_ptr<RegAllocEvictionAdvisorProvider> Learned;
};

class PriorityProvider : public RegAllocPriorityAdvisorProvider {
public:
  PriorityProvider(LLVMContext &Context, Guard &Shared)
      : RegAllocPriorityAdvisorProvider(AdvisorMode::Release), Shared(Shared),
        Learned(createReleaseModePriorityAdvisorProvider()) {
    auto &Fields = static_cast<PriorityFields &>(*Learned);
    requireKnownLayout(!Fields.Model);
    Fields.Model = std::make_unique<PriorityRunner>(Context, Shared);
  }

  std::unique_ptr<RegAllocPriorityAdvisor> getAdvisor(const MachineFunction &MF, const RAGreedy &Greedy,
                                                      SlotIndexes &Indexes) override {
    if (Shared.admits(MF))
      return Learned->getAdvisor(MF, Greedy, Indexes);
    return std::make_unique<DefaultPriorityAdvisor>(MF, Greedy, &Indexes);
  }

private:
  Guard &Shared;
  std::unique_ptr<RegAllocPriorityAdvisorProvider> Learned;
};

// Added before greedy asks for the analysis, it stands in for LLVM's own.
template <typename Analysis, typename OwnProvider> class AdvisorAnalysis : public Analysis {
public:
  explicit AdvisorAnalysis(std::shared_ptr<Guard> Shared)
      : Analysis(Analysis::AdvisorMode::Release), Shared(std::move(Shared)) {}

  bool doInitialization(Module &Whole) override {
    this->Provider = std::make_unique<OwnProvider>(Whole.getContext(), *Shared);
    return false;
  }

  bool doFinalization(Module &Whole) override {
    Shared->report(Whole);
    return false;
  }

private:
  std::shared_ptr<Guard> Shared;
};

RegisterTargetPassConfigCallback Registration([](TargetMachine &Machine, PassManagerBase &Passes, TargetPassConfig *Config) {
  if (Machine.getOptLevel() == CodeGenOptLevel::None)
    return;
  auto Shared = std::make_shared<Guard>(*Config);
  if (regalloc_ml_evict)
    Passes.add(new AdvisorAnalysis<RegAllocEvictionAdvisorAnalysisLegacy, EvictionProvider>(Shared));
  if (regalloc_ml_priority)
    Passes.add(new AdvisorAnalysis<RegAllocPriorityAdvisorAnalysisLegacy, PriorityProvider>(Shared));
});

} // namespace
} // namespace regalloc_ml
