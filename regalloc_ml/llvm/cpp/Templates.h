// The instructions that the target would build during allocation: folded forms, spills, reloads and
// rematerializations. Each is a template whose operands point at positions in the instruction it replaces.
#pragma once

#include "Instruction.h"
#include "Record.h"
#include "Size.h"

#include "llvm/CodeGen/LiveIntervals.h"

#include <map>

namespace regalloc_ml {

class TemplateProber {
public:
  // Templates are numbered after the function's own FirstTemplate rows.
  TemplateProber(Sandbox &Box, InstructionDescriber &Describer, Encoder &Encodings, int FirstTemplate)
      : Box(Box), TII(Box.TII), MRI(Box.MRI), Describer(Describer), Encodings(Encodings), FirstTemplate(FirstTemplate) {}

  // A load that could be folded into the readers of the register that it defines.
  struct Load {
    const MachineInstr *MI;
    int Row;
  };

  // The number of MI's list of folds, or -1 if it has none.
  int probeFolds(const MachineInstr &MI, function_ref<Load(Register)> LoadOf) {
    // Where the target leaves a COPY to the generic rule, the twin applies that rule to the current classes.
    if (MI.isCopy() && !Box.MF.getTarget().getTargetTriple().isAArch64())
      return -1;
    // These take any number of operands from memory as they are, so the twin needs no template.
    if (MI.isInlineAsm() || hasStackMap(MI))
      return -1;
    Column Found;
    SmallVector<Register, 4> Seen;
    for (const MachineOperand &MO : MI.operands()) {
      if (!MO.isReg() || !MO.getReg().isVirtual() || is_contained(Seen, MO.getReg()))
        continue;
      Register Reg = Seen.emplace_back(MO.getReg());
      Load Source = LoadOf(Reg);
      for (Part Which : {Part::All, Part::Uses, Part::Defs}) {
        if (Which != Part::All && !Sandbox::mayComeApart(MI, Reg))
          break;
        probeFold(MI, Reg, Which, {nullptr, -1}, Found);
        if (Source.MI)
          probeFold(MI, Reg, Which, Source, Found);
      }
    }
    if (Found.empty())
      return -1;
    auto [Entry, IsNew] = FoldNumbers.try_emplace(Found, Folds.Lengths.size());
    if (IsNew)
      Folds.add(Found);
    return Entry->second;
  }

  // What MI is rematerialized as where a register that it clobbers is live, or -1 if that makes no difference.
  int probeFallback(const MachineInstr &MI) {
    if (!TII.isReMaterializable(MI) || none_of(MI.all_defs(), [](auto &MO) { return MO.getReg().isPhysical(); }) ||
        !MI.getOperand(0).getReg().isVirtual())
      return -1;
    MachineInstr &Source = Box.copy(MI);
    MachineInstr &Result = Box.rematerializeSparingClobbers(Source);
    int Number = -1;
    if (Result.getOpcode() != MI.getOpcode()) {
      InstructionRow Row = makeTemplate(Result, keptOperands(Source), 0);
      // Probing empties the sandbox, so the result waits outside it.
      MachineInstr *Kept = Box.MF.CloneMachineInstr(&Result);
      Box.clear();
      Row.Folds = probeFolds(*Kept, [](Register) { return Load{nullptr, -1}; });
      Number = intern(Row, *Kept);
    }
    Box.clear();
    return Number;
  }

  // Appends the class, its spill and its reload.
  void probeSpillCode(const TargetRegisterClass &RC, Column &Out) {
    Out.push_back(RC.getID());
    for (bool IsSpill : {true, false}) {
      Register Reg = MRI.createVirtualRegister(&RC);
      if (IsSpill)
        TII.storeRegToStackSlot(Box.Block, Box.Block.end(), Reg, false, Box.slotFor(RC), &RC, Register());
      else
        TII.loadRegFromStackSlot(Box.Block, Box.Block.end(), Reg, Box.slotFor(RC), &RC, Register());
      InstructionRow Row = Describer.describe(Box.Block.back());
      Row.Width = Box.TRI.getSpillSize(RC);
      Out.push_back(intern(Row, Box.Block.back()));
      Box.clear();
    }
  }

  std::vector<InstructionRow> Templates;
  // Five numbers a fold: the folded positions as bits, the load or -1 for a stack slot, and the template.
  // A refused fold has template -1 and is listed for its side effects: the positions that it moved to the end
  // of their use lists, as bits, and the class that it narrowed the register to, or -1.
  Lists Folds;

private:
  enum class Part { All, Uses, Defs };
  static constexpr int FoldablePositions = 31;

  static std::vector<MachineOperand> keptOperands(const MachineInstr &MI) {
    std::vector<MachineOperand> Kept;
    copy_if(MI.operands(), std::back_inserter(Kept), isKept);
    return Kept;
  }

