// LLVM's register allocation score, with its default weights. A statically linked LLVM does not export its own.
// LLVM's counterpart: calculateRegAllocScore in RegAllocScore.cpp.
#pragma once

#include "Flags.h"
#include "Record.h"

#include "llvm/ADT/bit.h"
#include "llvm/CodeGen/MachineBlockFrequencyInfo.h"
#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/CodeGen/TargetInstrInfo.h"
#include "llvm/CodeGen/TargetSubtargetInfo.h"

#include <array>

namespace regalloc_ml {

inline flags::ScoreKind scoreKind(const MachineInstr &MI, function_ref<bool()> IsRematerializable) {
  using namespace flags;
  if (MI.isDebugInstr() || MI.isKill() || MI.isInlineAsm())
    return KIND_FREE;
  if (MI.isCopy())
    return KIND_COPY;
  if (IsRematerializable())
    return MI.getDesc().isAsCheapAsAMove() ? KIND_CHEAP_REMAT : KIND_EXPENSIVE_REMAT;
  if (MI.mayLoad())
    return MI.mayStore() ? KIND_LOAD_STORE : KIND_LOAD;
  return MI.mayStore() ? KIND_STORE : KIND_FREE;
}

inline Record describeScore(const MachineFunction &MF, const MachineBlockFrequencyInfo &Frequencies) {
  // Both by kind.
  constexpr std::array<double, 7> Weights{0, 0.2, 4, 1, 5, 0.2, 1};
  std::array<double, Weights.size()> Counts{};
  const TargetInstrInfo &TII = *MF.getSubtarget().getInstrInfo();
  for (const MachineBasicBlock &Block : MF) {
    double Frequency = Frequencies.getBlockFreqRelativeToEntryBlock(&Block);
    decltype(Counts) Own{};
    for (const MachineInstr &MI : Block)
      Own[scoreKind(MI, [&] { return TII.isReMaterializable(MI); })] += Frequency;
    for (auto [Count, Added] : zip(Counts, Own))
      Count += Added;
  }
  double Total = 0;
  for (auto [Weight, Count] : zip(Weights, Counts))
    Total += Weight * Count;

  Column Doubles;
  appendWide(Doubles, bit_cast<uint64_t>(Total));
  for (double Count : drop_begin(Counts))
    appendWide(Doubles, bit_cast<uint64_t>(Count));
  Record Out(Tag::Score);
  Out << MF.getName() << Doubles;
  return Out;
}

} // namespace regalloc_ml
