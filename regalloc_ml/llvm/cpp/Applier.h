// Edit a function as an edit list says, and assign all its virtual registers. Greedy then finds nothing to do.
//
// `prepare` does all that can fail for want of a fit, and leaves the code as it is. `commit` cannot be undone.
#pragma once

#include "Builder.h"
#include "SlotContent.h"
#include "Digest.h"

#include "llvm/CodeGen/LiveDebugVariables.h"
#include "llvm/CodeGen/LiveIntervals.h"
#include "llvm/CodeGen/LiveRegMatrix.h"
#include "llvm/CodeGen/LiveStacks.h"
#include "llvm/CodeGen/VirtRegMap.h"

#include <numeric>

namespace regalloc_ml {

struct AllocatorState {
  LiveIntervals &Intervals;
  VirtRegMap &Assignment;
  LiveRegMatrix &Matrix;
  LiveStacks &Stacks;
  LiveDebugVariables &Variables;
};

class Applier {
public:
  Applier(MachineFunction &MF, const AllocatorState &State, const Edits &List)
      : MF(MF), MRI(MF.getRegInfo()), TII(*MF.getSubtarget().getInstrInfo()), TRI(*MRI.getTargetRegisterInfo()),
        State(State), LIS(State.Intervals), Indexes(*LIS.getSlotIndexes()), List(List), Rows(listRows(Indexes)) {
    append_range(Registers, numberVirtualRegisters(MRI).keys());
    for (SlotIndex Row : Rows)
      Input.push_back(Indexes.getInstructionFromIndex(Row));
  }

  // Why the list cannot be applied, or an empty text.
  std::string prepare() {
    if (!fits())
      return "its edit list is damaged";
    // Greedy would do this first.
    MRI.freezeReservedRegs();
    RegisterClassInfo Classes;
    Sandbox Box(MF, Classes);
    for (const Edits::Slot &Slot : List.Slots)
      Slots.push_back(Box.createSlot(classOf(Slot.Owner), Slot.Size));
    std::string Cause = buildAll(Box);
    if (!Cause.empty()) {
      for (MachineInstr *MI : make_filter_range(Built, [](MachineInstr *MI) { return MI; }))
        MF.deleteMachineInstr(MI);
      for (int Slot : Slots)
        MF.getFrameInfo().RemoveStackObject(Slot);
    }
    return Cause;
  }

  // False if LLVM's own test finds two registers that interfere. The function is then lost.
  bool commit() {
    for (const Edits::VirtualRegister &Reg : List.Registers.drop_front(Registers.size()))
      Registers.push_back(MRI.createVirtualRegister(TRI.getRegClass(Reg.Class)));
    insertNewRows();
    for (auto [Edit, MI, Own] : zip(List.Rows, Built, Operands))
      replace(Edit, MI, Own);
    computeIntervals();
    fillSlots();
    moveVariables();
    State.Matrix.invalidateVirtRegs();
    return all_of(Assignments, [&](auto Pair) {
      bool IsFree = Pair.second && State.Matrix.checkInterference(*Pair.first, Pair.second) == LiveRegMatrix::IK_Free;
      if (IsFree)
        State.Matrix.assign(*Pair.first, Pair.second);
      return IsFree;
    });
  }

private:
  const TargetRegisterClass &classOf(int Number) const { return *TRI.getRegClass(List.Registers[Number].Class); }

