"""A frozen policy that explores."""

from collections.abc import Sequence
from typing import NamedTuple

from regalloc_ml.decisions.answers import Choice
from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.features.tensor_spec import TensorSpec
from regalloc_ml.policy.policy import FrozenPolicy, Policy
from regalloc_ml.policy.seeded import SamplingRunner
from regalloc_ml.support.numbers import check_number, check_seed


class Sampling(NamedTuple):
    seed: int = 0
    # Divides a choice's logits.
    temperature: float = 1.0
    # Of the normal noise on the output of a number's network.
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

    def _make_runner(self, decision: str, signature: Sequence[TensorSpec]) -> Runner:
        runner, sampling = self.model.runner(decision, signature), self.sampling
        assert runner is not None
        deviation = sampling.deviation * abs(self.model.models[decision].priority_scale)
        is_choice = isinstance(find_kind(decision).answers, Choice)
        return SamplingRunner(
            decision, runner, sampling.seed, sampling.temperature if is_choice else deviation
        )

    def engine(self, decision: str) -> str:
        return self.model.engine(decision) + (", sampled" if decision in self.decisions else "")

    def identity(self) -> str:
        return f"{self.model.identity()} {self.sampling}"
