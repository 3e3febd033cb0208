// Check one of LLVM's passes against its input: each instruction must still get the values that it got before.
//
// For each read, both snapshots are walked backward, through copies and into predecessors, until they agree on the
// instruction that wrote the value. Where the pass left a block's predecessors alone, they go edge by edge, so that a
// value from another path or from an earlier round of a loop does not pass for the right one.
#pragma once

#include "Snapshot.h"

namespace regalloc_ml {

class Comparison {
public:
  // With `KnowsConditions`, the pass may erase a write whose value a branch's condition implies.
  Comparison(Snapshot &Before, Snapshot &After, bool KnowsConditions)
      : Old(Before), New(After), KnowsConditions(KnowsConditions), IsChanged(std::max(Before.UnitCount, After.UnitCount)) {
    matchBlocks();
    matchInstructions();
  }

  bool isNew(int Index) const { return New.Partners[Index] < 0; }

  // The first read that has lost its value, or an empty text.
  std::string findFault() {
    for (int Index = 0; Index < New.Shot.size(); ++Index)
      if (unsigned Location = isNew(Index) ? checkReplacement(Index) : checkSurvivor(Index))
        return New.Shot.describe(Index, Location);
    return "";
  }

private:
  struct Side {
    explicit Side(Snapshot &Shot)
        : Shot(Shot), Partners(Shot.size(), -1), Gaps(Shot.size()), BlockPartners(Shot.Blocks.size(), -1),
          IsMoved(Shot.size()) {}

    Snapshot &Shot;
    // The same instruction on the other side, or -1.
    std::vector<int> Partners;
    // An erased instruction and those that replace it lie in the same gap between the instructions that survive.
    std::vector<int> Gaps;
    std::vector<int> BlockPartners;
    // Not where it was, not what it was, or not on the other side at all.
    BitVector IsMoved;
  };

  // Two units that must hold the same value at the entry of a block, which has the new snapshot's index.
  using Demand = std::tuple<int, int, int>;

  void matchBlocks() {
    DenseMap<const MachineBasicBlock *, int> Indexes;
    auto &OldBlocks = Old.Shot.Blocks, &NewBlocks = New.Shot.Blocks;
    for (int Index = 0; Index < int(NewBlocks.size()); ++Index) {
      int Partner = Index;
      if (Index >= int(OldBlocks.size()) || OldBlocks[Index].MBB != NewBlocks[Index].MBB) {
        if (Indexes.empty())
          for (auto [Number, Each] : enumerate(OldBlocks))
            Indexes[Each.MBB] = Number;
        Partner = Indexes.lookup_or(NewBlocks[Index].MBB, -1);
      }
      if ((New.BlockPartners[Index] = Partner) >= 0)
        Old.BlockPartners[Partner] = Index;
    }
    KeepsPredecessors.resize(NewBlocks.size());
    for (auto [Index, Each] : enumerate(NewBlocks))
      if (int Partner = New.BlockPartners[Index]; Partner >= 0 && !Partner == !Index) {
        auto Then = OldBlocks[Partner].Predecessors, Now = Each.Predecessors;
        for (int &From : Now)
          From = New.BlockPartners[From];
        KeepsPredecessors[Index] = Then == Now || (sort(Then), sort(Now), Then == Now);
      }
    KeepsGraph = KeepsPredecessors.all() && OldBlocks.size() == NewBlocks.size();
  }

