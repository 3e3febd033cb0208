// Where a spill slot is sure to hold its register's value, for the debugger: from a store to the loads that it reaches.
#pragma once

#include "llvm/CodeGen/LiveIntervals.h"

#include <set>

namespace regalloc_ml {
using namespace llvm;

// `Occupied` is where the slot may share no memory. That is wider, but leaves out the paths of undefined values.
inline void findSlotContent(LiveRange &Content, const LiveRange &Occupied, ArrayRef<const MachineInstr *> Accesses,
                            LiveIntervals &LIS) {
  std::set<SlotIndex> Stores;
  SmallVector<std::pair<const MachineBasicBlock *, SlotIndex>> Waiting;
  for (const MachineInstr *MI : Accesses)
    if (SlotIndex Index = LIS.getInstructionIndex(*MI).getRegSlot(); MI->mayStore())
      Stores.insert(Index);
    else
      Waiting.emplace_back(MI->getParent(), Index);
  VNInfo *Value = Content.getNextValue(SlotIndex(), LIS.getVNInfoAllocator());
  SmallPtrSet<const MachineBasicBlock *, 16> Seen;
  while (!Waiting.empty()) {
    auto [Block, End] = Waiting.pop_back_val();
    const LiveRange::Segment *Within = Occupied.getSegmentContaining(End.getPrevSlot());
    if (!Within)
      continue;
    SlotIndex Start = std::max(LIS.getMBBStartIdx(Block), Within->start);
    if (auto Later = Stores.lower_bound(End); Later != Stores.begin())
      Start = std::max(Start, *std::prev(Later));
    Content.addSegment({Start, End, Value});
    if (Start == LIS.getMBBStartIdx(Block))
      for (const MachineBasicBlock *Before : Block->predecessors())
        if (Seen.insert(Before).second)
          Waiting.emplace_back(Before, LIS.getMBBEndIdx(Before));
  }
}

} // namespace regalloc_ml
