// Final work: what the finished machine code executes for each entry into its function, by LLVM's block frequencies.
#pragma once

#include "Record.h"
#include "Size.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/bit.h"
#include "llvm/CodeGen/MachineBlockFrequencyInfo.h"
#include "llvm/CodeGen/MachineFunction.h"

namespace regalloc_ml {

struct Work {
  double Instructions = 0, Reads = 0, Writes = 0;
};

inline double probability(const MachineBasicBlock &Block, MachineBasicBlock::const_succ_iterator Successor) {
  return double(Block.getSuccProbability(Successor).getNumerator()) / BranchProbability::getDenominator();
}

// By block number: the frequencies that follow exactly from the branch probabilities. Blocks leave the graph one by
// one, those with the fewest edges first, and the paths through each become edges between its neighbours.
inline std::vector<double> solveFrequencies(const MachineFunction &MF) {
  // An endless loop runs as often as LLVM takes it to.
  constexpr double Endless = 4096;
  unsigned Caller = MF.getNumBlockIDs();
  std::vector<DenseMap<unsigned, double>> Into(Caller + 1);
  std::vector<DenseSet<unsigned>> Successors(Caller + 1);
  auto connect = [&](unsigned From, unsigned To, double Probability) {
    Into[To][From] += Probability;
    Successors[From].insert(To);
  };
  connect(Caller, MF.front().getNumber(), 1);
  std::vector<unsigned> Order;
  for (const MachineBasicBlock &Block : MF) {
    Order.push_back(Block.getNumber());
    double Sum = 0;
    for (auto Successor = Block.succ_begin(); Successor != Block.succ_end(); ++Successor)
      Sum += probability(Block, Successor);
    for (auto Successor = Block.succ_begin(); Successor != Block.succ_end(); ++Successor)
      connect(Block.getNumber(), (*Successor)->getNumber(),
              Sum ? probability(Block, Successor) / Sum : 1.0 / Block.succ_size());
  }
  stable_sort(Order, [&](unsigned First, unsigned Second) {
    return Into[First].size() + Successors[First].size() < Into[Second].size() + Successors[Second].size();
  });
  for (unsigned Block : Order) {
    double Leaving = 1 - Into[Block].lookup(Block);
    Into[Block].erase(Block);
    Successors[Block].erase(Block);
    for (auto &[From, Share] : Into[Block]) {
      Share *= Leaving > 1e-13 ? 1 / Leaving : Endless;
      Successors[From].erase(Block);
    }
    for (unsigned To : Successors[Block]) {
      double Onward = Into[To].lookup(Block);
      Into[To].erase(Block);
      for (auto [From, Share] : Into[Block])
        connect(From, To, Share * Onward);
    }
  }
  std::vector<double> Frequencies(Caller + 1);
  Frequencies[Caller] = 1;
  for (unsigned Block : reverse(Order))
    for (auto [From, Share] : Into[Block])
      Frequencies[Block] += Frequencies[From] * Share;
  return Frequencies;
}

inline Work countWork(const MachineFunction &MF, const MachineBlockFrequencyInfo &Frequencies) {
  // LLVM only guesses at a loop with several entries, and the guess changes with the order of the blocks. Tail
  // duplication makes such a loop of every interpreter with computed gotos.
  std::vector<double> Solved;
  if (any_of(MF, [&](const MachineBasicBlock &Block) { return Frequencies.isIrrLoopHeader(&Block); }))
    Solved = solveFrequencies(MF);
  Work Total;
  for (const MachineBasicBlock &Block : MF) {
    double Entered = Solved.empty() ? Frequencies.getBlockFreqRelativeToEntryBlock(&Block) : Solved[Block.getNumber()];
    double Frequency = Entered;
    SmallPtrSet<const MachineBasicBlock *, 2> Taken;
    for (const MachineInstr &MI : Block.instrs()) {
      if (MI.isMetaInstruction() || MI.isBundle())
        continue;
      Total.Instructions += Frequency;
      Total.Reads += Frequency * MI.mayLoad(MachineInstr::IgnoreBundle);
      Total.Writes += Frequency * MI.mayStore(MachineInstr::IgnoreBundle);
      // The jump after a conditional branch runs only when that is not taken.
      if (MI.isConditionalBranch(MachineInstr::IgnoreBundle))
        for (const MachineOperand &Operand : MI.operands())
          if (Operand.isMBB() && Block.isSuccessor(Operand.getMBB()) && Taken.insert(Operand.getMBB()).second)
            Frequency -= Entered * probability(Block, find(Block.successors(), Operand.getMBB()));
    }
  }
  return Total;
}

// With the bytes of the code.
inline Record describeWork(const MachineFunction &MF, const MachineBlockFrequencyInfo &Frequencies) {
  Work Total = countWork(MF, Frequencies);
  Column Doubles;
  for (double Count : {Total.Instructions, Total.Reads, Total.Writes, double(codeSize(MF))})
    appendWide(Doubles, bit_cast<uint64_t>(Count));
  Record Out(Tag::Work);
  Out << MF.getName() << Doubles;
  return Out;
}

} // namespace regalloc_ml
