"""Sites: the instructions through which the placements cost something. Exploring draws among them."""

from bisect import bisect_left
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import mypyc_attr

from regalloc_ml.machine.numbers import NONE
from regalloc_ml.refine.model.colors import Color
from regalloc_ml.refine.model.ranges import (
    COPY_TO,
    ERASED,
    OCCUPY,
    READS,
    RECORD,
    SERVE,
    LiveBlock,
    Use,
    Value,
)
from regalloc_ml.refine.model.solution import Solution
from regalloc_ml.refine.model.timeline import Step
from regalloc_ml.refine.model.values import ELSEWHERE
from regalloc_ml.refine.random_generator import RandomGenerator

_FAILURES_TO_HALVE: Final = 4.0


def weight_after(cost: float, failures: float, patience: float) -> float:
    """What has failed often is drawn more seldom, and after `patience` failures in a row no more."""
    return cost / (1.0 + failures / _FAILURES_TO_HALVE) if failures < patience else 0.0


@final
@mypyc_attr(acyclic=True)
class Site:
    def __init__(
        self, live_block: LiveBlock, step: Step, cost: float, use: Use | None, is_copy: bool
    ) -> None:
        self.live_block = live_block
        self.step = step
        self.cost = cost
        # None for an instruction that the placement adds.
        self.use = use
        self.is_copy = is_copy
        # If it adds a copy: the color on one of the two sides.
        self.color: Color = NONE


@final
class Sites:
    def __init__(self, solution: Solution, random: RandomGenerator) -> None:
        self.solution, self.values, self.random = solution, solution.values, random
        self._sites: list[Site] = []
        self._cumulative: list[float] = []
        # By live block: the attempts at its sites since the last that gained.
        self._failures = vec[float]([0.0] * len(self.values.live_blocks))

    def of_value(self, value: Value) -> list[Site]:
        self.solution.steps += (len(value.live_blocks) + len(value.uses)) // 8
        return self._find(value.live_blocks)

    def _of_all(self) -> list[Site]:
        self.solution.steps += 4 + (len(self.values.live_blocks) + len(self.values.uses)) // 8
        return self._find(self.values.live_blocks)

    def _find(self, live_blocks: list[LiveBlock]) -> list[Site]:
        solution, surcharges = self.solution, self.solution.surcharges
        sites: list[Site] = []
        for live_block in live_blocks:
            records = live_block.placement.records
            for at in range(0, len(records), RECORD):
                kind, color, step = records[at], records[at + 1], records[at + 2]
                if kind == OCCUPY or color == ERASED:
                    continue
                use = self.values.uses[step] if kind == SERVE else None
                if use is None:
                    price = solution.prices.of(solution.form_of(live_block, kind, records[at + 3]))
                elif color < 0 or self._could_vanish(use):
                    price, step = solution.price_of(use, color), use.step
                elif surcharges is not None and surcharges.of(use, color) > 0:
                    price, step = surcharges.of_instruction(use, color), use.step
                else:
                    continue
                if price > 0:
                    cost = float(price) * solution.weight[solution.timeline.block[step]]
                    site = Site(
                        live_block, step, cost, use, kind == COPY_TO or (kind == SERVE and color >= 0)
                    )
                    if kind == COPY_TO:
                        site.color = records[at + 3] if self.random.below(2) else color
                    sites.append(site)
        return sites

    def _could_vanish(self, use: Use) -> bool:
        """A copy cannot, if its two sides have no color in common. If its source lives on, it can only be reversed."""
        if use.partner == NONE:
            return 0 <= use.fixed_partner < ELSEWHERE and (use.allowed >> use.fixed_partner) & 1 != 0
        partner = self.values.uses[use.partner]
        source = use if use.kind == READS else partner
        return use.allowed & partner.allowed != 0 and not (source.is_live_after and source.kind == READS)

    def cost_by_value(self) -> vec[float]:
        costs = vec[float]([0.0] * len(self.values.all))
        for site in self._of_all():
            costs[site.live_block.value] += site.cost
        return costs

    def leaves_registers(self, value: Value) -> bool:
        for live_block in value.live_blocks:
            records = live_block.placement.records
            for at in range(0, len(records), RECORD):
                if records[at] > COPY_TO or records[at + 1] < 0:
                    return True
        return False

    def gather(self, patience: float) -> float:
        """Prepare `draw`. Returns the sum of all sites' weights."""
        self._sites, self._cumulative, total = self._of_all(), [], 0.0
        for site in self._sites:
            total += weight_after(site.cost, self._failures[site.live_block.number], patience)
            self._cumulative.append(total)
        return total

    def draw(self) -> Site:
        return self._sites[bisect_left(self._cumulative, self.random.fraction() * self._cumulative[-1])]

    def note(self, site: Site, has_gained: bool) -> None:
        number = site.live_block.number
        self._failures[number] = 0.0 if has_gained else self._failures[number] + 1.0
