"""The steps that run greedy with fixed strategies, and that refine. The race is a step too, in `race/`."""

from typing import NamedTuple

from regalloc_ml.episode.outcome import Outcome
from regalloc_ml.greedy.allocator import AllocationError
from regalloc_ml.search.loop import Search
from regalloc_ml.search.strategies import run_strategy, strategies_for


class TryStrategies(NamedTuple):
    """Run greedy with those of the cost model's strategies that the guide allows for this effort."""

    effort: int

    def run(self, search: Search) -> bool:
        # The strategies know nothing of size, and neither does a cost for speed.
        keeps_size = search.function.optimizes_for_size and search.settings.weights.is_for_speed
        count = 0 if keeps_size else search.guide.strategy_count(self.effort)
        runs, before = search.runs, len(search.runs)
        for number, strategy in enumerate(strategies_for(search.settings.weights)[:count]):
            if any(run.stands_for(strategy) for run in runs):
                continue
            if search.guide.tries(number, [run.outcome for run in runs], self.effort):
                try:
                    runs.append(run_strategy(search.start, search.agent, strategy))
                except AllocationError:
                    # Around inline assembly that needs every register, another order can fail where LLVM's does not.
                    continue
                search.add(runs[-1].outcome)
        return len(runs) > before


class Refine(NamedTuple):
    """Refine each of the `width` cheapest allocations with this effort."""

    width: int
    effort: int
    seed: int = 0

    def run(self, search: Search) -> bool:
        has_refined = False
        for leader in search.leaders(self.width):
            refined = search.guide.refine(leader, search.heuristic, self.effort, self.seed)
            has_refined |= refined.steps > 0
            if refined.code is not leader.code:
                moves, cost = (*leader.moves, *refined.moves), search.settings.weights
                search.replace(
                    leader, Outcome.of(search.function, refined.code, cost, leader.decisions, moves)
                )
        return has_refined
