"""Turn allocated code into an edit list, and prove the list right."""

import zlib
from typing import final

from librt.strings import BytesWriter, write_i32_le
from librt.vecs import append, extend, vec
from mypy_extensions import i32, i64

from regalloc_ml.checker.proof import check
from regalloc_ml.greedy.liveness.indexes import identity_of
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import CALL, IN_FRAME, IN_SLOT, RETURNS_TWICE
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NO_REGISTER, NONE, Row, filled, sort
from regalloc_ml.plan.edits.decode import read_edits
from regalloc_ml.plan.edits.layout import ERASE, RANGE_FIELDS, RENAME, VERSION, EditsError
from regalloc_ml.plan.edits.recipes import Recipe, find_recipe
from regalloc_ml.plan.edits.slots import needed_segments
from regalloc_ml.trace.columns import ColumnWriter


def write_edits(function: Function, allocated: Code) -> bytes:
    """The allocation as an edit list, which a stock LLVM can apply to this very function.

    What is proved is the list, read back. Raises CheckError if that fails, or another RegallocError for a function
    that no list can serve.

    Args:
        function: The input.
        allocated: A rewritten copy of its code, such as `Outcome.code`.
    """
    _require_servable(function)
    edits = _Encoder(function, allocated).encode()
    check(function, read_edits(function, edits), cautious=True)
    return edits


def _require_servable(function: Function) -> None:
    if function.tracks_lanes:
        raise EditsError("LLVM tracks the parts of its registers apart")
    for physical in function.liveness.assigned:
        if physical:
            raise EditsError("it has AMX tiles, which an earlier run of greedy assigns")
    for flags in function.code.flags:
        if flags & (RETURNS_TWICE | CALL) == RETURNS_TWICE:
            raise EditsError("it calls __builtin_setjmp, across which LLVM may reuse a spill slot")


def _changed_ranges(function: Function, code: Code) -> vec[i64]:
    """The segments of the registers whose ranges are not the input's."""
    ranges, before = vec[i64](), function.liveness.segments
    for register in range(len(code.live_segments)):
        segments = code.live_segments[register]
        is_same = register < len(before) and len(before[register]) == len(segments)
        for at in range(len(segments)):
            is_same = is_same and identity_of(segments[at]) == before[register][at]
        if not is_same and code.first_use[register] != NONE:
            for at in range(len(segments)):
                ranges = append(ranges, register) if at % 3 == 0 else ranges
                ranges = append(ranges, identity_of(segments[at]))
    return ranges


def _with(items: vec[i64], first: i64, second: i64, third: i64) -> vec[i64]:
    return append(append(append(items, first), second), third)


def _packed(numbers: vec[i64]) -> bytes:
    writer = BytesWriter()
    for number in numbers:
        write_i32_le(writer, i32(number))
    return writer.getvalue()


