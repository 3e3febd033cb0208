# LLVM's counterpart: MLEvictAdvisor in MLRegAllocEvictAdvisor.cpp.
"""The observation of an eviction decision: which registers may be chosen, and what occupies each."""

from typing import final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.decisions.kinds.evict import tensors
from regalloc_ml.features.usage import Usage
from regalloc_ml.greedy.eviction import Victims, cascade_of, is_affordable, is_trapped_local, is_urgent
from regalloc_ml.greedy.liveness.ranges import STAGE_DONE, LiveInterval
from regalloc_ml.greedy.order import ANY_COST, AllocationOrder
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.numbers import NONE, PhysReg, VirtReg, truncated
from regalloc_ml.support.errors import RegallocError


@final
class EvictionObserver:
    """Follows one allocation. The last column is the range being allocated: choosing it evicts nothing."""

    def __init__(self, columns: i64) -> None:
        self.columns = columns
        # After `find_candidates`: the legal columns in order, and the ranges that each stands for.
        self.legal = vec[i64]()
        # Their places in the allocation order, NONE for the range itself. Repeated hints can push registers past the
        # columns: those come last here, since LLVM still scales the features by theirs.
        self._places = vec[i64]()
        self._members = vec[VirtReg]()
        # LLVM counts a range once for each register unit that it occupies.
        self._units = vec[i64]()
        self._members_end = vec[i64]()
        self._victims = Victims()
        self._values: tensors.ColumnValues | None = None
        self._usages: list[Usage | None] = []
        self._evictions = vec[i64]()

    def copy(self) -> "EvictionObserver":
        clone = EvictionObserver(self.columns)
        clone._usages = self._usages.copy()
        clone._evictions = self._evictions[:]
        return clone

    def members(self, candidate: i64) -> vec[VirtReg]:
        """The virtual registers in the column `legal[candidate]`."""
        return self._members[self._members_start(candidate) : self._members_end[candidate]]

    def _members_start(self, candidate: i64) -> i64:
        return self._members_end[candidate - 1] if candidate else i64(0)

    def find_candidates(
        self,
        state: State,
        interval: LiveInterval,
        order: AllocationOrder,
        cost_limit: i64,
        pinned: vec[VirtReg],
    ) -> bool:
        """False if no register may be chosen, in which case there is no decision."""
        count = order.count_below(state, cost_limit)
        distinct = min(count, len(order.class_order))
        if distinct >= self.columns:
            name = state.class_of(interval.register).name
            raise RegallocError(
                f"class {name} has {distinct} registers, but an observation has {self.columns} columns"
            )
        while len(self._evictions) < len(state.intervals.all):
            self._evictions = append(self._evictions, 0)
            self._usages.append(None)
        self.legal = truncated(self.legal, 0)
        self._places = truncated(self._places, 0)
        self._members = truncated(self._members, 0)
        self._units = truncated(self._units, 0)
        self._members_end = truncated(self._members_end, 0)
        last = self.columns - 1
        # An unspillable range that has no other register must evict.
        may_decline = interval.is_spillable() or cost_limit != ANY_COST
        shown = min(count, last if may_decline else self.columns)
        for column in range(shown):
            if self._try_register(state, interval, order, column, cost_limit, pinned):
                self.legal = append(self.legal, column)
        if may_decline:
            self._add_member(interval.register)
            self._close_candidate(NONE)
            self.legal = append(self.legal, last)
        for place in range(shown, count):
            self._try_register(state, interval, order, place, cost_limit, pinned)
        return len(self._places) > 1 if may_decline else len(self.legal) > 0

    def _try_register(
        self,
        state: State,
        interval: LiveInterval,
        order: AllocationOrder,
        place: i64,
        cost_limit: i64,
        pinned: vec[VirtReg],
    ) -> bool:
        physical = order.registers[place]
        if not (
            is_affordable(state, physical, cost_limit)
            and self._victims.collect(state, interval, physical, pinned)
            and self._is_under_cap(state, interval)
        ):
            return False
        for register in self._victims.registers:
            self._add_member(register)
        self._close_candidate(place)
        return True

    def _add_member(self, register: VirtReg) -> None:
        for position in range(self._members_start(len(self._places)), len(self._members)):
            if self._members[position] == register:
                self._units[position] += 1
                return
        self._members = append(self._members, register)
        self._units = append(self._units, 1)

    def _close_candidate(self, place: i64) -> None:
        self._places = append(self._places, place)
        self._members_end = append(self._members_end, len(self._members))

    def _is_under_cap(self, state: State, interval: LiveInterval) -> bool:
        for register in self._victims.registers:
            if self._evictions[register] > state.eviction_cap and not is_urgent(
                state, interval, state.intervals.all[register]
            ):
                return False
        return True

    def column_of(self, order: AllocationOrder, physical: PhysReg) -> i64:
        """The column that stands for a register, or NONE. NO_REGISTER has the last, which evicts nothing."""
        for column in range(len(order.registers)):
            if order.registers[column] == physical:
                return column if column < self.columns - 1 else NONE
        return self.columns - 1

    def record_answer(self, column: i64) -> bool:
        """Count an eviction for each range in the column, even the last. False if the column is masked."""
        for candidate in range(len(self.legal)):
            if self.legal[candidate] == column:
                for position in range(self._members_start(candidate), self._members_end[candidate]):
                    self._evictions[self._members[position]] += self._units[position]
                return True
        return False

    def observe(self, state: State, interval: LiveInterval, order: AllocationOrder) -> bytes:
        """The tensors of `LLVM_FEATURES[EVICT]`, for the candidates just found."""
        values = self._values
        count = len(self._places)
        if values is None or values.capacity < count:
            values = self._values = tensors.ColumnValues(self.columns, max(count, self.columns))
        for candidate in range(count):
            self._describe_conflict(values, state, interval, order, candidate)
            self._describe_uses(values, state, candidate)
            self._describe_extent(values, state, candidate)
        return values.encode(self.legal, count, float(len(state.heap)) / float(state.initial_register_count))

    def _describe_conflict(
        self,
        values: tensors.ColumnValues,
        state: State,
        interval: LiveInterval,
        order: AllocationOrder,
        candidate: i64,
    ) -> None:
        place = self._places[candidate]
        start, end = self._members_start(candidate), self._members_end[candidate]
        is_register = place != NONE
        is_local = is_register and state.intervals.is_local(interval)
        cascade = cascade_of(state, interval)
        urgent: i64 = 0
        at_hint: i64 = 0
        trapped: i64 = 0
        max_stage: i64 = 0
        min_stage: i64 = 0 if start == end else STAGE_DONE
        weight = 0.0
        for position in range(start, end):
            member = state.intervals.all[self._members[position]]
            if is_register and member.cascade >= cascade:
                urgent += self._units[position]
            if state.is_at_hint(member):
                at_hint += self._units[position]
            if is_local and is_trapped_local(state, member, order.registers[place]):
                trapped += self._units[position]
            max_stage, min_stage = max(max_stage, member.stage), min(min_stage, member.stage)
            weight = max(weight, member.weight)
        integers, floats, at = values.integers, values.floats, candidate * tensors.FEATURE_COUNT
        integers[at + tensors.MASK] = 1
        integers[at + tensors.IS_FREE] = 1 if start == end else 0
        integers[at + tensors.IS_HINT] = 1 if is_register and place < order.hint_count else 0
        integers[at + tensors.IS_LOCAL] = trapped
        integers[at + tensors.MAX_STAGE] = max_stage
        integers[at + tensors.MIN_STAGE] = min_stage
        floats[at + tensors.URGENT] = float(urgent)
        floats[at + tensors.BROKEN_HINTS] = float(at_hint)
        floats[at + tensors.WEIGHT] = weight

    def _describe_uses(self, values: tensors.ColumnValues, state: State, candidate: i64) -> None:
        rematerializable = operands = reads = writes = updates = induction = hints = hottest = 0.0
        for position in range(self._members_start(candidate), self._members_end[candidate]):
            register, units = self._members[position], float(self._units[position])
            usage = self._usages[register]
            if usage is None:
                usage = self._usages[register] = Usage(state, state.intervals.all[register])
            rematerializable += units if usage.is_rematerializable else 0.0
            operands += units * usage.operands
            reads += units * usage.reads
            writes += units * usage.writes
            updates += units * usage.updates
            induction += units * usage.induction
            hints += units * usage.hints
            hottest = max(hottest, usage.hottest)
        floats, at = values.floats, candidate * tensors.FEATURE_COUNT
        floats[at + tensors.REMATERIALIZABLE] = rematerializable
        floats[at + tensors.OPERANDS] = operands
        floats[at + tensors.READS] = reads
        floats[at + tensors.WRITES] = writes
        floats[at + tensors.UPDATES] = updates
        floats[at + tensors.INDUCTION] = induction
        floats[at + tensors.HINTS] = hints
        floats[at + tensors.HOTTEST_FREQUENCY] = hottest

    def _describe_extent(self, values: tensors.ColumnValues, state: State, candidate: i64) -> None:
        indexes, frequencies = state.indexes, state.blocks.relative_frequency
        first, last = indexes.last(), indexes.base[0]
        start, end = self._members_start(candidate), self._members_end[candidate]
        for position in range(start, end):
            member = state.intervals.all[self._members[position]]
            if not member.is_empty():
                first, last = min(first, member.begin()), max(last, member.end())
        if last == indexes.last():
            last = indexes.base[state.code.previous[indexes.last_row]]
        floats, at, is_free = values.floats, candidate * tensors.FEATURE_COUNT, start == end
        floats[at + tensors.START_FREQUENCY] = 0.0 if is_free else frequencies[indexes.block_of(first)]
        floats[at + tensors.END_FREQUENCY] = 0.0 if is_free else frequencies[indexes.block_of(last)]
        floats[at + tensors.SIZE] = (
            0.0 if is_free else float(indexes.position(last) - indexes.position(first))
        )
