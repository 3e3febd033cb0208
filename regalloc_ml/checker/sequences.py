"""Sequences of the input that must have no spill code, although no operand says so.

The code must have been matched with the input.
"""

from typing import Final

from regalloc_ml.checker.errors import inherited, quote, rejection
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import BOUNDARY, DEF, IMPLICIT, MAY_LOAD, MAY_STORE, RESERVED
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE, Row

_EXCLUSIVE_LOADS: Final = ("LDXR", "LDAXR", "LDXP", "LDAXP")
_EXCLUSIVE_STORES: Final = ("STXR", "STLXR", "STXP", "STLXP")
_FRAME_REGISTERS: Final = ("rsp", "esp", "rbp", "ebp")


def require_own_frame(function: Function, code: Code) -> None:
    """`__builtin_longjmp` loads another function's RBP and RSP and jumps, with nothing to say that it needs them."""
    if function.target != "x86-64":
        return
    blocks = function.blocks
    for block in blocks.layout:
        last = function.code.preceding(blocks.end[block])
        if len(blocks.successors[block]) or not _is_one_of(function, last, ("JMP64r", "JMP32r")):
            continue
        for row in range(blocks.start[block] + 1, last):
            if _loads_frame_register(function, row):
                _require_left_alone(function, code, row, blocks.end[block])


def _loads_frame_register(function: Function, row: Row) -> bool:
    source, first = function.code, function.code.first_operand[row]
    return (
        source.flags[row] & MAY_LOAD != 0
        and first < source.operand_end[row]
        and source.operand_flags[first] & (DEF | IMPLICIT) == DEF
        and function.registers.names[source.physical[first]] in _FRAME_REGISTERS
    )


def _require_left_alone(function: Function, code: Code, load: Row, end: Row) -> None:
    registers, register = function.registers, function.code.physical[function.code.first_operand[load]]
    row = code.following(load)
    while row != end:
        # Slots are addressed from RBP only where that is reserved.
        if code.slot[row] != NONE and registers.flags[register] & RESERVED:
            raise rejection(
                function, code, row, f"uses a slot after {quote(function, code, load)} has left the frame"
            )
        for operand in range(code.first_operand[row], code.operand_end[row]):
            if registers.overlap(code.physical[operand], register):
                raise rejection(
                    function, code, row, f"uses ${registers.names[register]}, which the jump needs"
                )
        row = code.following(row)


def require_undisturbed_exclusives(function: Function, code: Code) -> None:
    """A store between an exclusive load and its store may make that fail, every time that it is retried."""
    if function.target != "aarch64" or not len(code.slot_size):
        return
    if not any(name.startswith(_EXCLUSIVE_STORES) for name in function.forms.opcode_names):
        return
    after_load = _rows_beside(function, code, _EXCLUSIVE_LOADS, True)
    for row in sorted(after_load & _rows_beside(function, code, _EXCLUSIVE_STORES, False)):
        if code.slot[row] != NONE and function.code.flags[code.form[row]] & MAY_STORE:
            error = rejection(function, code, row, "stands between an exclusive load and its store")
            raise inherited(error, "may spill there, and on some processors the store then never succeeds")


def _rows_beside(function: Function, code: Code, opcodes: tuple[str, ...], goes_forward: bool) -> set[int]:
    """The instructions that a path from one of these opcodes meets before any other exclusive access."""
    blocks, source = function.blocks, function.code
    waiting = [row for row in range(function.row_count) if _is_one_of(function, row, opcodes)]
    found: set[int] = set()
    entered: set[int] = set()
    while waiting:
        start = waiting.pop()
        row = code.following(start) if goes_forward else code.preceding(start)
        while row >= function.row_count or not source.flags[row] & BOUNDARY:
            if _is_one_of(function, row, (*_EXCLUSIVE_LOADS, *_EXCLUSIVE_STORES, "CLREX")):
                break
            found.add(row)
            row = code.following(row) if goes_forward else code.preceding(row)
        else:
            block = source.block[row - 1 if goes_forward else row]
            for other in blocks.successors[block] if goes_forward else blocks.predecessors[block]:
                if other not in entered:
                    entered.add(other)
                    waiting.append(blocks.start[other] if goes_forward else blocks.end[other])
    return found


def _is_one_of(function: Function, row: Row, opcodes: tuple[str, ...]) -> bool:
    is_input = row < function.row_count and function.code.form[row] != NONE
    return is_input and function.forms.name(row).startswith(opcodes)
