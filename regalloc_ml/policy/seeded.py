"""Runners that draw their answers: at random, or around a model's.

A draw is a hash of the seed and the decision's ordinal, not the next state of a generator. So it does not
depend on which functions came before or which worker runs it.
"""

import hashlib
import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

from regalloc_ml.decisions.answers import Choice, Mask
from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.features.tensor_spec import TensorSpec

_ALL_BITS = 2**64 - 1


class _Draws(Runner):
    def __init__(self, *key: object) -> None:
        self._restart(*key)

    def _restart(self, *key: object) -> None:
        self._key = int.from_bytes(hashlib.sha256(ascii(key).encode()).digest()[:8])
        self.ordinal = 0

    def overhear(self, observation: bytes, answer: Any) -> None:
        self.ordinal += 1

    def _draw(self) -> int:
        """64 bits for the next decision, by SplitMix64."""
        self.ordinal += 1
        bits = (self._key + self.ordinal * 0x9E3779B97F4A7C15) & _ALL_BITS
        bits = ((bits ^ bits >> 30) * 0xBF58476D1CE4E5B9) & _ALL_BITS
        bits = ((bits ^ bits >> 27) * 0x94D049BB133111EB) & _ALL_BITS
        return bits ^ bits >> 31


class RandomRunner(_Draws):
    """Any legal answer. It reads at most the mask, so rounding in other features cannot change that."""

    def __init__(self, decision: str, signature: Sequence[TensorSpec], seed: int) -> None:
        super().__init__(decision, seed)
        self._domain = find_kind(decision).answers.domain(signature)

    def begin_function(self, name: str) -> None:
        self.ordinal = 0

    def choose(self, observation: bytes) -> Any:
        return self._domain.draw(observation, self._draw())

    def outputs(self, observation: bytes) -> list[float]:
        if not isinstance(mask := self._domain, Mask):
            return super().outputs(observation)
        return [0.0 if mask.allows(observation, column) else -math.inf for column in range(mask.columns)]


class SamplingRunner(_Draws):
    """Samples around a model's runner. Each function name has its own draws.

    For a choice, `spread` is the temperature of the softmax over its logits. For a number, it is the deviation of
    normal noise, in the answer's units.
    """

    def __init__(self, decision: str, runner: Runner, seed: int, spread: float) -> None:
        super().__init__(decision, seed, "")
        self._decision, self._runner, self._seed, self._spread = decision, runner, seed, spread
        answers = find_kind(decision).answers
        self._bounds = None if isinstance(answers, Choice) else answers.domain(())
        if self._bounds is None and not 0 < spread < math.inf:
            raise ValueError(f"the temperature must be positive and finite, not {spread}")

    def begin_function(self, name: str) -> None:
        self._runner.begin_function(name)
        self._restart(self._decision, self._seed, name)

    def choose(self, observation: bytes) -> Any:
        if self._bounds is not None:
            # The Box-Muller transform, from the two halves of one draw.
            radius, angle = divmod(self._draw(), 2**32)
            noise = math.sqrt(-2 * math.log((radius + 1) / 2**32)) * math.cos(math.tau * angle / 2**32)
            return self._bounds.accept(observation, self._runner.choose(observation) + noise * self._spread)
        logits = self._runner.outputs(observation)
        fraction = (self._draw() >> 12) / 2**52
        largest = max(logits)
        if math.isinf(largest):
            return self._runner.choose(observation)
        sums = list(itertools.accumulate(math.exp((logit - largest) / self._spread) for logit in logits))
        return next(column for column, total in enumerate(sums) if total > fraction * sums[-1])

    def outputs(self, observation: bytes) -> list[float]:
        return self._runner.outputs(observation)

    def fork(self) -> Self:
        clone = super().fork()
        clone._runner = self._runner.fork()
        return clone
