"""`--policy search`: try a few strategies for greedy on each function, and refine the best.

It lowers executed work whatever the score is, since that is what reaches a program. Effort is counted in steps, never
in time, so every run gives the same code.
"""

import math
from collections.abc import Collection
from typing import TYPE_CHECKING, Final

from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.episode import Episode
from regalloc_ml.episode.settings import Settings
from regalloc_ml.greedy.advisors import Advisor
from regalloc_ml.greedy.allocator import AllocationError, prepare
from regalloc_ml.greedy.options import Options
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.function import Function
from regalloc_ml.policy import python
from regalloc_ml.policy.policy import Finished, Policy
from regalloc_ml.refine import Move, refine
from regalloc_ml.refine.agenda import STOP
from regalloc_ml.scoring.work import WorkWeights
from regalloc_ml.search.guide import GuidedSearch, shipped_guide
from regalloc_ml.search.portfolio import FOR_WORK, HEURISTIC, Strategy, best_of, is_right, run_strategy
from regalloc_ml.support.numbers import check_number

if TYPE_CHECKING:
    from regalloc_ml.policy.policy import Weights

DEFAULT_EFFORT: Final = 8
MAX_EFFORT: Final = 10_000
OTHER_STRATEGY: Final = "ran greedy another way"

# In the profile's run, a function's average instruction runs at least so often: this part of the effort is spent.
_SHARES_BY_HEAT: Final = ((1e6, 16.0), (1e4, 8.0), (1e3, 2.0), (1e2, 0.5), (0.0, 0.0))


class _WorkPolicy(Policy):
    searches = True

    def cost_model(self, weights: "Weights") -> WorkWeights:
        return weights if isinstance(weights, WorkWeights) else WorkWeights()


class FixedPolicy(_WorkPolicy):
    """The best single strategy, in one run of greedy. A model of all decisions has to beat it."""

    name = "fixed"

    def finish(self, function: Function, options: Options, weights: "Weights") -> Finished | None:
        if function.optimizes_for_size:
            return None
        agent = Agent(None, Settings(options, self.cost_model(weights)))
        try:
            outcome = run_strategy(prepare(function, options), agent, FOR_WORK[0]).outcome
        except AllocationError:
            return None
        return Finished(outcome.code, outcome.decisions) if is_right(function, outcome) else None

    def as_teacher(self, start: State, kinds: Collection[str]) -> tuple[Policy, dict[str, Advisor]]:
        return Policy(), _rules(FOR_WORK[0], kinds)


class SearchPolicy(_WorkPolicy):
    def __init__(self, effort: int | None = None, guided: bool = True) -> None:
        self.name = ("search" if guided else "unguided") + ("" if effort is None else f":{effort}")
        self.guided = guided
        self.effort = DEFAULT_EFFORT if effort is None else effort
        check_number("the search's effort", self.effort, whole=True, low=1, high=MAX_EFFORT)

    def finish(self, function: Function, options: Options, weights: "Weights") -> Finished | None:
        if function.entry_count == 0:
            return None
        settings = Settings(options, self.cost_model(weights))
        effort = max(1, round(self.effort * _share(function)))
        if self.guided:
            guide = shipped_guide()
            heuristic, best, refined = GuidedSearch(
                function, options, self.cost_model(weights), effort, guide
            ).run()
        else:
            # The strategies know nothing of size.
            strategies = 0 if function.optimizes_for_size else effort // 2
            heuristic, best = best_of(prepare(function, options), settings, strategies)
            refined = refine(function, best.code, settings.weights, effort)
        moves = (*other_strategy(heuristic.score - best.score), *refined.moves)
        return Finished(refined.code, heuristic.decisions, moves, is_offer=True)

    def as_teacher(self, start: State, kinds: Collection[str]) -> tuple[Policy, dict[str, Advisor]]:
        """The best of its strategies, each cut down to the kinds that the student has; and the dearest value first."""
        agent = Agent(None, Settings(start.options, WorkWeights()))

        def cost(strategy: Strategy) -> float:
            try:
                return Episode(start, agent, (), advisors=_rules(strategy, kinds)).finish().score
            except AllocationError:
                return math.inf

        refiner = (
            python.Advisor(refine=lambda seen: (seen.legal[1:] or [STOP])[0])
            if "refine" in kinds
            else Policy()
        )
        return refiner, _rules(min((*FOR_WORK[: self.effort // 2], HEURISTIC), key=cost), kinds)


def _rules(strategy: Strategy, kinds: Collection[str]) -> dict[str, Advisor]:
    return {kind: rule for kind, rule in strategy.advisors().items() if kind in kinds}


def other_strategy(saved: float) -> tuple[Move, ...]:
    return (Move(OTHER_STRATEGY, (), "", saved),) if saved > 0 else ()


def _share(function: Function) -> float:
    if function.entry_count is None:
        return 1.0
    blocks = function.blocks
    executed = sum(
        float(blocks.end[block] - blocks.start[block]) * blocks.relative_frequency[block]
        for block in blocks.layout
    )
    heat = function.entry_count * executed / float(function.row_count)
    return next(share for least, share in _SHARES_BY_HEAT if heat >= least)