  // The checksum finds damage. This keeps a list from a faulty writer from reaching outside our tables.
  bool fits() {
    auto Within = [](int Number, int Low, size_t Count) { return Number >= Low && Number < int64_t(Count); };
    size_t AllRows = Rows.size(), Virtual = List.Registers.size(), Classes = TRI.getNumRegClasses();
    ArrayRef<Edits::Operand> Rest = List.Operands;
    int Place = 0;
    for (const Edits::Edit &Edit : List.Rows) {
      if (!Within(Edit.Row, Place, Rows.size() - 1) || !Within(Edit.Action, Edit.IsNew != 0, DERIVE + 1) ||
          !Within(Edit.Opcode, Edit.Action == ERASE ? -1 : 0, List.Opcodes.size()) ||
          !Within(Edit.Origin, -1, Rows.size()) || !Within(Edit.Load, -1, Rows.size()) ||
          !Within(Edit.Slot, -1, List.Slots.size()) || !Within(Edit.Class, -1, Classes) ||
          !Within(Edit.Operands, 0, Rest.size() + 1) || (!Edit.IsNew && (Edit.Row == Place || !Input[Edit.Row])))
        return false;
      Place = Edit.Row;
      AllRows += Edit.IsNew != 0;
      Operands.push_back(Rest.take_front(Edit.Operands));
      Rest = Rest.drop_front(Edit.Operands);
    }
    return size_t(List.Input.Rows) == Rows.size() && size_t(List.Input.Registers) == Registers.size() &&
           Virtual >= Registers.size() &&
           all_of(List.Registers,
                  [&](const Edits::VirtualRegister &Reg) {
                    return Within(Reg.Class, 0, Classes) && Within(Reg.Original, 0, Virtual) &&
                           (!Reg.Physical || TRI.getRegClass(Reg.Class)->contains(Register(Reg.Physical)));
                  }) &&
           all_of(List.Operands,
                  [&](const Edits::Operand &Operand) {
                    return Within(Operand.Reg, 1 - int(TRI.getNumRegs()), Virtual) &&
                           Within(Operand.Subregister, 0, TRI.getNumSubRegIndices()) &&
                           (Operand.Reg < 0 || List.Registers[Operand.Reg].Physical);
                  }) &&
           all_of(List.Slots, [&](const Edits::Slot &Slot) { return Slot.Size > 0 && Within(Slot.Owner, 0, Virtual); }) &&
           all_of(List.Ranges,
                  [&](const Edits::Range &Range) {
                    return Within(Range.Start, 0, 4 * AllRows) && Within(Range.End, 0, 4 * AllRows) &&
                           Within(Range.Value, 0, 4 * AllRows);
                  }) &&
           all_of(List.Segments, [&](const Edits::Segment &Segment) {
             return Within(Segment.Slot, 0, List.Slots.size()) && Within(Segment.Start, 0, 4 * AllRows) &&
                    Within(Segment.End, 0, 4 * AllRows);
           });
  }

  std::string buildAll(Sandbox &Box) {
    InstructionBuilder Builder(Box, Input, Slots);
    std::vector<size_t> Order(List.Rows.size());
    std::iota(Order.begin(), Order.end(), 0);
    stable_sort(Order, [&](size_t First, size_t Second) { return List.Rows[First].Turn < List.Rows[Second].Turn; });
    Built.resize(Order.size());
    for (size_t Number : Order) {
      const Edits::Edit &Edit = List.Rows[Number];
      if (Edit.IsNew || Edit.Action > ERASE)
        Built[Number] = Builder.build(Edit, Operands[Number]);
      const MachineInstr *MI = Edit.Action == RENAME ? Input[Edit.Row] : Built[Number];
      if (Edit.Action != ERASE && !(MI && matches(*MI, List.Opcodes[Edit.Opcode], Operands[Number])))
        return "LLVM does not build its " + List.Opcodes[Edit.Opcode].str() + " as the trace said";
    }
    return "";
  }

  bool matches(const MachineInstr &MI, StringRef Opcode, ArrayRef<Edits::Operand> Wanted) const {
    auto Kept = make_filter_range(MI.operands(), isKept);
    return TII.getName(MI.getOpcode()) == Opcode &&
           std::equal(Kept.begin(), Kept.end(), Wanted.begin(), Wanted.end(), [](auto &MO, auto &Operand) {
             return MO.isDef() == bool(Operand.Flags & flags::DEF) &&
                    (Operand.Reg < 0 ? MO.getReg() == Register(-Operand.Reg) : MO.getReg().isVirtual());
           });
  }

