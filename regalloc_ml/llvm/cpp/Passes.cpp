// The library that regalloc-ml itself loads into a stock llc, clang or lld. REGALLOC_ML_PASSES chooses among:
//
//   capture   describe each function as greedy receives it
//   fork      with capture: do so in a child, whose crash loses only that function
//   apply     ask the host for the function's allocation, and apply it, if need be after a trial; check the finished code
//   score     LLVM's score after the rewrite
//   work      the final work of the finished machine code
//
// The default is "capture,score". Host.h says where the records go.
//
// Linked with a policy, it is that policy's plugin instead. It then captures and applies, and asks a resident host.

#include "ApplyPass.h"
#include "CapturePass.h"
#include "Loading.h"
#include "Resident.h"
#include "Trial.h"

#include "llvm/InitializePasses.h"

extern "C" __attribute__((weak, visibility("hidden"))) const char regalloc_ml_policy[];
extern "C" __attribute__((weak, visibility("hidden"))) const size_t regalloc_ml_policy_size;

namespace regalloc_ml {
namespace {

class HostedApplyPass : public ApplyPass {
public:
  HostedApplyPass(std::shared_ptr<Host> Link, TargetPassConfig &Config, std::shared_ptr<ModuleState> Captured,
                  std::shared_ptr<Trials> Running)
      : ApplyPass(Link, Config), Captured(std::move(Captured)), Running(std::move(Running)) {
    if (regalloc_ml_policy)
      Policy.emplace(StringRef(regalloc_ml_policy, regalloc_ml_policy_size), Link);
  }

private:
  Answer findAnswer(const MachineFunction &MF, StringRef Digest) override {
    if (Running->isFollower())
      return {Digest.str(), Running->follow(Digest).str()};
    const Module &Whole = *MF.getFunction().getParent();
    std::string Request = (Record(Tag::Request) << MF.getName() << Digest << Captured->Description).bytes();
    std::string Reply = Policy ? Policy->ask(Whole, Request) : Link->ask(Whole, Request);
    ColumnReader In(Reply);
    Answer Given{In.text().str(), In.text().str(), In.text().str()};
    if (StringRef Cause = In.text(); !Cause.empty())
      Link->reportUnserved(MF, Cause);
    return Given;
  }

  bool use(MachineFunction &MF, const Answer &Given) override {
    if (Given.Weights.size() != sizeof(FinalWeights))
      return ApplyPass::use(MF, Given);
    if (!Check->AllowsTrials)
      Link->reportUnserved(MF, "its final work cannot be priced, since the passes do not finish one function at a time");
    bool Applies = Check->AllowsTrials && Running->begin(MF, Given.Digest, Given.Edits, Given.Weights);
    Captured->IsUnwanted = Running->isFollower();
    return Applies && ApplyPass::use(MF, Given);
  }

  std::shared_ptr<ModuleState> Captured;
  std::shared_ptr<Trials> Running;
  std::optional<Resident> Policy;
};

template <Record (*Describe)(const MachineFunction &, const MachineBlockFrequencyInfo &)>
class PricePass : public PluginPass<PricePass<Describe>, MachineBlockFrequencyInfoWrapperPass> {
public:
  explicit PricePass(std::shared_ptr<Host> Link) : PricePass::PluginPass("price"), Link(std::move(Link)) {}

  bool runOnMachineFunction(MachineFunction &MF) override {
    Link->tell(*MF.getFunction().getParent(),
               Describe(MF, this->template getAnalysis<MachineBlockFrequencyInfoWrapperPass>().getMBFI()).bytes());
    return false;
  }

private:
  std::shared_ptr<Host> Link;
};

bool isWanted(StringRef Name) {
  StringRef Passes = regalloc_ml_policy ? "capture,apply" : std::getenv("REGALLOC_ML_PASSES") ?: "capture,score";
  return is_contained(split(Passes, ','), Name);
}

void addCapture(TargetPassConfig &Config, const Triple &Target, std::shared_ptr<ModuleState> State) {
  if (StringRef Cause = refusedOption(); !Cause.empty())
    refuse(Cause);
  State->IsMachineInput = TargetPassConfig::hasLimitedCodeGenPipeline();
  State->AlwaysForks = isWanted("fork");
  if (Target.isAArch64())
    return insertAfter(Config, lastPassBeforeGreedy(Target), new CapturePass(Place::Only, State));
  insertAfter(Config, "machine-scheduler", new CapturePass(Place::AfterScheduler, State));
  insertAfter(Config, Target.isX86() ? "x86-tile-config" : lastPassBeforeGreedy(Target),
              new CapturePass(Place::AfterEarlierRun, State));
}

RegisterTargetPassConfigCallback Registration([](TargetMachine &Machine, PassManagerBase &, TargetPassConfig *Config) {
  if (!regalloc_ml_policy && Identity->getNumOccurrences() && !Host::folder())
    reportFatalUsageError("regalloc-ml: the compiler does not see the environment that `regalloc-ml cc` gave it");
  if (!(regalloc_ml_policy || Host::folder() || Host::file()) || Machine.getOptLevel() == CodeGenOptLevel::None)
    return;
  const Triple &Target = Machine.getTargetTriple();
  // As with a plan's plugin, a build may have parts for other targets.
  if (!isModelled(Target) && regalloc_ml_policy) {
    errs() << ("regalloc-ml: note: the policy has no effect on code for " + Target.getArchName() + "\n").str();
    return;
  }
  if (!isModelled(Target))
    reportFatalUsageError("regalloc-ml captures x86-64, AArch64 and RISC-V 64, not " +
                          Triple::getArchTypeName(Target.getArch()));
  auto Link = std::make_shared<Host>();
  auto Captured = std::make_shared<ModuleState>();
  Captured->Link = isWanted("apply") ? nullptr : Link;
  if (isWanted("capture"))
    addCapture(*Config, Target, Captured);
  if (isWanted("apply")) {
    auto Running = std::make_shared<Trials>(Link);
    insertAfter(*Config, lastPassBeforeGreedy(Target), new HostedApplyPass(Link, *Config, Captured, Running));
    insertAfter(*Config, "stack-protector", new FollowPass(Running));
    insertAfter(*Config, "livedebugvalues", new TrialPass(Running));
  }
  if (isWanted("score")) {
    initializeRegAllocScoringPass(*PassRegistry::getPassRegistry());
    insertAfter(*Config, "regallocscoringpass", new PricePass<describeScore>(Link));
  }
  if (isWanted("work"))
    insertAfter(*Config, "livedebugvalues", new PricePass<describeWork>(Link));
});

} // namespace
} // namespace regalloc_ml
