// The pass before greedy that puts a finished allocation into a function. One that it leaves alone gets real greedy.
#pragma once

#include "Applier.h"
#include "Hazards.h"
#include "Host.h"

#include "llvm/CodeGen/MachineFunctionPass.h"

namespace regalloc_ml {

class ApplyPass : public MachineFunctionPass {
public:
  static inline char ID = 0;

  explicit ApplyPass(std::shared_ptr<Host> Link) : MachineFunctionPass(ID), Link(std::move(Link)) {}

  StringRef getPassName() const override { return "regalloc-ml apply"; }

  void getAnalysisUsage(AnalysisUsage &Usage) const override {
    Usage.addRequired<MachineBlockFrequencyInfoWrapperPass>();
    Usage.addRequired<SlotIndexesWrapperPass>();
    Usage.addRequired<LiveIntervalsWrapperPass>();
    Usage.addRequired<LiveDebugVariablesWrapperLegacy>();
    Usage.addRequired<LiveStacksWrapperLegacy>();
    Usage.addRequired<VirtRegMapWrapperLegacy>();
    Usage.addRequired<LiveRegMatrixWrapperLegacy>();
    Usage.setPreservesAll();
    MachineFunctionPass::getAnalysisUsage(Usage);
  }

  bool runOnMachineFunction(MachineFunction &MF) override {
    std::string Digest = Digester(MF).digest(getAnalysis<SlotIndexesWrapperPass>().getSI(),
                                             getAnalysis<MachineBlockFrequencyInfoWrapperPass>().getMBFI());
    Answer Given = findAnswer(MF, Digest);
    if (Given.Edits.empty())
      return false;
    std::string Cause = returnsTwiceUnnoticed(MF) ? ReturnsTwice.str() : apply(MF, Given);
    if (!Cause.empty())
      Link->reportUnserved(MF, Cause);
    return Cause.empty();
  }

protected:
  // Without edits, the function keeps LLVM's own allocation. `Digest` is the one that they must carry.
  struct Answer {
    std::string Digest, Edits;
  };

  virtual Answer findAnswer(const MachineFunction &MF, StringRef Digest) = 0;

  std::shared_ptr<Host> Link;

private:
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
    if (Editor.commit())
      return "";
    if (Host::folder())
      Link->ask(*MF.getFunction().getParent(), (Record(Tag::Lost) << MF.getName()).bytes());
    reportFatalUsageError("regalloc-ml: in the allocation of " + MF.getName() +
                          ", LLVM finds registers that interfere; `regalloc-ml cc` can leave that function to greedy");
  }
};

} // namespace regalloc_ml
