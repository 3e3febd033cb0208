"""The change of a score against its baseline, and the one geometric mean. A change of -0.02 is 2% better.

Where either score of a pair is 0, both get 0.01 added; so no function is left out, and two zeros are a tie.
Training's reward, as MLGO's, adds the same 0.01 to every pair. `allocate` starts faster for this needing no NumPy.
"""

import math
from collections.abc import Iterable
from typing import Any, Final

_ZERO_OFFSET: Final = 0.01


def ratio(score: Any, baseline: Any) -> Any:
    """Of two numbers, or of two arrays."""
    offset = _ZERO_OFFSET * ((score <= 0) | (baseline <= 0))
    return (score + offset) / (baseline + offset)


def change(score: float | None, baseline: float) -> float | None:
    return None if score is None else float(ratio(score, baseline)) - 1


def geomean_change(scores: Iterable[float], baselines: Iterable[float]) -> float | None:
    """The geometric mean of score over baseline, minus 1. None if there are no scores."""
    logarithms = [math.log(ratio(*pair)) for pair in zip(scores, baselines, strict=True)]
    return math.expm1(math.fsum(logarithms) / len(logarithms)) if logarithms else None
