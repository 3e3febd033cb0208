// Check one of LLVM's passes against its input: each instruction must still get the values that it got before.
//
// For each read, both snapshots are walked backward, through copies and into predecessors, until they agree on the
// instruction that wrote the value. Where the pass left a block's predecessors alone, they go edge by edge, so that a
// value from another path or from an earlier round of a loop does not pass for the right one.
#pragma once

#include "Reach.h"

#include "llvm/CodeGen/TargetLowering.h"

namespace regalloc_ml {

class Comparison : public Matching {
public:
  // With `KnowsConditions`, the pass may erase a write whose value a branch's condition implies.
  Comparison(Snapshot &Before, Snapshot &After, bool KnowsConditions)
      : Matching(Before, After), KnowsConditions(KnowsConditions), OldReach(*this, Old), NewReach(*this, New) {}

  // The first read that has lost its value, or an empty text.
  std::string findFault() {
    for (int Index = 0; Index < New.Shot.size(); ++Index)
      if (unsigned Location = isNew(Index) ? checkReplacement(Index) : checkSurvivor(Index))
        return New.Shot.describe(Index, Location);
    return "";
  }

private:
  // Two units that must hold the same value at the entry of a block, which has the new snapshot's index.
  using Demand = std::tuple<int, int, int>;

  // These two give the location that is read wrongly, or 0.
  unsigned checkSurvivor(int Index) {
    int Partner = New.Partners[Index];
    ArrayRef<Snapshot::Read> Before = Old.Shot.reads(Partner), After = New.Shot.reads(Index);
    bool IsMoved = New.IsMoved[Index] || Old.Shot.Code[Partner].Content != New.Shot.Code[Index].Content;
    if (!IsMoved && !OldReach.Readers[Partner] && !NewReach.Readers[Index])
      return 0;
    // With another opcode or offset, another register may rightly hold another value.
    bool MayBeRenamed =
        IsMoved && Old.Shot.Code[Partner].Shape == New.Shot.Code[Index].Shape && Before.size() == After.size();
    const Units &Table = Old.Shot.Table;
    for (auto [Number, Then] : enumerate(Before)) {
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
      Demanded.clear(), Compared.clear();
    Waiting.clear();
    return Agrees;
  }

  // True also where that is left to a demand.
  bool agree(ArrayRef<Origin> Expected, Origin Found) {
    if (Expected[0].Source == Origin::Undefined || isSame(Expected[0], Found))
      return true;
    // All handlers of an interpreter ask the same of its dispatch.
    if (!KeepsGraph && Expected.size() == 1 && !Compared.insert({Expected[0].key(), Found.key()}).second)
      return true;
    // Unless paths were split or joined, no origin may be lost either.
    return covers(Old, Expected, New, Found) && (!KeepsGraph || covers(New, Found, Old, Expected[0]));
  }

  bool isSame(Origin Then, Origin Now) {
    if (Then.From != Now.From)
      return false;
    if (Then.From == Origin::Instruction)
      return isSameWrite(Then, Now);
    if (Then.Unit != Now.Unit)
      return false;
    if (Then.From == Origin::FunctionEntry || (New.BlockPartners[Now.Index] == Then.Index && !mayDiffer(Then, Now)))
      return true;
    return demand(Then, Now);
  }

  bool mayDiffer(Origin Then, Origin Now) const {
    return OldReach.enters(Then.Index, Then.Unit) || NewReach.enters(Now.Index, Now.Unit);
  }

  bool demand(Origin Then, Origin Now) {
    if (New.BlockPartners[Now.Index] != Then.Index || !KeepsPredecessors[Now.Index])
      return false;
    Demand Wanted{Now.Index, Then.Unit, Now.Unit};
    if (Demanded.insert(Wanted).second)
      Waiting.push_back(Wanted);
    return true;
  }

  static bool movesFrame(const MachineInstr &MI) {
    const TargetSubtargetInfo &Subtarget = MI.getMF()->getSubtarget();
    return (MI.getFlag(MachineInstr::FrameSetup) || MI.getFlag(MachineInstr::FrameDestroy)) &&
           MI.definesRegister(Subtarget.getTargetLowering()->getStackPointerRegisterToSaveRestore(), nullptr);
  }

  // One side's backward walk.
  struct Walk {
    Side &Own;
    SmallVector<Origin, 4> Front;
    SmallDenseSet<uint64_t, 8> Visited;

    // Replaces the copies at the front by their sources, or with `LeavesBlocks` the entries of blocks too.
    bool step(bool LeavesBlocks) {
      SmallVector<Origin, 4> Earlier;
      bool HasMoved = false;
      auto Visit = [&](Origin Next) {
        if (Visited.insert(Next.key()).second)
          Earlier.push_back(Next);
      };
      for (Origin Each : Front)
        if (Each.isCopy())
          Visit(Own.Shot.originAt(Each.Index, Each.Source)), HasMoved = true;
        else if (int Earliest = findSameValue(Each); Earliest >= 0)
          Visit(Own.Shot.originAt(Earliest, Each.Unit)), HasMoved = true;
        else if (Each.From == Origin::BlockEntry && LeavesBlocks)
          Own.Shot.originsInto(Each.Index, Each.Unit, Visit), HasMoved = true;
        else
          Earlier.push_back(Each);
      Front = std::move(Earlier);
      return HasMoved;
    }

    // For a write on this side alone: an instruction before which the unit had that value already, or -1.
    int findSameValue(Origin Write) const {
      auto &Code = Own.Shot.Code;
      if (Write.From != Origin::Instruction || Own.Partners[Write.Index] >= 0 || Write.isClobber())
        return -1;
      if (Write.Source == Origin::Undefined)
        return Write.Index;
      // A pass may borrow a register between a store and a load of its own, or erase the load of what was just stored.
      for (int Index = Write.Index;
           Code[Write.Index].Loads && Index-- > Own.Shot.Blocks[Code[Write.Index].Block].Begin;) {
        if (!Own.IsOld && movesFrame(*Code[Index].MI))
          break;
        bool IsPair = Own.IsOld ? Code[Index].Address && Code[Index].Address == Code[Write.Index].Address
                                : Own.Partners[Index] < 0;
        if (Code[Index].Stores && IsPair && any_of(Own.Shot.reads(Index), [&](Snapshot::Read Each) {
              return is_contained(Own.Shot.Table.of(Each.Location), Write.Unit);
            }))
          return Index;
      }
      return -1;
    }
  };

  // Whether each origin of the value that one side has is among those of the other side's values.
  bool covers(Side &Giver, ArrayRef<Origin> Given, Side &Taker, Origin Taken) {
    bool IsForward = Giver.IsOld;
    Walk Gives{Giver, SmallVector<Origin, 4>(Given), {}}, Takes{Taker, {Taken}, {}};
    auto IsExcused = [&](const Side &Own, Origin Each) {
      bool IsOnlyHere = Each.From == Origin::Instruction && Own.Partners[Each.Index] < 0;
      // Tail merging adds an IMPLICIT_DEF where one of the twins had an undefined operand.
      return Own.IsOld ? Each.Source == Origin::Undefined || (KnowsConditions && IsOnlyHere)
                       : IsOnlyHere && New.Shot.Code[Each.Index].MI->isImplicitDef();
    };
    SmallVector<Origin, 8> KnownWrites;
    SmallDenseSet<uint64_t, 8> Known;
    auto IsKnown = [&](Origin Each) {
      auto IsSameAs = [&](Origin Other) { return IsForward ? isSame(Other, Each) : isSame(Each, Other); };
      Origin Twin = Each;
      if (Each.From != Origin::FunctionEntry)
        Twin.Index = (Each.From == Origin::BlockEntry ? Taker.BlockPartners : Taker.Partners)[Each.Index];
      bool HasTwin = Twin.Index >= 0 && Known.contains(Twin.key());
      return Each.From == Origin::Instruction ? HasTwin || any_of(KnownWrites, IsSameAs) : HasTwin && IsSameAs(Twin);
    };
    for (int Round = 0;; ++Round) {
      for (Origin Each : Gives.Front)
        if (IsExcused(Giver, Each))
          return true;
        else if (Known.insert(Each.key()).second && Each.From == Origin::Instruction)
          KnownWrites.push_back(Each);
      erase_if(Takes.Front, [&](Origin Each) { return IsExcused(Taker, Each) || IsKnown(Each); });
      if (Takes.Front.empty())
        return true;
      if (Gives.step(false) || (KeepsGraph && Takes.step(false)))
        continue;
      if (KeepsGraph && Gives.Front.size() == 1 && Takes.Front.size() == 1) {
        Origin Then = (IsForward ? Gives : Takes).Front[0], Now = (IsForward ? Takes : Gives).Front[0];
        if (Then.From == Origin::BlockEntry && Now.From == Origin::BlockEntry && demand(Then, Now))
          return true;
      }
      // The giver stays ahead, since all that it has passed is known.
      bool HasMoved = Gives.step(true);
      if ((!HasMoved || Round % 2) && !Takes.step(true) && !HasMoved)
        return false;
    }
  }

  const bool KnowsConditions;
  const Reach OldReach, NewReach;
  DenseSet<std::pair<uint64_t, uint64_t>> Compared;
  DenseSet<Demand> Demanded;
  SmallVector<Demand> Waiting;
};

} // namespace regalloc_ml
