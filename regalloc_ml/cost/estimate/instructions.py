# LLVM's counterpart: calculateRegAllocScore in RegAllocScore.cpp.
"""The scoring pass."""

from librt.vecs import vec

from regalloc_ml.cost.counts import Counts
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import (
    IDENTITY,
    KIND_CHEAP_REMAT,
    KIND_COPY,
    KIND_EXPENSIVE_REMAT,
    KIND_LOAD,
    KIND_LOAD_STORE,
    KIND_STORE,
)
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE


def count_instructions(function: Function, code: Code) -> Counts:
    """For rewritten code."""
    sums = vec[float]([0.0] * (KIND_EXPENSIVE_REMAT + 1))
    kinds, frequencies = function.forms.kind, function.blocks.relative_frequency
    for row in range(len(code.form)):
        if code.form[row] != NONE and code.block[row] != NONE and not code.flags[row] & IDENTITY:
            sums[kinds[code.form[row]]] += frequencies[code.block[row]]
    return Counts(
        sums[KIND_COPY],
        sums[KIND_LOAD],
        sums[KIND_STORE],
        sums[KIND_LOAD_STORE],
        sums[KIND_CHEAP_REMAT],
        sums[KIND_EXPENSIVE_REMAT],
    )
