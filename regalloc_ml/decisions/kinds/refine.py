"""Refine: after greedy, stop (0), trim the prologue (1), or reassign one of the eight dearest values (2 to 9)."""

from typing import Any, Final, final

from librt.strings import BytesWriter, write_f32_le, write_i64_le
from mypy_extensions import i64

from regalloc_ml.decisions.answers import Choice
from regalloc_ml.decisions.asker import Asker
from regalloc_ml.decisions.kind import DecisionKind
from regalloc_ml.features.tensor_spec import FLOAT, INT64, Feature
from regalloc_ml.greedy.advisors import DecisionAdvisor, RefiningAdvisor
from regalloc_ml.greedy.allocator import prepare
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.numbers import NONE, count_bits
from regalloc_ml.refine.moves.refiner import Refiner
from regalloc_ml.refine.passes import pass_budget, refine_by

REFINE: Final = "refine"

# The columns. The rest are the dearest values that have not had their turn.
STOP: Final = 0
TRIM: Final = 1
FIRST_VALUE: Final = 2
COLUMNS: Final = 10

_FEATURES: Final = (
    Feature("mask", INT64, "1 if the column may be chosen"),
    Feature("is_prologue", INT64, "1 if the column trims the prologue"),
    Feature("live_blocks", INT64, "blocks in which the value is live"),
    Feature("mentions", INT64, "instructions that name it"),
    Feature("class_size", INT64, "registers that can hold it"),
    Feature("is_rematerializable", INT64, "1 if it can be recomputed wherever it is live"),
    Feature("leaves_registers", INT64, "1 if it is spilled, reloaded, folded or recomputed somewhere"),
    Feature("was_moved", INT64, "1 if an earlier move has touched it"),
    Feature("cost_share", FLOAT, "what it costs, over all that the allocation cost at first"),
    Feature("saved_share", FLOAT, "what the moves so far have saved, over the same", per_column=False),
    Feature("waiting", INT64, "values that cost something and have not had their turn", per_column=False),
    Feature("failures", INT64, "turns since the last one that gained", per_column=False),
)


@final
class Agenda:
    """A first pass of refining whose order is left to a policy: what is still to do, and what a policy sees of it.

    Each value has one turn and so has the prologue, so any answers lead to an end.
    """

    def __init__(self, refiner: Refiner) -> None:
        self._refiner, self._annealer, self._prologue = refiner, refiner.annealer, refiner.solution.prologue
        self._costs = refiner.sites.cost_by_value()
        self.waiting = refiner.costly_values(self._costs)
        self.turns: i64 = 0
        self._is_trimmed = False
        self._failures: i64 = 0
        self._first_total = self._annealer.total
        self._annealer.set_budget(2 * pass_budget(refiner))

    def is_open(self) -> bool:
        return self._annealer.budget() > 0 and (len(self.waiting) > 0 or self._may_trim())

    def carry_out(self, column: i64) -> None:
        before = self._annealer.total
        if column == TRIM:
            self._is_trimmed = True
            self._refiner.prologue_moves.run_pass()
        else:
            self._refiner.improve(self.waiting.pop(column - FIRST_VALUE), False)
        self.turns += 1
        self._failures = 0 if self._annealer.total < before else self._failures + 1

    def observe(self) -> bytes:
        """The tensors of `_FEATURES`."""
        writer, shown, sites = BytesWriter(), self.waiting[: COLUMNS - FIRST_VALUE], self._refiner.sites
        may_trim, total = self._may_trim(), max(self._first_total, self._annealer.rounding)
        _write_counts(writer, 1, may_trim, [1] * len(shown))
        _write_counts(writer, 0, may_trim, [])
        _write_counts(writer, 0, 0, [len(value.live_blocks) for value in shown])
        _write_counts(writer, 0, 0, [len(value.uses) for value in shown])
        _write_counts(writer, 0, 0, [count_bits(value.colors) for value in shown])
        _write_counts(writer, 0, 0, [int(value.is_constant) for value in shown])
        _write_counts(writer, 0, 0, [int(sites.leaves_registers(value)) for value in shown])
        _write_counts(writer, 0, 0, [self._annealer.is_reassigned[value.number] for value in shown])
        costs = [0.0, self._prologue.cost() if may_trim else 0.0] + [
            self._costs[each.number] for each in shown
        ]
        for column in range(COLUMNS):
            write_f32_le(writer, costs[column] / total if column < len(costs) else 0.0)
        write_f32_le(writer, (self._first_total - self._annealer.total) / total)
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


@final
class AskingRefiningAdvisor(RefiningAdvisor):
    """The default is to stop at once, which leaves greedy's allocation."""

    def __init__(self, asker: Asker | None) -> None:
        super().__init__()
        self.asker = asker

    def fork(self) -> DecisionAdvisor:
        return AskingRefiningAdvisor(self.asker)

    def improve(self, state: State, weights: Any) -> Code:
        asker, function = self.asker, state.function
        if asker is None or not asker.is_heard():
            return state.code
        keeps_size = function.optimizes_for_size and weights.is_for_speed
        refinement = refine_by(
            function, state.code, weights, keeps_size, lambda search: self._lead(state, search)
        )
        self.moves = refinement.moves
        return refinement.code

    def _lead(self, state: State, search: Refiner) -> bool:
        asker, agenda = self.asker, Agenda(search)
        assert asker is not None
        extras = asker.extras
        # Extra features describe the dearest value as the input has it.
        start = state if extras is None else prepare(state.function, state.options)
        while agenda.is_open():
            observation = agenda.observe()
            if extras is not None and agenda.waiting:
                observation += extras.observe_range(start, start.intervals.get(agenda.waiting[0].number))
            elif extras is not None:
                observation += extras.observe_nothing()
            dearest: i64 = agenda.waiting[0].number if agenda.waiting else NONE
            answer = asker.ask(state, self.decisions, observation, dearest)
            self.decisions += 1
            column: i64 = STOP if answer is None else answer
            asker.tell(observation, column)
            if column == STOP:
                break
            agenda.carry_out(column)
        return agenda.turns > 0


KIND: Final = DecisionKind(
    REFINE,
    "refining",
    _FEATURES,
    Choice("what_to_refine", columns=COLUMNS),
    AskingRefiningAdvisor,
)
