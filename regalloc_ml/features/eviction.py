"""The observation of an eviction decision: which registers may be chosen, and what occupies each."""

from typing import Final, final

from librt.strings import BytesWriter, write_f32_le, write_i64_le
from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from regalloc_ml.features.specs import EVICTION_FEATURES, INT64
from regalloc_ml.greedy.eviction import Victims, cascade_of, is_affordable, is_trapped_local, is_urgent
from regalloc_ml.greedy.order import ANY_COST, AllocationOrder
from regalloc_ml.greedy.remat import is_wholly_rematerializable
from regalloc_ml.greedy.state import State
from regalloc_ml.greedy.weights import NO_HINT, copy_hint, updates_induction
from regalloc_ml.liveness.ranges import STAGE_DONE, LiveInterval
from regalloc_ml.machine.flags import COPY, IMPLICIT_DEF
from regalloc_ml.machine.numbers import NONE, filled, float32, truncated
from regalloc_ml.support.errors import RegallocError

# A range that has been evicted more often than this is masked, unless the eviction is urgent.
EVICTION_CAP: Final = 100

_IS_INTEGER: Final = [feature.type == INT64 for feature in EVICTION_FEATURES if feature.per_column]
_FEATURE_COUNT: Final = 20


@final
@mypyc_attr(acyclic=True)
class _Usage:
    """How a range is used. Like LLVM, we take these sums when it is first observed and never refresh them."""

    def __init__(self, state: State, interval: LiveInterval) -> None:
        self.operands = 0.0
        self.reads = 0.0
        self.writes = 0.0
        self.updates = 0.0
        self.induction = 0.0
        self.hints = 0.0
        self.hottest = 0.0
        self.is_rematerializable = is_wholly_rematerializable(state, interval)

    def add_uses(self, state: State, interval: LiveInterval) -> None:
        code, register = state.code, interval.register
        state.clear_marks()
        operand = code.first_use[register]
        while operand != NONE:
            row = code.row[operand]
            operand = code.next_user(operand)
            self.operands += 1
            is_copy = code.flags[row] & COPY != 0
            if (
                not state.mark(row)
                or code.flags[row] & IMPLICIT_DEF
                or (is_copy and code.is_identity_move(row))
            ):
                continue
            frequency = float32(state.blocks.relative_frequency[code.block[row]])
            self.hottest = max(self.hottest, frequency)
            reads, writes = code.reads(row, register), code.writes(row, register)
            if reads and writes:
                self.updates += frequency
            elif reads:
                self.reads += frequency
            elif writes:
                self.writes += frequency
            if writes and updates_induction(state, interval, code.block[row]):
                self.induction += frequency
            if is_copy and copy_hint(state, row, register) != NO_HINT:
                self.hints += frequency


