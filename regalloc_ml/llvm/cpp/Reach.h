// How far the writes that a pass has added, erased or moved can be seen, on one side of it. All else needs no check.
#pragma once

#include "Matching.h"

namespace regalloc_ml {

class Reach {
public:
  Reach(const Matching &Match, const Matching::Side &Own)
      : Readers(Own.Shot.size()), Own(Own), Shot(Own.Shot), Words(divideCeil(Shot.UnitCount, 64)) {
    if (Own.IsMoved.none())
      return;
    size_t Blocks = Shot.Blocks.size();
    Entering.resize(Blocks * Words);
    // For each block: the units that it leaves changed, and those that it writes at all.
    std::vector<uint64_t> Changed(Blocks * Words), Written(Blocks * Words);
    BitVector Throws(Blocks);
    for (const Snapshot::Block &Block : Shot.Blocks)
      for (int From : Block.IsLandingPad ? ArrayRef<int>(Block.Predecessors) : ArrayRef<int>())
        Throws.set(From);
    for (auto [Number, Block] : enumerate(Shot.Blocks))
      if (hasMoved(Block)) {
        uint64_t *Units = &Changed[Number * Words];
        for (int Index = Block.Begin; Index < Block.End; ++Index)
          // A landing pad does not see what follows the throw.
          if (Own.IsMoved[Index] || !Throws[Number] || Index <= Block.Thrower)
            step(Index, Units);
        if (Match.KeepsGraph && !Throws[Number])
          forgetReplaced(Match, Number, Units);
      }
    if (!isEmpty(Changed)) {
      for (auto [Number, Block] : enumerate(Shot.Blocks))
        for (int Index = Block.Begin; Index < (Throws[Number] ? Block.Thrower + 1 : Block.End); ++Index)
          for (Snapshot::Write Each : Shot.writes(Index))
            Written[Number * Words + Each.Unit / 64] |= bit(Each.Unit);
      propagate(Changed, Written);
    }
    findReaders();
  }

  bool enters(int Block, int Unit) const {
    return !Entering.empty() && Unit < Shot.UnitCount && Entering[Block * Words + Unit / 64] & bit(Unit);
  }

  // The instructions that may read such a write.
  BitVector Readers;

private:
  static uint64_t bit(int Unit) { return uint64_t(1) << Unit % 64; }

  static bool isEmpty(ArrayRef<uint64_t> Bits) {
    return all_of(Bits, [](uint64_t Word) { return !Word; });
  }

  bool hasMoved(const Snapshot::Block &Block) const { return Own.IsMoved.find_first_in(Block.Begin, Block.End) >= 0; }

  void step(int Index, uint64_t *Units) const {
    bool IsMoved = Own.IsMoved[Index];
    for (Snapshot::Write Each : Shot.writes(Index))
      Units[Each.Unit / 64] =
          IsMoved ? Units[Each.Unit / 64] | bit(Each.Unit) : Units[Each.Unit / 64] & ~bit(Each.Unit);
    if (const uint32_t *Mask = Shot.Code[Index].Mask; Mask && IsMoved)
      for (int Unit = 0; Unit < Shot.Table.ofRegisters(); ++Unit)
        Units[Unit / 64] |= Shot.Table.isClobbered(Unit, Mask) ? bit(Unit) : 0;
  }

  void forgetReplaced(const Matching &Match, int Block, uint64_t *Units) const {
    int OldBlock = Own.IsOld ? Block : Own.BlockPartners[Block], NewBlock = Match.Old.BlockPartners[OldBlock];
    for (size_t Word = 0; Word < Words; ++Word)
      for (uint64_t Left = Units[Word]; Left; Left &= Left - 1) {
        int Unit = 64 * Word + countr_zero(Left);
        Origin Then = Match.Old.Shot.originAtEnd(OldBlock, Unit), Now = Match.New.Shot.originAtEnd(NewBlock, Unit);
        if (Then.From == Origin::Instruction && Now.From == Origin::Instruction && Match.isSameWrite(Then, Now))
          Units[Word] &= ~bit(Unit);
      }
  }

  void propagate(ArrayRef<uint64_t> Changed, ArrayRef<uint64_t> Written) {
    for (bool HasGrown = true; std::exchange(HasGrown, false);)
      for (auto [Number, Block] : enumerate(Shot.Blocks))
        for (int From : Block.Predecessors)
          for (size_t To = Number * Words, At = From * Words; To < (Number + 1) * Words; ++To, ++At)
            if (uint64_t More = (Changed[At] | (Entering[At] & ~Written[At])) & ~Entering[To])
              Entering[To] |= More, HasGrown = true;
  }

  void findReaders() {
    SmallVector<uint64_t> Units;
    for (auto [Number, Block] : enumerate(Shot.Blocks)) {
      Units.assign(ArrayRef(Entering).slice(Number * Words, Words));
      if (!hasMoved(Block) && isEmpty(Units))
        continue;
      for (int Index = Block.Begin; Index < Block.End; ++Index) {
        for (Snapshot::Read Each : Shot.reads(Index))
          for (int Unit : Shot.Table.of(Each.Location))
            if (Units[Unit / 64] & bit(Unit))
              Readers.set(Index);
        step(Index, Units.data());
      }
    }
  }

  const Matching::Side &Own;
  Snapshot &Shot;
  const size_t Words;
  // For each block, a bit for each unit. Empty if nothing has moved.
  std::vector<uint64_t> Entering;
};

} // namespace regalloc_ml
