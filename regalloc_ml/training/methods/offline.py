"""Learn from the regrets that `collect` has stored, without any episode.

A choice lowers its expected cost, as in `Forking`. A number moves towards the answers that were tried, each of which
pulls by what it saves against the worst of them.
"""

from typing import Final

import numpy as np

from regalloc_ml.training.config import Offline
from regalloc_ml.training.corpus import Corpus
from regalloc_ml.training.demonstrations import stored_regrets
from regalloc_ml.training.framework import Tensor, tf
from regalloc_ml.training.inputs import preprocess
from regalloc_ml.training.methods.forking import expected_cost
from regalloc_ml.training.methods.method import GradientMethod, Metrics, averaged
from regalloc_ml.training.network import Network
from regalloc_ml.training.tasks import Models

# Batches are read and preprocessed together until they have this many decisions.
_AT_ONCE: Final = 16_384


class OfflineMethod(GradientMethod[Offline]):
    def __init__(self, stage: Offline, models: Models, corpus: Corpus) -> None:
        super().__init__(stage, models, corpus)
        self.sources = {name: stored_regrets(name, corpus, stage) for name in stage.decisions}

    def run_round(self, random: np.random.Generator) -> Metrics:
        stage = self.stage
        metrics: Metrics = {}
        for decision, source in self.sources.items():
            model = self.models[decision]
            steps: list[dict[str, Tensor]] = []
            while len(steps) < stage.steps:
                count = min(stage.steps - len(steps), max(1, _AT_ONCE // stage.batch_size))
                numbers, places = np.unique(
                    source.choose(count * stage.batch_size, random), return_inverse=True
                )
                records, answers, costs = source.read(numbers)
                choices = preprocess(
                    model, records, np.isfinite(costs) if model.has_independent_columns else None
                )
                starts = choices.starts()
                for batch in places.reshape(count, -1):
                    steps.append(
                        self.descend[decision](*choices.take(batch, starts), answers[batch], costs[batch])
                    )
            metrics |= averaged(decision, steps)
        return metrics

    def loss(self, network: Network, *batch: Tensor) -> dict[str, Tensor]:
        rows, mask, answers, costs = batch
        if network.model.is_choice:
            return expected_cost(network, rows, mask, costs, self.stage.temperature)
        scale, offset = network.model.scaling
        tried = tf.math.is_finite(costs)
        worst = tf.reduce_max(tf.where(tried, costs, -np.inf), axis=1, keepdims=True)
        distances = tf.square(network.outputs(rows)[:, None] - (answers - offset) / scale)
        return {
            "loss": tf.reduce_mean(tf.reduce_sum(tf.where(tried, worst - costs, 0.0) * distances, axis=1))
        }
