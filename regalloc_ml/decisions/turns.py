"""Refining that a policy leads, turn by turn: stop (0), the prologue (1), or one of the eight dearest values (2 to 9).

The kind `refine` leads the first pass, in which everything has one turn. The kind `explore` then gives further turns,
in which a value may take a register from others. A turn that gains nothing is undone.
"""

from bisect import insort
from typing import Any, Final, final

from librt.strings import BytesWriter, write_f32_le, write_i64_le
from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.decisions.asker import Asker
from regalloc_ml.features.tensor_spec import FLOAT, INT64, Feature
from regalloc_ml.greedy.advisors import DecisionAdvisor, RefiningAdvisor
from regalloc_ml.greedy.allocator import prepare
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.numbers import NONE, count_bits, filled
from regalloc_ml.refine.model.ranges import Value
from regalloc_ml.refine.moves.refiner import Refiner
from regalloc_ml.refine.passes import pass_budget, refine_by

# The columns.
STOP: Final = 0
PROLOGUE: Final = 1
FIRST_VALUE: Final = 2
COLUMNS: Final = 10

TURN_FEATURES: Final = (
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
    Feature("waiting", INT64, "values that cost something and may still have a turn", per_column=False),
    Feature("failures", INT64, "turns since the last one that gained", per_column=False),
    Feature("own_failures", INT64, "its own turns since the last of them that gained"),
    Feature("own_cost", FLOAT, "what it costs in one call"),
    Feature("copy_share", FLOAT, "the part of that which is copies"),
    Feature("function_cost", FLOAT, "what the function cost at first, in one call", per_column=False),
    Feature(
        "entry_count", FLOAT, "how often the profile saw it called; 0 without a profile", per_column=False
    ),
    Feature("function_length", INT64, "the function's instructions", per_column=False),
    Feature("spare_saves", INT64, "callee-saved registers that it could do without", per_column=False),
    Feature("frame_frequency", FLOAT, "how often the prologue runs in one call", per_column=False),
)

# Budgets, in passes over the function.
_FIRST_PASS_BUDGET: Final = 2
_EXPLORING_BUDGET: Final = 32
# In exploring, so many failures in a row end the turns of a value or of the prologue.
_PATIENCE: Final = 24


@final
class Agenda:
    """What may still have a turn, and what a policy sees of it. Every turn spends the budget, so any answers end."""

    def __init__(self, refiner: Refiner, is_exploring: bool) -> None:
        self._refiner, self._annealer, self._prologue = refiner, refiner.annealer, refiner.solution.prologue
        self._is_exploring = is_exploring
        count = len(refiner.values.all)
        # By value.
        self._costs, self._copies = vec[float]([0.0] * count), vec[float]([0.0] * count)
        self._leaves_registers, self._own_failures = filled(count, 0), filled(count, 0)
        # The values' ranks and numbers, the next first.
        self._waiting: list[tuple[float, int]] = []
        for value in refiner.values.all:
            if value.live_blocks and self._measure(value):
                self._waiting.append(self._entry(value.number))
        self._waiting.sort()
        self._annealer.take_moved()
        self._prologue_failures: i64 = 0
        self._failures: i64 = 0
        self._first_total = self._annealer.total
        passes = _EXPLORING_BUDGET if is_exploring else _FIRST_PASS_BUDGET
        self._annealer.set_budget(passes * pass_budget(refiner))

    def is_open(self) -> bool:
        return self._annealer.budget() > 0 and (len(self._waiting) > 0 or self._offers_prologue())

    def dearest(self) -> i64:
        return self._waiting[0][1] if self._waiting else NONE

    def carry_out(self, column: i64) -> None:
        refiner, before = self._refiner, self._annealer.total
        if column == PROLOGUE:
            if self._is_exploring:
                refiner.explore_prologue()
            else:
                refiner.prologue_moves.run_pass()
        elif self._is_exploring:
            refiner.explore_value(refiner.values.all[self._waiting[column - FIRST_VALUE][1]])
        else:
            refiner.improve(refiner.values.all[self._waiting[column - FIRST_VALUE][1]], False)
        has_gained = self._annealer.total < before - self._annealer.rounding
        self._failures = 0 if has_gained else self._failures + 1
        if column == PROLOGUE:
            self._prologue_failures = 0 if has_gained and self._is_exploring else self._prologue_failures + 1
        else:
            number = self._waiting.pop(column - FIRST_VALUE)[1]
            self._own_failures[number] = 0 if has_gained else self._own_failures[number] + 1
            is_patient = self._is_exploring and self._own_failures[number] < _PATIENCE
            if is_patient and self._measure(refiner.values.all[number]):
                insort(self._waiting, self._entry(number))
        if self._is_exploring:
            for value in self._annealer.take_moved():
                self._remeasure(value)

    def _offers_prologue(self) -> bool:
        if self._is_exploring:
            has_moves = self._refiner.prologue_moves.vacatable() != 0
            return has_moves and self._prologue_failures < _PATIENCE and self._prologue.cost() > 0
        return self._prologue_failures == 0 and self._prologue.cost() > 0

    def _entry(self, number: i64) -> tuple[float, int]:
        """One that keeps failing makes room for cheaper ones."""
        return -self._costs[number] / float(1 + self._own_failures[number]), number

    def _measure(self, value: Value) -> bool:
        """Whether it costs anything."""
        sites, cost, copies = self._refiner.sites, 0.0, 0.0
        for site in sites.of_value(value):
            cost += site.cost
            copies += site.cost if site.is_copy else 0.0
        self._costs[value.number], self._copies[value.number] = cost, copies
        if cost <= self._annealer.rounding:
            return False
        self._leaves_registers[value.number] = 1 if sites.leaves_registers(value) else 0
        return True

    def _remeasure(self, value: Value) -> None:
        number = value.number
        if self._own_failures[number] >= _PATIENCE:
            return
        if self._costs[number] > self._annealer.rounding:
            self._waiting.remove(self._entry(number))
        if self._measure(value):
            insort(self._waiting, self._entry(number))

    def observe(self) -> bytes:
        """The tensors of `TURN_FEATURES`."""
        refiner, annealer, writer = self._refiner, self._annealer, BytesWriter()
        shown = [refiner.values.all[entry[1]] for entry in self._waiting[: COLUMNS - FIRST_VALUE]]
        offered: i64 = 1 if self._offers_prologue() else 0
        prologue_cost = self._prologue.cost() if offered else 0.0
        total, function = max(self._first_total, annealer.rounding), refiner.values.function
        _write_counts(writer, 1, offered, filled(len(shown), 1))
        _write_counts(writer, 0, offered, vec[i64]())
        _write_counts(writer, 0, 0, vec[i64]([len(value.live_blocks) for value in shown]))
        _write_counts(writer, 0, 0, vec[i64]([len(value.uses) for value in shown]))
        _write_counts(writer, 0, 0, vec[i64]([count_bits(value.colors) for value in shown]))
        _write_counts(writer, 0, 0, vec[i64]([1 if value.is_constant else 0 for value in shown]))
        _write_counts(writer, 0, 0, vec[i64]([self._leaves_registers[value.number] for value in shown]))
        _write_counts(writer, 0, 0, vec[i64]([annealer.is_reassigned[value.number] for value in shown]))
        shares = vec[float]([self._costs[value.number] / total for value in shown])
        _write_amounts(writer, prologue_cost / total, shares)
        write_f32_le(writer, (self._first_total - annealer.total) / total)
        write_i64_le(writer, len(self._waiting))
        write_i64_le(writer, self._failures)
        failures = vec[i64]([self._own_failures[value.number] for value in shown])
        _write_counts(writer, 0, self._prologue_failures * offered, failures)
        _write_amounts(writer, prologue_cost, vec[float]([self._costs[value.number] for value in shown]))
        copies = vec[float]([self._copies[value.number] / self._costs[value.number] for value in shown])
        _write_amounts(writer, 0.0, copies)
        write_f32_le(writer, refiner.first_cost)
        write_f32_le(writer, float(function.entry_count or 0))
        write_i64_le(writer, function.row_count)
        write_i64_le(writer, count_bits(refiner.prologue_moves.vacatable()))
        write_f32_le(writer, self._prologue.runs())
        return writer.getvalue()


