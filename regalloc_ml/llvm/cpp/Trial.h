// Find out whether an allocation really beats LLVM's own, by finishing the function both ways.
//
// A child runs greedy. The compiler itself takes the candidate, so that trying it, checking it and keeping it are one run
// of the late passes; if it loses or fails the check, the child goes on instead. Where the child could not, as among the
// linker's threads, a second child tries the candidate first. The verdict is the same either way.
#pragma once

#include "Child.h"
#include "Loading.h"
#include "Size.h"
#include "Standby.h"
#include "Work.h"

#include "llvm/CodeGen/LazyMachineBlockFrequencyInfo.h"
#include "llvm/IR/LLVMRemarkStreamer.h"

namespace regalloc_ml {

// What `CostModel.final_weights` gives.
struct FinalWeights : Work {
  double Bytes = 0;
};

struct TrialResult {
  Work Done;
  double Size = 0;

  double cost(const FinalWeights &Weights) const {
    return Weights.Instructions * Done.Instructions + Weights.Reads * Done.Reads + Weights.Writes * Done.Writes +
           Weights.Bytes * Size;
  }

  // Whether it costs less and, where size matters, is no larger. Sums in another order differ in their last bits.
  bool beats(const TrialResult &Other, const FinalWeights &Weights) const {
    return cost(Weights) < Other.cost(Weights) * (1 - 1e-9) && Size <= Other.Size;
  }

  StringRef bytes() const { return {reinterpret_cast<const char *>(this), sizeof *this}; }

  static TrialResult of(StringRef Bytes) {
    TrialResult Result;
    std::memcpy(&Result, Bytes.data(), sizeof Result);
    return Result;
  }
};

class Trials {
public:
  explicit Trials(std::shared_ptr<Host> Link) : Link(std::move(Link)) {}

  // Whether this process is to apply the candidate. Each that is on trial then runs on, and comes to `finish`.
  bool begin(const MachineFunction &MF, const FinalWeights &Prices) {
    Weights = Prices;
    if (Standby::isPossible(MF.getFunction().getContext()))
      return !Greedy.emplace(*Link).isInside();
    for (bool IsCandidate : {false, true})
      if (Children.emplace_back().isInside()) {
        // The parent will give the same warnings, remarks and records.
        dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
        MF.getFunction().getContext().setLLVMRemarkStreamer(nullptr);
        Link->hold();
        return IsCandidate;
      }
    Expected<std::string> Greedys = Children[0].wait(), Candidates = Children[1].wait();
    Children.clear();
    if (Greedys && Candidates)
      return TrialResult::of(*Candidates).beats(TrialResult::of(*Greedys), Weights);
    Link->reportUnserved(MF, toString(joinErrors(Greedys.takeError(), Candidates.takeError())));
    return false;
  }

  bool isRunning() const { return Greedy || !Children.empty(); }

  void finish(const MachineFunction &MF, const MachineBlockFrequencyInfo &Frequencies) {
    bool SizeMatters = Weights.Bytes || MF.getFunction().hasOptSize();
    TrialResult Own{countWork(MF, Frequencies), SizeMatters ? double(codeSize(MF)) : 0};
    if (!Greedy)
      Children.back().reply(Own.bytes());
    if (Greedy->isInside()) {
      if (std::string Cause = Greedy->report(Own.bytes()); !Cause.empty())
        Link->reportUnserved(MF, Cause);
    } else if (Own.beats(TrialResult::of(Greedy->hear()), Weights)) {
      Greedy->goOn();
    } else {
      Greedy->yield("");
    }
    Greedy.reset();
  }

private:
  std::shared_ptr<Host> Link;
  FinalWeights Weights;
  std::optional<Standby> Greedy;
  SmallVector<Child, 2> Children;
};

// Where the trials end.
class TrialPass : public PluginPass<TrialPass, LazyMachineBlockFrequencyInfoPass> {
public:
  explicit TrialPass(std::shared_ptr<Trials> Running) : PluginPass("trial"), Running(std::move(Running)) {}

  bool runOnMachineFunction(MachineFunction &MF) override {
    if (Running->isRunning())
      Running->finish(MF, getAnalysis<LazyMachineBlockFrequencyInfoPass>().getBFI());
    return false;
  }

private:
  std::shared_ptr<Trials> Running;
};

} // namespace regalloc_ml
