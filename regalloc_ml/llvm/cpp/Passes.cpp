// The library that regalloc-ml itself loads into a stock llc, clang or lld. REGALLOC_ML_PASSES chooses among:
//
//   capture   describe each function as greedy receives it
//   discard   with capture: the compiler's own output is not wanted
//   apply     ask the host for the function's allocation, and apply it, if need be after a trial; check the finished code
//   score     LLVM's score after the rewrite
//   work      the final work of the finished machine code
//
// The default is "capture,score". Host.h says where the records go.

#include "ApplyPass.h"
#include "CapturePass.h"
#include "Loading.h"
#include "Trial.h"

#include "llvm/InitializePasses.h"

namespace regalloc_ml {
namespace {

class HostedApplyPass : public ApplyPass {
public:
  HostedApplyPass(std::shared_ptr<Host> Link, TargetPassConfig &Config, std::shared_ptr<Trials> Running)
      : ApplyPass(std::move(Link), Config), Running(std::move(Running)) {}

private:
  Answer findAnswer(const MachineFunction &MF, StringRef Digest) override {
    std::string Reply = Link->ask(*MF.getFunction().getParent(), (Record(Tag::Request) << MF.getName() << Digest).bytes());
    ColumnReader In(Reply);
    return {In.text().str(), In.text().str(), In.text().str()};
  }

  bool use(MachineFunction &MF, const Answer &Given) override {
    Work Weights;
    if (Given.Weights.size() != sizeof Weights)
      return ApplyPass::use(MF, Given);
    std::memcpy(&Weights, Given.Weights.data(), sizeof Weights);
    Trials::Role Own = Running->begin(*Link);
    if (Own == Trials::Role::Candidate)
      if (std::string Cause = apply(MF, Given); !Cause.empty())
        reportFatalUsageError(Twine(Cause));
    if (Own != Trials::Role::Parent)
      return Own == Trials::Role::Candidate;
    Expected<bool> IsBetter = Running->judge(Weights);
    if (!IsBetter)
      Link->reportUnserved(MF, "its final work could not be priced: " + toString(IsBetter.takeError()));
    return IsBetter && *IsBetter && ApplyPass::use(MF, Given);
  }

  std::shared_ptr<Trials> Running;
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
  return is_contained(split(std::getenv("REGALLOC_ML_PASSES") ?: "capture,score", ','), Name);
}

void addCapture(TargetPassConfig &Config, const Triple &Target, std::shared_ptr<Host> Link) {
  if (StringRef Cause = refusedOption(); !Cause.empty())
    reportFatalUsageError("regalloc-ml: " + Cause);
  auto State = std::make_shared<ModuleState>();
  State->Link = std::move(Link);
  State->IsMachineInput = TargetPassConfig::hasLimitedCodeGenPipeline();
  State->IsDisposable = isWanted("discard");
  if (Target.isAArch64())
    return insertAfter(Config, lastPassBeforeGreedy(Target), new CapturePass(Place::Only, State));
  insertAfter(Config, "machine-scheduler", new CapturePass(Place::AfterScheduler, State));
  insertAfter(Config, Target.isX86() ? "x86-tile-config" : lastPassBeforeGreedy(Target),
              new CapturePass(Place::AfterEarlierRun, State));
}

RegisterTargetPassConfigCallback Registration([](TargetMachine &Machine, PassManagerBase &, TargetPassConfig *Config) {
  if (Identity->getNumOccurrences() && !Host::folder())
    reportFatalUsageError("regalloc-ml: the compiler does not see the environment that `regalloc-ml cc` gave it");
  if (!(Host::folder() || Host::file()) || Machine.getOptLevel() == CodeGenOptLevel::None)
    return;
  const Triple &Target = Machine.getTargetTriple();
  if (!isModelled(Target))
    reportFatalUsageError("regalloc-ml captures x86-64, AArch64 and RISC-V 64, not " +
                          Triple::getArchTypeName(Target.getArch()));
  auto Link = std::make_shared<Host>();
  if (isWanted("capture"))
    addCapture(*Config, Target, Link);
  if (isWanted("apply")) {
    auto Running = std::make_shared<Trials>();
    insertAfter(*Config, lastPassBeforeGreedy(Target), new HostedApplyPass(Link, *Config, Running));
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