  // The operands that the spiller would offer to the target, as bits by position; 0 if it would not ask.
  int offeredOperands(const MachineInstr &MI, Register Reg, bool IsLoad, SmallVectorImpl<unsigned> &Numbers) {
    int Positions = 0;
    for (const MachineOperand &MO : MI.operands()) {
      if (!MO.isReg() || MO.getReg() != Reg || MO.isImplicit() || (MO.isUse() && (MO.isUndef() || MO.isTied())))
        continue;
      int Position = positionOf(MI, MO.getOperandNo());
      if (Position >= FoldablePositions || (IsLoad && MO.isDef()) || (MO.getSubReg() && !TII.isSubregFoldable()))
        return 0;
      Positions |= 1 << Position;
      Numbers.push_back(MO.getOperandNo());
    }
    return Positions;
  }

  void probeFold(const MachineInstr &MI, Register Original, Part Which, Load Source, Column &Out) {
    Sandbox::Renaming Fresh;
    MachineInstr *LoadCopy = Source.MI ? &Box.copy(*Source.MI, Fresh) : nullptr;
    MachineInstr &Copy = Box.copy(MI, Fresh);
    Register Reg = Fresh[Original];
    if (Which != Part::All) {
      Register Defined = Box.separateDefs(Copy, Reg);
      Reg = Which == Part::Defs ? Defined : Reg;
    }
    SmallVector<unsigned, 4> Numbers;
    if (int Positions = offeredOperands(Copy, Reg, LoadCopy, Numbers)) {
      std::vector<MachineOperand> Sources = keptOperands(Copy);
      if (LoadCopy)
        append_range(Sources, keptOperands(*LoadCopy));
      MachineInstrBuilder Marker = Box.marker();
      for (const MachineOperand &MO : Copy.all_uses())
        if (MO.getReg().isVirtual())
          Marker.addReg(MO.getReg());

      const TargetRegisterClass *RC = MRI.getRegClass(Reg);
      size_t Before = Box.Block.size();
      MachineInstr *Folded = LoadCopy ? Box.fold(Copy, Numbers, Reg, *LoadCopy) : Box.fold(Copy, Numbers, Reg, Box.slotFor(*RC));
      if (Folded) {
        InstructionRow Row = makeTemplate(*Folded, Sources, Positions);
        if (!LoadCopy)
          Row.Width = accessWidth(*Folded, *RC);
        Out.insert(Out.end(), {Positions, Source.Row, intern(Row, *Folded), 0, -1});
      } else if (Box.Block.size() == Before) {
        int Moved = movedBehind(Copy, *Marker);
        int Narrowed = MRI.getRegClass(Reg) == RC ? -1 : MRI.getRegClass(Reg)->getID();
        if (Moved || Narrowed >= 0)
          Out.insert(Out.end(), {Positions, Source.Row, -1, Moved, Narrowed});
      }
    }
    Box.clear();
  }

  int accessWidth(const MachineInstr &Folded, const TargetRegisterClass &RC) {
    if (!Folded.memoperands_empty())
      if (LocationSize Size = Folded.memoperands().back()->getSize(); Size.hasValue())
        return Size.getValue().getKnownMinValue();
    return Box.TRI.getSpillSize(RC);
  }

  // Commuting an instruction and commuting it back reorders the use lists of its operands.
  int movedBehind(const MachineInstr &MI, const MachineInstr &Marker) {
    int Positions = 0;
    for (const MachineOperand &Use : Marker.operands()) {
      bool IsBehind = false;
      for (const MachineOperand &MO : MRI.use_operands(Use.getReg())) {
        IsBehind |= MO.getParent() == &Marker;
        if (IsBehind && MO.getParent() == &MI)
          Positions |= 1 << positionOf(MI, MO.getOperandNo());
      }
    }
    return Positions;
  }

  InstructionRow makeTemplate(const MachineInstr &Result, ArrayRef<MachineOperand> Sources, int FoldedPositions) {
    InstructionRow Row = Describer.describe(Result);
    std::vector<bool> Taken(Sources.size());
    for (unsigned Position = 0; Position < FoldablePositions; ++Position)
      if (FoldedPositions >> Position & 1)
        Taken[Position] = true;
    for (auto [MO, Operand] : zip(keptOperands(Result), Row.Operands)) {
      int Best = -1, BestMatch = 0;
      for (auto [Position, Source] : enumerate(Sources)) {
        if (Source.getReg() != MO.getReg() || (MO.getReg().isPhysical() && Source.isDef() != MO.isDef()))
          continue;
        int Match = 1 + 4 * (Source.isDef() == MO.isDef()) + 2 * !Taken[Position] +
                    (Source.getSubReg() == MO.getSubReg());
        if (Match > BestMatch)
          Best = Position, BestMatch = Match;
      }
      if (Best >= 0)
        Taken[Operand.Reg = Best] = true;
    }
    return Row;
  }

  int intern(const InstructionRow &Row, const MachineInstr &MI) {
    auto [Entry, IsNew] = TemplateNumbers.try_emplace(Row, FirstTemplate + Templates.size());
    if (IsNew)
      Templates.emplace_back(Row).Encoding = Encodings.number(MI);
    return Entry->second;
  }

  Sandbox &Box;
  const TargetInstrInfo &TII;
  MachineRegisterInfo &MRI;
  InstructionDescriber &Describer;
  Encoder &Encodings;
  int FirstTemplate;
  std::map<InstructionRow, int> TemplateNumbers;
  std::map<Column, int> FoldNumbers;
};

} // namespace regalloc_ml
