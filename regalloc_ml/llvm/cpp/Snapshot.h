// What each instruction of an allocated function reads and writes, between two of LLVM's passes.
#pragma once

#include "Undeclared.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/CodeGen/MachineFrameInfo.h"
#include "llvm/CodeGen/MachineRegisterInfo.h"
#include "llvm/CodeGen/PseudoSourceValue.h"
#include "llvm/CodeGen/TargetFrameLowering.h"
#include "llvm/CodeGen/TargetInstrInfo.h"
#include "llvm/IR/InlineAsm.h"

#include <numeric>

namespace regalloc_ml {

// Where a unit got its value.
struct Origin {
  enum Kind : uint8_t { Instruction, BlockEntry, FunctionEntry };
  // For `Source`, which is else the unit that the instruction copied. `Lost` is a write that nothing declares.
  enum { Computed = -1, Undefined = -2, Lost = -3 };

  Kind From;
  // The index of the instruction or the block.
  int Index, Unit;
  int Source = Computed;
  // Of the instruction's definition.
  int Operand = -1;

  bool isCopy() const { return Source >= 0; }
  // By a call's register mask.
  bool isClobber() const { return Source == Undefined && Operand < 0; }
  uint64_t key() const { return uint64_t(Index) << 32 | Unit << 2 | From; }
};

// A pass may erase what a snapshot points to. So the pointers of all but the newest are only compared, never followed.
class Snapshot {
public:
  struct Read {
    int Operand;
    unsigned Location;
  };

  struct Write {
    int Unit, Source, Operand;
  };

  struct Instruction {
    const MachineInstr *MI;
    uint64_t Content;
    const uint32_t *Mask;
    // The nearest instruction before this one that has a register mask, or -1.
    int LastMask;
    int Block, FirstRead, FirstWrite;
    bool WasSeen;
    // Of the opcode and the immediates alone.
    uint64_t Shape;
    bool Loads, Stores;
    // Of the base and the offset of one of AArch64's or RISC-V's plain accesses.
    uint64_t Address;
  };

  struct Block {
    const MachineBasicBlock *MBB;
    int Begin, End;
    // The last instruction that may throw, or -1.
    int Thrower;
    bool IsLandingPad;
    SmallVector<int, 2> Predecessors;
  };

  Snapshot(MachineFunction &MF, Units &Table, Undeclared &Effects)
      : Table(Table), HasFrame(MF.getFrameInfo().isCalleeSavedInfoValid()) {
    std::vector<int> Indexes(MF.getNumBlockIDs());
    for (auto [Index, MBB] : enumerate(MF))
      Indexes[MBB.getNumber()] = Index;
    unsigned Size = MF.getInstructionCount();
    Blocks.reserve(MF.size()), Code.reserve(Size + 1), Reads.reserve(2 * Size), Writes.reserve(3 * Size);
    UnitCount = Table.ofRegisters() + MF.getFrameInfo().getObjectIndexEnd();
    for (MachineBasicBlock &MBB : MF) {
      Block &Own = Blocks.emplace_back(Block{&MBB, int(Code.size()), 0, -1, MBB.isEHPad(), {}});
      for (const MachineBasicBlock *From : MBB.predecessors())
        if (!hasOnlyDeadEdges(*From))
          Own.Predecessors.push_back(Indexes[From->getNumber()]);
      for (MachineInstr &MI : MBB.instrs())
        if (!isIgnored(MI)) {
          Own.Thrower = mayThrow(MI) ? Code.size() : Own.Thrower;
          add(MI, MF);
          addUndeclared(MI, Effects);
        }
      Own.End = Code.size();
      Edges = mix(Edges, edgesOf(MBB));
    }
    Code.push_back({nullptr, 0, nullptr, LastMask, -1, int(Reads.size()), int(Writes.size())});
  }

  int size() const { return Code.size() - 1; }

