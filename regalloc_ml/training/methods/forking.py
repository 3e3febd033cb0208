"""Policy iteration by forking.

An episode is forked at a decision, once for each answer, and the policy finishes every fork. The scores
differ by exactly what those answers cost, so each decision has its own signal, with no critic and no baseline.
"""

import numpy as np

from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.episode.forks import ForkedEpisode
from regalloc_ml.features.records import as_records
from regalloc_ml.training.config import Forking
from regalloc_ml.training.corpus import Corpus
from regalloc_ml.training.framework import tf
from regalloc_ml.training.inputs import Choices, preprocess
from regalloc_ml.training.methods.method import (
    Arrays,
    GradientMethod,
    Metrics,
    StateError,
    averaged,
    saved_array,
    seeds,
)
from regalloc_ml.training.network import Network, Tensor, entropy
from regalloc_ml.training.tasks import Fork, Models, log_ratio, relative_costs


def expected_cost(
    network: Network, rows: Tensor, mask: Tensor, costs: Tensor, temperature: float
) -> dict[str, Tensor]:
    """The cost that the softmax expects. Entropy keeps the gradient of an unlikely answer alive."""
    tried = tf.math.is_finite(costs)
    log_probabilities, costs = network.log_probabilities(rows, mask, tried), tf.where(tried, costs, 0.0)
    expected = tf.reduce_mean(tf.reduce_sum(tf.exp(log_probabilities) * costs, axis=1))
    spread = tf.reduce_mean(entropy(log_probabilities))
    return {"loss": expected - temperature * spread, "expected_cost": expected, "entropy": spread}


class ForkingMethod(GradientMethod[Forking]):
    def __init__(self, stage: Forking, models: Models, corpus: Corpus) -> None:
        super().__init__(stage, models, corpus)
        (self.decision,) = stage.decisions
        columns = find_kind(self.decision).columns(corpus.settings.columns)
        self.choices = Choices.empty(models[self.decision], columns)
        self.costs = np.zeros((0, columns), np.float32)

    def run_round(self, random: np.random.Generator) -> Metrics:
        stage, corpus = self.stage, self.corpus
        members = corpus.draw(stage.functions, random, kinds=stage.decisions)
        task = Fork(self.models, corpus.settings, stage.decisions, stage.samples, stage.answers)
        results = corpus.map(task, members, seeds(random, len(members)))
        self._remember(results)

        starts, steps = self.choices.starts(), []
        for _ in range(stage.steps if len(self.costs) else 0):
            batch = random.integers(len(self.costs), size=stage.batch_size)
            steps.append(self.descend[self.decision](*self.choices.take(batch, starts), self.costs[batch]))
        costs = [log_ratio(result.cost, one.score) for result, one in zip(results, members, strict=True)]
        episodes = len(results) + sum(len(each.answers) - 1 for result in results for each in result.sampled)
        return {"cost": float(np.mean(costs)), "episodes": float(episodes), **averaged(self.decision, steps)}

    def loss(self, network: Network, *batch: Tensor) -> dict[str, Tensor]:
        rows, mask, costs = batch
        return expected_cost(network, rows, mask, costs, self.stage.temperature)

    def _remember(self, results: list[ForkedEpisode]) -> None:
        forked = [(result, decision) for result in results for decision in result.sampled]
        model = self.models[self.decision]
        records = as_records(b"".join(decision.observation for _, decision in forked), model.signature)
        # By decision and column; NaN where it was not tried.
        costs = np.full((len(forked), self.costs.shape[1]), np.nan, np.float32)
        for row, (result, decision) in zip(costs, forked, strict=True):
            row[decision.answers] = relative_costs(decision.costs, result.decisions, len(result.sampled))
        # Where all answers cost the same, there is nothing to learn.
        matters = np.nan_to_num(costs).any(axis=1)
        if not matters.any():
            return
        tried = np.isfinite(costs[matters]) if model.has_independent_columns else None
        new = preprocess(model, records[matters], tried)
        first = max(0, len(self.costs) + int(matters.sum()) - self.stage.memory)
        self.choices = self.choices.after(first).followed_by(new)
        self.costs = np.concatenate([self.costs[first:], costs[matters]])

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
