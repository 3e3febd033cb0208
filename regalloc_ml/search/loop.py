"""The one search. `--policy search`, `tune` and `optimize` all run this loop, and differ only in their budget.

A search keeps the allocations that it has found for one function, starting with the heuristic's. A *step* adds to
them or improves them: it runs greedy another way, or refines the cheapest few. `schedule.py` turns a budget into a
list of steps, and the guide may cut a step short or leave it out. Budgets count work and never time, so every run
gives the same code.
"""

import enum
import functools
from collections.abc import Callable, Iterable
from typing import Final, Protocol

from regalloc_ml.checker import CheckError, check
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.outcome import Outcome
from regalloc_ml.episode.settings import Settings
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.function import Function
from regalloc_ml.refine import Move
from regalloc_ml.search.guide import Guide
from regalloc_ml.search.strategies import HEURISTIC, run_strategy

OTHER_STRATEGY: Final = "ran greedy another way"


class StopReason(enum.StrEnum):
    BUDGET_SPENT = "the budget is spent"
    NOTHING_TO_TRY = "no further step is expected to gain"


class Step(Protocol):
    def run(self, search: "Search") -> bool:
        """Add allocations to the search, or improve its own. False means that there was nothing to try."""


@functools.lru_cache(maxsize=4)
def heuristic_agent(settings: Settings) -> Agent:
    """Strategies make no observations, so it has no extra features. Making one takes as long as a small episode."""
    return Agent(None, Settings(settings.options, settings.weights))


class Search:
    """The allocations that have been found for one function.

    Attributes:
        start: What `prepare` made of the function. Episodes leave it unchanged.
        settings: Their cost model prices the allocations.
        heuristic: LLVM's own allocation.
        runs: The strategies that greedy has run with, so that none is run twice.
        on_progress: Is called whenever `best` may have changed.
    """

    def __init__(self, start: State, settings: Settings, guide: Guide) -> None:
        self.start, self.function, self.settings, self.guide = start, start.function, settings, guide
        self.agent = heuristic_agent(settings)
        self.runs = [run_strategy(start, self.agent, HEURISTIC)]
        self.heuristic = self.runs[0].outcome
        self.on_progress: Callable[[], None] = lambda: None
        # Each with whether it is known to be right. The checker takes time, so it sees only those that lead.
        self._found = [(self.heuristic, True)]

    def run(self, steps: Iterable[Step]) -> StopReason:
        reason = StopReason.BUDGET_SPENT
        for step in steps:
            reason = StopReason.BUDGET_SPENT if step.run(self) else StopReason.NOTHING_TO_TRY
            self.on_progress()
        return reason

    def add(self, outcome: Outcome) -> None:
        """Enter an allocation. Unless it has moves of its own, greedy is taken to have made it."""
        saved = self.heuristic.score - outcome.score
        moves = outcome.moves or ((Move(OTHER_STRATEGY, (), "", saved),) if saved > 0 else ())
        self._found.append((outcome._replace(decisions=self.heuristic.decisions, moves=moves), False))

    def replace(self, leader: Outcome, improved: Outcome) -> None:
        """`improved` must have passed the checker."""
        self._found = [(improved, True) if each[0] is leader else each for each in self._found]

    def leaders(self, count: int) -> list[Outcome]:
        """The cheapest that pass the checker. Of equal scores, which are most likely one allocation, the earliest."""
        leaders: list[Outcome] = []
        for outcome, is_checked in sorted(self._found, key=lambda each: each[0].score):
            if len(leaders) == count or (leaders and leaders[-1].score == outcome.score):
                continue
            if is_checked or is_right(self.function, outcome):
                self.replace(outcome, outcome)
                leaders.append(outcome)
            else:
                self._found = [each for each in self._found if each[0] is not outcome]
        return leaders

    @property
    def best(self) -> Outcome:
        return self.leaders(1)[0]


def is_right(function: Function, outcome: Outcome) -> bool:
    """LLVM's own faults leave out spill code, so a search would seek them out if they were not checked."""
    try:
        check(function, outcome.code, cautious=True)
    except CheckError:
        return False
    return True
