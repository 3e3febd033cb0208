// A function in the state that greedy inherits.
#pragma once

#include "Digest.h"
#include "Templates.h"
#include "Unwinding.h"
#include "Variables.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/CodeGen/MachineBlockFrequencyInfo.h"
#include "llvm/CodeGen/MachineDominators.h"
#include "llvm/CodeGen/MachineLoopInfo.h"
#include "llvm/IR/Function.h"
#include "llvm/Support/Path.h"

#include <set>

namespace regalloc_ml {

struct Analyses {
  LiveIntervals &Intervals;
  const MachineBlockFrequencyInfo &Frequencies;
  const MachineLoopInfo &Loops;
  const MachineDominatorTree &Dominators;
  // Set where an earlier run of greedy assigned some registers and did not rewrite them.
  const VirtRegMap *Assigned;
};

class FunctionDescriber {
public:
  FunctionDescriber(MachineFunction &MF, const Analyses &Known, const RegisterClassInfo &Classes)
      : MF(MF), MRI(MF.getRegInfo()), TRI(*MF.getSubtarget().getRegisterInfo()), Known(Known), LIS(Known.Intervals),
        Indexes(*LIS.getSlotIndexes()), BlockCount(MF.getNumBlockIDs()), Box(MF, Classes), Describer(Box),
        Encodings(MF) {}

  Record describe(int RegisterFile, bool FollowsEarlierRun) {
    // Greedy starts by packing the indexes, after which an entry's number is its place in the list.
    Indexes.packIndexes();
    Virtual = numberVirtualRegisters(MRI);
    Column Scalars{RegisterFile, rowOf(Indexes.getLastIndex()) + 1, MF.getFunction().hasOptSize(),
                   FollowsEarlierRun * flags::FOLLOWS_EARLIER_RUN | tracksLanes() * flags::TRACKS_LANES |
                       hasWin64Unwinder(MF) * flags::WIN64_UNWINDER};
    appendWide(Scalars, Known.Frequencies.getEntryFreq().getFrequency());
    auto Count = MF.getFunction().getEntryCount();
    appendWide(Scalars, Count ? Count->getCount() : ~uint64_t(0));

    Record Out(Tag::Function);
    Out << MF.getName() << Scalars;
    describeBlocks(Out);
    describeInstructions(Out);
    describeVirtualRegisters(Out);
    // After the instructions, because computing a unit's range clears kill flags.
    describeFixedRanges(Out);
    describeEncodings(Out);
    return Out;
  }

  // For a function with debug information, after `describe`.
  Record describeSource(const VariablesByRegister &Variables) const {
    Names Texts;
    auto FileOf = [&](const DIScope *Scope) { return Texts.number(sys::path::filename(Scope->getFilename())); };
    const DISubprogram *Own = MF.getFunction().getSubprogram();
    Column Scalars{Texts.number(Own->getName()), FileOf(Own), int(Own->getLine())};

    Column Files(rowOf(Indexes.getLastIndex()) + 1, -1), OwnLines(Files.size());
    for (const MachineBasicBlock &Block : MF)
      for (const MachineInstr &MI : Block)
        if (const DILocation *Place = MI.getDebugLoc(); Place && !MI.isDebugOrPseudoInstr()) {
          int Row = rowOf(LIS.getInstructionIndex(MI));
          Files[Row] = FileOf(Place->getScope());
          while (Place->getInlinedAt())
            Place = Place->getInlinedAt();
          OwnLines[Row] = Place->getLine();
        }

    Lists Held;
    for (auto [Reg, Number] : Virtual) {
      Column Fields;
      for (auto [Declared, Depth] : Variables.lookup(Reg))
        if (!Declared->getName().empty())
          Fields.insert(Fields.end(),
                        {Texts.number(Declared->getName()), Texts.number(Declared->getScope()->getSubprogram()->getName()),
                         FileOf(Declared->getScope()), int(Declared->getLine()), int(Depth)});
      Held.add(Fields);
    }
    Record Out(Tag::Source);
    Out << MF.getName() << Texts.Text << Scalars << Files << OwnLines << Held;
    return Out;
  }

private:
  int slotOf(SlotIndex Index) const {
    int Distance = Indexes.getZeroIndex().distance(Index);
    return Distance / SlotIndex::InstrDist * 4 + Distance % 4;
  }

