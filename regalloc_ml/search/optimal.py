"""`--policy optimal`, which hands the search's allocation to the solver, and the step that does so within `tune`."""

import time
from collections.abc import Callable
from decimal import Decimal
from typing import Final, NamedTuple

from regalloc_ml.cost.model import CostModel
from regalloc_ml.episode.allocator import Allocator
from regalloc_ml.episode.outcome import Outcome
from regalloc_ml.episode.settings import Settings
from regalloc_ml.machine.function import Function
from regalloc_ml.optimal.solve import DEFAULT_SECONDS, require_solver, solve
from regalloc_ml.refine import Move
from regalloc_ml.search.allocators import SearchAllocator
from regalloc_ml.search.loop import Search

SOLVED: Final = "solved"


def solved(
    function: Function, start: Outcome, cost: CostModel, seconds: float, spent: float = 0.0
) -> Outcome:
    """An outcome that is no worse, with its bound."""
    code, bound = solve(function, start.code, cost, seconds, spent)
    if code is start.code:
        return start._replace(bound=bound)
    found = Outcome.of(function, code, cost, start.decisions)
    return found._replace(moves=(*start.moves, Move(SOLVED, (), "", start.score - found.score)), bound=bound)


class Solve(NamedTuple):
    """Give the cheapest allocation to the solver for so many seconds."""

    seconds: float

    def run(self, search: Search) -> bool:
        leader = search.best
        search.replace(leader, solved(search.function, leader, search.settings.weights, self.seconds))
        return True


class OptimalAllocator(Allocator):
    """A bound means something only beside its own cost. So this lowers the cost that a command reports, chosen or not.

    A compiler reports none, and there it lowers work, as the search does.
    """

    def __init__(self, seconds: float | None = None) -> None:
        super().__init__(
            name="optimal" + ("" if seconds is None else f":{Decimal(repr(seconds)).normalize():f}")
        )
        self.seconds = DEFAULT_SECONDS if seconds is None else seconds
        self._version = require_solver(self.seconds)
        self._search = SearchAllocator()

    @property
    def only_improves(self) -> bool:
        return True

    def needs_trial(self, function: Function) -> bool:
        return True

    def identity(self) -> str:
        """Where time runs out, the clock has a say too. A cache then keeps one of several right results."""
        return f"optimal {self.seconds!r} {self._version}"

    def with_cost(self, settings: Settings) -> Settings:
        return self._search.with_cost(settings)

    def lowers(self, settings: Settings) -> str:
        return settings.weights.noun

    def cost_note(self, settings: Settings) -> str | None:
        if settings.weights.is_chosen:
            return None
        return f"{self.name} lowers {settings.weights.noun} here, and work in a compiler; `--cost work` lowers that"

    def allocate(self, function: Function, settings: Settings, greedy: Callable[[], Outcome]) -> Outcome:
        started, cost = time.monotonic(), settings.weights
        start = self._search.allocate(function, settings, greedy)
        if not cost.is_chosen:
            # That search has lowered work, so it is only one to beat.
            own = self._search.allocate(function, Settings(settings.options, type(cost)()), greedy)
            other = (Move(SOLVED, (), "", own.score - start.score),)
            start = own if own.score <= start.score else start._replace(moves=own.moves + other)
        return solved(function, start, cost, self.seconds, time.monotonic() - started)
