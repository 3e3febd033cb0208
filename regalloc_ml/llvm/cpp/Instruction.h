// One instruction as a row of a trace: what greedy, the spiller and the score would ask about it.
#pragma once

#include "Sandbox.h"
#include "Score.h"

#include "llvm/CodeGen/StackMaps.h"
#include "llvm/CodeGen/VirtRegMap.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/InstrTypes.h"
#include "llvm/IR/Statepoint.h"
#include "llvm/Target/TargetMachine.h"

#include <tuple>

namespace regalloc_ml {

struct OperandRow {
  // A physical register negated; otherwise a virtual register or, in a template, a position in its source.
  int Reg = 0, Flags = 0, Subregister = 0, Constraint = -1;

  auto key() const { return std::tie(Reg, Flags, Subregister, Constraint); }
  bool operator<(const OperandRow &Other) const { return key() < Other.key(); }
};

struct InstructionRow {
  int Opcode = -1, Flags = 0, Kind = flags::KIND_FREE, Mask = -1, Width = 0, Line = 0, Folds = -1, Fallback = -1;
  std::vector<OperandRow> Operands;
  // No part of the key: templates that differ only in their immediates count as one, and take the first's.
  int Encoding = -1;

  auto key() const { return std::tie(Opcode, Flags, Kind, Mask, Width, Folds, Operands); }
  bool operator<(const InstructionRow &Other) const { return key() < Other.key(); }
};

inline bool isStatepoint(const MachineInstr &MI) { return MI.getOpcode() == TargetOpcode::STATEPOINT; }

inline bool hasStackMap(const MachineInstr &MI) {
  return isStatepoint(MI) || MI.getOpcode() == TargetOpcode::STACKMAP || MI.getOpcode() == TargetOpcode::PATCHPOINT;
}

class InstructionDescriber {
public:
  explicit InstructionDescriber(Sandbox &Box) : Box(Box), TII(Box.TII), TRI(Box.TRI), MRI(Box.MRI) {
    const TargetSubtargetInfo &Subtarget = Box.MF.getSubtarget();
    const Triple &Target = Subtarget.getTargetTriple();
    HasPartnerHints = Target.isRISCV() || (Target.isX86() && Subtarget.checkFeatures("+ndd"));
    for (const TargetRegisterClass *RC : TRI.regclasses())
      if (Target.isRISCV() && StringRef(TRI.getRegClassName(RC)) == "GPRC")
        Subset = RC;
      else if (Target.isAArch64() && StringRef(TRI.getRegClassName(RC)) == "ZPR")
        Scalable = RC;
    Assignment.init(Box.MF);
  }

  // The operands' registers are left for the caller to number.
  InstructionRow describe(const MachineInstr &MI) {
    InstructionRow Row;
    Row.Opcode = MI.getOpcode();
    Row.Flags = instructionFlags(MI);
    Row.Kind = scoreKind(MI, [&] { return isRematerializableOnceRewritten(MI); });
    for (const MachineOperand &MO : MI.operands()) {
      if (MO.isRegMask())
        Row.Mask = maskNumber(MO.getRegMask());
      if (isKept(MO))
        Row.Operands.push_back(describeOperand(MI, MO));
    }
    if (HasPartnerHints)
      addPartners(MI, Row);
    if (Scalable && TII.getName(MI.getOpcode()).ends_with("_UNDEF"))
      Row.Flags |= reusedPositions(MI) << flags::REUSES_SHIFT;
    return Row;
  }

  int maskNumber(const uint32_t *Mask) {
    auto Found = find(Masks, Mask);
    if (Found != Masks.end())
      return Found - Masks.begin();
    Masks.push_back(Mask);
    return Masks.size() - 1;
  }

  bool mayBeInMemory(const MachineInstr &MI, unsigned Number) const {
    if (!hasStackMap(MI))
      return MI.isInlineAsm() && MI.mayFoldInlineAsmRegOp(Number);
    auto [Results, FirstRecorded] = TII.getPatchpointUnfoldableRange(MI);
    return Number < Results || Number >= FirstRecorded;
  }

