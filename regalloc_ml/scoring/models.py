"""Price rewritten code under the cost model that the weights belong to."""

from regalloc_ml.machine.code import Code
from regalloc_ml.machine.function import Function
from regalloc_ml.scoring.score import Cost, Counts, ScoreWeights, count_instructions
from regalloc_ml.scoring.work import WorkWeights, estimate_work


def price(
    function: Function, code: Code, weights: ScoreWeights | WorkWeights, counts: Counts | None = None
) -> Cost:
    """`counts` saves a pass where the caller has them already."""
    if isinstance(weights, WorkWeights):
        return estimate_work(function, code).cost(weights)
    return (count_instructions(function, code) if counts is None else counts).cost(weights)