  // Whether the function is still as it was. This runs after every pass, and most change nothing.
  bool describes(const MachineFunction &MF) const {
    const Instruction *Next = Code.data();
    uint64_t Hash = 0;
    size_t Count = 0;
    for (const MachineBasicBlock &MBB : MF) {
      for (const MachineInstr &MI : MBB.instrs())
        if (!isIgnored(MI) && (Next->MI != &MI || !wasSeen(MI) || Next++->Content != contentOf(MI)))
          return false;
      if (Count == Blocks.size() || Blocks[Count++].End != Next - Code.data())
        return false;
      Hash = mix(Hash, edgesOf(MBB));
    }
    return Hash == Edges && HasFrame == MF.getFrameInfo().isCalleeSavedInfoValid();
  }

  ArrayRef<Read> reads(int Index) const {
    return {Reads.data() + Code[Index].FirstRead, Reads.data() + Code[Index + 1].FirstRead};
  }

  ArrayRef<Write> writes(int Index) const {
    return {Writes.data() + Code[Index].FirstWrite, Writes.data() + Code[Index + 1].FirstWrite};
  }

  // Whether the instruction also reads the unit that it writes.
  bool updates(Origin Write) const {
    return any_of(reads(Write.Index), [&](Read Each) { return is_contained(Table.of(Each.Location), Write.Unit); });
  }

  // The origin of a unit's value just before an instruction, looking no further than its block.
  Origin originAt(int Index, int Unit) { return originIn(Code[Index].Block, Index, Unit); }

  Origin originAtEnd(int Within, int Unit) { return originIn(Within, Blocks[Within].End, Unit); }

  // The same on an edge. An exception leaves at the instruction that throws it.
  Origin originOnEdge(int From, int To, int Unit) {
    const Block &Own = Blocks[From];
    return originIn(From, Blocks[To].IsLandingPad && Own.Thrower >= 0 ? Own.Thrower + 1 : Own.End, Unit);
  }

  // Calls Visit with the origins on each way into a block.
  template <typename Visitor> void originsInto(int To, int Unit, Visitor Visit) {
    if (To == 0)
      Visit(Origin{Origin::FunctionEntry, 0, Unit, Table.isSlot(Unit) ? Origin::Undefined : Origin::Computed});
    for (int From : Blocks[To].Predecessors)
      Visit(originOnEdge(From, To, Unit));
  }

  static bool everyRead(int, Read) { return true; }

  // Describes the first of the wanted reads whose value may come from, or by way of, an origin that is wrong for it.
  std::string findRead(function_ref<bool(int, Read)> IsWanted, function_ref<bool(Origin, unsigned Location)> IsWrong) {
    DenseSet<std::pair<uint64_t, unsigned>> Visited;
    SmallVector<Origin> Waiting;
    for (int Index = 0; Index < size(); ++Index)
      for (Read Each : reads(Index)) {
        if (IsWanted(Index, Each))
          for (int Unit : Table.of(Each.Location))
            Waiting.push_back(originAt(Index, Unit));
        while (!Waiting.empty())
          if (Origin Next = Waiting.pop_back_val(); IsWrong(Next, Each.Location))
            return describe(Index, Each.Location);
          else if (Next.From == Origin::BlockEntry && Visited.insert({Next.key(), Each.Location}).second)
            originsInto(Next.Index, Next.Unit, [&](Origin Earlier) { Waiting.push_back(Earlier); });
      }
    return "";
  }

  std::string describe(int Index, unsigned Location) const {
    const MachineFunction &MF = *Code[Index].MI->getMF();
    return (MF.getSubtarget().getInstrInfo()->getName(Code[Index].MI->getOpcode()) + " does not find its value in " +
            Table.name(Location, MF))
        .str();
  }

  // For a read that no operand declares.
  static constexpr int NoOperand = -1;

  Units &Table;
  const bool HasFrame;
  int UnitCount;
  bool LosesValues = false;
  // An instruction that LLVM will expand or print wrongly, if there is one.
  const MachineInstr *Miscompiled = nullptr;
  // In the order of the layout. The code ends with an entry that stands for no instruction.
  std::vector<Instruction> Code;
  std::vector<Block> Blocks;

private:
  // LLVM reuses the memory of erased instructions. No printer has this flag, and new instructions and clones lack it.
  static constexpr uint8_t Seen = 0x80;

  static bool wasSeen(const MachineInstr &MI) { return MI.getAsmPrinterFlags() & Seen; }

