"""Accept or reject each attempt, count the steps of the budget, and keep the way back to the best solution."""

from typing import Final, final

from mypy_extensions import i64

from regalloc_ml.machine.numbers import NONE, filled
from regalloc_ml.refine.model.colors import Color
from regalloc_ml.refine.model.ranges import Value
from regalloc_ml.refine.model.solution import Solution
from regalloc_ml.refine.move import Move
from regalloc_ml.refine.moves.transaction import Transaction
from regalloc_ml.refine.placement.availability import Constraints
from regalloc_ml.refine.placement.placer import Placer
from regalloc_ml.refine.random_generator import RandomGenerator
from regalloc_ml.support.signals import check_signals

# A change of the cost by less than this share of it is rounding.
_ROUNDING: Final = 1e-9


@final
class Annealer:
    """With `keeps_size`, no move may make the code longer."""

    def __init__(self, solution: Solution, keeps_size: bool, seed: int) -> None:
        self.solution, self.keeps_size = solution, keeps_size
        self.random = RandomGenerator(seed)
        self.placer = Placer(solution, self.random)
        self.transaction = Transaction(self.placer)
        self.moves: list[Move] = []
        # By value: whether any move has touched it.
        self.is_reassigned = filled(len(solution.values.all), 0)
        self._moved: list[Value] = []
        self.total = solution.total()
        self.rounding = _ROUNDING * (abs(self.total) + 1.0)
        self._size = solution.total_size()
        self._limit: i64 = 0
        # The solution's journal goes back to the best allocation. These are its total, its cost and its moves.
        self.best = self.total
        self._best_cost = solution.cost
        self._best_moves = 0
        solution.commit()

    def steps(self) -> i64:
        return self.solution.steps + self.solution.prologue.steps + self.placer.elimination.steps

    def set_budget(self, steps: i64) -> None:
        """A new budget. The attempt during which it runs out is still finished."""
        self._limit = self.steps() + steps

    def budget(self) -> i64:
        return max(self._limit - self.steps(), 0)

    def constraints(self) -> Constraints:
        """Those under which the prologue stays about as it is."""
        prologue = self.solution.prologue
        return Constraints(prologue.unsaved(self.keeps_size), prologue.runs())

    def conclude(self, kind: str, color: Color, slack: float, cascades: i64) -> bool:
        """Finish the attempt, and keep it if it costs less than `slack` more."""
        solution, transaction = self.solution, self.transaction
        check_signals()
        is_cheap = transaction.finish(self.total + slack, cascades)
        if not is_cheap or (self.keeps_size and solution.total_size() > self._size):
            transaction.undo()
            return False
        saved, self.total, self._size = self.total - solution.total(), solution.total(), solution.total_size()
        for pending in transaction.queue:
            self.is_reassigned[pending.value.number] = 1
            self._moved.append(pending.value)
        if abs(saved) > self.rounding:
            colors = solution.timeline.colors
            name = "" if color == NONE else colors.registers.names[colors.representative[color]]
            values = tuple([int(pending.value.number) for pending in transaction.queue])
            self.moves.append(Move(kind, values, name, saved))
        if self.total <= self.best + self.rounding:
            self.commit()
        return True

    def take_moved(self) -> list[Value]:
        """The values that moves have touched since the last call."""
        moved, self._moved = self._moved, []
        return moved

    def commit(self) -> None:
        self.solution.commit()
        self.best, self._best_cost, self._best_moves = self.total, self.solution.cost, len(self.moves)

    def return_to_best(self) -> None:
        self.solution.undo(0, self._best_cost)
        self.total, self._size = self.solution.total(), self.solution.total_size()
        del self.moves[self._best_moves :]
