"""`--policy search`, `unguided` and `fixed`. They lower work unless another cost model is chosen.

`cc` and every host import this module, so what needs NumPy is imported only where it runs.
"""

import math
from collections.abc import Callable, Collection
from typing import Final

from regalloc_ml.cost.work import WorkWeights
from regalloc_ml.episode.allocator import Allocator
from regalloc_ml.episode.episode import Episode
from regalloc_ml.episode.outcome import Outcome
from regalloc_ml.episode.settings import Settings
from regalloc_ml.greedy.advisors import DecisionAdvisor
from regalloc_ml.greedy.allocator import AllocationError, prepare
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.function import Function
from regalloc_ml.policy.policy import Policy
from regalloc_ml.search.guide import Guide, guide_for
from regalloc_ml.search.loop import Search, heuristic_agent, is_right
from regalloc_ml.search.schedule import first_steps, further_steps, heat_factor
from regalloc_ml.search.strategies import HEURISTIC, Strategy, run_strategy, strategies_for
from regalloc_ml.support.numbers import check_number

DEFAULT_EFFORT: Final = 8
MAX_EFFORT: Final = 10_000
_WORK: Final = WorkWeights()


class FixedAllocator(Allocator):
    """The best single strategy, in one run of greedy. A model of all decisions has to beat it."""

    def __init__(self) -> None:
        super().__init__(name="fixed")

    def with_cost(self, settings: Settings) -> Settings:
        return settings.by_default(_WORK)

    def allocate(self, function: Function, settings: Settings, greedy: Callable[[], Outcome]) -> Outcome:
        if function.optimizes_for_size:
            return greedy()
        strategy = strategies_for(self.with_cost(settings).weights)[0]
        try:
            outcome = run_strategy(
                prepare(function, settings.options), heuristic_agent(settings), strategy
            ).outcome
        except AllocationError:
            return greedy()
        return outcome if is_right(function, outcome) else greedy()

    def teach(
        self, start: State, settings: Settings, kinds: Collection[str]
    ) -> tuple[Policy, dict[str, DecisionAdvisor]]:
        return self.policy, _rules(strategies_for(self.with_cost(settings).weights)[0], kinds)


class SearchAllocator(Allocator):
    def __init__(self, effort: int | None = None, is_guided: bool = True) -> None:
        super().__init__(
            name=("search" if is_guided else "unguided") + ("" if effort is None else f":{effort}")
        )
        self.is_guided = is_guided
        self.effort = DEFAULT_EFFORT if effort is None else effort
        check_number("the search's effort", self.effort, whole=True, low=1, high=MAX_EFFORT)

    @property
    def only_improves(self) -> bool:
        return True

    def needs_trial(self, function: Function) -> bool:
        return True

    def with_cost(self, settings: Settings) -> Settings:
        return settings.by_default(_WORK)

    def allocate(self, function: Function, settings: Settings, greedy: Callable[[], Outcome]) -> Outcome:
        cost = self.with_cost(settings).weights
        guide = guide_for(function, cost) if self.is_guided else Guide(function, cost)
        search = Search(prepare(function, settings.options), Settings(settings.options, cost), guide)
        search.run(first_steps(function, min(self.effort, DEFAULT_EFFORT), cost))
        if (budget := round((self.effort - DEFAULT_EFFORT) * heat_factor(function, cost))) > 0:
            from regalloc_ml.search.race.race import Race

            search.run(further_steps(budget, cost, "", Race(search, "")))
        best = search.best
        if cost == settings.weights:
            return best
        score, parts = settings.weights.price(function, best.code, best.counts)
        return best._replace(score=score, parts=parts)

    def teach(
        self, start: State, settings: Settings, kinds: Collection[str]
    ) -> tuple[Policy, dict[str, DecisionAdvisor]]:
        """The best of its strategies, each cut down to the kinds that the student has; and the dearest value first."""
        from regalloc_ml.policy.python import Advisor, take_first_turn

        agent = heuristic_agent(self.with_cost(settings))

        def cost(strategy: Strategy) -> float:
            try:
                return Episode(start, agent, (), advisors=_rules(strategy, kinds)).finish().score
            except AllocationError:
                return math.inf

        policy = Advisor(refine=take_first_turn) if "refine" in kinds else self.policy
        strategies = strategies_for(agent.settings.weights)[: self.effort // 2]
        return policy, _rules(min((*strategies, HEURISTIC), key=cost), kinds)


def _rules(strategy: Strategy, kinds: Collection[str]) -> dict[str, DecisionAdvisor]:
    return {kind: rule for kind, rule in strategy.advisors().items() if kind in kinds}
