"""Where the input leaves a block before its end: at a call or inline assembly that throws, or at an `asm goto`."""

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.machine.flags import (
    ASM_GOTO,
    ASM_GOTO_TARGET,
    CALL,
    DEAD,
    DEF,
    INLINE_ASM,
    LABEL,
    LANDING_PAD,
)
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE, Block, Row, VirtReg


def early_exits(function: Function, block: Block) -> vec[Row]:
    """The rows that may leave the block early, the last one first."""
    blocks, flags = function.blocks, function.code.flags
    targets: i64 = 0
    for successor in blocks.successors[block]:
        targets |= blocks.flags[successor]
    if targets & (LANDING_PAD | ASM_GOTO_TARGET):
        for row in range(blocks.end[block] - 1, blocks.start[block], -1):
            if flags[row] & ASM_GOTO:
                return vec[Row]([row])
    if not targets & LANDING_PAD:
        return vec[Row]()
    # A label follows what throws. A later call, as for a thread-local address, has no handler.
    for row in range(blocks.end[block] - 1, blocks.start[block], -1):
        if flags[row] & LABEL:
            exits = _throwing_rows(function, row)
            if len(exits):
                return exits
    return _throwing_rows(function, blocks.end[block])


def _throwing_rows(function: Function, end: Row) -> vec[Row]:
    """The last call between `end` and the label before it, and all inline assembly there.

    A trace does not say which assembly may unwind, but other assembly seldom stands between those labels.
    """
    source, exits = function.code, vec[Row]()
    kinds: i64 = CALL | INLINE_ASM
    for row in range(end - 1, function.blocks.start[source.block[end - 1]], -1):
        if source.flags[row] & LABEL:
            break
        if source.flags[row] & kinds:
            exits = append(exits, row)
            kinds &= ~(source.flags[row] & CALL)
    return exits


def is_unwinding_assembly(function: Function, exit_row: Row) -> bool:
    return function.code.flags[exit_row] & (INLINE_ASM | ASM_GOTO) == INLINE_ASM


def is_early_target(function: Function, exit_row: Row, number: i64) -> bool:
    """Whether the exit may lead to the successor of its block that has this number."""
    source, blocks = function.code, function.blocks
    successors = blocks.successors[source.block[exit_row]]
    flags = blocks.flags[successors[number]]
    if not source.flags[exit_row] & ASM_GOTO:
        return flags & LANDING_PAD != 0
    # The first successor is the fall-through, and may be the target of another `asm goto`. It is not this one's
    # if there are outputs, because LLVM then gives each label a block of its own.
    if number == 0 and len(successors) > 1:
        for operand in range(source.first_operand[exit_row], source.operand_end[exit_row]):
            if source.virtual[operand] != NONE and source.operand_flags[operand] & (DEF | DEAD) == DEF:
                return False
    return flags & ASM_GOTO_TARGET != 0


def last_definition(function: Function, exit_row: Row, variable: VirtReg) -> Row:
    """The last row from the exit to its block's end that defines the variable, or NONE."""
    source = function.code
    for row in range(function.blocks.end[source.block[exit_row]] - 1, exit_row - 1, -1):
        if source.writes(row, variable):
            return row
    return NONE
