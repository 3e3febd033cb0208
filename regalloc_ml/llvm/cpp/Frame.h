// Faults of a prologue that is not at the function's entry. Other allocations put it there more often than greedy's.
#pragma once

#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/IR/Function.h"
#include "llvm/MC/MCDwarf.h"
#include "llvm/Target/TargetMachine.h"

#include <bitset>

namespace regalloc_ml {
using namespace llvm;

// To be asked of the pass that builds the frame. Empty if there is none.
inline StringRef findPrologueFault(const MachineFunction &MF) {
  CallingConv::ID Convention = MF.getFunction().getCallingConv();
  bool PopsArguments = Convention == CallingConv::Tail || Convention == CallingConv::SwiftTail ||
                       (Convention == CallingConv::Fast && MF.getTarget().Options.GuaranteedTailCallOpt);
  for (const MachineBasicBlock &Block : drop_begin(MF))
    if (any_of(Block, [](const MachineInstr &MI) { return MI.getFlag(MachineInstr::FrameSetup); })) {
      // Where a prologue becomes several blocks, the branches may still go to the last.
      if (Block.pred_empty())
        return "part of the prologue is never run";
      if (PopsArguments && MF.getTarget().getTargetTriple().isAArch64())
        return "a return before the prologue does not pop the arguments";
    }
  return "";
}

// What the unwinder is told at one place. It reads the directives in the order of the layout, whatever the branches.
struct UnwindRules {
  unsigned Base = 0;
  int64_t Offset = 0;
  std::bitset<128> Saved;
  bool IsSigned = false;

  bool operator==(const UnwindRules &Other) const {
    return std::tie(Base, Offset, Saved, IsSigned) == std::tie(Other.Base, Other.Offset, Other.Saved, Other.IsSigned);
  }

  void follow(const MCCFIInstruction &Directive, SmallVectorImpl<UnwindRules> &Remembered) {
    switch (Directive.getOperation()) {
    case MCCFIInstruction::OpDefCfa:
      Offset = Directive.getOffset();
      [[fallthrough]];
    case MCCFIInstruction::OpDefCfaRegister:
      Base = Directive.getRegister();
      break;
    case MCCFIInstruction::OpDefCfaOffset:
      Offset = Directive.getOffset();
      break;
    case MCCFIInstruction::OpOffset:
    case MCCFIInstruction::OpRestore:
    case MCCFIInstruction::OpSameValue:
      Saved[Directive.getRegister() % Saved.size()] = Directive.getOperation() == MCCFIInstruction::OpOffset;
      break;
    case MCCFIInstruction::OpNegateRAState:
    case MCCFIInstruction::OpNegateRAStateWithPC:
      IsSigned = !IsSigned;
      break;
    case MCCFIInstruction::OpRememberState:
      Remembered.push_back(*this);
      break;
    case MCCFIInstruction::OpRestoreState:
      *this = Remembered.empty() ? UnwindRules() : Remembered.pop_back_val();
      break;
    default:
      break;
    }
  }
};

// For finished code. Every call is made within the whole frame, so the unwinder must be told the same at each. Not so
// on x86-64, which pushes arguments, and where a pass of LLVM's own derives the directives from the branches.
inline bool misleadsUnwinder(const MachineFunction &MF) {
  if (MF.getTarget().getTargetTriple().isX86())
    return false;
  UnwindRules Rules;
  SmallVector<UnwindRules> Remembered;
  std::optional<UnwindRules> AtCalls;
  bool EverSaves = false, EverSigns = false;
  for (const MachineBasicBlock &Block : MF) {
    if (Block.isBeginSection())
      Rules = {}, Remembered.clear();
    for (const MachineInstr &MI : Block.instrs())
      if (MI.isCFIInstruction()) {
        Rules.follow(MF.getFrameInstructions()[MI.getOperand(0).getCFIIndex()], Remembered);
        EverSaves |= Rules.Saved.any(), EverSigns |= Rules.IsSigned;
      } else if (MI.getDesc().isCall() && !MI.getDesc().isReturn() && !MI.getFlag(MachineInstr::FrameSetup) &&
                 any_of(MI.operands(), [](const MachineOperand &MO) { return MO.isRegMask(); })) {
        if (AtCalls && !(*AtCalls == Rules))
          return true;
        AtCalls = Rules;
      }
  }
  return AtCalls && (AtCalls->Saved.any() != EverSaves || AtCalls->IsSigned != EverSigns);
}

} // namespace regalloc_ml
