// The pass before greedy that puts a finished allocation into a function. One that it leaves alone gets real greedy.
#pragma once

#include "Applier.h"
#include "FinishedCode.h"
#include "Hazards.h"

namespace regalloc_ml {

class ApplyPass : public PluginPass<ApplyPass, MachineBlockFrequencyInfoWrapperPass, SlotIndexesWrapperPass,
                                    LiveIntervalsWrapperPass, LiveDebugVariablesWrapperLegacy, LiveStacksWrapperLegacy,
                                    VirtRegMapWrapperLegacy, LiveRegMatrixWrapperLegacy> {
public:
  ApplyPass(std::shared_ptr<Host> Link, TargetPassConfig &Config)
      : PluginPass("apply"), Link(Link), Check(addChecks(Config, Link)) {}

  bool runOnMachineFunction(MachineFunction &MF) override {
    ++Functions;
    Link->greet(*MF.getFunction().getParent());
    std::string Digest = Digester(MF).digest(getAnalysis<SlotIndexesWrapperPass>().getSI(),
                                             getAnalysis<MachineBlockFrequencyInfoWrapperPass>().getMBFI());
    Answer Given = findAnswer(MF, Digest);
    if (Given.Edits.empty())
      return false;
    if (StringRef Cause = whySpared(MF).empty() ? whyUncheckable(MF) : whySpared(MF); !Cause.empty()) {
      Link->reportUnserved(MF, Cause);
      return false;
    }
    return use(MF, Given);
  }

  bool doFinalization(Module &Whole) override {
    if (Host::folder() && Functions)
      Link->tell(Whole, (Record(Tag::Tally) << "" << Column{Functions}).bytes());
    return false;
  }

protected:
  // Without edits, the function keeps LLVM's own allocation. `Digest` is the one that they must carry.
  struct Answer {
    std::string Digest, Edits;
    // `FinalWeights`, if the allocation must first beat LLVM's own under them.
    std::string Weights;
  };

  virtual Answer findAnswer(const MachineFunction &MF, StringRef Digest) = 0;

  // True if the function has changed.
  virtual bool use(MachineFunction &MF, const Answer &Given) {
    std::string Cause = apply(MF, Given);
    if (!Cause.empty() && Link->isOnTrial())
      Check->abandon(MF, Cause);
    if (!Cause.empty())
      Link->reportUnserved(MF, Cause);
    return Cause.empty();
  }

  std::shared_ptr<Host> Link;
  std::shared_ptr<FinishedCode> Check;
  int Functions = 0;

private:
  // Why it could not be applied, or an empty text.
  std::string apply(MachineFunction &MF, const Answer &Given) {
    std::optional<Edits> List = Edits::parse(Given.Edits);
    if (!List || List->Digest != Given.Digest)
      return "its edit list is damaged";
    AllocatorState State{getAnalysis<LiveIntervalsWrapperPass>().getLIS(), getAnalysis<VirtRegMapWrapperLegacy>().getVRM(),
                         getAnalysis<LiveRegMatrixWrapperLegacy>().getLRM(), getAnalysis<LiveStacksWrapperLegacy>().getLS(),
                         getAnalysis<LiveDebugVariablesWrapperLegacy>().getLDV()};
    Applier Editor(MF, State, *List);
    if (std::string Cause = Editor.prepare(); !Cause.empty())
      return Cause;
    if (!Editor.commit())
      Check->abandon(MF, "LLVM finds registers that interfere in the policy's allocation");
    Check->watch(MF);
    return "";
  }
};

} // namespace regalloc_ml