  int rowOf(SlotIndex Index) const { return slotOf(Index) / 4; }

  // Whether LLVM knows a part of some register to be dead while the rest is live.
  bool tracksLanes() const {
    return any_of(Virtual.keys(), [&](Register Reg) {
      if (MRI.reg_nodbg_empty(Reg))
        return false;
      const LiveInterval &Interval = LIS.getInterval(Reg);
      return any_of(Interval.subranges(), [&](const LiveRange &Lanes) { return !Lanes.covers(Interval); });
    });
  }

  int numberOf(Register Reg) const { return Reg.isVirtual() ? Virtual.lookup(Reg) : -int(Reg.id()); }

  void describeBlocks(Record &Out) {
    Column Starts(BlockCount, -1), Ends = Starts, Dominators = Starts, Headers = Starts;
    Column Flags(BlockCount), Depths = Flags, Frequencies;
    Lists Predecessors, Successors, LiveIns;
    for (unsigned Number = 0; Number < BlockCount; ++Number) {
      const MachineBasicBlock *Block = MF.getBlockNumbered(Number);
      Column Before, After, Live;
      if (Block) {
        Starts[Number] = rowOf(Indexes.getMBBStartIdx(Block));
        Ends[Number] = rowOf(Indexes.getMBBEndIdx(Block));
        Flags[Number] =
            Block->isEHPad() * flags::LANDING_PAD | Block->isInlineAsmBrIndirectTarget() * flags::ASM_GOTO_TARGET;
        if (const auto *Node = Known.Dominators.getNode(Block); Node && Node->getIDom())
          Dominators[Number] = Node->getIDom()->getBlock()->getNumber();
        if (const MachineLoop *Loop = Known.Loops.getLoopFor(Block)) {
          Headers[Number] = Loop->getHeader()->getNumber();
          Depths[Number] = Loop->getLoopDepth();
          Flags[Number] |=
              Loop->isLoopExiting(Block) * flags::LOOP_EXITING | Loop->isLoopLatch(Block) * flags::LOOP_LATCH;
        }
        for (const MachineBasicBlock *Other : Block->predecessors())
          Before.push_back(Other->getNumber());
        for (const MachineBasicBlock *Other : Block->successors())
          After.push_back(Other->getNumber());
        for (const auto &In : Block->liveins())
          Live.push_back(In.PhysReg.id());
      }
      appendWide(Frequencies, Block ? Known.Frequencies.getBlockFreq(Block).getFrequency() : 0);
      Predecessors.add(Before);
      Successors.add(After);
      LiveIns.add(Live);
    }
    Out << Starts << Ends << Frequencies << Flags << Dominators << Headers << Depths << Predecessors << Successors
        << LiveIns;
  }

  TemplateProber::Load foldableLoad(const MachineInstr &Reader, Register Reg) {
    const VNInfo *Value = LIS.getInterval(Reg).getVNInfoAt(LIS.getInstructionIndex(Reader));
    const MachineInstr *Def = Value && !Value->isPHIDef() ? LIS.getInstructionFromIndex(Value->def) : nullptr;
    bool AfterStore = true;
    if (Def && Def->canFoldAsLoad() && (Box.TII.isReMaterializable(*Def) || Def->isSafeToMove(AfterStore)))
      return {Def, rowOf(Value->def)};
    return {nullptr, -1};
  }

  // Whether it loads a stack object that a stack map or inline assembly could name instead of the result.
  bool isFrameLoadForOperand(const MachineInstr &MI) const {
    int Object;
    Register Result = Box.TII.isLoadFromStackSlot(MI, Object);
    return Result.isVirtual() && any_of(MRI.use_nodbg_operands(Result), [&](const MachineOperand &MO) {
             return Describer.mayBeInMemory(*MO.getParent(), MO.getOperandNo());
           });
  }

  bool isAssigned(Register Reg) const { return Known.Assigned && Known.Assigned->hasPhys(Reg); }

