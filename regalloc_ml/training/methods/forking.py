"""Policy iteration by forking.

An episode is forked at a decision, once for each answer, and the policy finishes every fork. The scores
differ by exactly what those answers cost, so each decision has its own signal, with no critic and no baseline.
"""

import numpy as np

from regalloc_ml.episode.forks import ForkedEpisode
from regalloc_ml.features.records import as_records
from regalloc_ml.training.config import Forking
from regalloc_ml.training.framework import Tensor, tf
from regalloc_ml.training.methods.method import Metrics, seeds
from regalloc_ml.training.methods.remembering import RememberingMethod
from regalloc_ml.training.network import Network, entropy
from regalloc_ml.training.tasks import Fork, log_ratio, relative_costs


def expected_cost(
    network: Network, rows: Tensor, mask: Tensor, costs: Tensor, temperature: float
) -> dict[str, Tensor]:
    """The cost that the softmax expects. Entropy keeps the gradient of an unlikely answer alive."""
    tried = tf.math.is_finite(costs)
    log_probabilities, costs = network.log_probabilities(rows, mask, tried), tf.where(tried, costs, 0.0)
    expected = tf.reduce_mean(tf.reduce_sum(tf.exp(log_probabilities) * costs, axis=1))
    spread = tf.reduce_mean(entropy(log_probabilities))
    return {"loss": expected - temperature * spread, "expected_cost": expected, "entropy": spread}


class ForkingMethod(RememberingMethod[Forking]):
    def run_round(self, random: np.random.Generator) -> Metrics:
        stage, corpus = self.stage, self.corpus
        members = corpus.draw(stage.functions, random, kinds=stage.decisions)
        task = Fork(self.models, corpus.settings, stage.decisions, stage.samples, stage.answers)
        results = corpus.map(task, members, seeds(random, len(members)))
        self._remember(results)
        costs = [log_ratio(result.cost, one.score) for result, one in zip(results, members, strict=True)]
        episodes = len(results) + sum(len(each.answers) - 1 for result in results for each in result.sampled)
        return {"cost": float(np.mean(costs)), "episodes": float(episodes), **self.learn(random)}

    def loss(self, network: Network, *batch: Tensor) -> dict[str, Tensor]:
        rows, mask, costs = batch
        return expected_cost(network, rows, mask, costs, self.stage.temperature)

    def _remember(self, results: list[ForkedEpisode]) -> None:
        forked = [(result, decision) for result in results for decision in result.sampled]
        model = self.models[self.decision]
        records = as_records(b"".join(decision.observation for _, decision in forked), model.signature)
        costs = np.full((len(forked), self.columns), np.nan, np.float32)
        for row, (result, decision) in zip(costs, forked, strict=True):
            row[decision.answers] = relative_costs(decision.costs, result.decisions, len(result.sampled))
        self.remember(records, costs)
