"""Turn the routes back into code. A value that was routed gets a new virtual register for each home that it uses."""

from typing import final

from librt.vecs import append, extend, vec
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
    sort,
)
from regalloc_ml.refine.model.adoption import Adoption
from regalloc_ml.refine.model.homes import Home
from regalloc_ml.refine.model.routes import (
    COPY_TO,
    ERASED,
    FOLDS_SLOT,
    FOLDS_SOURCE,
    RECORD,
    RELOAD,
    SPILL,
    Mention,
)
from regalloc_ml.refine.model.timeline import Step
from regalloc_ml.support.errors import RegallocError


class RewritingError(RegallocError):
    """Routes that no virtual registers can stand for."""


@final
class Rewriting:
    def __init__(self, adoption: Adoption, is_routed: vec[i64]) -> None:
        """`is_routed` is by value."""
        self.adoption, self.is_routed = adoption, is_routed
        self.ledger, self.values, self.timeline = adoption.ledger, adoption.values, adoption.timeline
        self.function, self.source = self.values.function, self.values.function.code
        self.code: Code = adoption.code.copy()
        self._pieces: dict[int, int] = {}
        self._slots = filled(len(is_routed), NONE)

    def rewrite(self) -> Code:
        values = self.values
        is_rebuilt = filled(len(self.timeline.row), 0)
        # Each is a record with its value in front, and `order` has them by gap and kind.
        added, order = vec[i64](), vec[i64]()
        self._release_slots()
        for value in values.all:
            if not self.is_routed[value.number]:
                continue
            for row in self.adoption.rows[value.number]:
                if row >= self.function.row_count:
                    self._erase(row)
            for number in range(value.first_mention, value.mention_end):
                is_rebuilt[values.mentions[number].step] = 1
            for number in range(value.first_visit, value.visit_end):
                records = values.visits[number].leg.records
                for at in range(0, len(records), RECORD):
                    if records[at] >= SPILL:
                        order = append(order, (8 * records[at + 2] + records[at]) << 32 | len(added))
                        added = extend(append(added, value.number), records[at : at + RECORD])
        for step in range(len(is_rebuilt)):
            if is_rebuilt[step]:
                self._rebuild(self.timeline.row[step])
        sort(order)
        self._add_all(added, order)
        self.code.substitute(self.function.registers)
        return self.code

    def _release_slots(self) -> None:
        code, value_of_slot = self.code, self.adoption.pinning.value_of_slot
        segments, code.slot_segments = code.slot_segments, vec[i64]()
        for at in range(0, len(segments), 3):
            if not self.is_routed[value_of_slot[segments[at]]]:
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

    def _piece(self, value: VirtReg, home: Home) -> VirtReg:
        if not self.is_routed[value]:
            return self.adoption.registers[value][0]
        key = value << 6 | home
        if key not in self._pieces:
            code, homes = self.code, self.timeline.homes
            register_class = self.source.register_class[value]
            if not homes.register_in(register_class, home):
                register_class = self.values.all[value].register_class
            self._pieces[key] = code.add_register(register_class)
            code.assignment = append(code.assignment, homes.register_in(register_class, home))
            code.original = append(code.original, value)
        return self._pieces[key]

    def _add_operand(self, row: Row, model: Operand, register: VirtReg, flags: i64, origin: Operand) -> None:
        source, code, registers = self.source, self.code, self.function.registers
        index, constraint = source.subregister[model], source.constraint[model]
        code.add_operand(row, register, NO_REGISTER, flags, index, constraint, origin)
        narrowed = registers.constrain(code.register_class[register], constraint, index)
        if narrowed != code.register_class[register]:
            if narrowed == NONE or code.assignment[register] not in registers.classes[narrowed].members:
                raise RewritingError(f"no class suits all the operands of a register in {self.function.name}")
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
        mention = self.values.mentions[self.values.mention_of[operand]]
        if flags & DEF:
            flags = flags & ~DEAD if mention.is_live_after else flags | DEAD
        self._add_operand(
            row, model, self._piece(mention.value, self.ledger.service[mention.number]), flags, operand
        )

    # The input's instructions.

    def _rebuild(self, row: Row) -> None:
        source, code = self.source, self.code
        first, end, old_first = source.first_operand[row], source.operand_end[row], code.first_operand[row]
        self._erase(row)
        for operand in range(first, end):
            number = self.values.mention_of[operand]
            if number != NONE and self.ledger.service[number] < 0:
                if self.ledger.service[number] != ERASED:
                    self._fold(row, self.values.mentions[number])
                return
        code.form[row], code.flags[row] = row, source.flags[row]
        for operand in range(first, end):
            if source.virtual[operand] != NONE and self.values.mention_of[operand] == NONE:
                old = old_first + operand - first
                flags, index = code.operand_flags[old], code.subregister[old]
                code.add_operand(
                    row, code.virtual[old], NO_REGISTER, flags, index, code.constraint[old], operand
                )
            else:
                self._add_input_operand(row, operand, operand)

    def _fold(self, row: Row, mention: Mention) -> None:
        source, code, service = self.source, self.code, self.ledger.service[mention.number]
        template = mention.slot_fold if service == FOLDS_SLOT else mention.source_fold
        code.form[row], code.flags[row] = template, source.flags[template]
        if service == FOLDS_SOURCE:
            code.folded_load[row] = mention.stretch.source
        else:
            code.slot[row] = self._slot(mention.value)
        for model in range(source.first_operand[template], source.operand_end[template]):
            operand = source.first_operand[row] + source.virtual[model]
            if source.virtual[model] == NONE:
                self._add_physical(row, model, source.physical[model], source.operand_flags[model], NONE)
            elif self.function.forms.folds[row] == NONE:
                self._add_input_operand(row, model, source.sides_of_copy(row, mention.value)[1])
            elif operand < source.operand_end[row]:
                self._add_input_operand(row, model, operand)
            else:
                self._add_input_operand(
                    row,
                    model,
                    operand - source.operand_end[row] + source.first_operand[code.folded_load[row]],
                )

    # The routes' own instructions.

    def _add_all(self, added: vec[i64], order: vec[i64]) -> None:
        """In each gap the spills come first, then the copies, then what fills a register from elsewhere."""
        start: i64 = 0
        while start < len(order):
            end = start
            while end < len(order) and order[end] >> 32 == order[start] >> 32:
                end += 1
            waiting = vec[i64]([packed & 0xFFFF_FFFF for packed in order[start:end]])
            while len(waiting):
                kept = vec[i64]()
                for at in waiting:
                    if added[at + 1] == COPY_TO and _is_still_read(added, waiting, added[at + 2]):
                        kept = append(kept, at)
                    else:
                        self._add(added[at], added[at + 1], added[at + 2], added[at + 3], added[at + 4])
                if len(kept) == len(waiting):
                    raise RewritingError(f"copies in {self.function.name} wait for each other")
                waiting = kept
            start = end

    def _add(self, value: VirtReg, kind: i64, home: Home, gap: Step, other: i64) -> None:
        source, code, register = self.source, self.code, self._piece(value, home)
        after = code.previous[self.timeline.row[gap]]
        if kind == COPY_TO:
            origin = self._piece(value, other)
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


def _is_still_read(added: vec[i64], waiting: vec[i64], home: Home) -> bool:
    for at in waiting:
        if added[at + 4] == home:
            return True
    return False
