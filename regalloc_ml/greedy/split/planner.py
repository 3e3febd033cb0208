# LLVM's counterpart: RAGreedy::tryRegionSplit and calculateRegionSplitCost in RegAllocGreedy.cpp.
"""Find the regions into which a range could be split. Nothing changes until the splitter cuts along them."""

from typing import Final, final

from mypy_extensions import i64, u64

from regalloc_ml.greedy.insert_points import InsertPoints
from regalloc_ml.greedy.liveness.indexes import row_of
from regalloc_ml.greedy.liveness.ranges import SEGMENT, LiveInterval
from regalloc_ml.greedy.order import AllocationOrder
from regalloc_ml.greedy.remat import is_rematerializable
from regalloc_ml.greedy.split.analysis import SplitAnalysis
from regalloc_ml.greedy.split.placement import Bias
from regalloc_ml.greedy.split.region_search import Region, RegionSearch
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.numbers import MAX_FREQUENCY, PhysReg

# What a way cuts along. One that finds no region splits around blocks.
REGIONS: Final = 0  # The best register's region, and the compact one.
COMPACT: Final = 1  # The compact region alone, if there is one.
BLOCKS: Final = 2
WHOLE: Final = 3  # Nothing: the range is spilled as it is.


@final
class Way:
    """One way to split a range that spans blocks.

    Args:
        store, pull: The `Bias` of its placement.
        partitions: Whether the rest of the range keeps out of the pieces, rather than being shaped to be spilled.
    """

    def __init__(self, scope: i64, store: float = 1.0, pull: float = 1.0, partitions: bool = False) -> None:
        self.scope = scope
        self.store = store
        self.pull = pull
        self.partitions = partitions


# The columns of the decision `split`. The first is LLVM's.
WAYS: Final[list[Way]] = [
    Way(REGIONS),
    Way(REGIONS, pull=0.5),
    Way(REGIONS, store=0.25, pull=0.5),
    Way(REGIONS, partitions=True),
    Way(REGIONS, store=0.25, pull=2.0, partitions=True),
    Way(COMPACT, pull=0.5),
    Way(BLOCKS),
    Way(WHOLE),
]


@final
class SplitPlanner:
    def __init__(self, state: State, insert_points: InsertPoints) -> None:
        self.state = state
        self.analysis = SplitAnalysis(state, insert_points)
        self._search = RegionSearch(self.analysis)
        self.bundles = self._search.bundles
        self._order: AllocationOrder | None = None
        # Whether regions must keep out of the registers that the prologue does not save yet.
        self.spares_callee_saved = False
        # One question is asked for each look, so its advisor and the allocator can share the region.
        self._found: Region | None = None
        self._biases: dict[Way, Bias] = {}

    def look_at(self, interval: LiveInterval, order: AllocationOrder) -> None:
        self.analysis.analyze(interval)
        self._order = order
        self.spares_callee_saved = False
        self._found = None

    @property
    def order(self) -> AllocationOrder:
        assert self._order is not None
        return self._order

    def region_around(self, hint: PhysReg, budget: u64) -> Region | None:
        """Where the range could have this register, for copies of less than frequency `budget`."""
        if self._found is None:
            self._search.forget_attempts()
            self._found = self._search.region_for(hint, budget)
        return self._within(budget)

    def region_sparing_callee_saved(self, budget: u64) -> Region | None:
        if self._found is None:
            self._found = self._best_region(budget, True)
        return self._within(budget)

    def regions(self, way: Way) -> list[Region]:
        if way.scope == BLOCKS or way.scope == WHOLE or self._is_huge_constant():
            return []
        placement = self._search.placement
        unbiased = placement.bias
        if way.store != 1.0 or way.pull != 1.0:
            if way not in self._biases:
                self._biases[way] = Bias(self.state.blocks, way.store, way.pull)
            placement.bias = self._biases[way]
        compact = self._search.compact_region()
        best: Region | None = None
        if compact is None:
            # Without it to fall back on, a region must beat splitting around every block.
            best = self._best_region(self.analysis.spill_cost(), self.spares_callee_saved)
        elif way.scope == REGIONS:
            best = self._best_region(MAX_FREQUENCY, self.spares_callee_saved)
        placement.bias = unbiased
        return [region for region in [best, compact] if region is not None]

    def _within(self, budget: u64) -> Region | None:
        region = self._found
        return region if region is not None and region.cost < budget else None

    def _best_region(self, budget: u64, spares_callee_saved: bool) -> Region | None:
        best: Region | None = None
        self._search.forget_attempts()
        for physical in self.order.registers:
            if not (spares_callee_saved and self.state.is_unused_callee_saved(physical)):
                region = self._search.region_for(physical, budget)
                if region is not None:
                    best, budget = region, region.cost
        return best

    def _is_huge_constant(self) -> bool:
        interval = self.analysis.interval
        if len(interval.segments) // SEGMENT <= self.state.options.huge_range_segments:
            return False
        return len(interval.values) == 1 and is_rematerializable(self.state.code, row_of(interval.values[0]))
