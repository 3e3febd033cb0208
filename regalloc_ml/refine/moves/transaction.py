"""One attempt at a move: unassign some values, place them anew, and then place those that they evict."""

import math
from typing import Final, final

from mypy_extensions import i64

from regalloc_ml.machine.numbers import NONE
from regalloc_ml.refine.model.colors import only
from regalloc_ml.refine.model.ranges import OCCUPY, RECORD, UNASSIGNED, BlockPlacement, LiveBlock, Value
from regalloc_ml.refine.moves.eviction import color_to_claim
from regalloc_ml.refine.moves.regions import Regions
from regalloc_ml.refine.placement.availability import Constraints
from regalloc_ml.refine.placement.placer import Placer

_MAX_VALUES: Final = 16
# How many live blocks around those that it loses an evicted value may change.
REACH: Final = 8
# A value that waits to be assigned is expected to cost at least this share of what it did.
_OPTIMISM: Final = 0.8
# Shares of the frequency where a value lost its color: it claims blocks above the first, and moves above the second.
_CLAIMED_SHARE: Final = 0.5
_MOVED_SHARE: Final = 0.1


@final
class PendingValue:
    def __init__(self, value: Value, region: list[LiveBlock], constraints: Constraints) -> None:
        self.value = value
        self.region = region
        self.constraints = constraints
        # What the region cost before it was unassigned.
        self.old_cost = 0.0
        # If the value was evicted: how often the hottest block runs in which it lost its color.
        self.lost_frequency = -1.0


@final
class Transaction:
    def __init__(self, placer: Placer) -> None:
        self.placer, self.solution, self.values = placer, placer.solution, placer.values
        self.queue: list[PendingValue] = []
        self._regions = Regions(self.values)
        self._mark: i64 = 0
        self._cost = 0.0
        self._cascades: i64 = 0

    def begin(self) -> None:
        self.queue, self._mark, self._cost = [], self.solution.mark(), self.solution.cost

    def unassign(self, value: Value, region: list[LiveBlock], constraints: Constraints) -> PendingValue:
        pending, before = PendingValue(value, region, constraints), self.solution.cost
        for live_block in region:
            self.solution.assign(live_block, UNASSIGNED)
        pending.old_cost = before - self.solution.cost
        self.placer.availability.is_protected[value.number] = 1
        self.queue.append(pending)
        return pending

    def unassign_around(
        self, seeds: list[LiveBlock], frequency: float, reach: i64, constraints: Constraints
    ) -> PendingValue:
        """The region that `Regions.around` finds."""
        value = self.values.all[seeds[0].value]
        return self.unassign(value, self._regions.around(value, seeds, frequency, reach), constraints)

    def finish(self, ceiling: float, cascades: i64) -> bool:
        """Place the whole queue. If that fails, or the total is not below `ceiling`, it returns False: call `undo`.

        `cascades` is how often a value that finds no good placement may evict others in its turn.
        """
        self._cascades, done = cascades, 0
        while done < len(self.queue) <= _MAX_VALUES and self._assign(done, ceiling):
            done += 1
        for pending in self.queue:
            self.placer.availability.is_protected[pending.value.number] = 0
        return done == len(self.queue) and self.solution.total() < ceiling

    def undo(self) -> None:
        self.solution.undo(self._mark, self._cost)

    def _assign(self, position: i64, ceiling: float) -> bool:
        pending, solution = self.queue[position], self.solution
        bound = ceiling - solution.total()
        for later in range(position + 1, len(self.queue)):
            bound -= min(self.queue[later].old_cost, _OPTIMISM * self.queue[later].old_cost)
        bound += self._tie_break_margin(pending, bound)
        value, region, constraints = pending.value, pending.region, pending.constraints
        placements = self.placer.place_value(value, region, constraints, bound)
        if not placements and self._cascades > 0 and pending.lost_frequency >= 0.0:
            self._cascades -= 1
            constraints = constraints.without_claim()
            constraints.claimed_frequency = pending.lost_frequency * _CLAIMED_SHARE
            constraints.claimed = color_to_claim(
                solution, value, value.colors, region, constraints, self.placer.random
            )
            if constraints.claimed != NONE:
                placements = self.placer.place_value(value, region, constraints, bound)
        if not placements:
            return False
        if constraints.claimed != NONE:
            self._evict_occupants(placements, constraints)
        for at in range(len(placements)):
            solution.assign(region[at], placements[at])
        for placement in placements:
            if solution.is_impossible(placement):
                return False
        return True

    def _tie_break_margin(self, pending: PendingValue, bound: float) -> float:
        """The placer's own costs include what breaks its ties, so they may exceed the true ones by this much."""
        if self.placer.is_biased:
            return math.inf
        weight = 0.0
        for live_block in pending.region:
            weight += self.solution.weight[live_block.block]
        return 1e-3 * (abs(bound) + abs(pending.old_cost)) + 8.0 * weight

    def _evict_occupants(self, placements: list[BlockPlacement], constraints: Constraints) -> None:
        solution, color = self.solution, constraints.claimed
        victims: dict[int, list[LiveBlock]] = {}
        last: i64 = NONE
        for placement in placements:
            records = placement.records
            for at in range(0, len(records), RECORD):
                if records[at] != OCCUPY or records[at + 1] != color:
                    continue
                for point in range(records[at + 2], records[at + 3] + 1):
                    if solution.occupied[point] & only(color):
                        victim = solution.occupant(color, point)
                        if victim.number != last:
                            last = victim.number
                            victims.setdefault(victim.value, []).append(victim)
        # The short ones have the fewest ways out, so they go first.
        for number in sorted(victims, key=lambda number: len(self.values.all[number].live_blocks)):
            seeds = victims[number]
            frequencies = [solution.prices.frequency[seed.block] for seed in seeds]
            least = _MOVED_SHARE * min(frequencies)
            pending = self.unassign_around(seeds, least, REACH, constraints.without_claim())
            pending.lost_frequency = max(frequencies)