  std::vector<const uint32_t *> Masks;

private:
  int instructionFlags(const MachineInstr &MI) {
    using namespace flags;
    bool BeforeStore = false, AfterStore = true;
    bool HasDef = MI.getNumOperands() && isKept(MI.getOperand(0)) && MI.getOperand(0).isDef();
    int Flags = MI.isCopy() * COPY | MI.isSubregToReg() * SUBREG_TO_REG | MI.isImplicitDef() * IMPLICIT_DEF |
                MI.isKill() * KILL | MI.isInlineAsm() * INLINE_ASM |
                (MI.getOpcode() == TargetOpcode::INLINEASM_BR) * ASM_GOTO | MI.isCall() * CALL |
                MI.isTerminator() * TERMINATOR | MI.isPosition() * LABEL | MI.isSafeToMove(BeforeStore) * DELETABLE |
                MI.isSafeToMove(AfterStore) * MOVABLE | TII.isReMaterializable(MI) * REMATERIALIZABLE |
                TII.isAsCheapAsAMove(MI) * CHEAP | MI.canFoldAsLoad() * FOLDABLE_LOAD | MI.mayLoad() * MAY_LOAD |
                MI.mayStore() * MAY_STORE | (HasDef && MI.getDesc().getNumDefs() == 1) * SINGLE_DEF;
    if (auto Move = TII.isCopyInstr(MI); Move && isKept(*Move->Source))
      Flags |= MOVE | (positionOf(MI, Move->Source->getOperandNo()) == 2) * MOVE_FROM_THIRD;
    // RISC-V hints at these pairs whether or not the processor fuses them.
    if (Box.MF.getTarget().getTargetTriple().isRISCV()) {
      StringRef Name = TII.getName(MI.getOpcode());
      Flags |= (Name == "LUI" || Name == "AUIPC") * FUSION_HEAD;
      Flags |= ((Name == "ADDI" || Name == "ADDIW") && isKept(MI.getOperand(1))) * FUSION_TAIL;
    }
    Flags |= returnsTwice(MI) * RETURNS_TWICE | hasStackMap(MI) * STACK_MAP | isStatepoint(MI) * STATEPOINT;
    int Slot;
    if (TII.isLoadFromStackSlot(MI, Slot) && Box.MF.getFrameInfo().isSpillSlotObjectIndex(Slot))
      Flags |= RELOAD;
    if (TII.isStoreToStackSlot(MI, Slot) && Box.MF.getFrameInfo().isSpillSlotObjectIndex(Slot))
      Flags |= SPILL;
    if (HasDef && MI.isRematerializable() && !(Flags & REMATERIALIZABLE) && MI.getOperand(0).getReg().isVirtual() &&
        Sandbox::mayComeApart(MI, MI.getOperand(0).getReg())) {
      MachineInstr &Copy = Box.copy(MI);
      Box.separateDefs(Copy, Copy.getOperand(0).getReg());
      Flags |= TII.isReMaterializable(Copy) * REMATERIALIZABLE_ONCE_SPLIT;
      Copy.eraseFromParent();
    }
    return Flags;
  }

  // Instruction selection forgets which call it was, unless the callee's declaration says so.
  bool returnsTwice(const MachineInstr &MI) const {
    if (!MI.isCall())
      return TII.getName(MI.getOpcode()) == "EH_SjLj_Setup";
    if (!Box.MF.exposesReturnsTwice() || MI.isReturn())
      return false;
    for (const MachineOperand &MO : MI.operands())
      if (const auto *Callee = MO.isGlobal() ? dyn_cast<Function>(MO.getGlobal()) : nullptr)
        return Callee->hasFnAttribute(Attribute::ReturnsTwice) || any_of(Callee->users(), [](const User *Use) {
                 return isa<CallBase>(Use) && cast<CallBase>(Use)->hasFnAttr(Attribute::ReturnsTwice);
               });
    return true;
  }

