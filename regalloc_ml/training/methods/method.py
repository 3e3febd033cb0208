"""What the training loop asks of a method."""

import abc
import functools
from collections.abc import Iterable, Mapping
from typing import Any, Generic, SupportsFloat, TypeVar

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.training.config import Stage
from regalloc_ml.training.corpus import Corpus
from regalloc_ml.training.network import Network, Tensor
from regalloc_ml.training.tasks import Models

Arrays = dict[str, NDArray[Any]]
Metrics = dict[str, float]
S = TypeVar("S", bound=Stage)


class StateError(Exception):
    """A checkpoint's arrays are not those of the method."""


def saved_array(state: Arrays, name: str, like: NDArray[Any], any_length: bool = False) -> NDArray[Any]:
    """An array of a checkpoint, which must have the type and shape of `like`."""
    array, like, first = state.get(name), np.asarray(like), int(any_length)
    if array is None or (array.dtype, array.shape[first:]) != (like.dtype, like.shape[first:]):
        raise StateError(f"its array {name} is missing, or of another type or shape")
    return array


class Method(abc.ABC, Generic[S]):
    """Improves `models`. A round depends only on them, `state` and its generator, so a run can resume."""

    def __init__(self, stage: S, models: Models, corpus: Corpus) -> None:
        self.stage = stage
        self.models = dict(models)
        self.corpus = corpus
        self.optimizers: dict[str, Any] = {}

    @abc.abstractmethod
    def run_round(self, random: np.random.Generator) -> Metrics:
        """Gather experience, learn from it and update `models`."""

    def set_rate(self, rate: float) -> None:
        for adam in self.optimizers.values():
            adam.learning_rate = rate

    def state(self) -> Arrays:
        return {name: variable.numpy() for name, variable in self._variables()}

    def restore(self, state: Arrays) -> None:
        for name, variable in self._variables():
            variable.assign(saved_array(state, name, variable.numpy()))

    def _variables(self) -> Iterable[tuple[str, Any]]:
        for name, adam in self.optimizers.items():
            yield from ((f"{name}.{index}", variable) for index, variable in enumerate(adam.variables))


class GradientMethod(Method[S]):
    """Has a network for each of the stage's decisions. `descend[decision](*batch)` takes a step down `loss`."""

    def __init__(self, stage: S, models: Models, corpus: Corpus) -> None:
        super().__init__(stage, models, corpus)
        self.networks = {name: Network(models[name], stage.weight_decay) for name in stage.decisions}
        self.optimizers = {name: network.adam for name, network in self.networks.items()}
        self.descend = {
            name: network.descent(functools.partial(self.loss, network))
            for name, network in self.networks.items()
        }

    @abc.abstractmethod
    def loss(self, network: Network, *batch: Tensor) -> dict[str, Tensor]:
        """The batch's `loss`, and other metrics."""


def seeds(random: np.random.Generator, count: int) -> list[int]:
    """One for each piece of work, so that no result depends on which worker gets it."""
    drawn: list[int] = random.integers(2**62, size=count).tolist()
    return drawn


def averaged(decision: str, steps: Iterable[Mapping[str, SupportsFloat]]) -> Metrics:
    taken = list(steps)
    names = taken[0] if taken else ()
    return {f"{decision}/{name}": float(np.mean([float(step[name]) for step in taken])) for name in names}