@final
class EvictionObserver:
    """Follows one allocation. The last column is the range being allocated: choosing it evicts nothing."""

    def __init__(self, columns: i64) -> None:
        self.columns = columns
        # After `find_candidates`: the legal columns in order, and the ranges that each stands for.
        self.legal = vec[i64]()
        self._members = vec[i64]()
        self._members_end = vec[i64]()
        self._victims = Victims()
        self._values = vec[float]([0.0] * (_FEATURE_COUNT * columns))
        self._usages: list[_Usage | None] = []
        self._evictions = vec[i64]()

    def copy(self) -> "EvictionObserver":
        twin = EvictionObserver(self.columns)
        twin._usages = self._usages.copy()
        twin._evictions = self._evictions[:]
        return twin

    def members(self, candidate: i64) -> vec[i64]:
        """The virtual registers in the column `legal[candidate]`, once for each unit that they occupy."""
        return self._members[self._members_start(candidate) : self._members_end[candidate]]

    def _members_start(self, candidate: i64) -> i64:
        return self._members_end[candidate - 1] if candidate else i64(0)

    def find_candidates(
        self, state: State, interval: LiveInterval, order: AllocationOrder, cost_limit: i64, pinned: vec[i64]
    ) -> bool:
        """False if no register may be chosen, in which case there is no decision."""
        count = order.count_below(state, cost_limit)
        if count >= self.columns:
            name = state.class_of(interval.register).name
            raise RegallocError(
                f"class {name} has {count} registers, but an observation has {self.columns} columns"
            )
        while len(self._evictions) < len(state.intervals.all):
            self._evictions = append(self._evictions, 0)
            self._usages.append(None)
        self.legal = truncated(self.legal, 0)
        self._members = truncated(self._members, 0)
        self._members_end = truncated(self._members_end, 0)
        for column in range(count):
            physical = order.registers[column]
            is_legal = is_affordable(state, physical, cost_limit)
            if (
                is_legal
                and self._victims.collect(state, interval, physical, pinned)
                and self._is_under_cap(state, interval)
            ):
                for register in self._victims.registers:
                    self._members = append(self._members, register)
                self._close_column(column)
        if len(self.legal) == 0:
            return False
        # An unspillable range that has no other register must evict.
        if interval.is_spillable() or cost_limit != ANY_COST:
            self._members = append(self._members, interval.register)
            self._close_column(self.columns - 1)
        return True

    def _close_column(self, column: i64) -> None:
        self.legal = append(self.legal, column)
        self._members_end = append(self._members_end, len(self._members))

    def _is_under_cap(self, state: State, interval: LiveInterval) -> bool:
        for register in self._victims.registers:
            if self._evictions[register] > EVICTION_CAP and not is_urgent(
                state, interval, state.intervals.all[register]
            ):
                return False
        return True

    def column_of(self, order: AllocationOrder, physical: i64) -> i64:
        """The column that stands for a register, or for evicting nothing if it is 0."""
        for column in range(len(order.registers)):
            if order.registers[column] == physical:
                return column
        return self.columns - 1

    def record_answer(self, column: i64) -> bool:
        """Count an eviction for each range in the column, even the last. False if the column is masked."""
        for candidate in range(len(self.legal)):
            if self.legal[candidate] == column:
                for position in range(self._members_start(candidate), self._members_end[candidate]):
                    self._evictions[self._members[position]] += 1
                return True
        return False

    def observe(self, state: State, interval: LiveInterval, order: AllocationOrder) -> bytes:
        """The tensors of `EVICTION_FEATURES` for the candidates just found."""
        for candidate in range(len(self.legal)):
            self._describe_conflict(state, interval, order, candidate)
            self._describe_members(state, candidate)

        writer = BytesWriter()
        slots = filled(self.columns, NONE)
        for candidate in range(len(self.legal)):
            slots[self.legal[candidate]] = candidate * _FEATURE_COUNT
        for feature in range(_FEATURE_COUNT):
            if _IS_INTEGER[feature]:
                self._write_integers(writer, slots, feature)
            else:
                self._write_normalized(writer, slots, feature)
        write_f32_le(writer, float(len(state.heap)) / float(state.initial_register_count))
        return writer.getvalue()

    def _write_integers(self, writer: BytesWriter, slots: vec[i64], feature: i64) -> None:
        values = self._values
        for slot in slots:
            if slot == NONE or values[slot + feature] == 0:
                write_i64_le(writer, 0)
            else:
                write_i64_le(writer, int(values[slot + feature]))

    def _write_normalized(self, writer: BytesWriter, slots: vec[i64], feature: i64) -> None:
        values = self._values
        largest = 0.0
        for candidate in range(len(self.legal)):
            largest = max(largest, values[candidate * _FEATURE_COUNT + feature])
        largest = float32(largest) if largest else 1.0
        for slot in slots:
            write_f32_le(writer, 0.0 if slot == NONE else float32(values[slot + feature]) / largest)

    # These two fill in a candidate's values, in the order of EVICTION_FEATURES.

    def _describe_conflict(
        self, state: State, interval: LiveInterval, order: AllocationOrder, candidate: i64
    ) -> None:
        column, start, end = (
            self.legal[candidate],
            self._members_start(candidate),
            self._members_end[candidate],
        )
        is_register = column != self.columns - 1
        is_local = is_register and state.intervals.is_local(interval)
        cascade = cascade_of(state, interval)
        urgent = at_hint = trapped = 0.0
        for position in range(start, end):
            member = state.intervals.all[self._members[position]]
            if is_register and member.cascade >= cascade:
                urgent += 1
            if state.is_at_hint(member):
                at_hint += 1
            if (
                is_local
                and self._occurrences(member.register, start, position) == 0
                and is_trapped_local(state, member, order.registers[column])
            ):
                trapped += self._occurrences(member.register, position, end)
        values, at = self._values, candidate * _FEATURE_COUNT
        values[at] = 1.0
        values[at + 1] = 1.0 if start == end else 0.0
        values[at + 2] = urgent
        values[at + 3] = at_hint
        values[at + 4] = 1.0 if column < order.hint_count else 0.0
        values[at + 5] = trapped

    def _occurrences(self, register: i64, start: i64, end: i64) -> float:
        count = 0.0
        for position in range(start, end):
            if self._members[position] == register:
                count += 1
        return count

    def _describe_members(self, state: State, candidate: i64) -> None:
        values, at = self._values, candidate * _FEATURE_COUNT
        for feature in range(6, _FEATURE_COUNT):
            values[at + feature] = 0.0
        start, end = self._members_start(candidate), self._members_end[candidate]
        if start == end:
            return
        indexes = state.indexes
        first, last = indexes.last(), indexes.base[0]
        values[at + 19] = float(STAGE_DONE)
        for position in range(start, end):
            member = state.intervals.all[self._members[position]]
            usage = self._usage(state, member)
            values[at + 6] += 1.0 if usage.is_rematerializable else 0.0
            values[at + 7] += usage.operands
            values[at + 8] += usage.reads
            values[at + 9] += usage.writes
            values[at + 10] += usage.updates
            values[at + 11] += usage.induction
            values[at + 12] += usage.hints
            values[at + 15] = max(values[at + 15], usage.hottest)
            values[at + 17] = max(values[at + 17], member.weight)
            values[at + 18] = max(values[at + 18], float(member.stage))
            values[at + 19] = min(values[at + 19], float(member.stage))
            if not member.is_empty():
                first, last = min(first, member.begin()), max(last, member.end())
        if last == indexes.last():
            last = indexes.base[state.code.previous[indexes.last_row]]
        values[at + 13] = state.blocks.relative_frequency[indexes.block_of(first)]
        values[at + 14] = state.blocks.relative_frequency[indexes.block_of(last)]
        values[at + 16] = float(indexes.position(last) - indexes.position(first))

    def _usage(self, state: State, interval: LiveInterval) -> _Usage:
        usage = self._usages[interval.register]
        if usage is None:
            usage = _Usage(state, interval)
            usage.add_uses(state, interval)
            self._usages[interval.register] = usage
        return usage
