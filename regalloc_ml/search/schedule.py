"""Which steps a budget buys. docs/search.md has the measurements behind these shares."""

import random
from typing import TYPE_CHECKING, Final

from regalloc_ml.cost.model import CostModel
from regalloc_ml.machine.function import Function
from regalloc_ml.refine.passes import MAX_EFFORT
from regalloc_ml.search.loop import Step
from regalloc_ml.search.steps import Refine, TryStrategies

if TYPE_CHECKING:
    from regalloc_ml.search.race.race import Race

# Rounds of refining: how many of the cheapest allocations go on, and how much budget buys each a unit of effort.
_ROUNDS: Final = ((12, 64), (4, 16), (2, 8), (1, 2))
# Under work, the race pays only once refining has levelled off.
_LEAST_BUDGET_TO_RACE: Final = 128

# In the profile's run, a function's average instruction runs at least so often: its effort is multiplied by this.
_FACTORS_BY_HEAT: Final = ((1e6, 16.0), (1e4, 8.0), (1e3, 2.0), (1e2, 0.5), (0.0, 0.0))


def first_steps(function: Function, effort: int, cost: CostModel) -> list[Step]:
    """All of `--policy search`. Every longer search starts with them, and so never ends with more than it."""
    effort = max(1, round(effort * heat_factor(function, cost)))
    return (
        [] if function.entry_count == 0 and cost.is_for_speed else [TryStrategies(effort), Refine(1, effort)]
    )


def further_steps(budget: int, cost: CostModel, seed: str, race: "Race") -> list[Step]:
    racing = race.for_episodes(_race_episodes(budget, cost))
    return [racing, TryStrategies(max(budget // 2, 1)), *refining_rounds(budget, seed)]


def refining_rounds(budget: int, seed: str) -> list[Refine]:
    generator = random.Random(seed)
    return [
        Refine(width, min(max(budget // divisor, 1), MAX_EFFORT), generator.getrandbits(30))
        for width, divisor in _ROUNDS
        if budget // divisor > 1 or divisor == _ROUNDS[0][1]
    ]


def episodes_per_unit(cost: CostModel) -> float:
    """About how long a unit of the budget takes, in plain episodes of the same function."""
    return 2.5 if _relies_on_race(cost) else 1.25


def _relies_on_race(cost: CostModel) -> bool:
    """Much of what the finished code can gain lies in the prologue, which evictions and priorities hardly reach.

    But only the race follows a cost that has no prices.
    """
    return not (cost.sees_finished_code and cost.has_prices)


def _race_episodes(budget: int, cost: CostModel) -> int:
    if _relies_on_race(cost):
        return budget
    return budget // 4 if budget >= _LEAST_BUDGET_TO_RACE else 0


def heat_factor(function: Function, cost: CostModel) -> float:
    if function.entry_count is None or not cost.is_for_speed:
        return 1.0
    heat = executed_instructions(function) / float(function.row_count)
    return next(factor for least, factor in _FACTORS_BY_HEAT if heat >= least)


def executed_instructions(function: Function) -> float:
    """In the profile's run, by the input's blocks."""
    blocks = function.blocks
    return (function.entry_count or 0) * sum(
        float(blocks.end[block] - blocks.start[block]) * blocks.relative_frequency[block]
        for block in blocks.layout
    )
