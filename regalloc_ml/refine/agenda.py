"""A first pass of refining whose order is left to a policy: what is still to do, and what a policy sees of it."""

from typing import Final, final

from librt.strings import BytesWriter, write_f32_le, write_i64_le
from mypy_extensions import i64

from regalloc_ml.refine.model.homes import count_of
from regalloc_ml.refine.moves.refiner import Refiner
from regalloc_ml.refine.passes import pass_budget

# The columns. The rest are the dearest values that have not had their turn.
STOP: Final = 0
TRIM: Final = 1
FIRST_VALUE: Final = 2
COLUMNS: Final = 10


@final
class Agenda:
    """Each value has one turn and so has the prologue, so any answers lead to an end."""

    def __init__(self, search: Refiner) -> None:
        self._search, self._keeper, self._prologue = search, search.keeper, search.ledger.prologue
        self._costs = search.sites.cost_by_value()
        self.waiting = search.costly_values(self._costs)
        self.turns: i64 = 0
        self._is_trimmed = False
        self._failures: i64 = 0
        self._first_total = self._keeper.total
        self._keeper.grant(2 * pass_budget(search))

    def is_open(self) -> bool:
        return self._keeper.budget() > 0 and (len(self.waiting) > 0 or self._may_trim())

    def carry_out(self, column: i64) -> None:
        before = self._keeper.total
        if column == TRIM:
            self._is_trimmed = True
            self._search.trimming.run_pass()
        else:
            self._search.improve(self.waiting.pop(column - FIRST_VALUE), False)
        self.turns += 1
        self._failures = 0 if self._keeper.total < before else self._failures + 1

    def observe(self) -> bytes:
        """The tensors that `decisions/kinds/refine.py` declares."""
        writer, shown, sites = BytesWriter(), self.waiting[: COLUMNS - FIRST_VALUE], self._search.sites
        may_trim, total = self._may_trim(), max(self._first_total, self._keeper.rounding)
        _write_counts(writer, 1, may_trim, [1] * len(shown))
        _write_counts(writer, 0, may_trim, [])
        _write_counts(writer, 0, 0, [value.visit_end - value.first_visit for value in shown])
        _write_counts(writer, 0, 0, [value.mention_end - value.first_mention for value in shown])
        _write_counts(writer, 0, 0, [count_of(value.homes) for value in shown])
        _write_counts(writer, 0, 0, [int(value.is_constant) for value in shown])
        _write_counts(writer, 0, 0, [int(sites.leaves_registers(value)) for value in shown])
        _write_counts(writer, 0, 0, [self._keeper.is_routed[value.number] for value in shown])
        costs = [0.0, self._prologue.cost() if may_trim else 0.0] + [
            self._costs[each.number] for each in shown
        ]
        for column in range(COLUMNS):
            write_f32_le(writer, costs[column] / total if column < len(costs) else 0.0)
        write_f32_le(writer, (self._first_total - self._keeper.total) / total)
        write_i64_le(writer, len(self.waiting))
        write_i64_le(writer, self._failures)
        return writer.getvalue()

    def _may_trim(self) -> bool:
        return not self._is_trimmed and self._prologue.cost() > 0


def _write_counts(writer: BytesWriter, of_stop: int, of_trim: int, of_values: list[int]) -> None:
    write_i64_le(writer, of_stop)
    write_i64_le(writer, of_trim)
    for at in range(COLUMNS - FIRST_VALUE):
        write_i64_le(writer, of_values[at] if at < len(of_values) else 0)
