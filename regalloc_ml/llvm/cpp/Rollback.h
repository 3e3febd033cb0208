// Takes back what describing a function leaves in it, so that the compiler's output is what it would be without us.
#pragma once

#include "Private.h"

#include "llvm/CodeGen/LiveIntervals.h"

namespace regalloc_ml {

class Rollback {
public:
  Rollback(MachineFunction &MF, LiveIntervals &Intervals)
      : Frame(MF.getFrameInfo()), Pool(*MF.getConstantPool()), MRI(MF.getRegInfo()), Intervals(Intervals),
        Objects(Frame.getNumObjects()), Registers(MRI.getNumVirtRegs()), Constants(Pool.getConstants()),
        FrameAlignment(Frame.getMaxAlign()), PoolAlignment(Pool.getConstantPoolAlign()) {
    for (MCRegUnit Unit : MRI.getTargetRegisterInfo()->regunits())
      if (!Intervals.getCachedRegUnit(Unit))
        Uncomputed.push_back(Unit);
    // Computing a unit's range clears these.
    for (MachineBasicBlock &Block : MF)
      for (MachineInstr &MI : Block)
        for (MachineOperand &MO : MI.all_uses())
          if (MO.isKill())
            Kills.push_back(&MO);
  }

  Rollback(const Rollback &) = delete;

  ~Rollback() {
    auto &Slots = objectsOf(Frame);
    Slots.erase(Slots.begin() + Objects, Slots.end());
    maxAlignmentOf(Frame) = FrameAlignment;
    constantsOf(Pool) = std::move(Constants);
    alignmentOf(Pool) = PoolAlignment;
    virtualRegistersOf(MRI).resize(Registers);
    for (MCRegUnit Unit : Uncomputed)
      Intervals.removeRegUnit(Unit);
    for (MachineOperand *MO : Kills)
      MO->setIsKill();
  }

private:
  MachineFrameInfo &Frame;
  MachineConstantPool &Pool;
  MachineRegisterInfo &MRI;
  LiveIntervals &Intervals;
  unsigned Objects, Registers;
  std::vector<MachineConstantPoolEntry> Constants;
  Align FrameAlignment, PoolAlignment;
  std::vector<MCRegUnit> Uncomputed;
  std::vector<MachineOperand *> Kills;
};

} // namespace regalloc_ml
