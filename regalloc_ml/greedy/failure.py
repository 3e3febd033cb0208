# LLVM's counterpart: getErrorAssignment in RegAllocBase.cpp.
"""How an allocation fails."""

from regalloc_ml.greedy.liveness.ranges import LiveInterval
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.flags import INLINE_ASM
from regalloc_ml.machine.numbers import NONE, Row
from regalloc_ml.machine.printer import format_instruction
from regalloc_ml.support.errors import RegallocError


class AllocationError(RegallocError):
    """A function cannot be allocated, mostly because an instruction needs more registers than there are."""


def out_of_registers(state: State, interval: LiveInterval) -> AllocationError:
    code = state.code
    # Blame inline assembly if there is any, else an instruction of the input rather than a reload.
    culprit: Row = NONE
    for operand in code.operands_of(interval.register):
        row = code.row[operand]
        if culprit == NONE or (not code.flags[culprit] & INLINE_ASM and code.origin[row] == row):
            culprit = row
    instruction = format_instruction(state.function, code, culprit)
    register_class = state.class_of(interval.register).name
    limit = state.options.register_limit
    cause = f"; Options.register_limit = {limit} leaves too few for it" if limit else ""
    return AllocationError(
        f"{state.function.name}: ran out of {register_class} registers for `{instruction}`{cause}"
    )
