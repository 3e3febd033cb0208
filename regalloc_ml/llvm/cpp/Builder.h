// Build an edit's instruction by asking the target what the capture asked it. The function's own code stays as it is.
#pragma once

#include "Edits.h"
#include "Flags.h"
#include "Sandbox.h"

namespace regalloc_ml {

class InstructionBuilder {
public:
  // `Input` is by row, and `Slots` are frame indexes.
  InstructionBuilder(Sandbox &Box, ArrayRef<MachineInstr *> Input, ArrayRef<int> Slots)
      : Box(Box), TII(Box.TII), Input(Input), Slots(Slots) {}

  // It is in no block, and its virtual registers are placeholders. Null if the target does not give one instruction.
  MachineInstr *build(const Edits::Edit &Edit, ArrayRef<Edits::Operand> Operands) {
    MachineInstr *Built = Edit.Action == DERIVE                                    ? derive(Edit)
                          : Edit.Action == MAKE_SPILL || Edit.Action == MAKE_RELOAD ? accessSlot(Edit, Operands)
                                                                                    : pseudo(Edit, Operands);
    if (Built)
      Built->removeFromParent();
    Box.clear();
    return Built;
  }

private:
  MachineInstr *pseudo(const Edits::Edit &Edit, ArrayRef<Edits::Operand> Operands) {
    // The mark of a segment is a KILL until it is erased again.
    unsigned Opcode = Edit.Action == MAKE_COPY ? TargetOpcode::COPY : TargetOpcode::KILL;
    MachineInstrBuilder Built = BuildMI(Box.Block, Box.Block.end(), DebugLoc(), TII.get(Opcode));
    for (const Edits::Operand &Operand : Operands)
      Built.add(MachineOperand::CreateReg(placeholder(Operand, *Box.TRI.getRegClass(0)), Operand.Flags & flags::DEF,
                                          Operand.Flags & flags::IMPLICIT, Operand.Flags & flags::LAST_USE));
    return Built;
  }

  MachineInstr *accessSlot(const Edits::Edit &Edit, ArrayRef<Edits::Operand> Operands) {
    if (Operands.empty() || Edit.Slot < 0 || Edit.Class < 0)
      return nullptr;
    const TargetRegisterClass *RC = Box.TRI.getRegClass(Edit.Class);
    Register Reg = placeholder(Operands[0], *RC);
    const MachineInstr *Copy = Edit.IsNew ? nullptr : Input[Edit.Row];
    bool IsKill = Copy && Copy->isCopy() && Copy->getOperand(1).isKill();
    if (Edit.Action == MAKE_SPILL)
      TII.storeRegToStackSlot(Box.Block, Box.Block.end(), Reg, IsKill, Slots[Edit.Slot], RC, Register());
    else
      TII.loadRegFromStackSlot(Box.Block, Box.Block.end(), Reg, Slots[Edit.Slot], RC, Register());
    return Box.Block.size() == 1 ? &Box.Block.back() : nullptr;
  }

  Register placeholder(const Edits::Operand &Operand, const TargetRegisterClass &RC) {
    return Operand.Reg < 0 ? Register(-Operand.Reg) : Box.MRI.createVirtualRegister(&RC);
  }

  MachineInstr *derive(const Edits::Edit &Edit) {
    if (Edit.Origin < 0 || !Input[Edit.Origin])
      return nullptr;
    Sandbox::Renaming Fresh;
    MachineInstr *Load = Edit.Load >= 0 && Input[Edit.Load] ? &Box.copy(*Input[Edit.Load], Fresh) : nullptr;
    MachineInstr *Built = &Box.copy(*Input[Edit.Origin], Fresh);
    if (Edit.FallsBack)
      Built = &Box.rematerializeSparingClobbers(*Built);
    return Edit.Positions ? fold(*Built, Edit, Load) : Built;
  }

  MachineInstr *fold(MachineInstr &MI, const Edits::Edit &Edit, MachineInstr *Load) {
    SmallVector<unsigned, 4> Numbers;
    int Positions = Edit.Positions;
    for (const MachineOperand &MO : make_filter_range(MI.operands(), isKept)) {
      if (Positions & 1)
        Numbers.push_back(MO.getOperandNo());
      Positions >>= 1;
    }
    if (Numbers.empty() || (!Load && Edit.Slot < 0))
      return nullptr;
    // A split may have left the register's definitions and its uses in different ones.
    Register Whole = MI.getOperand(Numbers[0]).getReg();
    if (Sandbox::mayComeApart(MI, Whole) && any_of(MI.explicit_operands(), [&](const MachineOperand &MO) {
          return MO.isReg() && MO.getReg() == Whole && !is_contained(Numbers, MO.getOperandNo()) &&
                 (MO.isDef() || !MO.isUndef());
        }))
      Box.separateDefs(MI, Whole);
    Register Reg = MI.getOperand(Numbers[0]).getReg();
    return Load ? Box.fold(MI, Numbers, Reg, *Load) : Box.fold(MI, Numbers, Reg, Slots[Edit.Slot]);
  }

  Sandbox &Box;
  const TargetInstrInfo &TII;
  ArrayRef<MachineInstr *> Input;
  ArrayRef<int> Slots;
};

} // namespace regalloc_ml