  static bool isIgnored(const MachineInstr &MI) {
    return MI.getOpcode() <= TargetOpcode::GENERIC_OP_END &&
           (MI.isDebugOrPseudoInstr() || MI.isBundle() || MI.isFakeUse() || MI.isCFIInstruction());
  }

  static bool mayThrow(const MachineInstr &MI) {
    return MI.isCall(MachineInstr::IgnoreBundle) ||
           (MI.isInlineAsm() && MI.getOperand(InlineAsm::MIOp_ExtraInfo).getImm() & InlineAsm::Extra_MayUnwind);
  }

  // Under -msave-restore, RISC-V replaces a jump to the return by a tail call, and leaves the edge.
  static bool hasOnlyDeadEdges(const MachineBasicBlock &MBB) {
    return MBB.isReturnBlock() && MBB.back().isBarrier() && MBB.back().getFlag(MachineInstr::FrameDestroy);
  }

  static uint64_t mix(uint64_t Hash, uint64_t Value) { return (rotl(Hash, 29) ^ Value) * 0x9e3779b97f4a7c15; }

  static uint64_t edgesOf(const MachineBasicBlock &MBB) {
    uint64_t Hash = uintptr_t(&MBB);
    for (const MachineBasicBlock *Next : MBB.successors())
      Hash = mix(Hash, uintptr_t(Next));
    return Hash;
  }

  // Equal for an instruction and its clone, wherever they branch to.
  static uint64_t contentOf(const MachineInstr &MI) {
    uint64_t Hash = mix(1, MI.getOpcode());
    for (const MachineOperand &MO : MI.operands())
      Hash = mix(Hash, MO.isReg()                              ? MO.getReg().id()
                       : MO.isImm()                            ? MO.getImm()
                       : MO.isGlobal()                         ? uintptr_t(MO.getGlobal()) + MO.getOffset()
                       : MO.isFI() || MO.isCPI() || MO.isJTI() ? MO.getIndex()
                                                               : MO.getType());
    return Hash;
  }

  void add(MachineInstr &MI, const MachineFunction &MF) {
    const MachineRegisterInfo &MRI = MF.getRegInfo();
    int Index = Code.size();
    Instruction &Own =
        Code.emplace_back(Instruction{&MI, contentOf(MI), nullptr, LastMask, int(Blocks.size() - 1), int(Reads.size()),
                                      int(Writes.size()), wasSeen(MI), mix(1, MI.getOpcode())});
    MI.setAsmPrinterFlag(Seen);
    Own.Loads = MI.getDesc().mayLoad(), Own.Stores = MI.getDesc().mayStore();
    if ((Own.Loads || Own.Stores) && MI.getNumOperands() >= 3 && MI.getOperand(1).isReg() && MI.getOperand(2).isImm())
      Own.Address = mix(mix(1, MI.getOperand(1).getReg()), MI.getOperand(2).getImm());
    // A conditional tail call writes nothing where it is not taken.
    bool Returns = MI.isReturn(MachineInstr::IgnoreBundle), HasSlot = false, HasImplicitWrite = false;
    int Source = MI.isImplicitDef() || MI.isKill() ? Origin::Undefined : Origin::Computed;
    for (auto [Number, MO] : enumerate(MI.operands()))
      if (MO.isReg()) {
        if (!MO.getReg().isPhysical() || MRI.isReserved(MO.getReg()))
          continue;
        if (MO.isUse() && !MO.isUndef())
          Reads.push_back({int(Number), MO.getReg()});
        else if (MO.isDef() && !Returns)
          for (int Unit : Table.of(MO.getReg()))
            Writes.push_back({Unit, Source, int(Number)});
        HasImplicitWrite |= MO.isDef() && MO.isImplicit() && Table.of(MO.getReg()).size() > 1;
      } else if (MO.isImm()) {
        Own.Shape = mix(Own.Shape, MO.getImm());
      } else if (MO.isRegMask() && !Returns) {
        Own.Mask = MO.getRegMask();
        LastMask = Index;
      } else if (MO.isFI() && MO.getIndex() >= 0 && MF.getFrameInfo().isSpillSlotObjectIndex(MO.getIndex())) {
        addSlot(MI, Number);
        HasSlot = true;
      }
    const TargetInstrInfo &TII = *MF.getSubtarget().getInstrInfo();
    int Slot;
    if (HasImplicitWrite && MI.getDesc().getNumDefs())
      markSuperRegisters(Own, MI);
    if (Returns) {
      addCalleeSaved(MI, MF);
    } else if (MI.isKill()) {
      eraseWrites(Own, [&](Write Each) { return isRead(Own, Each.Unit); });
      Reads.resize(Own.FirstRead);
    } else if (MI.isSubregToReg()) {
      markCopy(Own, MI.getOperand(0).getReg(), MI.getOperand(2).getReg());
    } else if (std::optional<DestSourcePair> Copy = TII.isCopyInstr(MI)) {
      markCopy(Own, Copy->Destination->getReg(), Copy->Source->getReg());
    } else if (Register Reg = HasSlot ? TII.isLoadFromStackSlot(MI, Slot) : Register()) {
      markCopy(Own, Reg, Table.slot(Slot));
    } else if (Register Reg = HasSlot ? TII.isStoreToStackSlot(MI, Slot) : Register()) {
      markCopy(Own, Table.slot(Slot), Reg);
    } else if (masksForSpeculation(MI, MF)) {
      Writes.resize(Own.FirstWrite);
    } else if (MI.getNumOperands() >= 16 && TII.getName(MI.getOpcode()) == "VZEROUPPER") {
      // It names whole registers, but clears only their upper parts.
      eraseWrites(Own, [&](Write Each) { return !Table.isUpper(Each.Unit); });
    }
  }