  OperandRow describeOperand(const MachineInstr &MI, const MachineOperand &MO) {
    using namespace flags;
    unsigned Number = MO.getOperandNo();
    OperandRow Row;
    Row.Subregister = MO.getSubReg();
    Row.Flags = MO.isDef() * DEF | MO.isImplicit() * IMPLICIT | MO.isUndef() * UNDEF | MO.isDead() * DEAD |
                MO.isEarlyClobber() * EARLY_CLOBBER;
    if (MO.isTied() && isKept(MI.getOperand(MI.findTiedOperandIdx(Number)))) {
      unsigned Partner = MI.findTiedOperandIdx(Number);
      Row.Flags |= TIED | positionOf(MI, Partner) << TIED_SHIFT |
                   MI.getOperand(Partner).isEarlyClobber() * TIED_TO_EARLY_CLOBBER;
    }
    if (MO.getReg().isPhysical()) {
      Row.Reg = -int(MO.getReg().id());
      bool IsConstant = MO.isUse() && (MRI.isConstantPhysReg(MO.getReg()) || TII.isIgnorableUse(MO));
      Row.Flags |= MO.isKill() * LAST_USE | IsConstant * CONSTANT;
      return Row;
    }
    Row.Flags |= mayBeInMemory(MI, Number) * MEMORY_ALTERNATIVE | isLiveThrough(MI, Number) * LIVE_THROUGH;
    if (const TargetRegisterClass *RC = MI.getRegClassConstraint(Number, &TII, &TRI))
      Row.Constraint = RC->getID();
    return Row;
  }

  // The runtime reads a statepoint's deoptimization values during the call, unless it has promised not to.
  static bool isLiveThrough(const MachineInstr &MI, unsigned Number) {
    if (!isStatepoint(MI))
      return false;
    StatepointOpers Operands(&MI);
    return !(Operands.getFlags() & static_cast<uint64_t>(StatepointFlags::DeoptLiveIn)) &&
           Number >= Operands.getNumDeoptArgsIdx() && Number < Operands.getNumGCPtrIdx();
  }

  // The score is taken after the rewrite, when fewer instructions count as rematerializable.
  bool isRematerializableOnceRewritten(const MachineInstr &MI) {
    if (!MI.isRematerializable() && !MI.isImplicitDef())
      return false;
    MachineInstr &Copy = Box.copy(MI);
    SmallVector<MCRegister, 2> Whole;
    for (MachineOperand &MO : Copy.operands()) {
      if (!MO.isReg() || !MO.getReg().isVirtual())
        continue;
      const TargetRegisterClass *RC = MRI.getRegClass(MO.getReg());
      ArrayRef<MCPhysReg> Order = Box.Classes.getOrder(RC);
      MCRegister Physical = Order.empty() ? RC->getRegister(0) : MCRegister(Order.front());
      if (MO.isDef() && MO.getSubReg() && !MRI.shouldTrackSubRegLiveness(*RC))
        Whole.push_back(Physical);
      MO.substPhysReg(Physical, TRI);
    }
    for (MCRegister Physical : Whole)
      Copy.addRegisterDefined(Physical, &TRI);
    bool Result = TII.isReMaterializable(Copy);
    Copy.eraseFromParent();
    return Result;
  }

