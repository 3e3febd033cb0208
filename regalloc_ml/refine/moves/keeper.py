"""Decide which attempts to keep, and remember the way back to the best allocation so far."""

from typing import Final, final

from mypy_extensions import i64

from regalloc_ml.machine.numbers import NONE, filled
from regalloc_ml.refine.model.homes import Home
from regalloc_ml.refine.model.ledger import Ledger
from regalloc_ml.refine.move import Move
from regalloc_ml.refine.moves.attempt import Attempt
from regalloc_ml.refine.routing.chance import Chance
from regalloc_ml.refine.routing.freedom import Terms
from regalloc_ml.refine.routing.router import Router
from regalloc_ml.support.signals import heed_signals

# A change of the cost by less than this share of it is rounding.
_ROUNDING: Final = 1e-9


@final
class Keeper:
    """With `keeps_size`, no move may make the code longer."""

    def __init__(self, ledger: Ledger, keeps_size: bool, seed: int) -> None:
        self.ledger, self.keeps_size = ledger, keeps_size
        self.chance = Chance(seed)
        self.router = Router(ledger, self.chance)
        self.attempt = Attempt(self.router)
        self.moves: list[Move] = []
        # By value: whether any move has touched it.
        self.is_routed = filled(len(ledger.values.all), 0)
        self.total = ledger.total()
        self.rounding = _ROUNDING * (abs(self.total) + 1.0)
        self._size = ledger.total_size()
        self._limit: i64 = 0
        # The ledger's journal goes back to the best allocation. These are its total, its cost and its moves.
        self.best = self.total
        self._best_cost = ledger.cost
        self._best_moves = 0
        ledger.commit()

    def steps(self) -> i64:
        return self.ledger.steps + self.ledger.prologue.steps + self.router.elimination.steps

    def grant(self, steps: i64) -> None:
        """A new budget. The attempt during which it runs out is still finished."""
        self._limit = self.steps() + steps

    def budget(self) -> i64:
        return max(self._limit - self.steps(), 0)

    def terms(self) -> Terms:
        """Those under which the prologue stays about as it is."""
        terms, prologue = Terms(), self.ledger.prologue
        terms.banned, terms.prologue_runs = prologue.unopened(self.keeps_size), prologue.runs()
        return terms

    def conclude(self, kind: str, home: Home, slack: float, chances: i64) -> bool:
        """Finish the attempt, and keep it if it costs less than `slack` more."""
        ledger, attempt = self.ledger, self.attempt
        heed_signals()
        is_cheap = attempt.finish(self.total + slack, chances)
        if not is_cheap or (self.keeps_size and ledger.total_size() > self._size):
            attempt.undo()
            return False
        saved, self.total, self._size = self.total - ledger.total(), ledger.total(), ledger.total_size()
        for job in attempt.jobs:
            self.is_routed[job.value.number] = 1
        if abs(saved) > self.rounding:
            homes = ledger.timeline.homes
            name = "" if home == NONE else homes.registers.names[homes.representative[home]]
            self.moves.append(Move(kind, tuple([int(job.value.number) for job in attempt.jobs]), name, saved))
        if self.total <= self.best + self.rounding:
            self.commit()
        return True

    def commit(self) -> None:
        self.ledger.commit()
        self.best, self._best_cost, self._best_moves = self.total, self.ledger.cost, len(self.moves)

    def return_to_best(self) -> None:
        self.ledger.undo(0, self._best_cost)
        self.total, self._size = self.ledger.total(), self.ledger.total_size()
        del self.moves[self._best_moves :]
