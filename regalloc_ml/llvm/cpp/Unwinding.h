// What LLVM's allocator does not know about the way to a landing pad. regalloc_ml/checker/unwinder.py has the rule.
#pragma once

#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/CodeGen/TargetRegisterInfo.h"
#include "llvm/CodeGen/TargetSubtargetInfo.h"
#include "llvm/IR/InlineAsm.h"

namespace regalloc_ml {
using namespace llvm;

// Whether its landing pads are reached by the unwinder of x86-64 Windows, which restores more than System V's.
inline bool hasWin64Unwinder(const MachineFunction &MF) {
  const Triple &Target = MF.getSubtarget().getTargetTriple();
  return Target.getArch() == Triple::x86_64 && Target.isOSWindows() &&
         any_of(MF, [](const MachineBasicBlock &Block) { return Block.isEHPad(); });
}

inline bool preservesMoreThanUnwinder(const MachineFunction &MF, const uint32_t *Mask) {
  const TargetRegisterInfo &TRI = *MF.getSubtarget().getRegisterInfo();
  return !TRI.getCustomEHPadPreservedMask(MF) && !TRI.regmaskSubsetEqual(Mask, TRI.getCallPreservedMask(MF, CallingConv::C));
}

// Whether greedy may leave a value where a landing pad does not find it. It does not know that inline assembly can
// throw, and it trusts the mask of a call that throws.
inline bool misjudgesUnwinding(const MachineFunction &MF) {
  for (const MachineBasicBlock &Block : MF) {
    if (!Block.hasEHPadSuccessor())
      continue;
    // What throws stands between the block's last two labels.
    int Labels = 0;
    for (const MachineInstr &MI : reverse(Block)) {
      Labels += MI.isEHLabel();
      if (Labels != 1)
        continue;
      if (MI.isInlineAsm() && MI.getOperand(InlineAsm::MIOp_ExtraInfo).getImm() & InlineAsm::Extra_MayUnwind)
        return true;
      for (const MachineOperand &MO : MI.operands())
        if (MO.isRegMask() && preservesMoreThanUnwinder(MF, MO.getRegMask()))
          return true;
    }
  }
  return false;
}

} // namespace regalloc_ml
