// Final work: what the finished machine code executes for each entry into its function, by LLVM's block frequencies.
#pragma once

#include "Record.h"
#include "Size.h"

#include "llvm/ADT/bit.h"
#include "llvm/CodeGen/MachineBlockFrequencyInfo.h"
#include "llvm/CodeGen/MachineFunction.h"

namespace regalloc_ml {

struct Work {
  double Instructions = 0, Reads = 0, Writes = 0;
};

inline Work countWork(const MachineFunction &MF, const MachineBlockFrequencyInfo &Frequencies) {
  Work Total;
  for (const MachineBasicBlock &Block : MF) {
    double Frequency = Frequencies.getBlockFreqRelativeToEntryBlock(&Block);
    for (const MachineInstr &MI : Block.instrs())
      if (!MI.isMetaInstruction() && !MI.isBundle()) {
        Total.Instructions += Frequency;
        Total.Reads += Frequency * MI.mayLoad(MachineInstr::IgnoreBundle);
        Total.Writes += Frequency * MI.mayStore(MachineInstr::IgnoreBundle);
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
