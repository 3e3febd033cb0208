"""A finished allocation, with its cost."""

from typing import TYPE_CHECKING, NamedTuple

from regalloc_ml.cost.counts import Counts
from regalloc_ml.cost.estimate.instructions import count_instructions
from regalloc_ml.cost.model import CostModel
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.function import Function

if TYPE_CHECKING:
    from regalloc_ml.refine import Move


class Outcome(NamedTuple):
    """A finished allocation.

    Attributes:
        score: Under the settings' cost model; lower is better.
        counts: What LLVM's score counts.
        decisions: The eviction decisions that it met.
        seconds: CPU time, including the weights and the score.
        code: The rewritten code.
        parts: What the score is the sum of, in the order of the cost model's `part_names`.
        moves: How a search got from the heuristic's allocation to this one, or refining from greedy's.
        bound: A cost that no allocation of the function goes below, if the solver has found one.
    """

    score: float
    counts: Counts
    decisions: int
    seconds: float
    code: Code
    parts: tuple[float, ...]
    moves: "tuple[Move, ...]" = ()
    bound: float | None = None

    @classmethod
    def of(
        cls,
        function: Function,
        code: Code,
        cost: CostModel,
        decisions: int = 0,
        moves: "tuple[Move, ...]" = (),
    ) -> "Outcome":
        """Price rewritten code."""
        counts = count_instructions(function, code)
        score, parts = cost.price(function, code, counts)
        return cls(score, counts, decisions, 0.0, code, parts, moves)

    def __repr__(self) -> str:
        return f"<Outcome: score {self.score:.6g}, after {self.decisions} eviction decisions and {self.seconds:.2g} s>"