  // Every class that inflating and constraining can lead a register of this function to.
  std::set<unsigned> reachableClasses() const {
    std::set<unsigned> Roots, Reachable;
    for (auto [Reg, Number] : Virtual)
      if (!MRI.reg_nodbg_empty(Reg) && !isAssigned(Reg)) {
        Roots.insert(MRI.getRegClass(Reg)->getID());
        Roots.insert(TRI.getLargestLegalSuperClass(MRI.getRegClass(Reg), MF)->getID());
      }
    for (unsigned Root : Roots)
      for (const TargetRegisterClass *RC : TRI.regclasses())
        if (TRI.getRegClass(Root)->hasSubClassEq(RC) && RC->isAllocatable() &&
            TRI.getSpillSize(*RC) == TRI.getSpillSize(*TRI.getRegClass(Root)))
          Reachable.insert(RC->getID());
    return Reachable;
  }

  void describeInstructions(Record &Out) {
    std::vector<InstructionRow> Rows(rowOf(Indexes.getLastIndex()) + 1);
    TemplateProber Prober(Box, Describer, Encodings, Rows.size());
    int OperandCount = 0;
    for (MachineBasicBlock &Block : MF)
      for (MachineInstr &MI : Block) {
        if (MI.isDebugOrPseudoInstr())
          continue;
        InstructionRow Row = Describer.describe(MI);
        auto Operand = Row.Operands.begin();
        for (const MachineOperand &MO : make_filter_range(MI.operands(), isKept)) {
          (Operand++)->Reg = numberOf(MO.getReg());
          OperandNumbers[&MO] = OperandCount++;
        }
        Row.Encoding = Encodings.number(MI);
        Row.Line = MI.getDebugLoc() ? MI.getDebugLoc().getLine() : 0;
        if (none_of(MI.operands(), [&](auto &MO) { return isKept(MO) && MO.getReg().isVirtual() && isAssigned(MO.getReg()); }))
          Row.Folds = Prober.probeFolds(MI, [&](Register Reg) { return foldableLoad(MI, Reg); });
        Row.Flags |= isFrameLoadForOperand(MI) * flags::FRAME_LOAD;
        Row.Fallback = Prober.probeFallback(MI);
        Rows[rowOf(LIS.getInstructionIndex(MI))] = std::move(Row);
      }
    Column SpillCode;
    for (unsigned Class : reachableClasses())
      Prober.probeSpillCode(*TRI.getRegClass(Class), SpillCode);
    append_range(Rows, Prober.Templates);
    writeRows(Out, Rows);
    Out << Prober.Folds << SpillCode;
  }

  void writeRows(Record &Out, const std::vector<InstructionRow> &Rows) {
    MapVector<int, int> Opcodes;
    std::string Names;
    Column Opcode, Flags, Kind, Mask, Width, Line, Folds, Fallback, Count;
    Column Reg, OperandFlags, Subregister, Constraint;
    for (const InstructionRow &Row : Rows) {
      if (Row.Opcode >= 0 && Opcodes.insert({Row.Opcode, int(Opcodes.size())}).second)
        Names += (Names.empty() ? "" : "\n") + Box.TII.getName(Row.Opcode).str();
      Opcode.push_back(Row.Opcode < 0 ? -1 : Opcodes[Row.Opcode]);
      Flags.push_back(Row.Flags);
      Kind.push_back(Row.Kind);
      Mask.push_back(Row.Mask);
      Width.push_back(Row.Width);
      Line.push_back(Row.Line);
      Folds.push_back(Row.Folds);
      Fallback.push_back(Row.Fallback);
      Count.push_back(Row.Operands.size());
      EncodingOfRow.push_back(Row.Encoding);
      for (const OperandRow &Operand : Row.Operands) {
        Reg.push_back(Operand.Reg);
        OperandFlags.push_back(Operand.Flags);
        Subregister.push_back(Operand.Subregister);
        Constraint.push_back(Operand.Constraint);
      }
    }
    Out << Names << Opcode << Flags << Kind << Mask << Width << Line << Folds << Fallback << Count << Reg
        << OperandFlags << Subregister << Constraint;
  }

