"""The result of `allocate`."""

from pathlib import Path
from typing import NamedTuple

from regalloc_ml.cost.counts import Counts


class Allocation(NamedTuple):
    """What became of one function.

    Attributes:
        trace, module, function, target, policy: Which function, and the name of the policy that ran.
        score: None if it could not be allocated.
        counts: What LLVM's score counts.
        decisions: The eviction decisions that it met.
        valid: Whether the checker passed it; None if that did not run.
        seconds: The episode's CPU time.
        baseline: The heuristic's score, if it was asked for.
        error: Why it has no score, or is not valid.
        mismatch: Whether the policy is a plan that does not fit it.
    """

    trace: Path
    module: str
    function: str
    target: str
    policy: str
    score: float | None = None
    counts: Counts | None = None
    decisions: int = 0
    valid: bool | None = False
    seconds: float = 0.0
    baseline: float | None = None
    error: str | None = None
    mismatch: bool = False
