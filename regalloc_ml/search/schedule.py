"""Which steps a budget buys. docs/tune.md has the measurements behind these shares."""

import random
from typing import Final

from regalloc_ml.machine.function import Function
from regalloc_ml.refine.passes import MAX_EFFORT
from regalloc_ml.search.loop import Step
from regalloc_ml.search.race.race import Race
from regalloc_ml.search.steps import Refine, TryStrategies

# Rounds of refining: how many of the cheapest allocations go on, and how much budget buys each a unit of effort.
_ROUNDS: Final = ((12, 64), (4, 16), (2, 8), (1, 2))

# In the profile's run, a function's average instruction runs at least so often: its effort is multiplied by this.
_FACTORS_BY_HEAT: Final = ((1e6, 16.0), (1e4, 8.0), (1e3, 2.0), (1e2, 0.5), (0.0, 0.0))


def first_steps(function: Function, effort: int) -> list[Step]:
    """All of `--policy search`. Every longer search starts with them, and so never ends with more than it."""
    effort = max(1, round(effort * heat_factor(function)))
    return [TryStrategies(effort), Refine(1, effort)]


def further_steps(budget: int, seed: str, race: Race) -> list[Step]:
    """A unit of the budget takes about as long as an episode of the race with its share of refining."""
    if budget <= 0:
        return []
    generator = random.Random(seed)
    rounds = [
        Refine(width, min(max(budget // divisor, 1), MAX_EFFORT), generator.getrandbits(30))
        for width, divisor in _ROUNDS
        if budget // divisor > 1 or divisor == _ROUNDS[0][1]
    ]
    return [race.for_episodes(budget), TryStrategies(budget // 2), *rounds]


def heat_factor(function: Function) -> float:
    if function.entry_count is None:
        return 1.0
    blocks = function.blocks
    executed = sum(
        float(blocks.end[block] - blocks.start[block]) * blocks.relative_frequency[block]
        for block in blocks.layout
    )
    heat = function.entry_count * executed / float(function.row_count)
    return next(factor for least, factor in _FACTORS_BY_HEAT if heat >= least)
