"""Where the input leaves a block before its end: at a call that throws, or at an `asm goto`."""

from mypy_extensions import i64

from regalloc_ml.machine.flags import ASM_GOTO, ASM_GOTO_TARGET, CALL, DEAD, DEF, LABEL, LANDING_PAD
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE, Block, Row, VirtReg


def early_exit(function: Function, block: Block) -> Row:
    """The row that may leave the block early, or NONE."""
    blocks, flags = function.blocks, function.code.flags
    targets: i64 = 0
    for successor in blocks.successors[block]:
        targets |= blocks.flags[successor]
    if not targets & (LANDING_PAD | ASM_GOTO_TARGET):
        return NONE
    # A label follows the call that throws. A later call, as for a thread-local address, has no handler.
    last_call: Row = NONE
    is_before_label = False
    for row in range(blocks.end[block] - 1, blocks.start[block], -1):
        if flags[row] & ASM_GOTO:
            return row
        if flags[row] & CALL and targets & LANDING_PAD:
            if is_before_label:
                return row
            last_call = max(last_call, row)
        is_before_label = is_before_label or flags[row] & LABEL != 0
    return last_call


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
