// Find out whether an allocation really beats LLVM's own, by finishing the function both ways.
//
// A standby runs greedy. The compiler itself takes the candidate, so that trying it, checking it and keeping it are one
// run of the late passes; if it loses or fails the check, the standby goes on instead. Where that cannot be, as among the
// linker's threads, or where a fork for each function takes too long, followers try both. The verdict is the same.
#pragma once

#include "Followers.h"
#include "Loading.h"
#include "Size.h"
#include "Standby.h"
#include "Work.h"

#include "llvm/CodeGen/LazyMachineBlockFrequencyInfo.h"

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

  // Whether this process is to apply the candidate, `Edits`. Each that is on trial then runs on, and comes to `finish`.
  bool begin(const MachineFunction &MF, StringRef Digest, StringRef Edits, StringRef Prices) {
    std::memcpy(&Weights, Prices.data(), sizeof Weights);
    if (!IsLarge)
      IsLarge = privateMegabytes() > MostMegabytes;
    if (!HasFollowers && !*IsLarge && Standby::isPossible(MF.getFunction().getContext()))
      return !Greedy.emplace(*Link).isInside();
    HasFollowers = true;
    Both.lead(MF, Digest, (Prices + Edits).str());
    if (Both.isInside()) {
      Link->hold();
      return Both.isCandidate();
    }
    auto Reports = Both.hear();
    if (Reports)
      return TrialResult::of((*Reports)[1]).beats(TrialResult::of((*Reports)[0]), Weights);
    Link->reportUnserved(MF, toString(Reports.takeError()));
    return false;
  }

  bool isFollower() const { return Both.isInside(); }

  void meet(Function &F) { Both.meet(F); }

  // A follower's edits for the function that it has come to. Greedy's has none.
  StringRef follow(StringRef Digest) {
    StringRef Order = Both.arrive(Digest);
    std::memcpy(&Weights, Order.data(), sizeof Weights);
    return Both.isCandidate() ? Order.drop_front(sizeof Weights) : "";
  }

  bool isRunning() const { return Greedy || isFollower(); }

  void finish(MachineFunction &MF, const MachineBlockFrequencyInfo &Frequencies) {
    bool SizeMatters = Weights.Bytes || MF.getFunction().hasOptSize();
    TrialResult Own{countWork(MF, Frequencies), SizeMatters ? double(codeSize(MF)) : 0};
    if (isFollower())
      return Both.report(MF.getFunction(), Own.bytes());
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
  // From here on, a fork takes longer than two followers need for a typical function.
  static constexpr size_t MostMegabytes = 64;

  std::shared_ptr<Host> Link;
  FinalWeights Weights;
  std::optional<Standby> Greedy;
  Followers Both;
  std::optional<bool> IsLarge;
  bool HasFollowers = false;
};

// Where a follower passes over a function that is not on trial.
class FollowPass : public FunctionPass {
public:
  static inline char ID = 0;

  explicit FollowPass(std::shared_ptr<Trials> Running) : FunctionPass(ID), Running(std::move(Running)) {}

  StringRef getPassName() const override { return "regalloc-ml follow"; }
  void getAnalysisUsage(AnalysisUsage &Usage) const override { Usage.setPreservesAll(); }

  bool runOnFunction(Function &F) override {
    if (Running->isFollower())
      Running->meet(F);
    return false;
  }

  // One that has missed its function must not go on to write the compiler's output.
  bool doFinalization(Module &) override {
    if (Running->isFollower())
      _exit(0);
    return false;
  }

private:
  std::shared_ptr<Trials> Running;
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
