"""Learn which turns of refining are worth their time, as a contextual bandit.

A turn shows at once what it saved and how many steps it took, so no episode is forked. It counts as two examples: one
for the turn, weighted by what it saved, and one for stopping, weighted by the price of its steps. The cross entropy is
least where a column's logit exceeds that of stopping by log(expected saving / expected price). So the network takes the
most profitable turn first, and stops when none pays.
"""

from typing import Final

import numpy as np

from regalloc_ml.decisions.turns import COLUMNS, STOP
from regalloc_ml.features.records import as_records
from regalloc_ml.training.config import Bandit
from regalloc_ml.training.framework import Tensor, tf
from regalloc_ml.training.methods.method import Metrics, seeds
from regalloc_ml.training.methods.remembering import RememberingMethod
from regalloc_ml.training.network import Network
from regalloc_ml.training.tasks import TakeTurns, log_ratio

# The observation and the network take about as long as so many steps.
_STEPS_OF_ASKING: Final = 80


class BanditMethod(RememberingMethod[Bandit]):
    def run_round(self, random: np.random.Generator) -> Metrics:
        stage, corpus = self.stage, self.corpus
        members = corpus.draw(stage.functions, random, kinds=stage.decisions)
        task = TakeTurns(self.models, corpus.settings, stage.decisions, stage.samples)
        results = corpus.map(task, members, seeds(random, len(members)))
        worth = np.repeat(
            corpus.weights([each.heat for each in members]), [len(each.turns) for each in results]
        )
        column, saved, steps = np.reshape([turn for each in results for turn in each.turns], (-1, 3)).T
        weights = np.full((len(column), COLUMNS), np.nan, np.float32)
        weights[np.arange(len(column)), column.astype(int)] = saved * worth / stage.step_price
        weights[:, STOP] = steps + _STEPS_OF_ASKING
        observations = b"".join(each.observations for each in results)
        self.remember(as_records(observations, self.models[self.decision].signature), weights)
        costs = [log_ratio(result.score, one.score) for result, one in zip(results, members, strict=True)]
        return {"cost": float(np.mean(costs)), "episodes": float(len(results)), **self.learn(random)}

    def loss(self, network: Network, *batch: Tensor) -> dict[str, Tensor]:
        rows, mask, weights = batch
        taken = tf.math.is_finite(weights)
        weights = tf.where(taken, weights, 0.0)
        # Over the steps alone, since the savings of a batch vary too much.
        total = tf.reduce_sum(weights[:, STOP]) + 1.0
        return {"loss": -tf.reduce_sum(weights * network.log_probabilities(rows, mask, taken)) / total}
