"""Apply an edit list to its function in the twin, as the plugin does in LLVM."""

import zlib
from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import COPY_FLAGS, KILL_FLAGS
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NO_REGISTER, NONE, Form, Row, filled
from regalloc_ml.plan.edits.layout import (
    EDIT_ACTION,
    EDIT_FIELDS,
    EDIT_FORM,
    EDIT_IS_NEW,
    EDIT_LOAD,
    EDIT_OPERANDS,
    EDIT_ORIGIN,
    EDIT_ROW,
    EDIT_SLOT,
    ERASE,
    OPERAND_FIELDS,
    REGISTER_FIELDS,
    VERSION,
    EditsError,
)
from regalloc_ml.trace.columns import ColumnReader, TraceError

_CHECKSUM_BYTES: Final = 8


def is_whole(edits: bytes) -> bool:
    return len(edits) > _CHECKSUM_BYTES and edits[-_CHECKSUM_BYTES:] == _checksum_column(edits)


def _checksum_column(edits: bytes) -> bytes:
    return (zlib.crc32(edits[:-_CHECKSUM_BYTES]) << 32 | 4).to_bytes(_CHECKSUM_BYTES, "little")


def read_edits(function: Function, edits: bytes, digest: bytes | None = None) -> Code:
    """The rewritten code that an edit list stands for. A list that is damaged or another function's is refused.

    Args:
        function: The input.
        edits: What `write_edits` made of an allocation of it.
        digest: The one that the list must carry, if that is not the function's own.
    """
    if not is_whole(edits):
        raise EditsError(f"the edit list of {function.name} is damaged")
    try:
        reader = ColumnReader(edits)
        carried, sizes = reader.raw(), reader.numbers(4)
        if sizes[0] != VERSION:
            raise EditsError(f"an edit list has version {sizes[0]}, but this regalloc-ml reads {VERSION}")
        if carried != (digest or function.digest) or sizes[1] != function.row_count:
            raise EditsError(f"the edit list is not for {function.name} as it is now")
        reader.raw()  # The opcodes' names, which the forms know too.
        return _apply(function, reader)
    except (TraceError, IndexError):
        raise EditsError(f"the edit list of {function.name} is damaged") from None


def _apply(function: Function, reader: ColumnReader) -> Code:
    code = function.code.copy()
    _add_registers(code, reader.numbers())
    slots, segments, edits, operands = reader.numbers(), reader.numbers(), reader.numbers(), reader.numbers()
    for at in range(0, len(slots), 2):
        code.add_slot(slots[at], slots[at + 1])
    last: Row = NONE
    last_place: Row = NONE
    taken: i64 = 0
    for at in range(0, len(edits), EDIT_FIELDS):
        row = place = edits[at + EDIT_ROW]
        if edits[at + EDIT_IS_NEW]:
            row = code.add_row(last if place == last_place else place, NONE, 0, NONE, NONE)
        last, last_place = row, place
        code.erase(row)
        if edits[at + EDIT_ACTION] == ERASE:
            continue
        code.form[row], code.flags[row] = edits[at + EDIT_FORM], _flags_of(function, edits[at + EDIT_FORM])
        code.origin[row], code.folded_load[row] = edits[at + EDIT_ORIGIN], edits[at + EDIT_LOAD]
        code.slot[row] = edits[at + EDIT_SLOT]
        for _ in range(edits[at + EDIT_OPERANDS]):
            register = operands[taken]
            virtual, physical = (NONE, -register) if register < 0 else (register, NO_REGISTER)
            flags, subregister = operands[taken + 1], operands[taken + 2]
            code.add_operand(
                row, virtual, physical, flags, subregister, operands[taken + 3], operands[taken + 4]
            )
            taken += OPERAND_FIELDS
    for at in range(0, len(segments), 3):
        code.add_slot_segment(
            segments[at], _index(function, segments[at + 1]), _index(function, segments[at + 2])
        )
    code.substitute(function.registers)
    return code


def _index(function: Function, listed: i64) -> i64:
    """In the code, the templates' rows lie between the input's and the new ones."""
    templates = len(function.code.form) - function.row_count
    return listed if listed < 4 * function.row_count else listed + 4 * templates


def _add_registers(code: Code, registers: vec[i64]) -> None:
    count = len(registers) // REGISTER_FIELDS
    code.assignment, code.original = filled(count, NO_REGISTER), filled(count, NONE)
    for register in range(count):
        at = register * REGISTER_FIELDS
        if register == len(code.register_class):
            code.add_register(NONE)
        code.register_class[register] = registers[at]
        code.assignment[register], code.original[register] = registers[at + 1], registers[at + 2]


def _flags_of(function: Function, form: Form) -> i64:
    if form == function.forms.copy:
        return COPY_FLAGS
    return KILL_FLAGS if form == function.forms.kill else function.code.flags[form]
