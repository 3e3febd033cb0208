"""What `Forking` and `Bandit` share: they measure some columns of decisions, and learn from the latest of those."""

from typing import TypeVar

import numpy as np

from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.features.records import Records
from regalloc_ml.policy.network.arrays import Floats
from regalloc_ml.training.config import Bandit, Forking
from regalloc_ml.training.corpus import Corpus
from regalloc_ml.training.inputs import Choices, preprocess
from regalloc_ml.training.methods.method import (
    Arrays,
    GradientMethod,
    Metrics,
    StateError,
    averaged,
    saved_array,
)
from regalloc_ml.training.tasks import Models

R = TypeVar("R", bound=Forking | Bandit)


class RememberingMethod(GradientMethod[R]):
    """Its loss takes the rows, the mask, and the measurements: by decision and column, NaN where there is none."""

    def __init__(self, stage: R, models: Models, corpus: Corpus) -> None:
        super().__init__(stage, models, corpus)
        (self.decision,) = stage.decisions
        self.columns = find_kind(self.decision).columns(corpus.settings.columns)
        self.choices = Choices.empty(models[self.decision], self.columns)
        self.costs = np.zeros((0, self.columns), np.float32)

    def remember(self, records: Records, costs: Floats) -> None:
        # Where all columns have measured 0, there is nothing to learn.
        matters = np.nan_to_num(costs).any(axis=1)
        if not matters.any():
            return
        model = self.models[self.decision]
        tried = np.isfinite(costs[matters]) if model.has_independent_columns else None
        new = preprocess(model, records[matters], tried)
        first = max(0, len(self.costs) + int(matters.sum()) - self.stage.memory)
        self.choices = self.choices.after(first).followed_by(new)
        self.costs = np.concatenate([self.costs[first:], costs[matters]])

    def learn(self, random: np.random.Generator) -> Metrics:
        starts, steps = self.choices.starts(), []
        for _ in range(self.stage.steps if len(self.costs) else 0):
            batch = random.integers(len(self.costs), size=self.stage.batch_size)
            steps.append(self.descend[self.decision](*self.choices.take(batch, starts), self.costs[batch]))
        return averaged(self.decision, steps)

    def state(self) -> Arrays:
        return super().state() | self.choices.arrays() | {"costs": self.costs}

    def restore(self, state: Arrays) -> None:
        super().restore(state)
        empty = self.choices.arrays() | {"costs": self.costs}
        saved = {name: saved_array(state, name, like, any_length=True) for name, like in empty.items()}
        choices, costs = self.choices.with_arrays(saved), saved["costs"]
        if choices is None or len(choices.mask) != len(costs):
            raise StateError("its remembered decisions do not agree in number")
        self.choices, self.costs = choices, costs
