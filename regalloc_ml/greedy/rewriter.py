# LLVM's counterpart: VirtRegRewriter in VirtRegMap.cpp.
"""Replace virtual registers by the physical ones that they were given."""

from regalloc_ml.greedy.state import State
from regalloc_ml.machine.flags import COPY, IDENTITY
from regalloc_ml.machine.numbers import NO_REGISTER, NONE, filled


def rewrite(state: State) -> None:
    code = state.code
    for row in state.dead_remats:
        code.erase(row)
    code.assignment = filled(len(state.intervals.all), NO_REGISTER)
    for interval in state.intervals.all:
        code.assignment[interval.register] = interval.physical
        operand = code.first_use[interval.register]
        while operand != NONE:
            code.physical[operand] = state.registers.subregister(interval.physical, code.subregister[operand])
            operand = code.next_use[operand]
    for row in range(len(code.form)):
        if code.flags[row] & COPY:
            first = code.first_operand[row]
            if code.physical[first] == code.physical[first + 1]:
                code.flags[row] |= IDENTITY
