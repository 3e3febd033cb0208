# LLVM's counterpart: InlineSpiller::reMaterializeAll in InlineSpiller.cpp.
"""Before spilling a range, rematerialize it at every use that allows it."""

from typing import final

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.greedy.edit import RangeEdit
from regalloc_ml.greedy.folding import fold_load
from regalloc_ml.greedy.liveness.indexes import EARLY_CLOBBER_SLOT, is_block_slot, row_of
from regalloc_ml.greedy.liveness.ranges import LiveInterval
from regalloc_ml.greedy.order import AllocationOrder
from regalloc_ml.greedy.remat import remat_source, rematerialize
from regalloc_ml.greedy.spill.snippets import SpillSet
from regalloc_ml.machine.flags import (
    DEF,
    FOLDABLE_LOAD,
    MAY_LOAD,
    MEMORY_ALTERNATIVE,
    STATEPOINT,
    TIED,
    UNDEF,
)
from regalloc_ml.machine.numbers import NONE, Row, SlotIndex, Value, VirtReg


@final
class Recomputation:
    def __init__(self, edit: RangeEdit, spilled: SpillSet, order: AllocationOrder) -> None:
        self.edit = edit
        self.state = edit.state
        self.spilled = spilled
        self.order = order
        # The uses that were not served, as pairs of an interval and its value.
        self._unserved: list[tuple[LiveInterval, Value]] = []

    def run(self) -> None:
        """Members that nothing needs afterwards leave the set."""
        code, members = self.state.code, self.spilled.members
        served_any = False
        for interval in members:
            operand = code.first_use[interval.register]
            while operand != NONE:
                row = code.row[operand]
                operand = code.next_user(operand)
                if self._serve(interval, row):
                    served_any = True
        if not served_any:
            return

        needed = self._needed_values()
        dead_rows: list[int] = []
        for interval in members:
            for value in interval.values:
                is_unneeded = not is_block_slot(value) and _key(interval, value) not in needed
                if is_unneeded and code.mark_dead(row_of(value), interval.register):
                    dead_rows.append(row_of(value))
        if not dead_rows:
            return
        self.edit.eliminate_dead(dead_rows, members)
        self.spilled.members = []
        for interval in members:
            if self.state.is_unused(interval.register):
                self.edit.erase_register(interval)
            else:
                self.spilled.members.append(interval)

    def _serve(self, interval: LiveInterval, row: Row) -> bool:
        state, code, register = self.state, self.state.code, interval.register
        reads = is_tied = False
        for operand in range(code.first_operand[row], code.operand_end[row]):
            if code.virtual[operand] == register:
                flags = code.operand_flags[operand]
                reads = reads or code.operand_reads(operand)
                is_tied = is_tied or (code.operand_reads(operand) if flags & DEF else flags & TIED != 0)
        if not reads:
            return False
        index = state.indexes.base[row]
        value = interval.value_at(index)
        if value == NONE:
            for operand in range(code.first_operand[row], code.operand_end[row]):
                if code.virtual[operand] == register and not code.operand_flags[operand] & DEF:
                    code.operand_flags[operand] |= UNDEF
            return True
        if row in self.spilled.copies:
            return False

        source = NONE if is_tied else remat_source(state, self.spilled.original, index | EARLY_CLOBBER_SLOT)
        if source != NONE and self._should_fold(source, index) and fold_load(state, row, register, source):
            return True
        if source == NONE or self._must_stay_in_slot(row, register):
            self._unserved.append((interval, value))
            return False

        fresh = self.edit.create_from(self.spilled.original)
        state.constrain_class(fresh, code.register_class[register])
        rematerialize(state, source, fresh, row, False)
        for operand in range(code.first_operand[row], code.operand_end[row]):
            if code.virtual[operand] == register and not code.operand_flags[operand] & DEF:
                code.set_register(operand, fresh)
        return True

    def _must_stay_in_slot(self, row: Row, register: VirtReg) -> bool:
        """A statepoint may record more values than there are registers to recompute them in."""
        state = self.state
        return (
            state.code.flags[row] & STATEPOINT != 0
            and state.registers.llvm_option("restrict-statepoint-remat", 0) != 0
            and state.code.has_operand(row, register, MEMORY_ALTERNATIVE)
        )

    def _should_fold(self, source: Row, index: SlotIndex) -> bool:
        """A constant that needs no load becomes one only if there is no register to build it in."""
        flags = self.state.code.flags[source]
        if not flags & FOLDABLE_LOAD or flags & MAY_LOAD:
            return flags & FOLDABLE_LOAD != 0
        moment = vec[i64]([index, index | EARLY_CLOBBER_SLOT, index])
        for physical in self.order.registers:
            if not self.state.matrix.is_occupied(moment, physical):
                return False
        return True

    def _needed_values(self) -> set[int]:
        """The values of the unserved uses, and those that flow into them through PHIs and snippet copies."""
        state, code = self.state, self.state.code
        needed: set[int] = set()
        while self._unserved:
            interval, value = self._unserved.pop()
            if value == NONE or _key(interval, value) in needed:
                continue
            needed.add(_key(interval, value))
            if is_block_slot(value):
                for predecessor in state.blocks.predecessors[state.indexes.block_of(value)]:
                    self._unserved.append(
                        (interval, interval.value_before(state.indexes.block_end(predecessor)))
                    )
            elif row_of(value) in self.spilled.copies:
                source = state.intervals.get(code.virtual[code.first_operand[row_of(value)] + 1])
                self._unserved.append((source, source.value_into(value)))
        return needed


def _key(interval: LiveInterval, value: Value) -> int:
    return interval.register << 24 | row_of(value)
