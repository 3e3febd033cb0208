# LLVM's counterpart: RAGreedy::calculateRegionSplitCost and growRegion in RegAllocGreedy.cpp.
"""Find the region of the control flow graph in which a range could best stay in one physical register."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64, u64

from regalloc_ml.greedy.liveness.indexes import row_of
from regalloc_ml.greedy.split.analysis import SplitAnalysis
from regalloc_ml.greedy.split.interference import BlockInterference
from regalloc_ml.greedy.split.placement import (
    INDIFFERENT,
    NEEDS_STACK,
    PREFERS_REGISTER,
    PREFERS_STACK,
    EdgeBundles,
    SpillPlacement,
)
from regalloc_ml.machine.flags import IMPLICIT_DEF, LABEL
from regalloc_ml.machine.numbers import (
    NO_REGISTER,
    NONE,
    Block,
    PhysReg,
    SlotIndex,
    add_frequencies,
    filled,
    truncated,
)

# LLVM hands through blocks to the placement in batches of this size, and the order affects its result.
_BATCH: Final = 8


@final
class Region:
    def __init__(
        self, interference: BlockInterference, bundles: vec[i64], through: vec[Block], cost: u64
    ) -> None:
        self.interference = interference
        # Where the range is in the register.
        self.bundles = bundles
        # The blocks without uses that touch those bundles, or once did.
        self.through = through
        # The frequency of the copies that it needs.
        self.cost = cost


@final
class RegionSearch:
    def __init__(self, analysis: SplitAnalysis) -> None:
        self.state = analysis.state
        self.analysis = analysis
        self.bundles = EdgeBundles(self.state.blocks)
        self.placement = SpillPlacement(self.state.blocks, self.bundles)
        self._interferences: dict[int, BlockInterference] = {}
        self._budget: i64 = self.state.options.region_budget
        # What each use block wants on entry and on exit.
        self._wishes = vec[i64]()
        self._through = vec[Block]()
        self._reached_at = filled(len(self.state.blocks.start), 0)
        self._stamp: i64 = 0
        self._clear = filled(_BATCH, 0)
        self._disturbed = filled(_BATCH, 0)

    def compact_region(self) -> Region | None:
        """The region that leaves out the blocks that the range merely passes through."""
        if self.analysis.through_count == 0:
            return None
        interference = self._interference(NO_REGISTER)
        self._constrain_use_blocks(interference)
        return self._grown_region(interference, 0)

    def region_for(self, physical: PhysReg, cost_to_beat: u64) -> Region | None:
        interference = self._interference(physical)
        cost = self._constrain_use_blocks(interference)
        if cost >= cost_to_beat:
            return None
        region = self._grown_region(interference, cost)
        return region if region is not None and region.cost < cost_to_beat else None

    def _interference(self, physical: PhysReg) -> BlockInterference:
        interference = self._interferences.get(physical)
        if interference is None:
            interference = BlockInterference(self.state, physical)
            self._interferences[physical] = interference
        interference.revalidate()
        return interference

    def _constrain_use_blocks(self, interference: BlockInterference) -> u64:
        """Note each use block's wishes. Returns the cost of the copies needed even if all come true."""
        state, bias = self.state, self.placement.bias
        wishes = truncated(self._wishes, 0)
        cost: u64 = 0
        for part in self.analysis.use_blocks:
            block = part.block
            on_entry: i64 = PREFERS_REGISTER if part.is_live_in else INDIFFERENT
            is_worth_keeping = part.is_live_out and not state.code.flags[row_of(part.last)] & IMPLICIT_DEF
            on_exit: i64 = PREFERS_REGISTER if is_worth_keeping else INDIFFERENT
            first = interference.first_in(block)
            last = interference.last[block]
            if first != NONE and part.is_live_in and first < part.last:
                cost = add_frequencies(cost, bias.loads[block])
                if first < part.first:
                    on_entry = self._entry_wish(block, first)
            if first != NONE and part.is_live_out:
                wish = self._exit_wish(block, last)
                if wish == NEEDS_STACK or last > part.first:
                    cost = add_frequencies(cost, bias.stores[block])
                if wish == NEEDS_STACK or last > part.last:
                    on_exit = wish
            wishes = append(append(wishes, on_entry), on_exit)
        self._wishes = wishes
        return cost

    def _entry_wish(self, block: Block, first_interference: SlotIndex) -> i64:
        return NEEDS_STACK if first_interference <= self.state.indexes.block_start(block) else PREFERS_STACK

    def _exit_wish(self, block: Block, last_interference: SlotIndex) -> i64:
        return NEEDS_STACK if last_interference >= self.analysis.last_split_point(block) else PREFERS_STACK

    def _grown_region(self, interference: BlockInterference, cost: u64) -> Region | None:
        placement = self.placement
        placement.reset()
        at: i64 = 0
        for part in self.analysis.use_blocks:
            placement.constrain(part.block, self._wishes[at], self._wishes[at + 1])
            at += 2
        if not placement.seed() or not self._grow(interference):
            return None
        bundles = placement.positive_nodes()
        if len(bundles) == 0:
            return None
        return Region(
            interference, bundles, self._through[:], add_frequencies(cost, self._border_cost(interference))
        )

    def _grow(self, interference: BlockInterference) -> bool:
        """Add the through blocks next to positive bundles until there are no more. False to give up."""
        self._stamp += 1
        self._through = truncated(self._through, 0)
        budget = self._budget
        while True:
            known = len(self._through)
            for bundle in self.placement.recently_positive:
                blocks = self.bundles.blocks[bundle]
                budget -= len(blocks)
                if budget <= 0:
                    return False
                for block in blocks:
                    if self._reached_at[block] != self._stamp and self.analysis.is_through(block):
                        self._reached_at[block] = self._stamp
                        self._through = append(self._through, block)
            if len(self._through) == known:
                return True
            if not interference.physical:
                self._discourage_through_blocks(known)
            elif not self._constrain_through_blocks(interference, known):
                return False
            self.placement.settle()

    def _discourage_through_blocks(self, first: i64) -> None:
        through, loops = self._through, self.state.blocks.loop
        # Leave a loop's own blocks neutral for its counter, or every iteration would store and reload it.
        if len(through) - first >= 2 and self.analysis.looks_like_induction_variable():
            position = first
            while position < len(through) and loops[through[position]] == through[first]:
                position += 1
            if position == len(through):
                return
        for position in range(first, len(through)):
            self.placement.discourage(through[position])

    def _constrain_through_blocks(self, interference: BlockInterference, first: i64) -> bool:
        code = self.state.code
        clear: i64 = 0
        disturbed: i64 = 0
        for position in range(first, len(self._through)):
            block = self._through[position]
            if interference.first_in(block) == NONE:
                self._clear[clear] = block
                clear += 1
            elif (
                self.state.forms.has_labels
                and code.flags[code.following(self.state.blocks.start[block])] & LABEL
            ):
                return False
            else:
                self._disturbed[disturbed] = block
                disturbed += 1
            if clear == _BATCH:
                self._link_batch(clear)
                clear = 0
            elif disturbed == _BATCH:
                self._constrain_batch(interference, disturbed)
                disturbed = 0
        self._constrain_batch(interference, disturbed)
        self._link_batch(clear)
        return True

    def _link_batch(self, count: i64) -> None:
        for position in range(count):
            self.placement.link(self._clear[position])

    def _constrain_batch(self, interference: BlockInterference, count: i64) -> None:
        for position in range(count):
            block = self._disturbed[position]
            on_entry = self._entry_wish(block, interference.first_in(block))
            self.placement.constrain(block, on_entry, self._exit_wish(block, interference.last[block]))

    def _border_cost(self, interference: BlockInterference) -> u64:
        """The copies needed where the placement goes against a block's wishes."""
        placement, bundles = self.placement, self.bundles
        loads, stores = placement.bias.loads, placement.bias.stores
        cost: u64 = 0
        at: i64 = 0
        for part in self.analysis.use_blocks:
            block = part.block
            wants_register = self._wishes[at] == PREFERS_REGISTER
            if part.is_live_in and placement.is_positive(bundles.entry[block]) != wants_register:
                cost = add_frequencies(cost, loads[block] if wants_register else stores[block])
            wants_register = self._wishes[at + 1] == PREFERS_REGISTER
            if part.is_live_out and placement.is_positive(bundles.exit[block]) != wants_register:
                cost = add_frequencies(cost, stores[block] if wants_register else loads[block])
            at += 2
        for block in self._through:
            enters = placement.is_positive(bundles.entry[block])
            leaves = placement.is_positive(bundles.exit[block])
            if enters != leaves:
                cost = add_frequencies(cost, stores[block] if enters else loads[block])
            elif enters and interference.first_in(block) != NONE:
                cost = add_frequencies(add_frequencies(cost, stores[block]), loads[block])
        return cost
