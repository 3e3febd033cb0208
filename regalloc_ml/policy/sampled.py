"""A frozen policy that explores."""

from collections.abc import Sequence
from typing import NamedTuple

from regalloc_ml.decisions.answers import Choice
from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.features.tensor_spec import TensorSpec
from regalloc_ml.policy.network.model import Model
from regalloc_ml.policy.policy import Policy
from regalloc_ml.policy.seeded import SamplingRunner
from regalloc_ml.support.numbers import check_number, check_seed


class Sampling(NamedTuple):
    """How answers are drawn around a model's.

    Attributes:
        seed: With the function's name and the decision's ordinal, it fixes each draw.
        temperature: Divides a choice's logits.
        deviation: Of the normal noise on the output of a number's model.
    """

    seed: int = 0
    temperature: float = 1.0
    deviation: float = 0.1

    def check(self) -> None:
        check_seed(self.seed)
        check_number("the temperature", self.temperature, may_be_low=False)
        check_number("the deviation", self.deviation)

    def around(self, model: Model, runner: Runner) -> Runner:
        """Make a runner of the model sample."""
        is_choice = isinstance(find_kind(model.decision).answers, Choice)
        spread = self.temperature if is_choice else self.deviation * abs(model.scale)
        return SamplingRunner(model.decision, runner, self.seed, spread)


class SampledPolicy(Policy):
    """Draws its answers around a model's. A draw depends on the seed, the function's name and the ordinal."""

    def __init__(self, model: Policy, sampling: Sampling) -> None:
        sampling.check()
        self.model = model
        self.sampling = sampling
        self.name = model.name
        self.trained_for = model.trained_for
        self.decisions = model.decisions
        self.twin_only_features = model.twin_only_features

    def _make_runner(self, decision: str, signature: Sequence[TensorSpec]) -> Runner:
        return self.sampling.around(self.model.models[decision], self.model._make_runner(decision, signature))

    def unsampled(self) -> Policy:
        return self.model

    def engine(self, decision: str) -> str:
        return self.model.engine(decision) + (", sampled" if decision in self.decisions else "")

    def identity(self) -> str:
        return f"{self.model.identity()} {self.sampling}"
