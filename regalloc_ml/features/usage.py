# LLVM's counterpart: MLEvictAdvisor::getLIFeatureComponents in MLRegAllocEvictAdvisor.cpp.
"""The sums over a range's instructions that the eviction features are made of."""

from typing import final

from mypy_extensions import mypyc_attr

from regalloc_ml.greedy.liveness.ranges import LiveInterval
from regalloc_ml.greedy.remat import is_wholly_rematerializable
from regalloc_ml.greedy.state import State
from regalloc_ml.greedy.weights import copy_hint, updates_induction
from regalloc_ml.machine.flags import COPY, IMPLICIT_DEF
from regalloc_ml.machine.numbers import NO_HINT, NONE, float32


@final
@mypyc_attr(acyclic=True)
class Usage:
    """How a range is used. Like LLVM, we take these sums when it is first observed and never refresh them."""

    def __init__(self, state: State, interval: LiveInterval) -> None:
        self.operands = 0.0
        self.reads = 0.0
        self.writes = 0.0
        self.updates = 0.0
        self.induction = 0.0
        self.hints = 0.0
        self.hottest = 0.0
        self.is_rematerializable = is_wholly_rematerializable(state, interval)
        self._add_uses(state, interval)

    def _add_uses(self, state: State, interval: LiveInterval) -> None:
        code, register = state.code, interval.register
        state.clear_marks()
        operand = code.first_use[register]
        while operand != NONE:
            row = code.row[operand]
            operand = code.next_user(operand)
            self.operands += 1
            is_copy = code.flags[row] & COPY != 0
            if (
                not state.mark(row)
                or code.flags[row] & IMPLICIT_DEF
                or (is_copy and code.is_identity_move(row))
            ):
                continue
            frequency = float32(state.blocks.relative_frequency[code.block[row]])
            self.hottest = max(self.hottest, frequency)
            reads, writes = code.reads(row, register), code.writes(row, register)
            if reads and writes:
                self.updates += frequency
            elif reads:
                self.reads += frequency
            elif writes:
                self.writes += frequency
            if writes and updates_induction(state, interval, code.block[row]):
                self.induction += frequency
            if is_copy and copy_hint(state, row, register) != NO_HINT:
                self.hints += frequency
