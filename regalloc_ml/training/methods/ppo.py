"""Proximal policy optimization, as MLGO trains: every decision of an episode shares its one reward."""

import math

import numpy as np

from regalloc_ml.training.config import Ppo
from regalloc_ml.training.framework import Tensor, tf
from regalloc_ml.training.methods.method import GradientMethod, Metrics, averaged
from regalloc_ml.training.network import Network, entropy


class PpoMethod(GradientMethod[Ppo]):
    def run_round(self, random: np.random.Generator) -> Metrics:
        stage = self.stage
        costs, met = self.explore(
            stage.functions, stage.episodes, random, stage.samples, stage.priority_deviation
        )

        # An episode's advantage is its gain over the others of its function.
        gains = (costs.mean(axis=1, keepdims=True) - costs).ravel()
        gains = (gains / (gains.std() + 1e-8)).astype(np.float32)
        metrics = {"cost": float(costs.mean()), "episodes": float(costs.size)}

        for decision, (observations, actions, episodes) in met.items():
            network, advantages = self.networks[decision], gains[episodes]
            old_log_probabilities = self._evaluate(network, *observations, actions)[0].numpy()

            # Update: some epochs of minibatches.
            starts, steps = observations.starts(), []
            for _ in range(stage.epochs):
                for batch in np.array_split(
                    random.permutation(len(actions)), min(stage.batches, len(actions))
                ):
                    taken = actions[batch], old_log_probabilities[batch], advantages[batch]
                    steps.append(self.descend[decision](*observations.take(batch, starts), *taken))
            metrics |= averaged(decision, steps)
        return metrics

    def loss(self, network: Network, *batch: Tensor) -> dict[str, Tensor]:
        rows, mask, actions, old_log_probabilities, advantages = batch
        log_probabilities, mean_entropy = self._evaluate(network, rows, mask, actions)
        # The bound is far outside the clip, and only keeps the exponential finite.
        logarithm = tf.minimum(log_probabilities - old_log_probabilities, 10.0)
        ratio = tf.exp(logarithm)
        clipped = tf.clip_by_value(ratio, 1 - self.stage.clip, 1 + self.stage.clip)
        surrogate = tf.reduce_mean(tf.minimum(ratio * advantages, clipped * advantages))
        return {
            "loss": -surrogate - self.stage.entropy * mean_entropy,
            "entropy": mean_entropy,
            "clipped_share": tf.reduce_mean(tf.cast(ratio != clipped, tf.float32)),
            "approximate_kl": tf.reduce_mean(ratio - 1 - logarithm),
        }

    def _evaluate(
        self, network: Network, rows: Tensor, mask: Tensor, actions: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The log-probability of each action, up to a constant, and the mean entropy."""
        if network.model.is_choice:
            log_probabilities = network.log_probabilities(rows, mask)
            chosen = tf.gather(log_probabilities, tf.cast(actions, tf.int32), batch_dims=1)
            return chosen, tf.reduce_mean(entropy(log_probabilities))
        deviation = self.stage.priority_deviation
        normal_entropy = tf.constant(math.log(deviation * math.sqrt(math.tau * math.e)))
        return -0.5 * tf.square((actions - network.outputs(rows)) / deviation), normal_entropy