  // AArch64's load hardening ands registers with a reserved one, whose bits are all set except in a wrong guess.
  static bool masksForSpeculation(const MachineInstr &MI, const MachineFunction &MF) {
    if (!MF.getFunction().hasFnAttribute(Attribute::SpeculativeLoadHardening))
      return false;
    NamedInstruction Named{MI};
    return Named[0] == Named[1] && Named.isOneOf(2, {"X16", "W16"}) && MF.getRegInfo().isReserved(Named[2]);
  }

  void addUndeclared(const MachineInstr &MI, Undeclared &Effects) {
    const uint32_t *Mask = Code.back().Mask;
    bool IsRight = Effects.visit(MI, [&](int Unit) {
      if (!Mask || !Table.isClobbered(Unit, Mask))
        Writes.push_back({Unit, Origin::Lost, NoOperand}), LosesValues = true;
    });
    LosesValues |= Mask && any_of(MI.all_uses(), [](const MachineOperand &MO) { return MO.isUndef(); });
    Miscompiled = IsRight ? Miscompiled : &MI;
  }

  // Once the frame is built, no operand names a slot any more.
  void addSlot(const MachineInstr &MI, int Operand) {
    int Slot = MI.getOperand(Operand).getIndex();
    bool Loads = false, Stores = false;
    for (const MachineMemOperand *Access : MI.memoperands())
      if (auto *Object = dyn_cast_or_null<FixedStackPseudoSourceValue>(Access->getPseudoValue());
          Object && Object->getFrameIndex() == Slot)
        Loads |= Access->isLoad(), Stores |= Access->isStore();
    unsigned Location = Table.slot(Slot);
    if (Loads || !Stores)
      Reads.push_back({Operand, Location});
    if (Stores)
      Writes.push_back({Table.of(Location)[0], Origin::Computed, Operand});
  }

  // The caller reads them, unless this return restores them itself.
  void addCalleeSaved(const MachineInstr &MI, const MachineFunction &MF) {
    // Under -enable-ipra, the callers of an internal function may know what it overwrites.
    if (MF.getTarget().Options.EnableIPRA && TargetFrameLowering::isSafeForNoCSROpt(MF.getFunction()))
      return;
    if (HasFrame && !MI.getFlag(MachineInstr::FrameDestroy) && !MI.isEHScopeReturn())
      for (const MCPhysReg *Saved = MF.getRegInfo().getCalleeSavedRegs(); *Saved; ++Saved)
        if (!MF.getRegInfo().isReserved(*Saved))
          Reads.push_back({NoOperand, *Saved});
  }