  // Whether an input row that follows an edit, once it is edited too, names the register that the edit defines.
  bool readsResultOf(int Row, size_t Number) const {
    for (size_t Later = Number + 1; Later < List.Rows.size() && List.Rows[Later].Row <= Row; ++Later)
      if (List.Rows[Later].Row == Row && !List.Rows[Later].IsNew && !Operands[Number].empty())
        return any_of(Operands[Later], [&](auto &Operand) { return Operand.Reg == Operands[Number][0].Reg; });
    return false;
  }

  // While every input instruction is still there to go by.
  void insertNewRows() {
    int Place = -1;
    for (auto [Edit, MI] : zip(List.Rows, Built)) {
      bool IsFirst = std::exchange(Place, Edit.Row) != Edit.Row;
      if (!Edit.IsNew)
        continue;
      MachineBasicBlock &Block = *Indexes.getMBBFromIndex(Rows[Place]);
      int Next = Place + 1;
      while (!Input[Next] && Rows[Next] != Indexes.getMBBEndIdx(&Block))
        ++Next;
      Block.insert(Input[Next] ? Input[Next]->getIterator() : Block.instr_end(), MI);
      // A value that is recomputed for one reader belongs to that reader's line, or like it to none.
      if (Edit.Action == DERIVE && Input[Next] && readsResultOf(Next, &Edit - List.Rows.data()))
        MI->setDebugLoc(Input[Next]->getDebugLoc());
      bool FollowsGap = IsFirst && !Input[Place] && Rows[Place] != Indexes.getMBBStartIdx(&Block);
      Rows.push_back(Indexes.insertMachineInstrInMaps(*MI, FollowsGap));
    }
  }

  void replace(const Edits::Edit &Edit, MachineInstr *New, ArrayRef<Edits::Operand> Own) {
    MachineInstr *Old = Edit.IsNew ? nullptr : Input[Edit.Row];
    if (Edit.Action == RENAME)
      return setOperands(*Old, Own, false);
    if (Edit.Action == ERASE)
      return retire(Old ? *Old : *New, nullptr);
    if (Old) {
      Old->getParent()->insert(Old->getIterator(), New);
      if (Edit.Action == DERIVE && Edit.Origin == Edit.Row)
        inheritDebugNumber(*Old, *New, Edit);
      retire(*Old, New);
    }
    setOperands(*New, Own, true);
  }

  void retire(MachineInstr &Old, MachineInstr *Successor) {
    for (const MachineOperand &MO : make_filter_range(Old.operands(), isKept))
      if (MO.getReg().isVirtual())
        Changed.insert(MO.getReg());
      else if (MO.isDef() && !(Successor && Successor->modifiesRegister(MO.getReg(), &TRI)))
        LIS.removePhysRegDefAt(MO.getReg().asMCReg(), LIS.getInstructionIndex(Old).getRegSlot());
    if (Successor && Old.isCandidateForAdditionalCallInfo())
      MF.moveAdditionalCallInfo(&Old, Successor);
    if (Successor)
      LIS.ReplaceMachineInstrInMaps(Old, *Successor);
    else
      LIS.RemoveMachineInstrFromMaps(Old);
    Old.eraseFromParent();
  }

  // x86-64's debug information names a value by the instruction that makes it.
  void inheritDebugNumber(MachineInstr &Old, MachineInstr &New, const Edits::Edit &Edit) {
    if (!Old.peekDebugInstrNum())
      return;
    unsigned FirstFolded = 0;
    while (FirstFolded < Old.getNumOperands() &&
           !(isKept(Old.getOperand(FirstFolded)) && Edit.Positions >> std::min(positionOf(Old, FirstFolded), 31) & 1))
      ++FirstFolded;
    if (FirstFolded)
      MF.substituteDebugValuesForInst(Old, New, FirstFolded);
    else if (Old.getOperand(0).isDef())
      MF.makeDebugValueSubstitution({Old.getDebugInstrNum(), 0},
                                    {New.getDebugInstrNum(), MachineFunction::DebugOperandMemNumber});
  }

