// Find out whether an allocation really beats LLVM's own, by finishing the function both ways in forked children.
#pragma once

#include "Child.h"
#include "Loading.h"
#include "Size.h"
#include "Work.h"

#include "llvm/CodeGen/LazyMachineBlockFrequencyInfo.h"

namespace regalloc_ml {

struct TrialResult {
  Work Done;
  double Size = 0;

  double cost(const Work &Weights) const {
    return Weights.Instructions * Done.Instructions + Weights.Reads * Done.Reads + Weights.Writes * Done.Writes;
  }
};

class Trials {
public:
  enum class Role { Parent, Greedy, Candidate };

  // Forks twice. A child must return from its pass, and ends in `finish`.
  Role begin(Host &Link) {
    for (Role Own : {Role::Greedy, Role::Candidate})
      if (Children.emplace_back().isInside()) {
        // The parent will give the same warnings and records.
        dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
        Link.mute();
        return Own;
      }
    return Role::Parent;
  }

  bool isInside() const { return !Children.empty() && Children.back().isInside(); }

  [[noreturn]] void finish(const MachineFunction &MF, const MachineBlockFrequencyInfo &Frequencies) const {
    TrialResult Result{countWork(MF, Frequencies), MF.getFunction().hasOptSize() ? double(codeSize(MF)) : 0};
    Children.back().reply({reinterpret_cast<const char *>(&Result), sizeof Result});
  }

  // Whether the candidate costs less and, where size matters, is no larger.
  Expected<bool> judge(const Work &Weights) {
    Expected<std::string> Greedys = Children[0].wait(), Candidates = Children[1].wait();
    Children.clear();
    if (!Greedys || !Candidates)
      return joinErrors(Greedys.takeError(), Candidates.takeError());
    TrialResult Greedy, Candidate;
    std::memcpy(&Greedy, Greedys->data(), sizeof Greedy);
    std::memcpy(&Candidate, Candidates->data(), sizeof Candidate);
    // Sums in another order differ in their last bits.
    return Candidate.cost(Weights) < Greedy.cost(Weights) * (1 - 1e-9) && Candidate.Size <= Greedy.Size;
  }

private:
  SmallVector<Child, 2> Children;
};

// Where the children end.
class TrialPass : public PluginPass<TrialPass, LazyMachineBlockFrequencyInfoPass> {
public:
  explicit TrialPass(std::shared_ptr<Trials> Running) : PluginPass("trial"), Running(std::move(Running)) {}

  bool runOnMachineFunction(MachineFunction &MF) override {
    if (Running->isInside())
      Running->finish(MF, getAnalysis<LazyMachineBlockFrequencyInfoPass>().getBFI());
    return false;
  }

private:
  std::shared_ptr<Trials> Running;
};

} // namespace regalloc_ml
