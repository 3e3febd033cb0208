"""Runners that draw their answers: at random, or around a model's.

A draw is a hash of the seed and the decision's ordinal, not the next state of a generator. So it does not
depend on which functions came before or which worker runs it, and setting `ordinal` resumes a forked episode.
"""

import hashlib
import itertools
import math
from collections.abc import Sequence

from regalloc_ml.features.specs import EVICT, PRIORITY, TensorSpec
from regalloc_ml.network.binding import Mask
from regalloc_ml.policy.runner import (
    EvictionRunner,
    PriorityRunner,
    no_legal_column_error,
    saturate_priority,
)

_ALL_BITS = 2**64 - 1


class _Draws:
    def __init__(self, *key: object) -> None:
        self._restart(*key)

    def _restart(self, *key: object) -> None:
        self._key = int.from_bytes(hashlib.sha256(ascii(key).encode()).digest()[:8])
        self.ordinal = 0

    def _draw(self) -> int:
        """64 bits for the next decision, by SplitMix64."""
        self.ordinal += 1
        bits = (self._key + self.ordinal * 0x9E3779B97F4A7C15) & _ALL_BITS
        bits = ((bits ^ bits >> 30) * 0xBF58476D1CE4E5B9) & _ALL_BITS
        bits = ((bits ^ bits >> 27) * 0x94D049BB133111EB) & _ALL_BITS
        return bits ^ bits >> 31


class RandomEvictionRunner(_Draws):
    """Any legal column. It reads only the mask, so rounding in other features cannot change the answer."""

    def __init__(self, signature: Sequence[TensorSpec], seed: int) -> None:
        super().__init__(EVICT, seed)
        self._mask = Mask(signature)

    def begin_function(self, name: str) -> None:
        self.ordinal = 0

    def choose(self, observation: bytes) -> int:
        legal = self._mask.legal_columns(observation)
        if not legal:
            raise no_legal_column_error()
        return legal[self._draw() % len(legal)]

    def logits(self, observation: bytes) -> list[float]:
        logits = [-math.inf] * self._mask.columns
        for column in self._mask.legal_columns(observation):
            logits[column] = 0.0
        return logits


class RandomPriorityRunner(_Draws):
    """Priorities over the whole unsigned range, with the 24 bits that a float32 holds."""

    def __init__(self, seed: int) -> None:
        super().__init__(PRIORITY, seed)

    def begin_function(self, name: str) -> None:
        self.ordinal = 0

    def priority(self, observation: bytes) -> float:
        return float(self._draw() >> 40 << 8)


class SamplingEvictionRunner(_Draws):
    """Samples from the softmax of another runner's logits; each function name has its own draws."""

    def __init__(self, runner: EvictionRunner, seed: int, temperature: float = 1.0) -> None:
        if not 0 < temperature < math.inf:
            raise ValueError(f"the temperature must be positive and finite, not {temperature}")
        super().__init__(EVICT, seed, "")
        self._runner = runner
        self._seed = seed
        self._temperature = temperature

    def begin_function(self, name: str) -> None:
        self._runner.begin_function(name)
        self._restart(EVICT, self._seed, name)

    def choose(self, observation: bytes) -> int:
        logits = self._runner.logits(observation)
        fraction = (self._draw() >> 12) / 2**52
        largest = max(logits)
        if math.isinf(largest):
            return self._runner.choose(observation)
        sums = list(itertools.accumulate(math.exp((logit - largest) / self._temperature) for logit in logits))
        return next(column for column, total in enumerate(sums) if total > fraction * sums[-1])

    def logits(self, observation: bytes) -> list[float]:
        return self._runner.logits(observation)


class SamplingPriorityRunner(_Draws):
    """Adds normal noise to another runner's priorities; `deviation` is in their units."""

    def __init__(self, runner: PriorityRunner, seed: int, deviation: float) -> None:
        super().__init__(PRIORITY, seed, "")
        self._runner = runner
        self._seed = seed
        self._deviation = deviation

    def begin_function(self, name: str) -> None:
        self._runner.begin_function(name)
        self._restart(PRIORITY, self._seed, name)

    def priority(self, observation: bytes) -> float:
        # The Box-Muller transform, from the two halves of one draw.
        radius, angle = divmod(self._draw(), 2**32)
        noise = math.sqrt(-2 * math.log((radius + 1) / 2**32)) * math.cos(math.tau * angle / 2**32)
        return saturate_priority(self._runner.priority(observation) + noise * self._deviation)
