"""Proximal policy optimization, as MLGO trains: every decision of an episode shares its one reward."""

import math

import numpy as np

from regalloc_ml.network.arrays import as_records
from regalloc_ml.training.config import Ppo
from regalloc_ml.training.framework import tf
from regalloc_ml.training.inputs import preprocess
from regalloc_ml.training.methods.method import GradientMethod, Metrics, averaged, seeds
from regalloc_ml.training.network import Network, Tensor, entropy
from regalloc_ml.training.tasks import Record, log_ratio


class PpoMethod(GradientMethod[Ppo]):
    def run_round(self, random: np.random.Generator) -> Metrics:
        stage, corpus = self.stage, self.corpus

        # Roll out: several sampled episodes of each function.
        members = [member for member in corpus.draw(stage.functions, random) for _ in range(stage.episodes)]
        task = Record(self.models, corpus.settings, stage.decisions, stage.samples, stage.priority_deviation)
        episodes = corpus.map(task, members, seeds(random, len(members)))

        # An episode's advantage is its gain over the others of its function.
        pairs = zip(episodes, members, strict=True)
        costs = np.reshape([log_ratio(each.score, one.score) for each, one in pairs], (-1, stage.episodes))
        gains = (costs.mean(axis=1, keepdims=True) - costs).ravel()
        gains = (gains / (gains.std() + 1e-8)).astype(np.float32)
        metrics = {"cost": float(costs.mean()), "episodes": float(costs.size)}

        for decision, network in self.networks.items():
            model = network.model
            records = as_records(b"".join(each.observations[decision] for each in episodes), model.signature)
            if not len(records):
                continue
            observations = preprocess(model, records)
            # A column, or a number in the units of the network's output.
            scale, offset = model.scaling or (1, 0)
            answers = np.concatenate([each.answers[decision] for each in episodes])
            actions = ((answers - offset) / scale).astype(np.float32)
            advantages = np.repeat(gains, [len(each.answers[decision]) for each in episodes])
            old_log_probabilities = self._evaluate(network, *observations, actions)[0].numpy()

            # Update: some epochs of minibatches.
            starts, steps = observations.starts(), []
            for _ in range(stage.epochs):
                for batch in np.array_split(
                    random.permutation(len(actions)), min(stage.batches, len(actions))
                ):
                    taken = actions[batch], old_log_probabilities[batch], advantages[batch]
                    steps.append(self.descend[decision](*observations.take(batch, starts), *taken))
            self.models[decision] = network.freeze()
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