  // A value is named by the slot that defines it.
  Column segmentsOf(const LiveRange &Range) const {
    Column Segments;
    for (const LiveRange::Segment &Segment : Range)
      Segments.insert(Segments.end(), {slotOf(Segment.start), slotOf(Segment.end), slotOf(Segment.valno->def)});
    return Segments;
  }

  void describeVirtualRegisters(Record &Out) {
    Column Numbers, Classes, Assigned, Unspillable;
    Lists Hints, Uses, Segments, Values;
    for (auto [Reg, Number] : Virtual) {
      Numbers.push_back(Reg.virtRegIndex());
      const TargetRegisterClass *RC = MRI.getRegClassOrNull(Reg);
      Classes.push_back(RC ? RC->getID() : 0);
      Assigned.push_back(isAssigned(Reg) ? Known.Assigned->getPhys(Reg).id() : 0);
      Column Preferred, Operands, Ranges, Defs;
      bool IsSpillable = true;
      if (!MRI.reg_nodbg_empty(Reg)) {
        for (Register Hint : hintsOf(MRI, Reg))
          if (Hint)
            Preferred.push_back(numberOf(Hint));
        for (const MachineOperand &MO : MRI.reg_nodbg_operands(Reg))
          Operands.push_back(OperandNumbers.lookup(&MO));
        const LiveInterval &Interval = LIS.getInterval(Reg);
        Ranges = segmentsOf(Interval);
        IsSpillable = Interval.isSpillable();
        for (const VNInfo *Value : Interval.valnos)
          if (!Value->isUnused() && Interval.getVNInfoAt(Value->def) == Value)
            Defs.push_back(slotOf(Value->def));
      }
      Unspillable.push_back(!IsSpillable);
      Hints.add(Preferred);
      Uses.add(Operands);
      Segments.add(Ranges);
      Values.add(Defs);
    }
    Out << Numbers << Classes << Assigned << Unspillable << Hints << Uses << Segments << Values;
  }

  // RISC-V's earlier run has put physical vector registers in the code, whose ranges LLVM can no longer compute.
  bool isRewrittenVector(MCRegister Reg) const {
    return MF.getTarget().getTargetTriple().isRISCV() && StringRef(TRI.getName(Reg)).starts_with("V");
  }

  void describeFixedRanges(Record &Out) {
    std::set<unsigned> Allocatable;
    for (unsigned Reg = 1; Reg < TRI.getNumRegs(); ++Reg)
      if (MRI.isAllocatable(Reg) && !isRewrittenVector(Reg))
        for (MCRegUnit Unit : TRI.regunits(Reg))
          Allocatable.insert(static_cast<unsigned>(Unit));
    Column Units, Clobbers;
    Lists Segments, Masks;
    for (unsigned Unit : Allocatable)
      if (const LiveRange &Range = LIS.getRegUnit(static_cast<MCRegUnit>(Unit)); !Range.empty()) {
        Units.push_back(Unit);
        Segments.add(segmentsOf(Range));
      }
    for (auto [Slot, Mask] : zip(LIS.getRegMaskSlots(), LIS.getRegMaskBits()))
      Clobbers.insert(Clobbers.end(), {slotOf(Slot), Describer.maskNumber(Mask)});
    for (const uint32_t *Mask : Describer.Masks)
      Masks.add(Column(Mask, Mask + MachineOperand::getRegMaskSize(TRI.getNumRegs())));
    Out << Units << Segments << Clobbers << Masks;
  }

  void describeEncodings(Record &Out) const {
    Column Sizes, Penalties, Marks;
    for (const Encoding &Each : Encodings.All) {
      Sizes.push_back(Each.Size);
      Penalties.push_back(Each.Penalty);
      Marks.push_back(Each.Marks);
    }
    Out << Sizes << Penalties << Marks << EncodingOfRow;
  }

  MachineFunction &MF;
  MachineRegisterInfo &MRI;
  const TargetRegisterInfo &TRI;
  const Analyses &Known;
  LiveIntervals &LIS;
  SlotIndexes &Indexes;
  unsigned BlockCount;
  Sandbox Box;
  InstructionDescriber Describer;
  Encoder Encodings;
  Column EncodingOfRow;
  MapVector<Register, int> Virtual;
  DenseMap<const MachineOperand *, int> OperandNumbers;
};

} // namespace regalloc_ml