  void matchInstructions() {
    DenseMap<const MachineInstr *, int> Indexes;
    auto &OldCode = Old.Shot.Code, &NewCode = New.Shot.Code;
    auto Find = [&](const MachineInstr *MI, int Guess) {
      for (int Index = Guess; Index < std::min(Guess + 8, Old.Shot.size()); ++Index)
        if (OldCode[Index].MI == MI)
          return Index;
      if (Indexes.empty()) {
        Indexes.reserve(OldCode.size());
        for (int Index = 0; Index < Old.Shot.size(); ++Index)
          Indexes[OldCode[Index].MI] = Index;
      }
      return Indexes.lookup_or(MI, -1);
    };
    int Gap = -1;
    for (auto [Number, Block] : enumerate(New.Shot.Blocks)) {
      int Home = New.BlockPartners[Number], Latest = -1;
      // A new block goes on with the gap before it, as where a pseudo instruction becomes a loop.
      Gap = Home >= 0 ? -1 - Home : Gap;
      for (int Index = Block.Begin; Index < Block.End; ++Index) {
        int Guess = Gap >= 0 ? Gap + 1 : Old.Shot.Blocks[-1 - Gap].Begin;
        int Partner = New.Partners[Index] = NewCode[Index].WasSeen ? Find(NewCode[Index].MI, Guess) : -1;
        New.Gaps[Index] = Gap = Partner >= 0 ? Partner : Gap;
        bool IsInOrder = Partner > Latest && OldCode[Partner].Block == Home;
        // Tails that are merged and then duplicated again leave the graph as it was.
        KeepsGraph &= IsInOrder || Partner < 0 || !NewCode[Index].MI->isTerminator();
        Latest = IsInOrder ? Partner : Latest;
        if (!IsInOrder || OldCode[Partner].Content != NewCode[Index].Content)
          markMoved(New, Index);
        if (Partner >= 0)
          Old.Partners[Partner] = Index;
      }
    }
    for (auto [Number, Block] : enumerate(Old.Shot.Blocks)) {
      Gap = -1 - Number;
      for (int Index = Block.Begin; Index < Block.End; ++Index) {
        int Partner = Old.Partners[Index];
        Old.Gaps[Index] = Gap = Partner >= 0 ? Index : Gap;
        if (Partner < 0 || New.IsMoved[Partner])
          markMoved(Old, Index);
        if (Partner < 0 && !KeepsGraph)
          ErasedByContent[OldCode[Index].Content >> 1].push_back(Index);
      }
    }
    // A block that stands for its erased twins too is reached in more ways than its predecessors show.
    for (auto [Number, Block] : enumerate(New.Shot.Blocks))
      if (!KeepsGraph && std::all_of(&NewCode[Block.Begin], &NewCode[Block.End], [&](const Snapshot::Instruction &Each) {
            return Each.MI->isBranch() || ErasedByContent.contains(Each.Content >> 1);
          }))
        KeepsPredecessors.reset(Number);
  }

  void markMoved(Side &Own, int Index) {
    Own.IsMoved.set(Index);
    for (Snapshot::Write Each : Own.Shot.writes(Index))
      IsChanged.set(Each.Unit);
    if (Own.Shot.Code[Index].Mask)
      IsChanged.set(0, Own.Shot.Table.ofRegisters());
  }

  // These two give the location that is read wrongly, or 0.
  unsigned checkSurvivor(int Index) {
    int Partner = New.Partners[Index];
    ArrayRef<Snapshot::Read> Before = Old.Shot.reads(Partner), After = New.Shot.reads(Index);
    bool IsMoved = New.IsMoved[Index];
    // With another opcode or offset, another register may rightly hold another value.
    bool MayBeRenamed = IsMoved && Old.Shot.Code[Partner].Shape == New.Shot.Code[Index].Shape && Before.size() == After.size();
    const Units &Table = Old.Shot.Table;
    for (auto [Number, Then] : enumerate(Before)) {
      if (!IsMoved && none_of(Table.of(Then.Location), [&](int Unit) { return IsChanged[Unit]; }))
        continue;
      // Operands may have changed places. One that is gone needs nothing.
      bool IsStillRead = !IsMoved || any_of(After, [&](Snapshot::Read Now) { return Now.Location == Then.Location; });
      if (IsStillRead && holds(Partner, Then.Location, Index, Then.Location))
        continue;
      unsigned Now = MayBeRenamed ? After[Number].Location : Then.Location;
      bool IsRenamed = Now != Then.Location && Table.isSlotLocation(Now) == Table.isSlotLocation(Then.Location);
      if (IsRenamed ? !holds(Partner, Then.Location, Index, Now) : IsStillRead)
        return Now;
    }
    return 0;
  }

  // Where the erased instructions of a gap read a register from before it, so must those that replace them.
  unsigned checkReplacement(int Index) {
    int Gap = New.Gaps[Index];
    if (!KeepsGraph)
      return 0;
    for (Snapshot::Read Now : New.Shot.reads(Index))
      for (int Erased = Gap >= 0 ? Gap + 1 : Old.Shot.Blocks[-1 - Gap].Begin;
           Erased < Old.Shot.size() && Old.Gaps[Erased] == Gap; ++Erased)
        if (any_of(Old.Shot.reads(Erased), [&](Snapshot::Read Then) { return Then.Location == Now.Location; })) {
          for (int Unit : New.Shot.Table.of(Now.Location)) {
            Origin Then = Old.Shot.originAt(Erased, Unit), Found = New.Shot.originAt(Index, Unit);
            if (!isInGap(Old, Then, Gap) && !isInGap(New, Found, Gap) && !settle(agree(Then, Found)))
              return Now.Location;
          }
          break;
        }
    return 0;
  }

