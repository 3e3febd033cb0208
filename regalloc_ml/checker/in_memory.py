"""Operands of inline assembly and of stack maps that have moved to memory, while their instruction stays."""

from typing import Final

from mypy_extensions import i64

from regalloc_ml.checker.errors import rejection
from regalloc_ml.checker.steps import RESULT, SLOT, place_of
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import (
    DEF,
    FRAME_LOAD,
    IN_FRAME,
    IN_SLOT,
    INLINE_ASM,
    MEMORY_ALTERNATIVE,
    PLACE_SHIFT,
    TIED,
    TIED_SHIFT,
)
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE, Row

_WHERE: Final[i64] = IN_SLOT | IN_FRAME | -1 << PLACE_SHIFT


def place_in_memory(function: Function, code: Code, row: Row, position: i64) -> i64:
    """Where an operand with IN_SLOT or IN_FRAME is, if it may be there."""
    source, first = function.code, code.first_operand[row]
    if row >= function.row_count or code.form[row] != row:
        raise rejection(function, code, row, "cannot have an operand in memory")
    first_model = source.first_operand[row]
    model, where = first_model + position, code.operand_flags[first + position] & _WHERE
    flags, variable = source.operand_flags[model], source.virtual[model]
    partner = flags >> TIED_SHIFT if flags & TIED else position
    is_allowed = (flags | source.operand_flags[first_model + partner]) & MEMORY_ALTERNATIVE != 0
    # Assembly is given the start of the slot, whichever part it wants.
    offset = function.registers.subregister_offsets[source.subregister[model]]
    if variable == NONE or not is_allowed or (offset != 0 and source.flags[row] & INLINE_ASM):
        raise rejection(function, code, row, "has an operand in memory that must be in a register")
    if code.operand_flags[first + partner] & _WHERE != where:
        raise rejection(function, code, row, "has tied operands in different places")

    number = where >> PLACE_SHIFT
    if where & IN_FRAME:
        if flags & DEF or not 0 <= number < function.row_count or not source.flags[number] & FRAME_LOAD:
            raise rejection(function, code, row, "names a stack object that cannot stand for its operand")
        return place_of(RESULT, number)
    size = function.registers.classes[source.register_class[variable]].spill_size
    if not 0 <= number < len(code.slot_size) or code.slot_size[number] < size:
        raise rejection(function, code, row, f"has no spill slot of {size} bytes")
    if flags & DEF:
        for other in range(code.operand_end[row] - first):
            if (
                code.operand_flags[first + other] & _WHERE == where
                and source.virtual[first_model + other] != variable
            ):
                raise rejection(function, code, row, "writes a result to the slot of another operand")
    return place_of(SLOT, number)