  template <typename Predicate> void eraseWrites(const Instruction &Own, Predicate Matches) {
    auto Kept = Writes.begin() + Own.FirstWrite;
    for (Write Each : drop_begin(Writes, Own.FirstWrite))
      if (!Matches(Each))
        *Kept++ = Each;
    Writes.erase(Kept, Writes.end());
  }

  bool isRead(const Instruction &Own, int Unit) const {
    return any_of(drop_begin(Reads, Own.FirstRead),
                  [&](Read Each) { return is_contained(Table.of(Each.Location), Unit); });
  }

  // An instruction that defines part of a register also names the whole, only to tell its liveness. It leaves the rest
  // alone, which has a value only if it reads the whole too.
  void markSuperRegisters(const Instruction &Own, const MachineInstr &MI) {
    int Declared = MI.getDesc().getNumOperands() + MI.getDesc().implicit_defs().size();
    auto IsExplicit = [&](int Unit) {
      return any_of(MI.defs(), [&](const MachineOperand &MO) { return is_contained(Table.of(MO.getReg()), Unit); });
    };
    eraseWrites(Own, [&](Write &Each) {
      const MachineOperand &MO = MI.getOperand(Each.Operand);
      if (Each.Operand < Declared || !MO.isReg() || IsExplicit(Each.Unit) || none_of(Table.of(MO.getReg()), IsExplicit))
        return false;
      Each.Source = Origin::Undefined;
      return any_of(MI.implicit_operands(),
                    [&](auto &Use) { return Use.isReg() && Use.readsReg() && Use.getReg() == MO.getReg(); });
    });
  }

  // A pass that widens a copy marks the source as undefined, and names the part that is not.
  void markCopy(const Instruction &Own, unsigned To, unsigned From) {
    ArrayRef<int> Targets = Table.of(To), Sources = Table.of(From);
    // A reserved register, such as a constant one, has no origin.
    if (Sources.empty() || (!Table.isSlotLocation(From) && Own.MI->getMF()->getRegInfo().isReserved(From)))
      return;
    for (Write &Each : drop_begin(Writes, Own.FirstWrite)) {
      size_t Position = find(Targets, Each.Unit) - Targets.begin();
      int Source = Sources[Position < Sources.size() && Targets.size() == Sources.size() ? Position : 0];
      Each.Source = Position < Targets.size() && isRead(Own, Source) ? Source : Origin::Undefined;
    }
  }

  void sortWrites() {
    Starts.assign(UnitCount + 2, 0);
    for (Write Each : Writes)
      ++Starts[Each.Unit + 2];
    std::partial_sum(Starts.begin(), Starts.end(), Starts.begin());
    ByUnit.resize(Writes.size());
    // Of an instruction's writes to one unit, the first operand's comes last and so counts.
    for (int Index = 0; Index < size(); ++Index)
      for (int Position = Code[Index + 1].FirstWrite; Position-- > Code[Index].FirstWrite;)
        ByUnit[Starts[Writes[Position].Unit + 1]++] = {Index, Position};
  }

  Origin originIn(int Within, int End, int Unit) {
    if (Starts.empty())
      sortWrites();
    Origin Found{Origin::BlockEntry, Within, Unit};
    int Begin = Blocks[Within].Begin;
    if (Unit < UnitCount) {
      auto First = ByUnit.begin() + Starts[Unit];
      auto Next =
          std::partition_point(First, ByUnit.begin() + Starts[Unit + 1], [&](auto Each) { return Each.first < End; });
      if (Next != First && Next[-1].first >= Begin) {
        Write Last = Writes[Next[-1].second];
        Found = {Origin::Instruction, Next[-1].first, Unit, Last.Source, Last.Operand};
        Begin = Found.Index + 1;
      }
    }
    for (int Call = Code[End].LastMask; Call >= Begin; Call = Code[Call].LastMask)
      if (Table.isClobbered(Unit, Code[Call].Mask))
        return {Origin::Instruction, Call, Unit, Origin::Undefined};
    return Found;
  }

  uint64_t Edges = 0;
  std::vector<Read> Reads;
  std::vector<Write> Writes;
  int LastMask = -1;
  // For each unit, from its start on: the instructions that write it, each with its position in Writes.
  std::vector<int> Starts;
  std::vector<std::pair<int, int>> ByUnit;
};

} // namespace regalloc_ml
