"""A frozen policy that explores."""

from collections.abc import Sequence
from typing import NamedTuple

from regalloc_ml.features.specs import PRIORITY, TensorSpec
from regalloc_ml.policy.policy import FrozenPolicy, Policy
from regalloc_ml.policy.runner import EvictionRunner, PriorityRunner
from regalloc_ml.policy.seeded import SamplingEvictionRunner, SamplingPriorityRunner
from regalloc_ml.support.numbers import check_number, check_seed


class Sampling(NamedTuple):
    seed: int = 0
    # Divides the eviction logits.
    temperature: float = 1.0
    # Of the normal noise on the priority network's output.
    deviation: float = 0.1

    def check(self) -> None:
        check_seed(self.seed)
        check_number("the temperature", self.temperature, may_be_low=False)
        check_number("the deviation", self.deviation)


class SampledPolicy(Policy):
    """Draws its answers around a model's. A draw depends on the seed, the function's name and the ordinal."""

    def __init__(self, model: FrozenPolicy, sampling: Sampling) -> None:
        sampling.check()
        self.model = model
        self.sampling = sampling
        self.name = model.name
        self.trained_for = model.trained_for
        self.decisions = model.decisions
        self.twin_only_features = model.twin_only_features

    def eviction_runner(self, signature: Sequence[TensorSpec]) -> EvictionRunner | None:
        runner = self.model.eviction_runner(signature)
        return runner and SamplingEvictionRunner(runner, self.sampling.seed, self.sampling.temperature)

    def priority_runner(self, signature: Sequence[TensorSpec]) -> PriorityRunner | None:
        runner = self.model.priority_runner(signature)
        if runner is None:
            return None
        deviation = self.sampling.deviation * abs(self.model.models[PRIORITY].priority_scale)
        return SamplingPriorityRunner(runner, self.sampling.seed, deviation)

    def engine(self, decision: str) -> str:
        return self.model.engine(decision) + (", sampled" if decision in self.decisions else "")

    def identity(self) -> str:
        return f"{self.model.identity()} {self.sampling}"
