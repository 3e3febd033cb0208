# LLVM's counterpart: RAGreedy::calculateRegionSplitCost and growRegion in RegAllocGreedy.cpp.
"""Find the region of the control flow graph in which a range could best stay in one physical register."""

from typing import Final, final

from librt.vecs import append, extend, vec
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
    MAX_FREQUENCY,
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

# All that the placement learns about a block is one number, a constraint: | block | wish on entry | wish on exit |.
_WISH_BITS: Final = 2
_WISH_MASK: Final = (1 << _WISH_BITS) - 1
_BLOCK_SHIFT: Final = 2 * _WISH_BITS
_WISHES_MASK: Final = (1 << _BLOCK_SHIFT) - 1
# Two pairs of wishes that no disturbed through block has: it is free of interference, or no copy can go before that.
_CLEAR: Final = 0
_HOPELESS: Final = 1


def _constraint(block: Block, on_entry: i64, on_exit: i64) -> i64:
    return block << _BLOCK_SHIFT | on_entry << _WISH_BITS | on_exit


def _on_entry(constraint: i64) -> i64:
    return constraint >> _WISH_BITS & _WISH_MASK


def _on_exit(constraint: i64) -> i64:
    return constraint & _WISH_MASK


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
        # Those of the use blocks, and then those of the through blocks in the order in which the region reached them.
        self._constraints = vec[i64]()
        # The registers that were tried since `forget_attempts`: the cost of the copies that each needs anyway, and
        # its constraints, which stand one after the other.
        self._tried_costs = vec[u64]()
        self._tried_ends = vec[i64]()
        self._tried = vec[i64]()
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
        if not self._place(interference):
            return None
        return self._region(interference, self._add_border_cost(0, MAX_FREQUENCY))

    def forget_attempts(self) -> None:
        self._tried_costs = vec[u64]()
        self._tried_ends = truncated(self._tried_ends, 0)
        self._tried = truncated(self._tried, 0)

    def region_for(self, physical: PhysReg, cost_to_beat: u64) -> Region | None:
        """Until `forget_attempts`, the range must stay the same, and each call must ask to beat all earlier ones."""
        interference = self._interference(physical)
        cost = self._constrain_use_blocks(interference)
        if cost >= cost_to_beat or self._repeats_attempt(interference, cost):
            return None
        is_placed = self._place(interference)
        self._tried = extend(self._tried, self._constraints)
        self._tried_ends = append(self._tried_ends, len(self._tried))
        self._tried_costs = append(self._tried_costs, cost)
        if not is_placed:
            return None
        cost = self._add_border_cost(cost, cost_to_beat)
        return self._region(interference, cost) if cost < cost_to_beat else None

    def _repeats_attempt(self, interference: BlockInterference, cost: u64) -> bool:
        """Under the same constraints the placement would take the same course, and find nothing cheaper."""
        constraints = self._constraints
        tried = self._tried
        start: i64 = 0
        for attempt in range(len(self._tried_ends)):
            at, end = start, self._tried_ends[attempt]
            if cost >= self._tried_costs[attempt]:
                while at - start < len(constraints) and tried[at] == constraints[at - start]:
                    at += 1
                if at - start == len(constraints):
                    while at < end and tried[at] == self._through_constraint(
                        interference, tried[at] >> _BLOCK_SHIFT
                    ):
                        at += 1
                    if at == end:
                        return True
            start = end
        return False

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
        constraints = truncated(self._constraints, 0)
        cost: u64 = 0
        for part in self.analysis.use_blocks:
            block = part.block
            on_entry: i64 = PREFERS_REGISTER if part.is_live_in else INDIFFERENT
            is_worth_keeping = part.is_live_out and not state.code.flags[row_of(part.last)] & IMPLICIT_DEF
            on_exit: i64 = PREFERS_REGISTER if is_worth_keeping else INDIFFERENT
            first = interference.first_in(block)
            if first != NONE and part.is_live_in and first < part.last:
                cost = add_frequencies(cost, bias.loads[block])
                if first < part.first:
                    on_entry = self._entry_wish(block, first)
            if first != NONE and part.is_live_out:
                last = interference.last[block]
                wish = self._exit_wish(block, last)
                if wish == NEEDS_STACK or last > part.first:
                    cost = add_frequencies(cost, bias.stores[block])
                if wish == NEEDS_STACK or last > part.last:
                    on_exit = wish
            constraints = append(constraints, _constraint(block, on_entry, on_exit))
        self._constraints = constraints
        return cost

    def _through_constraint(self, interference: BlockInterference, block: Block) -> i64:
        first = interference.first_in(block)
        if first == NONE:
            return block << _BLOCK_SHIFT | _CLEAR
        return self._disturbed_constraint(block, first, interference.last[block])

    def _disturbed_constraint(self, block: Block, first: SlotIndex, last: SlotIndex) -> i64:
        state = self.state
        if (
            state.forms.has_labels
            and state.code.flags[state.code.following(state.blocks.start[block])] & LABEL
        ):
            return block << _BLOCK_SHIFT | _HOPELESS
        return _constraint(block, self._entry_wish(block, first), self._exit_wish(block, last))

    def _entry_wish(self, block: Block, first_interference: SlotIndex) -> i64:
        return NEEDS_STACK if first_interference <= self.state.indexes.block_start(block) else PREFERS_STACK

    def _exit_wish(self, block: Block, last_interference: SlotIndex) -> i64:
        return NEEDS_STACK if last_interference >= self.analysis.last_split_point(block) else PREFERS_STACK

    def _place(self, interference: BlockInterference) -> bool:
        """Add the through blocks next to positive bundles until there are no more. False to give up."""
        placement = self.placement
        placement.reset()
        for constraint in self._constraints:
            placement.constrain(constraint >> _BLOCK_SHIFT, _on_entry(constraint), _on_exit(constraint))
        if not placement.seed():
            return False
        self._stamp += 1
        budget = self._budget
        while True:
            for bundle in placement.recently_positive:
                budget -= len(self.bundles.blocks[bundle])
                if budget <= 0:
                    return False
            known = len(self._constraints)
            self._reach_through_blocks()
            if len(self._constraints) == known:
                return True
            if not interference.physical:
                self._discourage_through_blocks(known)
            elif not self._constrain_through_blocks(interference, known):
                return False
            placement.settle()

    def _reach_through_blocks(self) -> None:
        constraints, stamp = self._constraints, self._stamp
        reached_at = self._reached_at
        for bundle in self.placement.recently_positive:
            for block in self.bundles.blocks[bundle]:
                if reached_at[block] != stamp and self.analysis.is_through(block):
                    reached_at[block] = stamp
                    constraints = append(constraints, block << _BLOCK_SHIFT | _CLEAR)
        self._constraints = constraints

    def _discourage_through_blocks(self, first: i64) -> None:
        constraints, loops = self._constraints, self.state.blocks.loop
        # Leave a loop's own blocks neutral for its counter, or every iteration would store and reload it.
        if len(constraints) - first >= 2 and self.analysis.looks_like_induction_variable():
            position, header = first, constraints[first] >> _BLOCK_SHIFT
            while position < len(constraints) and loops[constraints[position] >> _BLOCK_SHIFT] == header:
                position += 1
            if position == len(constraints):
                return
        for position in range(first, len(constraints)):
            self.placement.discourage(constraints[position] >> _BLOCK_SHIFT)

    def _constrain_through_blocks(self, interference: BlockInterference, first: i64) -> bool:
        constraints = self._constraints
        clear: i64 = 0
        disturbed: i64 = 0
        for position in range(first, len(constraints)):
            block = constraints[position] >> _BLOCK_SHIFT
            constraint = self._through_constraint(interference, block)
            if constraint & _WISHES_MASK == _CLEAR:
                self._clear[clear] = block
                clear += 1
                if clear == _BATCH:
                    self._link_batch(clear)
                    clear = 0
                continue
            constraints[position] = constraint
            if constraint & _WISHES_MASK == _HOPELESS:
                self._constraints = truncated(constraints, position + 1)
                return False
            self._disturbed[disturbed] = constraint
            disturbed += 1
            if disturbed == _BATCH:
                self._constrain_batch(disturbed)
                disturbed = 0
        self._constrain_batch(disturbed)
        self._link_batch(clear)
        return True

    def _link_batch(self, count: i64) -> None:
        for position in range(count):
            self.placement.link(self._clear[position])

    def _constrain_batch(self, count: i64) -> None:
        for position in range(count):
            constraint = self._disturbed[position]
            self.placement.constrain(constraint >> _BLOCK_SHIFT, _on_entry(constraint), _on_exit(constraint))

    def _add_border_cost(self, cost: u64, limit: u64) -> u64:
        """Add the copies needed where the placement goes against a block's wishes, until the sum reaches `limit`."""
        placement, bundles, constraints = self.placement, self.bundles, self._constraints
        loads, stores = placement.bias.loads, placement.bias.stores
        at: i64 = 0
        for part in self.analysis.use_blocks:
            block = part.block
            wants_register = _on_entry(constraints[at]) == PREFERS_REGISTER
            if part.is_live_in and placement.is_positive(bundles.entry[block]) != wants_register:
                cost = add_frequencies(cost, loads[block] if wants_register else stores[block])
            wants_register = _on_exit(constraints[at]) == PREFERS_REGISTER
            if part.is_live_out and placement.is_positive(bundles.exit[block]) != wants_register:
                cost = add_frequencies(cost, stores[block] if wants_register else loads[block])
            at += 1
        while at < len(constraints) and cost < limit:
            block = constraints[at] >> _BLOCK_SHIFT
            enters = placement.is_positive(bundles.entry[block])
            if enters != placement.is_positive(bundles.exit[block]):
                cost = add_frequencies(cost, stores[block] if enters else loads[block])
            elif enters and constraints[at] & _WISHES_MASK != _CLEAR:
                cost = add_frequencies(add_frequencies(cost, stores[block]), loads[block])
            at += 1
        return cost

    def _region(self, interference: BlockInterference, cost: u64) -> Region | None:
        bundles = self.placement.positive_nodes()
        if len(bundles) == 0:
            return None
        through = self._constraints[len(self.analysis.use_blocks) :]
        for position in range(len(through)):
            through[position] >>= _BLOCK_SHIFT
        return Region(interference, bundles, through, cost)
