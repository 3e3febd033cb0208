"""One policy's scores against a baseline's, on the same functions, with bootstrap intervals."""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.commands.report.changes import change, geomean_change, ratio

Floats = NDArray[np.float64]

RESAMPLES: Final = 1000
CONFIDENCE: Final = 0.95
# Closer scores are a tie: they differ by the order of their sums.
TIE_TOLERANCE: Final = 1e-9
_DRAWS_AT_ONCE: Final = 2**20


class Figures(NamedTuple):
    """The changes are None if there are no functions.

    Attributes:
        functions: How many were counted.
        score, baseline_score: Their summed scores under the policy and under the baseline.
        geomean: The change in the geometric mean, which counts each function alike, however hot it is.
        sum: The change in the sum, which a few hot functions decide.
        geomean_low, geomean_high, sum_low, sum_high: The ends of their 95% bootstrap intervals.
        wins, ties, losses: How many functions score lower, the same and higher.
    """

    functions: int
    score: float
    baseline_score: float
    geomean: float | None = None
    geomean_low: float | None = None
    geomean_high: float | None = None
    sum: float | None = None
    sum_low: float | None = None
    sum_high: float | None = None
    wins: int = 0
    ties: int = 0
    losses: int = 0


class Spread(NamedTuple):
    """How the change in the geometric mean differs among the seeds of one method.

    Attributes:
        seeds: How many there are.
        mean, deviation: The changes' mean and sample standard deviation.
        lowest, highest: The best seed's and the worst's.
    """

    seeds: int
    mean: float
    deviation: float
    lowest: float
    highest: float


def spread(changes: Sequence[float]) -> Spread:
    deviation = float(np.std(changes, ddof=1)) if len(changes) > 1 else 0.0
    return Spread(len(changes), float(np.mean(changes)), deviation, min(changes), max(changes))


def figures(scores: Floats, baselines: Floats, projects: NDArray[Any] | None = None) -> Figures:
    """With each function's project, the intervals resample whole projects."""
    if not len(scores):
        return Figures(0, 0.0, 0.0)
    logarithms = np.log(ratio(scores, baselines))
    units = np.arange(len(scores)) if projects is None else np.unique(projects, return_inverse=True)[1]
    columns = (logarithms, scores, baselines, np.ones(len(scores)))
    geomeans, sums = _resample(*(np.bincount(units, each).astype(float) for each in columns))
    totals = float(scores.sum()), float(baselines.sum())
    wins, losses = int((logarithms < -TIE_TOLERANCE).sum()), int((logarithms > TIE_TOLERANCE).sum())
    return Figures(
        len(scores),
        *totals,
        geomean_change(scores, baselines),
        *_interval(geomeans),
        change(*totals),
        *_interval(sums),
        wins,
        len(scores) - wins - losses,
        losses,
    )


def _resample(logarithms: Floats, scores: Floats, baselines: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """The two changes in each bootstrap sample of the units, given their sums. The seed is fixed, so reports repeat."""
    if not logarithms.any():
        return np.zeros(1), np.zeros(1)
    generator = np.random.default_rng(0)
    count = len(scores)
    step = max(1, _DRAWS_AT_ONCE // count)
    geomeans, sums = [], []
    for start in range(0, RESAMPLES, step):
        drawn = generator.integers(count, size=(min(step, RESAMPLES - start), count))
        geomeans.append(np.expm1(logarithms[drawn].sum(axis=1) / sizes[drawn].sum(axis=1)))
        sums.append(ratio(scores[drawn].sum(axis=1), baselines[drawn].sum(axis=1)) - 1)
    return np.concatenate(geomeans), np.concatenate(sums)


def _interval(samples: Floats) -> tuple[float, float]:
    low, high = np.quantile(samples, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)
