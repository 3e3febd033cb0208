// What greedy may miscompile, or fail on, under other answers than its heuristic's. docs/llvm.md gives the reasons.
#pragma once

#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/CodeGen/MachineRegisterInfo.h"
#include "llvm/CodeGen/TargetInstrInfo.h"
#include "llvm/CodeGen/TargetSubtargetInfo.h"
#include "llvm/IR/Function.h"
#include "llvm/Target/TargetMachine.h"

namespace regalloc_ml {
using namespace llvm;

inline constexpr StringRef ReturnsTwice = "it has a call that returns twice, across which LLVM may reuse a spill slot";

inline bool anyInstruction(const MachineFunction &MF, function_ref<bool(const MachineInstr &, StringRef)> Matches) {
  const TargetInstrInfo &TII = *MF.getSubtarget().getInstrInfo();
  return any_of(MF, [&](const MachineBasicBlock &Block) {
    return any_of(Block, [&](const MachineInstr &MI) { return Matches(MI, TII.getName(MI.getOpcode())); });
  });
}

// A second return that slot coloring does not know of, so that no proof of the allocation could cover it.
inline bool returnsTwiceUnnoticed(const MachineFunction &MF) {
  const Function &F = MF.getFunction();
  if (F.hasPersonalityFn() && F.getPersonalityFn()->getName().ends_with("_sj0"))
    return true;
  return anyInstruction(MF, [&](const MachineInstr &MI, StringRef Opcode) {
    // Under -fno-builtin these lack the attribute.
    return Opcode == "EH_SjLj_Setup" || (!MF.exposesReturnsTwice() && any_of(MI.operands(), [](const MachineOperand &MO) {
             return MO.isGlobal() && is_contained<StringRef>({"setjmp", "_setjmp", "sigsetjmp", "__sigsetjmp", "vfork",
                                                              "getcontext", "savectx"},
                                                             MO.getGlobal()->getName());
           }));
  });
}

// Why no check could tell that an allocation of this function is safe, or an empty text.
inline StringRef whyUncheckable(const MachineFunction &MF) {
  auto IsEvent = [](const MachineInstr &MI, StringRef) {
    return MI.getOpcode() == TargetOpcode::PATCHABLE_EVENT_CALL || MI.getOpcode() == TargetOpcode::PATCHABLE_TYPED_EVENT_CALL;
  };
  if (anyInstruction(MF, IsEvent))
    return "it has an XRay event, which moves its arguments and overwrites registers without LLVM knowing";
  // Its callers may keep a value in the register of an argument that they leave undefined, and that it need not save.
  const Function &F = MF.getFunction();
  if ((F.hasFnAttribute("no_caller_saved_registers") || F.getCallingConv() == CallingConv::X86_RegCall) &&
      any_of(F.args(), [](const Argument &Each) { return Each.use_empty(); }))
    return "it has an unused argument, whose register its callers take to be preserved";
  return returnsTwiceUnnoticed(MF) ? ReturnsTwice : StringRef();
}

// Whether some operand competes with the instruction's others for more than half of the registers that it may have.
inline bool needsMostRegisters(const MachineInstr &MI) {
  const MachineFunction &MF = *MI.getMF();
  const MachineRegisterInfo &MRI = MF.getRegInfo();
  const TargetRegisterInfo &TRI = *MRI.getTargetRegisterInfo();
  SmallSetVector<Register, 8> Virtual, Physical;
  for (const MachineOperand &MO : MI.operands())
    if (MO.isReg() && MO.getReg())
      (MO.getReg().isVirtual() ? Virtual : Physical).insert(MO.getReg());
  return any_of(Virtual, [&](Register Reg) {
    const TargetRegisterClass &RC = *MRI.getRegClass(Reg);
    auto Overlaps = [&](Register Other) { return any_of(RC, [&](MCPhysReg Own) { return TRI.regsOverlap(Own, Other); }); };
    size_t Rivals = count_if(Virtual, [&](Register Other) { return Overlaps(MRI.getRegClass(Other)->getRegister(0)); });
    size_t Free = count_if(RC.getRawAllocationOrder(MF), [&](MCPhysReg Own) {
      return !MRI.isReserved(Own) && none_of(Physical, [&](Register Taken) { return TRI.regsOverlap(Own, Taken); });
    });
    return Rivals > 1 && 2 * Rivals > Free;
  });
}

// Why a model must not answer for this function, where nothing checks the allocation; or an empty text.
inline StringRef findHazard(const MachineFunction &MF) {
  StringRef Cause = MF.exposesReturnsTwice() ? ReturnsTwice : whyUncheckable(MF);
  if (!Cause.empty())
    return Cause;
  bool IsAArch64 = MF.getTarget().getTargetTriple().isAArch64();
  anyInstruction(MF, [&](const MachineInstr &MI, StringRef Opcode) {
    if (MI.getOpcode() == TargetOpcode::INLINEASM_BR && any_of(MI.all_defs(), [&](const MachineOperand &MO) {
          return MO.getReg().isVirtual() || (!MO.isDead() && MF.getRegInfo().isAllocatable(MO.getReg()));
        }))
      Cause = "it has an `asm goto` with outputs, which LLVM may spill on only one of its paths";
    else if (MI.getOpcode() == TargetOpcode::STATEPOINT && MI.getParent()->hasEHPadSuccessor())
      Cause = "it has a statepoint that may throw, whose results LLVM may spill on only one of its paths";
    else if (IsAArch64 && (Opcode.starts_with("STX") || Opcode.starts_with("STLX")))
      Cause = "it has an exclusive load and store, between which LLVM may spill";
    else if (MI.isInlineAsm() && needsMostRegisters(MI))
      Cause = "it has inline assembly that needs most registers, around which greedy may run out of them";
    return !Cause.empty();
  });
  return Cause;
}

} // namespace regalloc_ml
