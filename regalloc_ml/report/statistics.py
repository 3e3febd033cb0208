"""One policy's scores against a baseline's, on the same functions. A change of -0.02 is 2% better."""

from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

RESAMPLES: Final = 1000
CONFIDENCE: Final = 0.95
# Closer scores are a tie: they differ by the order of their sums.
TIE_TOLERANCE: Final = 1e-9
# Added to both scores where one is 0, as in MLGO's reward.
_ZERO_OFFSET: Final = 0.01
_DRAWS_AT_ONCE: Final = 2**20


class Figures(NamedTuple):
    """The changes are None if there are no functions."""

    functions: int
    score: float
    baseline_score: float
    # Counts each function alike, however hot it is.
    geomean: float | None = None
    geomean_low: float | None = None
    geomean_high: float | None = None
    # Counts each function by its score, so that a few hot ones decide it.
    sum: float | None = None
    sum_low: float | None = None
    sum_high: float | None = None
    wins: int = 0
    ties: int = 0
    losses: int = 0


def ratios(scores: Floats, baselines: Floats) -> Floats:
    offset = np.where((scores > 0) & (baselines > 0), 0.0, _ZERO_OFFSET)
    return (scores + offset) / (baselines + offset)


def figures(scores: Floats, baselines: Floats) -> Figures:
    if not len(scores):
        return Figures(0, 0.0, 0.0)
    logarithms = np.log(ratios(scores, baselines))
    geomeans, sums = _resample(logarithms, scores, baselines)
    totals = scores.sum(keepdims=True), baselines.sum(keepdims=True)
    wins, losses = int((logarithms < -TIE_TOLERANCE).sum()), int((logarithms > TIE_TOLERANCE).sum())
    return Figures(
        len(scores),
        totals[0].item(),
        totals[1].item(),
        float(np.expm1(logarithms.mean())),
        *_interval(geomeans),
        ratios(*totals).item() - 1,
        *_interval(sums),
        wins,
        len(scores) - wins - losses,
        losses,
    )


def _resample(logarithms: Floats, scores: Floats, baselines: Floats) -> tuple[Floats, Floats]:
    """The two changes in each bootstrap sample of the functions. The seed is fixed, so reports repeat."""
    if not logarithms.any():
        return np.zeros(1), np.zeros(1)
    generator = np.random.default_rng(0)
    count = len(scores)
    step = max(1, _DRAWS_AT_ONCE // count)
    geomeans, sums = [], []
    for start in range(0, RESAMPLES, step):
        drawn = generator.integers(count, size=(min(step, RESAMPLES - start), count))
        geomeans.append(np.expm1(logarithms[drawn].mean(axis=1)))
        sums.append(ratios(scores[drawn].sum(axis=1), baselines[drawn].sum(axis=1)) - 1)
    return np.concatenate(geomeans), np.concatenate(sums)


def _interval(samples: Floats) -> tuple[float, float]:
    low, high = np.quantile(samples, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)
