# LLVM's counterpart: InlineSpiller in InlineSpiller.cpp.
"""Put a range in its stack slot: each instruction that names it folds the slot, or gets a reload or a spill."""

from typing import final

from regalloc_ml.greedy.edit import RangeEdit
from regalloc_ml.greedy.emit import insert_kill, insert_slot_access, turn_into_kill
from regalloc_ml.greedy.folding import fold_slot
from regalloc_ml.greedy.liveness.indexes import REGISTER_SLOT, is_block_slot, row_of
from regalloc_ml.greedy.liveness.ranges import LiveInterval
from regalloc_ml.greedy.order import AllocationOrder
from regalloc_ml.greedy.spill.mergeable import MergeableSpills
from regalloc_ml.greedy.spill.recompute import Recomputation
from regalloc_ml.greedy.spill.slots import EVERY_VALUE, occupy_slot
from regalloc_ml.greedy.spill.snippets import SpillSet
from regalloc_ml.machine.flags import DEAD, DEF, IMPLICIT_DEF, MOVE, RELOAD, SPILL
from regalloc_ml.machine.numbers import NONE, Row, Value, VirtReg


@final
class Spiller:
    """Spills one range."""

    def __init__(self, edit: RangeEdit, interval: LiveInterval, mergeable: MergeableSpills) -> None:
        self.edit = edit
        self.state = edit.state
        self.mergeable = mergeable
        self.spilled = SpillSet(self.state, interval)
        self._dead_rows: list[int] = []

    def spill(self, order: AllocationOrder) -> None:
        state, code, spilled = self.state, self.state.code, self.spilled
        Recomputation(self.edit, spilled, order).run()
        if not spilled.members:
            return
        if spilled.slot == NONE:
            spilled.slot = code.add_slot(state.class_of(spilled.original).spill_size, spilled.original)
            state.intervals.all[spilled.original].slot = spilled.slot

        for interval in spilled.members:
            occupy_slot(code, spilled.slot, interval, EVERY_VALUE)
        for interval in spilled.members:
            interval.slot = spilled.slot
            operand = code.first_use[interval.register]
            while operand != NONE:
                row = code.row[operand]
                operand = code.next_user(operand)
                if row not in spilled.copies:
                    self._spill_at(interval, row)
        self.edit.eliminate_dead(self._dead_rows, spilled.members)

        # Only the copies between members are left.
        for interval in spilled.members:
            while not state.is_unused(interval.register):
                code.erase(code.row[code.first_use[interval.register]])
        for interval in spilled.members:
            self.edit.erase_register(interval)

    def _spill_at(self, interval: LiveInterval, row: Row) -> None:
        code, spilled, register = self.state.code, self.spilled, interval.register
        if spilled.accesses_slot(row, register, SPILL | RELOAD):
            if code.flags[row] & SPILL:
                self.mergeable.remove(self.state, row, spilled.slot, spilled.original)
            code.erase(row)
            return

        sibling = spilled.sibling_across(row, register)
        if sibling is not None:
            if sibling in spilled.members:
                spilled.copies.add(row)
                return
            if not code.writes(row, register):
                # This copy becomes a reload, so the sibling need never store the value again.
                self._drop_spills_of(sibling, sibling.value_at(self.state.indexes.base[row] | REGISTER_SLOT))
            elif self._spill_source_at_definition(sibling, row):
                code.mark_dead(row, register)
                self._dead_rows.append(row)
                return

        stores_copy = code.flags[row] & MOVE != 0 and code.virtual[code.first_operand[row]] == register
        if not fold_slot(self.state, row, register, spilled.slot):
            self._surround(row, register)
        elif stores_copy:
            self.mergeable.add(self.state, row, spilled.slot, spilled.original)

    def _surround(self, row: Row, register: VirtReg) -> None:
        """Give the instruction a short-lived register, reloaded before it and spilled after it as needed."""
        state, code = self.state, self.state.code
        fresh = self.edit.create_from(register)
        reads = writes = False
        for operand in range(code.first_operand[row], code.operand_end[row]):
            if code.virtual[operand] == register:
                reads = reads or code.operand_reads(operand)
                writes = writes or code.operand_flags[operand] & (DEF | DEAD) == DEF
        if reads:
            insert_slot_access(state, fresh, self.spilled.slot, row, False)
        for operand in range(code.first_operand[row], code.operand_end[row]):
            if code.virtual[operand] == register:
                code.set_register(operand, fresh)
        if not writes:
            return
        if code.flags[row] & IMPLICIT_DEF and code.subregister[code.first_operand[row]] == 0:
            insert_kill(state, fresh, code.following(row))
        else:
            self._insert_spill(fresh, code.following(row))

    def _insert_spill(self, register: VirtReg, before: Row) -> None:
        row = insert_slot_access(self.state, register, self.spilled.slot, before, True)
        self.mergeable.add(self.state, row, self.spilled.slot, self.spilled.original)

    def _spill_source_at_definition(self, source: LiveInterval, copy: Row) -> bool:
        """If the copy is the last use of a value from the same block, store that value at once instead."""
        code, indexes = self.state.code, self.state.indexes
        index = indexes.base[copy]
        value = source.value_at(index)
        if value == NONE or indexes.block_of(value) != code.block[copy] or not source.ends_at(index):
            return False
        original = self.state.intervals.get(self.spilled.original)
        occupy_slot(code, self.spilled.slot, original, original.value_at(index | REGISTER_SLOT))
        self._drop_spills_of(source, value)
        row = row_of(value)
        self._insert_spill(
            source.register, code.after_labels(row) if is_block_slot(value) else code.following(row)
        )
        return True

    def _drop_spills_of(self, interval: LiveInterval, value: Value) -> None:
        """The slot already holds this value: delete its spills, here and in the siblings that it is copied to."""
        state, code, spilled = self.state, self.state.code, self.spilled
        waiting = [(interval, value)]
        while waiting:
            interval, value = waiting.pop()
            if interval in spilled.members:
                continue
            occupy_slot(code, spilled.slot, interval, value)
            for operand in code.operands_of(interval.register):
                row = code.row[operand]
                is_use = not code.operand_flags[operand] & DEF
                index = state.indexes.base[row]
                if not is_use or not code.flags[row] & (MOVE | SPILL) or interval.value_at(index) != value:
                    continue
                sibling = spilled.sibling_across(row, interval.register)
                if sibling is not None:
                    waiting.append((sibling, sibling.value_at(index | REGISTER_SLOT)))
                elif spilled.accesses_slot(row, interval.register, SPILL):
                    turn_into_kill(state, row)
                    self._dead_rows.append(row)
                    self.mergeable.remove(state, row, spilled.slot, spilled.original)
