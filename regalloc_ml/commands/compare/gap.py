"""How much of the way from LLVM's allocation down to the solver's bound a policy goes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from regalloc_ml.optimal.solve import TOLERANCE, is_proved


class GapEnds(NamedTuple):
    """What one function costs under LLVM's heuristic, at the least, and under each policy. The twin prices all."""

    llvm: float
    bound: float
    costs: Sequence[float]


class Gap(NamedTuple):
    """A policy against the bound. A function's gap is the part of its cost under LLVM that lies above its bound.

    Attributes:
        bound: The sum of the functions' bounds.
        gap, gap_by_heat: The mean of the gaps, where each function counts alike, and where it counts by its heat.
        gap_closed, gap_closed_by_heat: The share of each that the policy saves. None if there is no gap.
        proved: How many functions the policy brings down to their bound.
    """

    bound: float
    gap: float
    gap_by_heat: float
    gap_closed: float | None
    gap_closed_by_heat: float | None
    proved: int


def measure_gap(policy: int, limits: Sequence[GapEnds], heats: Sequence[float]) -> Gap:
    def mean_saving(ends: Sequence[float], weights: Sequence[float]) -> float:
        terms = zip(ends, limits, weights, strict=True)
        saved = math.fsum(weight * (1 - end / own.llvm) for end, own, weight in terms if own.llvm)
        return saved / (math.fsum(weights) or 1.0)

    costs = [each.costs[policy] for each in limits]
    bounds, gaps, closed = [each.bound for each in limits], [], []
    for weights in ([1.0] * len(costs), heats):
        gaps.append(mean_saving(bounds, weights))
        closed.append(mean_saving(costs, weights) / gaps[-1] if gaps[-1] > TOLERANCE else None)
    proved = sum(map(is_proved, costs, bounds))
    return Gap(math.fsum(bounds), gaps[0], gaps[1], closed[0], closed[1], proved)