  void setOperands(MachineInstr &MI, ArrayRef<Edits::Operand> Own, bool IsBuilt) {
    for (auto [MO, Operand] : zip(make_filter_range(MI.operands(), isKept), Own)) {
      bool IsUndef = Operand.Flags & flags::UNDEF, IsDead = Operand.Flags & flags::DEAD;
      if (Operand.Reg >= 0) {
        Register Reg = Registers[Operand.Reg];
        if (IsBuilt || MO.getReg() != Reg || MO.isUndef() != IsUndef || MO.isDead() != IsDead)
          Changed.insert_range(ArrayRef<Register>{MO.getReg(), Reg});
        MO.setReg(Reg);
        MO.setSubReg(Operand.Subregister);
      }
      MO.setIsUndef(IsUndef);
      if (MO.isDef())
        MO.setIsDead(IsDead);
    }
  }

  SlotIndex indexOf(int Number) const {
    SlotIndex Row = Rows[Number / 4];
    return Number % 4 == 0 ? Row : Number % 4 == 3 ? Row.getDeadSlot() : Row.getRegSlot(Number % 4 == 1);
  }

  struct Span {
    SlotIndex Start, End, Value;
  };

  // Greedy does not always shrink a range that has lost a use, and later passes notice. To give the very same code,
  // take its range. Nothing has checked that, so only where it holds all that the operands need.
  bool lengthen(LiveInterval &Needed, ArrayRef<Span> Greedys) {
    auto IsSame = [](const LiveRange::Segment &Own, const Span &Other) {
      return Own.start == Other.Start && Own.end == Other.End;
    };
    if (Needed.hasSubRanges() || std::equal(Needed.begin(), Needed.end(), Greedys.begin(), Greedys.end(), IsSame))
      return false;
    LiveRange Longer;
    for (const Span &Each : Greedys) {
      if (Each.Start >= Each.End || (!Longer.empty() && Each.Start < Longer.endIndex()))
        return false;
      auto Known = find_if(Longer.valnos, [&](const VNInfo *Value) { return Value->def == Each.Value; });
      Longer.segments.push_back({Each.Start, Each.End,
                                 Known != Longer.vni_end() ? *Known : Longer.getNextValue(Each.Value, LIS.getVNInfoAllocator())});
    }
    if (Longer.empty() || !Longer.covers(Needed))
      return false;
    Needed.segments = Longer.segments;
    Needed.valnos = Longer.valnos;
    for (MachineOperand &MO : MRI.def_operands(Needed.reg()))
      MO.setIsDead(MO.isDead() && Needed.Query(LIS.getInstructionIndex(*MO.getParent())).isDeadDef());
    return true;
  }

  void computeIntervals() {
    ArrayRef<Edits::Range> Rest = List.Ranges;
    for (auto [Number, Reg, Described] : enumerate(Registers, List.Registers)) {
      ArrayRef<Edits::Range> Listed = Rest.take_while([Own = int(Number)](auto &Range) { return Range.Reg == Own; });
      Rest = Rest.drop_front(Listed.size());
      SmallVector<Span> Greedys;
      for (const Edits::Range &Range : Listed)
        Greedys.push_back({indexOf(Range.Start), indexOf(Range.End), indexOf(Range.Value)});
      if (LIS.hasInterval(Reg) && (Changed.contains(Reg) || !Listed.empty() || !List.Input.HasRanges)) {
        if (Listed.empty() && List.Input.HasRanges)
          for (const LiveRange::Segment &Segment : LIS.getInterval(Reg))
            Greedys.push_back({Segment.start, Segment.end, Segment.valno->def});
        LIS.removeInterval(Reg);
      }
      if (MRI.reg_nodbg_empty(Reg))
        continue;
      MRI.setRegClass(Reg, TRI.getRegClass(Described.Class));
      SmallVector<LiveInterval *> Parts;
      if (!LIS.hasInterval(Reg) && !lengthen(LIS.createAndComputeVirtRegInterval(Reg), Greedys))
        LIS.splitSeparateComponents(LIS.getInterval(Reg), Parts);
      Parts.push_back(&LIS.getInterval(Reg));
      for (LiveInterval *Part : Parts) {
        Assignments.emplace_back(Part, MCRegister(Described.Physical));
        if (Register Original = Registers[Described.Original]; Part->reg() != Original)
          Pieces[Original].push_back(Part->reg());
      }
    }
    State.Assignment.grow();
  }

