"""Turn the solution back into code. A reassigned value gets a new virtual register for each color that it has."""

from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import COPY_FLAGS, DEAD, DEF, LAST_USE, UNDEF
from regalloc_ml.machine.numbers import (
    NO_REGISTER,
    NONE,
    Form,
    Operand,
    PhysReg,
    Row,
    SpillSlot,
    VirtReg,
    filled,
)
from regalloc_ml.refine.model.colors import Color
from regalloc_ml.refine.model.importer import Importer
from regalloc_ml.refine.model.ranges import (
    COPY_TO,
    ERASED,
    FOLDS_SLOT,
    FOLDS_SOURCE,
    RECORD,
    RELOAD,
    SPILL,
    Use,
)
from regalloc_ml.refine.model.timeline import Step
from regalloc_ml.support.errors import RegallocError


class RewriterError(RegallocError):
    """Placements that no virtual registers can stand for."""


class _Insertion(NamedTuple):
    """A record that adds an instruction. `source` is the color that it copies, or the row that it repeats."""

    gap: int
    kind: int
    value: int
    color: int
    source: int


@final
class Rewriter:
    def __init__(self, importer: Importer, is_reassigned: vec[i64]) -> None:
        """`is_reassigned` is by value."""
        self.importer, self.is_reassigned = importer, is_reassigned
        self.solution, self.values, self.timeline = importer.solution, importer.values, importer.timeline
        self.function, self.source = self.values.function, self.values.function.code
        self.code: Code = importer.code.copy()
        self._registers: dict[int, int] = {}
        self._slots = filled(len(is_reassigned), NONE)

    def rewrite(self) -> Code:
        values = self.values
        is_rebuilt = filled(len(self.timeline.row), 0)
        insertions: list[_Insertion] = []
        self._release_slots()
        for value in values.all:
            if not self.is_reassigned[value.number]:
                continue
            for row in self.importer.rows[value.number]:
                if row >= self.function.row_count:
                    self._erase(row)
            for use in value.uses:
                is_rebuilt[use.step] = 1
            for live_block in value.live_blocks:
                records = live_block.placement.records
                for at in range(0, len(records), RECORD):
                    kind, color, gap, source = records[at], records[at + 1], records[at + 2], records[at + 3]
                    if kind >= SPILL:
                        insertions.append(_Insertion(gap, kind, value.number, color, source))
        for step in range(len(is_rebuilt)):
            if is_rebuilt[step]:
                self._rebuild(self.timeline.row[step])
        self._insert_all(insertions)
        self.code.substitute(self.function.registers)
        return self.code

    def _release_slots(self) -> None:
        code, value_of_slot = self.code, self.importer.pinning.value_of_slot
        segments, code.slot_segments = code.slot_segments, vec[i64]()
        for at in range(0, len(segments), 3):
            if not self.is_reassigned[value_of_slot[segments[at]]]:
                code.add_slot_segment(segments[at], segments[at + 1], segments[at + 2])
        for slot in range(len(code.slot_size)):
            if code.slot_owner[slot] < len(self._slots):
                self._slots[code.slot_owner[slot]] = slot

    def _slot(self, value: VirtReg) -> SpillSlot:
        if self._slots[value] == NONE:
            size = self.function.registers.classes[self.source.register_class[value]].spill_size
            self._slots[value] = self.code.add_slot(size, value)
        return self._slots[value]

    def _erase(self, row: Row) -> None:
        self.code.erase(row)
        self.code.slot[row] = self.code.folded_load[row] = NONE

    # Operands.

    def _register_for(self, value: VirtReg, color: Color) -> VirtReg:
        if not self.is_reassigned[value]:
            return self.importer.registers[value][0]
        key = value << 6 | color
        if key not in self._registers:
            code, colors = self.code, self.timeline.colors
            register_class = self.source.register_class[value]
            if not colors.register_in(register_class, color):
                register_class = self.values.all[value].register_class
            self._registers[key] = code.add_register(register_class)
            code.assignment = append(code.assignment, colors.register_in(register_class, color))
            code.original = append(code.original, value)
        return self._registers[key]

    def _add_operand(self, row: Row, model: Operand, register: VirtReg, flags: i64, origin: Operand) -> None:
        source, code, registers = self.source, self.code, self.function.registers
        index, constraint = source.subregister[model], source.constraint[model]
        code.add_operand(row, register, NO_REGISTER, flags, index, constraint, origin)
        narrowed = registers.constrain(code.register_class[register], constraint, index)
        if narrowed != code.register_class[register]:
            if narrowed == NONE or code.assignment[register] not in registers.classes[narrowed].members:
                raise RewriterError(f"no class suits all the operands of a register in {self.function.name}")
            code.register_class[register] = narrowed

    def _add_physical(self, row: Row, model: Operand, physical: PhysReg, flags: i64, origin: Operand) -> None:
        source = self.source
        self.code.add_operand(
            row, NONE, physical, flags, source.subregister[model], source.constraint[model], origin
        )

    def _add_input_operand(self, row: Row, model: Operand, operand: Operand) -> None:
        """An operand like `model`, for what the input has in `operand`."""
        source = self.source
        flags = source.operand_flags[model]
        if flags & DEF == source.operand_flags[operand] & DEF:
            flags = flags & ~(DEAD | UNDEF) | source.operand_flags[operand] & (DEAD | UNDEF)
        if source.virtual[operand] == NONE:
            self._add_physical(row, model, source.physical[operand], flags, operand)
            return
        use = self.values.uses[self.values.use_of[operand]]
        if flags & DEF:
            flags = flags & ~DEAD if use.is_live_after else flags | DEAD
        self._add_operand(
            row, model, self._register_for(use.value, self.solution.service[use.number]), flags, operand
        )

    # The input's instructions.

    def _rebuild(self, row: Row) -> None:
        source, code = self.source, self.code
        first, end, old_first = source.first_operand[row], source.operand_end[row], code.first_operand[row]
        self._erase(row)
        for operand in range(first, end):
            number = self.values.use_of[operand]
            if number != NONE and self.solution.service[number] < 0:
                if self.solution.service[number] != ERASED:
                    self._fold(row, self.values.uses[number])
                return
        code.form[row], code.flags[row] = row, source.flags[row]
        for operand in range(first, end):
            if source.virtual[operand] != NONE and self.values.use_of[operand] == NONE:
                old = old_first + operand - first
                flags, index = code.operand_flags[old], code.subregister[old]
                code.add_operand(
                    row, code.virtual[old], NO_REGISTER, flags, index, code.constraint[old], operand
                )
            else:
                self._add_input_operand(row, operand, operand)

    def _fold(self, row: Row, use: Use) -> None:
        source, code, service = self.source, self.code, self.solution.service[use.number]
        template = use.slot_fold if service == FOLDS_SLOT else use.source_fold
        code.form[row], code.flags[row] = template, source.flags[template]
        if service == FOLDS_SOURCE:
            code.folded_load[row] = use.segment.source
        else:
            code.slot[row] = self._slot(use.value)
        for model in range(source.first_operand[template], source.operand_end[template]):
            operand = source.first_operand[row] + source.virtual[model]
            if source.virtual[model] == NONE:
                self._add_physical(row, model, source.physical[model], source.operand_flags[model], NONE)
            elif self.function.forms.folds[row] == NONE:
                self._add_input_operand(row, model, source.sides_of_copy(row, use.value)[1])
            elif operand < source.operand_end[row]:
                self._add_input_operand(row, model, operand)
            else:
                of_load = source.first_operand[code.folded_load[row]] + operand - source.operand_end[row]
                self._add_input_operand(row, model, of_load)

    # The placements' own instructions.

    def _insert_all(self, insertions: list[_Insertion]) -> None:
        """In each gap the spills come first, then the copies, then what fills a register from elsewhere."""
        gap_and_kind = attrgetter("gap", "kind")
        for _, group in groupby(sorted(insertions, key=gap_and_kind), key=gap_and_kind):
            waiting = list(group)
            while waiting:
                # A copy waits until no other needs what it overwrites.
                read = [each.source for each in waiting if each.kind == COPY_TO]
                ready = [each for each in waiting if each.color not in read]
                if not ready:
                    raise RewriterError(f"copies in {self.function.name} wait for each other")
                for each in ready:
                    self._add(each.value, each.kind, each.color, each.gap, each.source)
                waiting = [each for each in waiting if each.color in read]

    def _add(self, value: VirtReg, kind: i64, color: Color, gap: Step, other: i64) -> None:
        source, code, register = self.source, self.code, self._register_for(value, color)
        after = code.previous[self.timeline.row[gap]]
        if kind == COPY_TO:
            origin = self._register_for(value, other)
            row = code.add_row(after, self.function.forms.copy, COPY_FLAGS, NONE, NONE)
            code.add_operand(row, register, NO_REGISTER, DEF, 0, NONE, NONE)
            code.add_operand(row, origin, NO_REGISTER, 0, 0, NONE, NONE)
        elif kind == SPILL or kind == RELOAD:
            template: Form = self.values.all[value].spill if kind == SPILL else self.values.all[value].reload
            row = code.add_row(after, template, source.flags[template], NONE, self._slot(value))
            for model in range(source.first_operand[template], source.operand_end[template]):
                if source.virtual[model] == NONE:
                    self._add_physical(row, model, source.physical[model], source.operand_flags[model], NONE)
                else:
                    self._add_operand(row, model, register, source.operand_flags[model], NONE)
        else:
            self._rematerialize(other, register, after, gap)

    def _rematerialize(self, origin: Row, register: VirtReg, after: Row, gap: Step) -> None:
        source, first = self.source, self.source.first_operand[origin]
        form: Form = origin
        for operand in range(first + 1, source.operand_end[origin]):
            if source.operand_flags[operand] & DEF and self._is_live(source.physical[operand], gap):
                form = self.function.forms.fallback[origin]
        row = self.code.add_row(after, form, source.flags[form], origin, NONE)
        for model in range(source.first_operand[form], source.operand_end[form]):
            flags, position = source.operand_flags[model], source.virtual[model]
            operand = model if form == origin else NONE if position == NONE else first + position
            if operand == first:
                self._add_operand(
                    row, model, register, flags & ~DEAD | source.operand_flags[first] & UNDEF, first
                )
            else:
                physical = source.physical[model if operand == NONE else operand]
                self._add_physical(row, model, physical, flags & ~LAST_USE, operand)

    def _is_live(self, physical: PhysReg, gap: Step) -> bool:
        """Whether the input still reads a register, such as x86's flags, after the gap."""
        source, timeline, block = self.source, self.timeline, self.timeline.block[gap]
        for step in range(gap, timeline.end[block]):
            row, is_written = timeline.row[step], False
            if row >= self.function.row_count:
                continue
            for operand in range(source.first_operand[row], source.operand_end[row]):
                if source.physical[operand] == physical:
                    if source.operand_reads(operand):
                        return True
                    is_written = is_written or source.operand_flags[operand] & DEF != 0
            if is_written:
                return False
        for successor in self.function.blocks.successors[block]:
            if physical in self.function.blocks.live_in_registers[successor]:
                return True
        return False
