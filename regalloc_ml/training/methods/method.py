"""What the training loop asks of a method."""

import abc
from collections.abc import Iterable, Mapping
from typing import SupportsFloat

import numpy as np

from regalloc_ml.network.model import Model
from regalloc_ml.training.corpus import Corpus
from regalloc_ml.training.network import Adam, Arrays
from regalloc_ml.training.tasks import Models

Metrics = dict[str, float]


class Method(abc.ABC):
    """Improves `models`. A round depends only on them, `state` and its generator, so a run can resume."""

    def __init__(self, models: Models, corpus: Corpus) -> None:
        self.models: dict[str, Model] = dict(models)
        self.corpus = corpus
        self.optimizers: dict[str, Adam] = {}

    @abc.abstractmethod
    def run_round(self, random: np.random.Generator) -> Metrics:
        """Gather experience, learn from it and update `models`."""

    def set_rate(self, rate: float) -> None:
        for adam in self.optimizers.values():
            adam.set_rate(rate)

    def state(self) -> Arrays:
        return {key: item for name, adam in self.optimizers.items() for key, item in adam.state(name).items()}

    def restore(self, state: Arrays) -> None:
        for name, adam in self.optimizers.items():
            adam.restore(name, state)


def seeds(random: np.random.Generator, count: int) -> list[int]:
    """One for each piece of work, so that no result depends on which worker gets it."""
    drawn: list[int] = random.integers(2**62, size=count).tolist()
    return drawn


def averaged(decision: str, steps: Iterable[Mapping[str, SupportsFloat]]) -> Metrics:
    taken = list(steps)
    names = taken[0] if taken else ()
    return {f"{decision}/{name}": float(np.mean([float(step[name]) for step in taken])) for name in names}