  static bool isInGap(const Side &Own, Origin From, int Gap) {
    return From.From == Origin::Instruction && Own.Partners[From.Index] < 0 && Own.Gaps[From.Index] == Gap;
  }

  bool holds(int Partner, unsigned Then, int Index, unsigned Now) {
    ArrayRef<int> OldUnits = Old.Shot.Table.of(Then), NewUnits = New.Shot.Table.of(Now);
    // Tail merging leaves one instruction to stand for its erased twins.
    auto Twins = ErasedByContent.find(Old.Shot.Code[Partner].Content >> 1);
    for (auto [OldUnit, NewUnit] : zip(OldUnits, NewUnits)) {
      SmallVector<Origin, 4> Expected{Old.Shot.originAt(Partner, OldUnit)};
      Origin Found = New.Shot.originAt(Index, NewUnit);
      if (Twins != ErasedByContent.end())
        for (int Twin : Twins->second)
          Expected.push_back(Old.Shot.originAt(Twin, OldUnit));
      if (!settle(agree(Expected, Found)))
        return false;
    }
    return true;
  }

  // Works off the demands that a read has raised. If one fails, the read may yet be tried under another name.
  bool settle(bool Agrees) {
    for (size_t Next = 0; Agrees && Next < Waiting.size(); ++Next) {
      auto [Block, OldUnit, NewUnit] = Waiting[Next];
      Agrees = Block || OldUnit == NewUnit || Old.Shot.Table.isSlot(OldUnit);
      for (int From : New.Shot.Blocks[Block].Predecessors)
        Agrees = Agrees && agree(Old.Shot.originOnEdge(New.BlockPartners[From], New.BlockPartners[Block], OldUnit),
                                 New.Shot.originOnEdge(From, Block, NewUnit));
    }
    if (!Agrees)
      for (Demand Each : Waiting)
        Demanded.erase(Each);
    Waiting.clear();
    return Agrees;
  }

  // True also where that is left to a demand.
  bool agree(ArrayRef<Origin> Expected, Origin Found) {
    if (Expected[0].Source == Origin::Undefined || isSame(Expected[0], Found))
      return true;
    // Where paths are only split or joined, none is lost.
    return covers(Old, Expected, New, Found) && (!KeepsGraph || covers(New, Found, Old, Expected[0]));
  }

  bool isSame(Origin Then, Origin Now) {
    if (Then.From != Now.From)
      return false;
    if (Then.From == Origin::Instruction)
      return isSameWrite(Then, Now);
    if (Then.Unit != Now.Unit)
      return false;
    return Then.From == Origin::FunctionEntry || demand(Then, Now);
  }

  bool demand(Origin Then, Origin Now) {
    if (New.BlockPartners[Now.Index] != Then.Index || !KeepsPredecessors[Now.Index])
      return false;
    Demand Wanted{Now.Index, Then.Unit, Now.Unit};
    if ((Then.Unit != Now.Unit || IsChanged[Now.Unit]) && Demanded.insert(Wanted).second)
      Waiting.push_back(Wanted);
    return true;
  }

  bool isSameWrite(Origin Then, Origin Now) const {
    const Snapshot::Instruction &Before = Old.Shot.Code[Then.Index], &After = New.Shot.Code[Now.Index];
    bool IsErased = Old.Partners[Then.Index] < 0, IsNew = isNew(Now.Index);
    if ((Then.Source == Origin::Undefined) != (Now.Source == Origin::Undefined))
      return false;
    if (Old.Partners[Then.Index] == Now.Index)
      return Then.Unit == Now.Unit || Then.Operand == Now.Operand;
    if (Before.Content == After.Content && Then.Operand == Now.Operand)
      // Duplicated, merged or hoisted; or a constant that the register held already.
      if (!KeepsGraph || (IsErased && (New.IsMoved[Now.Index] || New.Shot.reads(Now.Index).empty())))
        return true;
    if (!IsErased || !IsNew)
      return false;
    // Two accesses that become one, or an access and the update of its base, meet in either one's place.
    bool MayBeMerged = After.MI->mayLoadOrStore() && After.MI->getNumExplicitDefs() > !After.MI->mayStore();
    return MayBeMerged || (Then.Unit == Now.Unit && Old.Gaps[Then.Index] == New.Gaps[Now.Index]);
  }

  // One side's backward walk.
  struct Walk {
    Side &Own;
    SmallVector<Origin, 4> Front;
    SmallDenseSet<uint64_t, 8> Visited;

