"""How likely exploring is to draw each site, and the prologue. It ends when all their weights are 0."""

import math
from typing import Final, final

from mypy_extensions import i64

from regalloc_ml.refine.model.ranges import Value

# What `LearnedSampler` reads, in the order of its coefficients.
SITE_FEATURES: Final = ("1", "cost", "failures", "live blocks", "is constant", "is copy", "is use")
PROLOGUE_FEATURES: Final = ("1", "cost", "failures", "values")

_FAILURES_TO_HALVE: Final = 4.0
# The share of the prologue's cost with which it competes against the sites.
_PROLOGUE_SHARE: Final = 0.3
_PATIENCE_IN_FITTING: Final = 28.0
_LEAST_COST: Final = 1e-12


class Sampler:
    """By cost. What has failed often is drawn more seldom, and after `patience` failures in a row no more."""

    def __init__(self, patience: float, negligible: float) -> None:
        self._patience = patience
        # Weights that sum to no more are rounding.
        self.negligible = negligible

    def of_site(self, value: Value, cost: float, failures: float, is_copy: bool, is_use: bool) -> float:
        return cost / (1.0 + failures / _FAILURES_TO_HALVE) if failures < self._patience else 0.0

    def of_prologue(self, cost: float, failures: float, values: i64) -> float:
        if failures >= 2 * self._patience:
            return 0.0
        return _PROLOGUE_SHARE * cost / (1.0 + failures / _FAILURES_TO_HALVE)

    def note(self, gain: float, steps: i64) -> None:
        """Hears how the attempt went whose weight was asked last."""


@final
class LearnedSampler(Sampler):
    """By the estimated yield of an attempt, if that is above `least_yield`. Costs count as shares of `work`.

    Without weights it draws as `Sampler` does, and keeps each attempt's features, gain and steps for fitting them.
    """

    def __init__(
        self, site_weights: list[float], prologue_weights: list[float], work: float, least_yield: float
    ) -> None:
        super().__init__(_PATIENCE_IN_FITTING, 0.0)
        self._site_weights, self._prologue_weights = site_weights, prologue_weights
        self._work, self._least_yield = work, least_yield
        self._features: list[float] = []
        self.attempts: list[tuple[list[float], float, int]] = []

    def of_site(self, value: Value, cost: float, failures: float, is_copy: bool, is_use: bool) -> float:
        share, failed = self._log_share(cost), math.log(1.0 + failures)
        live_blocks = math.log(float(len(value.live_blocks)))
        constant, copy = 1.0 if value.is_constant else 0.0, 1.0 if is_copy else 0.0
        use, weights = 1.0 if is_use else 0.0, self._site_weights
        if not weights:
            self._features = [1.0, share, failed, live_blocks, constant, copy, use]
            return super().of_site(value, cost, failures, is_copy, is_use)
        logarithm = weights[0] + weights[1] * share + weights[2] * failed + weights[3] * live_blocks
        return self._weight(logarithm + weights[4] * constant + weights[5] * copy + weights[6] * use)

    def of_prologue(self, cost: float, failures: float, values: i64) -> float:
        share, failed, count = self._log_share(cost), math.log(1.0 + failures), math.log(1.0 + float(values))
        weights = self._prologue_weights
        if not weights:
            self._features = [1.0, share, failed, count]
            return super().of_prologue(cost, failures, values)
        return self._weight(weights[0] + weights[1] * share + weights[2] * failed + weights[3] * count)

    def note(self, gain: float, steps: i64) -> None:
        if not self._site_weights:
            self.attempts.append((self._features, gain / self._work, steps))

    def _log_share(self, cost: float) -> float:
        return math.log(_LEAST_COST + max(cost, 0.0) / self._work)

    def _weight(self, logarithm: float) -> float:
        estimate = math.exp(logarithm)
        return estimate if estimate > self._least_yield else 0.0
