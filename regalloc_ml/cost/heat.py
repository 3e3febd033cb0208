"""A function's heat: what it adds to its program's work, whichever cost model is in use."""

from regalloc_ml.cost.work import WorkWeights
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.function import Function


def heat_of(function: Function, code: Code, work: float | None = None) -> float:
    """`code` is the heuristic's, and `work` its price if the caller has it. A profile may say that it never runs."""
    if function.entry_count == 0:
        return 0.0
    return WorkWeights().price(function, code).score if work is None else work
