"""The result of `allocate`."""

from pathlib import Path
from typing import NamedTuple

from regalloc_ml.scoring.score import Counts


class Allocation(NamedTuple):
    """What became of one function. Without a `score` it could not be allocated, and `error` says why."""

    trace: Path
    module: str
    function: str
    target: str
    policy: str
    score: float | None = None
    counts: Counts | None = None
    # Eviction observations.
    decisions: int = 0
    # None if the checker did not run.
    valid: bool | None = False
    seconds: float = 0.0
    # The heuristic's score, if it was asked for.
    baseline: float | None = None
    error: str | None = None
    # The policy is a plan that does not fit it.
    mismatch: bool = False
