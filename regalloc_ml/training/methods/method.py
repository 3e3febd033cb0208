"""What the training loop asks of a method."""

import abc
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, SupportsFloat, TypeVar

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.features.records import as_records
from regalloc_ml.policy.network.arrays import Floats
from regalloc_ml.training.config import Stage
from regalloc_ml.training.corpus import Corpus, Member
from regalloc_ml.training.framework import Tensor
from regalloc_ml.training.inputs import Choices, preprocess
from regalloc_ml.training.network import Network
from regalloc_ml.training.tasks import Models, Record, log_ratio

Arrays = dict[str, NDArray[Any]]
Metrics = dict[str, float]
S = TypeVar("S", bound=Stage)


class Experience(NamedTuple):
    """Sampled decisions of one kind.

    Attributes:
        choices: The network's `rows` and the `mask`.
        actions: For each decision a column, or a number in the units of the network's output.
        episodes: For each decision, its episode's place among the flattened costs.
    """

    choices: Choices
    actions: Floats
    episodes: NDArray[np.intp]


class StateError(Exception):
    """A checkpoint's arrays are not those of the method."""


def saved_array(state: Arrays, name: str, like: NDArray[Any], any_length: bool = False) -> NDArray[Any]:
    """An array of a checkpoint, which must have the type and shape of `like`."""
    array, like, first = state.get(name), np.asarray(like), int(any_length)
    if array is None or (array.dtype, array.shape[first:]) != (like.dtype, like.shape[first:]):
        raise StateError(f"its array {name} is missing, or of another type or shape")
    return array


class Method(abc.ABC, Generic[S]):
    """Improves `models`. A round depends only on them, `state` and its generator, so a run can resume.

    Args:
        stage: Its configuration.
        models: The networks so far, by kind of decision.
        corpus: The training functions, and the workers that keep them.
    """

    def __init__(self, stage: S, models: Models, corpus: Corpus) -> None:
        self.stage = stage
        self.models = dict(models)
        self.corpus = corpus
        self.optimizers: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {', '.join(self.stage.decisions)}>"

    @abc.abstractmethod
    def run_round(self, random: np.random.Generator) -> Metrics:
        """Gather experience, learn from it and update `models`. Returns the round's curves."""

    def advance(self, random: np.random.Generator) -> Metrics:
        return self.run_round(random)

    def cost(self, models: Models, members: Sequence[Member]) -> float:
        """The mean logarithm of these networks' scores over the heuristic's, on functions from `corpus.draw`."""
        return self.corpus.cost(models, members)

    def explore(
        self,
        functions: int,
        episodes: int,
        random: np.random.Generator,
        samples: int | None = None,
        deviation: float = 0.3,
    ) -> tuple[NDArray[np.float64], dict[str, Experience]]:
        """Draw functions, and sample some episodes of each. The other arguments are as in `Ppo`.

        Returns the cost by function and episode, and the decisions of each of the stage's kinds that was met.
        """
        corpus, decisions = self.corpus, self.stage.decisions
        members = [each for each in corpus.draw(functions, random, kinds=decisions) for _ in range(episodes)]
        task = Record(self.models, corpus.settings, decisions, samples, deviation)
        played = corpus.map(task, members, seeds(random, len(members)))
        costs = [log_ratio(each.score, one.score) for each, one in zip(played, members, strict=True)]
        met = {}
        for name in decisions:
            model, counts = self.models[name], [len(each.answers[name]) for each in played]
            if sum(counts):
                records = as_records(b"".join(each.observations[name] for each in played), model.signature)
                scale, offset = model.scaling or (1, 0)
                actions = (np.concatenate([each.answers[name] for each in played]) - offset) / scale
                owners = np.repeat(np.arange(len(played)), counts)
                met[name] = Experience(preprocess(model, records), actions.astype(np.float32), owners)
        return np.reshape(costs, (-1, episodes)), met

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
    """Has one of `networks` for each of the stage's decisions, which becomes its model after each round.

    `descend[decision](*batch)` takes a step down `loss`.

    Args:
        stage, models, corpus: As for `Method`.
    """

    def __init__(self, stage: S, models: Models, corpus: Corpus) -> None:
        super().__init__(stage, models, corpus)
        self.networks = {name: Network(models[name], stage.weight_decay) for name in stage.decisions}
        self.optimizers = {name: network.adam for name, network in self.networks.items()}
        self.descend = {
            name: network.descent(functools.partial(self.loss, network))
            for name, network in self.networks.items()
        }

    def advance(self, random: np.random.Generator) -> Metrics:
        metrics = self.run_round(random)
        self.models |= {name: network.freeze() for name, network in self.networks.items()}
        return metrics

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