  void fillSlots() {
    for (auto [Slot, Index] : zip(List.Slots, Slots)) {
      State.Stacks.getOrCreateInterval(Index, &classOf(Slot.Owner)).getNextValue(SlotIndex(), State.Stacks.getVNInfoAllocator());
      // A variable is taken to be here wherever no piece of its register holds it.
      Register Owner = Registers[Slot.Owner];
      if (MRI.reg_nodbg_empty(Owner) && State.Assignment.getStackSlot(Owner) == VirtRegMap::NO_STACK_SLOT)
        State.Assignment.assignVirt2StackSlot(Owner, Index);
    }
    for (const Edits::Segment &Segment : List.Segments) {
      LiveInterval &Range = State.Stacks.getInterval(Slots[Segment.Slot]);
      // Between two gaps, a new row may be on the other side of one than it was in the twin.
      auto [Start, End] = std::minmax({indexOf(Segment.Start), indexOf(Segment.End)});
      if (Start != End)
        Range.addSegment({Start, End, Range.getValNumInfo(0)});
    }
  }

  // A variable that is in a register and in its slot is said to be in the slot, as greedy has it: that lasts longer.
  void moveVariables() {
    std::vector<SmallVector<const MachineInstr *>> Accesses(Slots.size());
    if (MF.getFunction().getSubprogram() && !MF.useDebugInstrRef())
      for (auto [Edit, MI] : zip(List.Rows, Built))
        if (Edit.Slot >= 0 && Edit.Action > ERASE)
          Accesses[Edit.Slot].push_back(MI);
    for (auto [Slot, Index, Own] : zip(List.Slots, Slots, Accesses))
      if (!Own.empty()) {
        Register Stored = MRI.cloneVirtualRegister(Registers[Slot.Owner]);
        findSlotContent(LIS.createEmptyInterval(Stored), State.Stacks.getInterval(Index), Own, LIS);
        State.Assignment.grow();
        State.Assignment.assignVirt2StackSlot(Stored, Index);
        State.Variables.splitRegister(Registers[Slot.Owner], Stored, LIS);
        LIS.removeInterval(Stored);
      }
    for (auto &[Original, Parts] : Pieces)
      State.Variables.splitRegister(Original, Parts, LIS);
  }

  MachineFunction &MF;
  MachineRegisterInfo &MRI;
  const TargetInstrInfo &TII;
  const TargetRegisterInfo &TRI;
  const AllocatorState &State;
  LiveIntervals &LIS;
  SlotIndexes &Indexes;
  const Edits &List;
  // By the list's numbers.
  std::vector<SlotIndex> Rows;
  std::vector<MachineInstr *> Input;
  std::vector<Register> Registers;
  std::vector<int> Slots;
  // By edit.
  std::vector<MachineInstr *> Built;
  std::vector<ArrayRef<Edits::Operand>> Operands;
  DenseSet<Register> Changed;
  // By original register.
  MapVector<Register, SmallVector<Register>> Pieces;
  std::vector<std::pair<LiveInterval *, MCRegister>> Assignments;
};

} // namespace regalloc_ml