  // Some targets have a shorter encoding where two of the first three operands share a register, and hint at
  // it. Learn the pairs by asking for hints with the other operands inside the favoured subset, then outside.
  void addPartners(const MachineInstr &MI, InstructionRow &Row) {
    if (MI.isCopy() || MI.isInlineAsm() || MI.isCall())
      return;
    MachineInstr &Copy = Box.copy(MI);
    SmallVector<MachineOperand *, 3> Operands;
    for (MachineOperand &MO : Copy.explicit_operands()) {
      if (!isKept(MO) || Operands.size() == 3)
        continue;
      if (MO.getReg().isVirtual())
        MO.setReg(MRI.cloneVirtualRegister(MO.getReg()));
      Operands.push_back(&MO);
    }
    Assignment.grow();
    for (unsigned Position = 0; Position < Operands.size(); ++Position) {
      if (!Operands[Position]->getReg().isVirtual())
        continue;
      int Inside = hintedPartners(Operands, Position, true);
      bool NeedsSubset = Inside && Subset && hintedPartners(Operands, Position, false) != Inside;
      Row.Operands[Position].Flags |= Inside << flags::PARTNERS_SHIFT | NeedsSubset * flags::PARTNER_NEEDS_SUBSET;
    }
    Copy.eraseFromParent();
  }

  int hintedPartners(ArrayRef<MachineOperand *> Operands, unsigned Position, bool InsideSubset) {
    SmallVector<MCRegister, 3> Physical;
    for (const MachineOperand *MO : Operands) {
      Register Reg = MO->getReg();
      MCRegister Chosen = Reg.isPhysical() ? Reg.asMCReg() : MCRegister();
      if (Reg.isVirtual() && MO != Operands[Position])
        for (MCPhysReg Candidate : Box.Classes.getOrder(MRI.getRegClass(Reg)))
          if (!Chosen && !is_contained(Physical, Candidate) && (!Subset || Subset->contains(Candidate) == InsideSubset))
            Assignment.assignVirt2Phys(Reg, Chosen = Candidate);
      Physical.push_back(Chosen);
    }
    // Any register that the operand could inflate to may be hinted, so offer the partners' own.
    SmallVector<MCPhysReg, 4> Offered, Hints;
    for (MCRegister Reg : Physical)
      if (Reg)
        Offered.push_back(Reg.id());
    TRI.getRegAllocationHints(Operands[Position]->getReg(), Offered, Hints, Box.MF, &Assignment, nullptr);
    int Partners = 0;
    for (auto [Other, MO] : enumerate(Operands)) {
      Partners |= (Physical[Other] && is_contained(Hints, Physical[Other].id())) << Other;
      if (MO->getReg().isVirtual() && Physical[Other])
        Assignment.clearVirt(MO->getReg());
    }
    return Partners;
  }

  // SVE's predicated instructions overwrite a source, and AArch64 hints the result at one that it could be. Their
  // operands are the result, the predicate and the sources.
  int reusedPositions(const MachineInstr &MI) {
    MachineInstr &Copy = Box.copy(MI);
    SmallVector<MCPhysReg, 3> Offered, Hints;
    for (MachineOperand &MO : Copy.explicit_operands())
      if (unsigned Number = MO.getOperandNo(); isKept(MO) && Number != 1 && Number < 5) {
        MO.setReg(MRI.createVirtualRegister(Scalable));
        MO.setSubReg(0);
        Assignment.grow();
        if (Number)
          Assignment.assignVirt2Phys(MO.getReg(), Offered.emplace_back(Scalable->getRegister(Number)));
      }
    if (Copy.getNumOperands() && isKept(Copy.getOperand(0)))
      TRI.getRegAllocationHints(Copy.getOperand(0).getReg(), Offered, Hints, Box.MF, &Assignment, nullptr);
    int Positions = 0;
    for (unsigned Number = 2; Number < 5; ++Number)
      if (is_contained(Hints, Scalable->getRegister(Number).id()) && positionOf(MI, Number) == int(Number))
        Positions |= 1 << (Number - 2);
    Copy.eraseFromParent();
    return Positions;
  }

  Sandbox &Box;
  const TargetInstrInfo &TII;
  const TargetRegisterInfo &TRI;
  MachineRegisterInfo &MRI;
  VirtRegMap Assignment;
  const TargetRegisterClass *Subset = nullptr, *Scalable = nullptr;
  bool HasPartnerHints;
};

} // namespace regalloc_ml
