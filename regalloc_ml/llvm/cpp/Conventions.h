// The rules that hold for a snapshot by itself: what callers, the unwinder and the printer do or rely on.
#pragma once

#include "Comparison.h"
#include "Unwinding.h"

#include "llvm/CodeGen/TargetLowering.h"

namespace regalloc_ml {

inline std::string findUndeclaredFault(const MachineFunction &MF, Snapshot &Shot) {
  if (Shot.Miscompiled)
    return ("LLVM would miscompile its " + MF.getSubtarget().getInstrInfo()->getName(Shot.Miscompiled->getOpcode()))
        .str();
  auto IsLost = [&](Origin From, unsigned Location) {
    // A mask may keep a register, but not the part of it that holds an argument.
    return From.isClobber() && From.From == Origin::Instruction
               ? !MachineOperand::clobbersPhysReg(Shot.Code[From.Index].Mask, Location) &&
                     !Shot.Table.isUpper(From.Unit)
               : From.Source == Origin::Lost;
  };
  std::string Fault = Shot.LosesValues ? Shot.findRead(Snapshot::everyRead, IsLost) : "";
  return Fault.empty() ? "" : "after an instruction that overwrites more than LLVM says, " + Fault;
}

// To be asked of the pass that builds the frame. From then on, each return is a reader of these registers.
inline std::string findLostCalleeSaved(const MachineFunction &MF, Snapshot &Shot, const Comparison &Changes) {
  BitVector IsSaved(Shot.UnitCount);
  for (const CalleeSavedInfo &Info : MF.getFrameInfo().getCalleeSavedInfo())
    for (int Unit : Shot.Table.of(Info.getReg()))
      IsSaved.set(Unit);
  auto IsForCaller = [&](int Index, Snapshot::Read Each) {
    const MachineInstr &MI = *Shot.Code[Index].MI;
    bool Saves = Changes.isNew(Index) && MI.mayStore() && MI.getFlag(MachineInstr::FrameSetup);
    return Each.Operand == Snapshot::NoOperand ||
           (Saves && all_of(Shot.Table.of(Each.Location), [&](int Unit) { return IsSaved[Unit]; }));
  };
  return Shot.findRead(IsForCaller, [&](Origin From, unsigned) {
    if (From.From != Origin::Instruction)
      return false;
    // Signing the return address is part of the frame's code too.
    const MachineInstr &MI = *Shot.Code[From.Index].MI;
    bool IsOfFrame = MI.getFlag(MachineInstr::FrameDestroy) || (MI.getFlag(MachineInstr::FrameSetup) && MI.isPseudo());
    return !Changes.isNew(From.Index) || !(IsSaved[From.Unit] ? MI.mayLoad() || IsOfFrame : IsOfFrame && !MI.mayLoad());
  });
}

// LLVM's liveness takes an exception to leave at the end of its block, with all that the call's convention preserves.
// The unwinder restores only what the C convention does, as it was at the throw.
inline std::string findLostByUnwinding(const MachineFunction &MF, Snapshot &Shot) {
  const Function &F = MF.getFunction();
  if (!F.hasPersonalityFn() || !misjudgesUnwinding(MF))
    return "";
  const TargetLowering &Lowering = *MF.getSubtarget().getTargetLowering();
  const uint32_t *Restored = MF.getSubtarget().getRegisterInfo()->getCallPreservedMask(MF, CallingConv::C);
  auto IsPassed = [&](int Unit) {
    return is_contained(Shot.Table.of(Lowering.getExceptionPointerRegister(F.getPersonalityFn())), Unit) ||
           is_contained(Shot.Table.of(Lowering.getExceptionSelectorRegister(F.getPersonalityFn())), Unit);
  };
  std::string Fault = Shot.findRead(Snapshot::everyRead, [&](Origin Entry, unsigned Location) {
    if (Entry.From != Origin::BlockEntry || !Shot.Blocks[Entry.Index].IsLandingPad || IsPassed(Entry.Unit))
      return false;
    bool IsRestored = Shot.Table.isSlot(Entry.Unit) || !MachineOperand::clobbersPhysReg(Restored, Location);
    return any_of(Shot.Blocks[Entry.Index].Predecessors, [&](int From) {
      Origin AtThrow = Shot.originOnEdge(From, Entry.Index, Entry.Unit), AtEnd = Shot.originAtEnd(From, Entry.Unit);
      return AtEnd.Source != Origin::Undefined && (!IsRestored || AtThrow.key() != AtEnd.key());
    });
  });
  return Fault.empty() ? "" : "after an exception, " + Fault;
}

} // namespace regalloc_ml
