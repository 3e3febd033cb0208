"""Time two builds over shuffled link orders.

Where its code happens to lie moves a program's time by more than an allocator does, so no number of runs of two fixed
programs can show the gain. The mean over orders can.
"""

import math
import random
import statistics
from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

from regalloc_ml.commands.measure.equivalence import Side
from regalloc_ml.commands.measure.measurement import Interval
from regalloc_ml.commands.measure.shell import children_seconds
from regalloc_ml.support.reporter import Reporter

LEAST_ORDERS: Final = 2
MOST_ORDERS: Final = 1000
ROUNDS: Final = 5
SHUFFLING: Final = ("-ffunction-sections", "-fuse-ld=lld")

# Student's t for a 95% interval, by its degrees of freedom from 1.
_QUANTILES: Final = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23)


class OrderTimes(NamedTuple):
    """Changes in CPU time, as means over the orders. The control is the baseline in other orders, against itself."""

    orders: int
    time: Interval
    control: Interval

    @property
    def within_noise(self) -> bool:
        return self.time.low <= 0 <= self.time.high or abs(self.time.change) <= abs(self.control.change)


def shuffling_flag(seed: int) -> str:
    # Only code, since the order of constructors has a meaning.
    return f"-Wl,--shuffle-sections=.text*={seed}"


def time_orders(orders: Sequence[Sequence[Callable[[], float]]], reporter: Reporter) -> OrderTimes:
    """Each order has three runs, which give their CPU seconds: the baseline, the other build and the control.

    Machines drift, so only neighbours are compared.
    """
    ratios: list[list[tuple[float, float]]] = [[] for _ in orders]
    for number in reporter.track(list(range(len(orders))) * ROUNDS, "Timing link orders"):
        seconds = {at: orders[number][at]() for at in random.sample(range(3), 3)}
        ratios[number].append((seconds[1] / seconds[0], seconds[2] / seconds[0]))
    medians = (list(map(statistics.median, zip(*rounds, strict=True))) for rounds in ratios)
    return OrderTimes(len(orders), *map(mean_change, zip(*medians, strict=True)))


def mean_change(ratios: Sequence[float]) -> Interval:
    logarithms, freedom = list(map(math.log, ratios)), len(ratios) - 1
    quantile = _QUANTILES[freedom - 1] if freedom <= len(_QUANTILES) else 1.96 + 2.6 / freedom
    mean, margin = (
        statistics.fmean(logarithms),
        quantile * statistics.stdev(logarithms) / math.sqrt(len(ratios)),
    )
    return Interval(math.expm1(mean), math.expm1(mean - margin), math.expm1(mean + margin))


def cpu_seconds(side: Side) -> float:
    side.prepare()
    before = children_seconds()
    side._replace(prepare=lambda: None).run(watches=False)
    return children_seconds() - before
