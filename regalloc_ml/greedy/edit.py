# LLVM's counterpart: LiveRangeEdit in LiveRangeEdit.cpp.
"""What splitting and spilling share: making new registers, and removing the code that they leave dead."""

from typing import final

from librt.vecs import append
from mypy_extensions import i64

from regalloc_ml.greedy.emit import keep_physical_operands, turn_into_kill
from regalloc_ml.greedy.folding import fold_load
from regalloc_ml.greedy.liveness.indexes import REGISTER_SLOT, same_instruction
from regalloc_ml.greedy.liveness.ranges import STAGE_ASSIGN, LiveInterval
from regalloc_ml.greedy.priority import WorkQueue
from regalloc_ml.greedy.remat import inputs_available_at, is_rematerializable
from regalloc_ml.greedy.weights import Weigher
from regalloc_ml.machine.flags import (
    DEF,
    DELETABLE,
    FOLDABLE_LOAD,
    MOVABLE,
    MOVE,
    RESERVED,
    SINGLE_DEF,
    UNDEF,
)
from regalloc_ml.machine.numbers import INFINITY, NONE, Operand, Row, SlotIndex, VirtReg


@final
class RangeEdit:
    """One change to `parent`. The registers that it makes are appended to `created`.

    Without a parent, the change comes after the queue has run dry, and leaves all assignments in place.
    """

    def __init__(self, queue: WorkQueue, parent: LiveInterval | None, created: list[LiveInterval]) -> None:
        self.queue = queue
        self.state = queue.state
        self.events = queue.events
        self.parent = parent
        self.created = created
        self.first: i64 = len(created)
        # Ranges that lost a use, in the order of discovery.
        self._to_shrink: list[LiveInterval] = []

    def count(self) -> i64:
        return len(self.created) - self.first

    def get(self, number: i64) -> LiveInterval:
        return self.state.intervals.get(self.created[self.first + number].register)

    def create_empty(self, register: VirtReg) -> LiveInterval:
        """A sibling of `register` whose range the caller will fill."""
        interval = self._sibling(register)
        self.created.append(interval)
        return interval

    def create_from(self, register: VirtReg) -> VirtReg:
        """A sibling of `register` whose range will be computed from its operands."""
        interval = self.create_empty(register)
        interval.is_computed = False
        return interval.register

    def _sibling(self, register: VirtReg) -> LiveInterval:
        interval = self.state.intervals.clone_register(register)
        interval.original = self.state.intervals.all[register].original
        if self.parent is not None and not self.parent.is_spillable():
            interval.weight = INFINITY
        return interval

    def weigh_created(self, weigher: Weigher) -> None:
        for number in range(self.count()):
            interval = self.get(number)
            weigher.inflate_class(interval.register)
            weigher.weigh(interval)

    def erase_register(self, interval: LiveInterval) -> None:
        if self.parent is None:
            self.state.intervals.forget(interval)
        elif interval.physical:
            self.state.matrix.unassign(interval)
            self.state.intervals.forget(interval)
        else:
            # It may be in the queue, and will be forgotten when it comes out.
            interval.clear()

    def _will_shrink(self, interval: LiveInterval) -> None:
        if self.parent is not None and interval.physical:
            if self.events is not None:
                self.events.requeued(interval)
            self.state.matrix.unassign(interval)
            self.queue.push(interval)

    def eliminate_dead(self, rows: list[int], being_spilled: list[LiveInterval]) -> None:
        """Delete these instructions, and whatever dies with them. Empties `rows`."""
        intervals = self.state.intervals
        while rows or self._to_shrink:
            if rows:
                self._eliminate(rows.pop())
                continue
            interval = self._to_shrink.pop()
            if self._fold_sole_use(interval, rows):
                continue
            self._will_shrink(interval)
            # The spiller has listed its ranges already, and would miss a new one.
            if intervals.shrink_to_uses(interval, rows) and interval not in being_spilled:
                interval.renumber_values()
                for piece in intervals.separate_components(interval):
                    self._adopt(piece, interval)

    def _adopt(self, piece: LiveInterval, whole: LiveInterval) -> None:
        state = self.state
        self.created.append(piece)
        if self.events is not None:
            self.events.separated(whole, piece)
        # Rematerialization looks values up in the original, and `whole` has just lost those of the piece.
        if whole.original != whole.register:
            piece.original = whole.original
        if self.parent is None:
            piece.physical, piece.slot = whole.physical, whole.slot
        elif whole.register < state.staged_count:
            whole.stage = STAGE_ASSIGN
            state.set_stage(piece, STAGE_ASSIGN)
            piece.cascade = whole.cascade

    def _eliminate(self, row: Row) -> None:
        state, code = self.state, self.state.code
        if not code.flags[row] & DELETABLE:
            return
        index = state.indexes.base[row] | REGISTER_SLOT
        defines_original = self._defines_original(row, index)
        reads_physical = keeps_other_alive = False
        emptied: list[LiveInterval] = []
        for operand in range(code.first_operand[row], code.operand_end[row]):
            is_definition = code.operand_flags[operand] & DEF != 0
            if code.virtual[operand] == NONE:
                if is_definition:
                    state.matrix.remove_fixed_definition(code.physical[operand], index)
                elif (
                    code.operand_reads(operand)
                    and not state.registers.flags[code.physical[operand]] & RESERVED
                ):
                    reads_physical = True
                continue
            interval = state.intervals.get(code.virtual[operand])
            if self._is_worth_shrinking(interval, operand, index):
                if interval not in self._to_shrink:
                    self._to_shrink.append(interval)
            elif code.operand_reads(operand):
                keeps_other_alive = True
            if is_definition:
                value = interval.value_at(index)
                if value != NONE:
                    self._will_shrink(interval)
                    interval.remove_value(value)
                if interval.is_empty():
                    emptied.append(interval)

        if (
            defines_original
            and self.parent is not None
            and not keeps_other_alive
            and is_rematerializable(code, row)
        ):
            self._keep_for_remat(row, index)
        elif reads_physical:
            # A fixed range that ends at this row keeps its length, and needs an instruction to end at.
            turn_into_kill(state, row)
            keep_physical_operands(state, row)
        else:
            code.erase(row)

        for interval in emptied:
            if interval.is_computed and state.is_unused(interval.register):
                if interval in self._to_shrink:
                    self._to_shrink.remove(interval)
                self.erase_register(interval)

    def _defines_original(self, row: Row, index: SlotIndex) -> bool:
        code, intervals = self.state.code, self.state.intervals
        if not code.flags[row] & SINGLE_DEF or code.virtual[code.first_operand[row]] == NONE:
            return False
        value = intervals.get(intervals.all[code.virtual[code.first_operand[row]]].original).value_at(index)
        return value != NONE and same_instruction(value, index)

    def _is_worth_shrinking(self, interval: LiveInterval, operand: Operand, index: SlotIndex) -> bool:
        """Shrinking visits every use, so it is kept for copies, updates, and a last or only read."""
        code = self.state.code
        row = code.row[operand]
        if (code.operand_flags[operand] & DEF or code.flags[row] & MOVE) and code.reads(
            row, interval.register
        ):
            return True
        if not code.operand_reads(operand):
            return False
        last = code.last_use[interval.register]
        before = code.previous_use[last]
        has_one_use = not code.operand_flags[last] & DEF and (
            before == NONE or code.operand_flags[before] & DEF != 0
        )
        return has_one_use or interval.ends_at(index)

    def _keep_for_remat(self, row: Row, index: SlotIndex) -> None:
        """Leave the instruction in place for its siblings to copy, defining a register that nobody allocates."""
        state, code = self.state, self.state.code
        old = code.virtual[code.first_operand[row]]
        stand_in = self._sibling(old)
        stand_in.add_definition(index)
        for operand in range(code.first_operand[row], code.operand_end[row]):
            if code.virtual[operand] == old:
                code.set_register(operand, stand_in.register)
        state.dead_remats = append(state.dead_remats, row)

    def _fold_sole_use(self, interval: LiveInterval, dead_rows: list[int]) -> bool:
        """If all that is left of a range is a load and one reader, fold the one into the other."""
        state, code = self.state, self.state.code
        load: Row = NONE
        reader: Row = NONE
        for operand in code.operands_of(interval.register):
            row = code.row[operand]
            if code.operand_flags[operand] & DEF:
                if (load != NONE and load != row) or not code.flags[row] & FOLDABLE_LOAD:
                    return False
                load = row
            elif not code.operand_flags[operand] & UNDEF:
                if (reader != NONE and reader != row) or code.subregister[operand]:
                    return False
                reader = row
        if (
            load == NONE
            or reader == NONE
            or not code.flags[load] & MOVABLE
            or code.writes(reader, interval.register)
        ):
            return False
        if not inputs_available_at(state, load, state.indexes.base[reader]):
            return False
        if not fold_load(state, reader, interval.register, load):
            return False
        code.mark_dead(load, interval.register)
        dead_rows.append(load)
        return True
