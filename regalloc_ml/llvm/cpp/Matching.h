// Which blocks and instructions are the same before and after one of LLVM's passes.
#pragma once

#include "Snapshot.h"

namespace regalloc_ml {

class Matching {
public:
  struct Side {
    Side(Snapshot &Shot, bool IsOld)
        : Shot(Shot), IsOld(IsOld), Partners(Shot.size(), -1), Gaps(Shot.size()), BlockPartners(Shot.Blocks.size(), -1),
          IsMoved(Shot.size()) {}

    Snapshot &Shot;
    const bool IsOld;
    // The same instruction on the other side, or -1.
    std::vector<int> Partners;
    // An erased instruction and those that replace it lie in the same gap between the instructions that survive.
    std::vector<int> Gaps;
    std::vector<int> BlockPartners;
    // It is elsewhere on the other side, or writes other units there, or is not there at all.
    BitVector IsMoved;
  };

  Matching(Snapshot &Before, Snapshot &After) : Old(Before, true), New(After, false) {
    matchBlocks();
    matchInstructions();
  }

  bool isNew(int Index) const { return New.Partners[Index] < 0; }

  // Whether an instruction's write after the pass stands for one before it.
  bool isSameWrite(Origin Then, Origin Now) const {
    const Snapshot::Instruction &Before = Old.Shot.Code[Then.Index], &After = New.Shot.Code[Now.Index];
    bool IsErased = Old.Partners[Then.Index] < 0, IsNew = isNew(Now.Index);
    if (Then.isClobber() != Now.isClobber())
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
    bool MayBeMerged = (After.Loads || After.Stores) && Now.Operand < int(After.MI->getNumExplicitDefs()) &&
                       After.MI->getNumExplicitDefs() > !After.Stores;
    // x86 turns the addition of a sum into two additions, in the place of the sum.
    bool MayBeHoisted =
        New.BlockPartners[After.Block] == Before.Block && Old.Shot.updates(Then) && New.Shot.updates(Now);
    return MayBeMerged || (Then.Unit == Now.Unit && (Old.Gaps[Then.Index] == New.Gaps[Now.Index] || MayBeHoisted));
  }

  Side Old, New;
  // By the new snapshot's blocks.
  BitVector KeepsPredecessors;
  bool KeepsGraph;
  // Only where the graph has changed. A key lacks the hash's lowest bit, since the map reserves two values.
  DenseMap<uint64_t, SmallVector<int, 2>> ErasedByContent;

private:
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
        int Source = Partner >= 0 ? OldCode[Partner].Block : -1;
        // Splitting a block, or joining two, moves nothing.
        bool IsSpliced = Source >= 0 && Source != Home && (Home < 0 || Old.BlockPartners[Source] < 0);
        bool IsInOrder = Partner > Latest ? Source == Home || IsSpliced : IsSpliced && Source != OldCode[Latest].Block;
        // Tails that are merged and then duplicated again leave the graph as it was.
        KeepsGraph &= IsInOrder || Partner < 0 || !NewCode[Index].MI->isTerminator();
        Latest = IsInOrder ? Partner : Latest;
        if (!IsInOrder || (OldCode[Partner].Content != NewCode[Index].Content && !writesAlike(Partner, Index)))
          New.IsMoved.set(Index);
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
          Old.IsMoved.set(Index);
        if (Partner < 0 && !KeepsGraph)
          ErasedByContent[OldCode[Index].Content >> 1].push_back(Index);
      }
    }
    // A block that stands for its erased twins too is reached in more ways than its predecessors show.
    for (auto [Number, Block] : enumerate(New.Shot.Blocks))
      if (!KeepsGraph &&
          std::all_of(&NewCode[Block.Begin], &NewCode[Block.End], [&](const Snapshot::Instruction &Each) {
            return Each.MI->isBranch() || ErasedByContent.contains(Each.Content >> 1);
          }))
        KeepsPredecessors.reset(Number);
  }

  bool writesAlike(int Partner, int Index) const {
    return Old.Shot.Code[Partner].Mask == New.Shot.Code[Index].Mask &&
           equal(Old.Shot.writes(Partner), New.Shot.writes(Index),
                 [](auto Then, auto Now) { return Then.Unit == Now.Unit; });
  }
};

} // namespace regalloc_ml