    // Replaces the copies at the front by their sources, or with `LeavesBlocks` the entries of blocks too.
    bool step(bool LeavesBlocks, function_ref<int(Origin)> FindSave) {
      SmallVector<Origin, 4> Earlier;
      bool HasMoved = false;
      auto Visit = [&](Origin Next) {
        if (Visited.insert(Next.key()).second)
          Earlier.push_back(Next);
      };
      for (Origin Each : Front)
        if (Each.isCopy())
          Visit(Own.Shot.originAt(Each.Index, Each.Source)), HasMoved = true;
        else if (int Save = FindSave(Each); Save >= 0)
          Visit(Own.Shot.originAt(Save, Each.Unit)), HasMoved = true;
        else if (Each.From == Origin::BlockEntry && LeavesBlocks)
          Own.Shot.originsInto(Each.Index, Each.Unit, Visit), HasMoved = true;
        else
          Earlier.push_back(Each);
      Front = std::move(Earlier);
      return HasMoved;
    }
  };

  // For a new load, the new store before it that saved the same unit: a pass has borrowed the register. Else -1.
  int findSave(Origin Restore) const {
    auto &Code = New.Shot.Code;
    if (Restore.From != Origin::Instruction || !isNew(Restore.Index) || !Code[Restore.Index].MI->mayLoad())
      return -1;
    for (int Index = Restore.Index; Index-- > New.Shot.Blocks[Code[Restore.Index].Block].Begin;)
      if (isNew(Index) && Code[Index].MI->mayStore())
        for (Snapshot::Read Each : New.Shot.reads(Index))
          if (is_contained(New.Shot.Table.of(Each.Location), Restore.Unit))
            return Index;
    return -1;
  }

  // Whether each origin of the value that one side has is among those of the other side's values.
  bool covers(Side &Giver, ArrayRef<Origin> Given, Side &Taker, Origin Taken) {
    bool IsForward = &Giver == &Old;
    Walk Gives{Giver, SmallVector<Origin, 4>(Given), {}}, Takes{Taker, {Taken}, {}};
    auto Step = [&](Walk &Own, bool LeavesBlocks) {
      return Own.step(LeavesBlocks, [&](Origin Each) { return &Own.Own == &New ? findSave(Each) : -1; });
    };
    auto IsExcused = [&](const Side &Own, Origin Each) {
      bool IsOnlyHere = Each.From == Origin::Instruction && Own.Partners[Each.Index] < 0;
      // Tail merging adds an IMPLICIT_DEF where one of the twins had an undefined operand.
      return &Own == &Old ? Each.Source == Origin::Undefined || (KnowsConditions && IsOnlyHere)
                          : IsOnlyHere && New.Shot.Code[Each.Index].MI->isImplicitDef();
    };
    SmallVector<Origin, 8> Known;
    SmallDenseSet<uint64_t, 8> KnownKeys;
    for (int Round = 0;; ++Round) {
      for (Origin Each : Gives.Front)
        if (IsExcused(Giver, Each))
          return true;
        else if (KnownKeys.insert(Each.key()).second)
          Known.push_back(Each);
      erase_if(Takes.Front, [&](Origin Each) {
        return IsExcused(Taker, Each) ||
               any_of(Known, [&](Origin Other) { return IsForward ? isSame(Other, Each) : isSame(Each, Other); });
      });
      if (Takes.Front.empty())
        return true;
      if (Step(Gives, false) || (KeepsGraph && Step(Takes, false)))
        continue;
      if (KeepsGraph && Gives.Front.size() == 1 && Takes.Front.size() == 1) {
        Origin Then = (IsForward ? Gives : Takes).Front[0], Now = (IsForward ? Takes : Gives).Front[0];
        if (Then.From == Origin::BlockEntry && Now.From == Origin::BlockEntry && demand(Then, Now))
          return true;
      }
      // The giver stays ahead, since all that it has passed is known.
      bool HasMoved = Step(Gives, true);
      if ((!HasMoved || Round % 2) && !Step(Takes, true) && !HasMoved)
        return false;
    }
  }

  Side Old, New;
  const bool KnowsConditions;
  // The units that a moved instruction writes. No other can have another value than it had.
  BitVector IsChanged;
  BitVector KeepsPredecessors;
  bool KeepsGraph;
  DenseMap<uint64_t, SmallVector<int, 2>> ErasedByContent;
  DenseSet<Demand> Demanded;
  SmallVector<Demand> Waiting;
};

} // namespace regalloc_ml