@final
class _Encoder:
    def __init__(self, function: Function, code: Code) -> None:
        self.function, self.code = function, code
        self.edits, self.operands = vec[i64](), vec[i64]()
        self.opcodes: dict[str, int] = {}
        # The list's number for each of the code's rows and slots. A slot that nothing names has none.
        self.rows = vec[i64]([row if row < function.row_count else NONE for row in range(len(code.form))])
        self.slots = filled(len(code.slot_size), NONE)
        self.segments = extend(needed_segments(function, code), code.slot_segments)
        self.ranges = _changed_ranges(function, code)

    def encode(self) -> bytes:
        function, code = self.function, self.code
        slots = self._number_slots()
        self._add_edits()
        registers = vec[i64]()
        for register in range(len(code.register_class)):
            physical = NO_REGISTER if code.first_use[register] == NONE else code.assignment[register]
            registers = _with(registers, code.register_class[register], physical, code.original[register])
        writer = ColumnWriter()
        writer.raw(function.digest)
        writer.numbers(
            [VERSION, function.row_count, len(function.register_numbers), int(len(code.live_segments) > 0)]
        )
        writer.text("\n".join(self.opcodes))
        for column in [
            registers,
            slots,
            self._merged_segments(),
            self.edits,
            self.operands,
            self._renumbered_ranges(),
        ]:
            writer.raw(_packed(column))
        writer.numbers([zlib.crc32(writer.body)])
        return bytes(writer.body)

    def _number_slots(self) -> vec[i64]:
        """Pairs of a size and an owner."""
        for at in range(0, len(self.segments), 3):
            self.slots[self.segments[at]] = 0
        code, slots = self.code, vec[i64]()
        for row in range(len(code.form)):
            if code.is_instruction(row) and code.slot[row] != NONE:
                self.slots[code.slot[row]] = 0
        for slot in range(len(self.slots)):
            if self.slots[slot] != NONE:
                self.slots[slot] = len(slots) // 2
                slots = append(append(slots, code.slot_size[slot]), code.slot_owner[slot])
        return slots

    def _add_edits(self) -> None:
        function, code = self.function, self.code
        is_limit = filled(len(code.form), 0)
        for at in range(0, len(self.segments), 3):
            is_limit[self.segments[at + 1] >> 2] = is_limit[self.segments[at + 2] >> 2] = 1
        for at in range(len(self.ranges)):
            if at % RANGE_FIELDS:
                is_limit[self.ranges[at] >> 2] = 1
        count, last_input = function.row_count, i64(0)
        row: Row = 0
        while row != NONE:
            if row < function.row_count:
                last_input = row
                if self._differs(row):
                    self._add_edit(row, row)
            elif code.is_instruction(row) or is_limit[row]:
                self.rows[row] = count
                count += 1
                self._add_edit(row, last_input)
            row = code.next[row]

    def _differs(self, row: Row) -> bool:
        source, code = self.function.code, self.code
        count = source.operand_end[row] - source.first_operand[row]
        if code.form[row] != source.form[row] or code.operand_end[row] - code.first_operand[row] != count:
            return True
        for position in range(count):
            before, after = source.first_operand[row] + position, code.first_operand[row] + position
            if (
                code.virtual[after] != source.virtual[before]
                or code.operand_flags[after] != source.operand_flags[before]
                or code.subregister[after] != source.subregister[before]
            ):
                return True
        return False

    def _add_edit(self, row: Row, place: Row) -> None:
        function, code, form = self.function, self.code, self.code.form[row]
        first, end, opcode = code.first_operand[row], code.operand_end[row], NONE
        if form == NONE:
            recipe, end = Recipe(ERASE), first
        else:
            recipe = Recipe(RENAME) if form == row == place else find_recipe(function, code, row)
            opcode = self.opcodes.setdefault(function.forms.name(form), len(self.opcodes))
        slot = NONE if form == NONE or code.slot[row] == NONE else self.slots[code.slot[row]]
        edits = _with(self.edits, recipe.action, place, i64(row != place))
        edits = _with(
            _with(edits, form, opcode, code.origin[row]),
            i64(recipe.falls_back),
            recipe.positions,
            code.folded_load[row],
        )
        # Each new form of an instruction gets new operands, so theirs is the order in which the forms were made.
        self.edits = append(_with(edits, slot, recipe.register_class, first), end - first)
        for operand in range(first, end):
            flags = code.operand_flags[operand]
            if flags & (IN_SLOT | IN_FRAME):
                raise EditsError("an operand of its inline assembly or of a stack map goes to memory")
            register = -code.physical[operand] if code.virtual[operand] == NONE else code.virtual[operand]
            operands = _with(self.operands, register, flags, code.subregister[operand])
            self.operands = append(append(operands, code.constraint[operand]), code.operand_origin[operand])

    def _renumbered_ranges(self) -> vec[i64]:
        ranges = self.ranges
        for at in range(len(ranges)):
            if at % RANGE_FIELDS:
                ranges[at] = 4 * self.rows[ranges[at] >> 2] + (ranges[at] & 3)
        return ranges

    def _merged_segments(self) -> vec[i64]:
        """By slot and in the order of the code, so that equal allocations have equal lists."""
        code, segments = self.code, self.segments
        order, place = vec[i64](), filled(len(code.form), 0)
        row: Row = 0
        while row != NONE and len(segments):
            place[row] = len(order)
            order = append(order, self.rows[row])
            row = code.next[row]
        spans: list[list[int]] = [[] for _ in range(len(self.slots))]
        for at in range(0, len(segments), 3):
            start, end = segments[at + 1], segments[at + 2]
            spans[segments[at]].append(
                (4 * place[start >> 2] + (start & 3)) << 32 | 4 * place[end >> 2] + (end & 3)
            )
        merged = vec[i64]()
        for slot in range(len(spans)):
            own = vec[i64](spans[slot])
            sort(own)
            at = 0
            while at < len(own):
                start, end = own[at] >> 32, own[at] & 0xFFFF_FFFF
                while at < len(own) and own[at] >> 32 <= end:
                    end = max(end, own[at] & 0xFFFF_FFFF)
                    at += 1
                merged = append(merged, self.slots[slot])
                merged = extend(
                    merged, [4 * order[start >> 2] + (start & 3), 4 * order[end >> 2] + (end & 3)]
                )
        return merged