def _write_counts(writer: BytesWriter, of_stop: i64, of_prologue: i64, of_values: vec[i64]) -> None:
    write_i64_le(writer, of_stop)
    write_i64_le(writer, of_prologue)
    for at in range(COLUMNS - FIRST_VALUE):
        write_i64_le(writer, of_values[at] if at < len(of_values) else 0)


def _write_amounts(writer: BytesWriter, of_prologue: float, of_values: vec[float]) -> None:
    write_f32_le(writer, 0.0)
    write_f32_le(writer, of_prologue)
    for at in range(COLUMNS - FIRST_VALUE):
        write_f32_le(writer, of_values[at] if at < len(of_values) else 0.0)


@final
class TurnAdvisor(RefiningAdvisor):
    """The default is to stop at once, which leaves the allocation as it is."""

    def __init__(self, asker: Asker | None, is_exploring: bool) -> None:
        super().__init__()
        self.asker, self._is_exploring = asker, is_exploring
        # For each turn: the share of the function's cost that it saved, and the steps that it took.
        self.turns: list[tuple[float, int]] = []

    def fork(self) -> DecisionAdvisor:
        return TurnAdvisor(self.asker, self._is_exploring)

    def is_heard(self) -> bool:
        return self.asker is not None and self.asker.is_heard()

    def improve(
        self, state: State, weights: Any, phases: list[RefiningAdvisor]
    ) -> tuple[Code, tuple[Any, ...]]:
        function = state.function
        if function.entry_count == 0 and weights.is_for_speed:
            return state.code, ()
        keeps_size = function.optimizes_for_size and weights.is_for_speed

        def lead(refiner: Refiner) -> bool:
            return any([phase.lead(state, refiner) for phase in phases])  # noqa: C419

        refinement = refine_by(function, state.code, weights, keeps_size, lead)
        return refinement.code, refinement.moves

    def lead(self, state: State, refiner: Any) -> bool:
        asker, own = self.asker, refiner
        assert asker is not None and isinstance(own, Refiner)
        agenda, annealer, extras = Agenda(own, self._is_exploring), own.annealer, asker.extras
        # Extra features describe the dearest value as the input has it.
        start = state if extras is None else prepare(state.function, state.options)
        self.turns = []
        while agenda.is_open():
            observation, dearest = agenda.observe(), agenda.dearest()
            if extras is not None and dearest != NONE:
                observation += extras.observe_range(start, start.intervals.get(dearest))
            elif extras is not None:
                observation += extras.observe_nothing()
            answer = asker.ask(state, self.decisions, observation, dearest)
            self.decisions += 1
            column: i64 = STOP if answer is None else answer
            asker.tell(observation, column)
            if column == STOP:
                break
            before, steps = annealer.total, annealer.steps()
            agenda.carry_out(column)
            saved = (before - annealer.total) / max(own.first_cost, annealer.rounding)
            self.turns.append((saved, annealer.steps() - steps))
        return len(self.turns) > 0
