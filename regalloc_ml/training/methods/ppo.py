"""Proximal policy optimization, as MLGO trains: every decision of an episode shares its one reward."""

import functools
import math

import numpy as np

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.training.config import Ppo
from regalloc_ml.training.corpus import Corpus
from regalloc_ml.training.framework import tf
from regalloc_ml.training.inputs import Floats, as_records, legal_mask, preprocess
from regalloc_ml.training.methods.method import Method, Metrics, averaged, seeds
from regalloc_ml.training.network import Network, Tensor, entropy
from regalloc_ml.training.tasks import Models, Record, Trajectory, log_ratio


class PpoMethod(Method):
    def __init__(self, stage: Ppo, models: Models, corpus: Corpus) -> None:
        super().__init__(models, corpus)
        self.stage = stage
        self.networks = {
            decision: Network(models[decision], stage.weight_decay) for decision in stage.decisions
        }
        self.optimizers = {decision: network.adam for decision, network in self.networks.items()}
        self.descend = {
            decision: network.descent(functools.partial(self._loss, network))
            for decision, network in self.networks.items()
        }

    def run_round(self, random: np.random.Generator) -> Metrics:
        stage, corpus = self.stage, self.corpus
        members = [member for member in corpus.draw(stage.functions, random) for _ in range(stage.episodes)]
        task = Record(self.models, corpus.settings, stage.decisions, stage.samples, stage.priority_deviation)
        trajectories = corpus.map(task, members, seeds(random, len(members)))

        pairs = zip(trajectories, members, strict=True)
        costs = np.reshape(
            [log_ratio(each.score, member.score) for each, member in pairs], (-1, stage.episodes)
        )
        advantages = (costs.mean(axis=1, keepdims=True) - costs).ravel()
        advantages = (advantages / (advantages.std() + 1e-8)).astype(np.float32)
        metrics = {"cost": float(costs.mean()), "episodes": float(costs.size)}
        for decision in stage.decisions:
            metrics |= self._learn(decision, trajectories, advantages, random)
        return metrics

    def _learn(
        self, decision: str, trajectories: list[Trajectory], advantages: Floats, random: np.random.Generator
    ) -> Metrics:
        network, model = self.networks[decision], self.models[decision]
        records = as_records(b"".join(each.observations[decision] for each in trajectories), model.signature)
        if not len(records):
            return {}
        choices = preprocess(model.inputs, records, legal_mask(decision, records))
        given = np.concatenate([each.answers[decision] for each in trajectories])
        if decision != EVICT:
            given = (given - model.priority_offset) / model.priority_scale
        answers = given.astype(np.float32)
        advantages = np.repeat(advantages, [len(each.answers[decision]) for each in trajectories])
        before = self._likelihood(network, *choices, answers)[0].numpy()

        starts, steps = choices.starts(), []
        for _ in range(self.stage.epochs):
            for batch in np.array_split(
                random.permutation(len(answers)), min(self.stage.batches, len(answers))
            ):
                taken = (*choices.take(batch, starts), answers[batch], before[batch], advantages[batch])
                steps.append(self.descend[decision](*taken))
        self.models[decision] = network.freeze()
        return averaged(decision, steps)

    def _likelihood(
        self, network: Network, rows: Tensor, mask: Tensor, answers: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The log-probability of each answer, up to a constant, and the mean entropy."""
        if network.model.decision == EVICT:
            log_probabilities = network.log_probabilities(rows, mask)
            chosen = tf.gather(log_probabilities, tf.cast(answers, tf.int32), batch_dims=1)
            return chosen, tf.reduce_mean(entropy(log_probabilities))
        deviation = self.stage.priority_deviation
        spread = tf.constant(math.log(deviation * math.sqrt(math.tau * math.e)))
        return -0.5 * tf.square((answers - network.outputs(rows)) / deviation), spread

    def _loss(
        self,
        network: Network,
        rows: Tensor,
        mask: Tensor,
        answers: Tensor,
        before: Tensor,
        advantages: Tensor,
    ) -> dict[str, Tensor]:
        now, spread = self._likelihood(network, rows, mask, answers)
        # The bound is far outside the clip, and only keeps the exponential finite.
        ratio = tf.exp(tf.minimum(now - before, 10.0))
        clipped = tf.clip_by_value(ratio, 1 - self.stage.clip, 1 + self.stage.clip)
        gain = tf.reduce_mean(tf.minimum(ratio * advantages, clipped * advantages))
        return {
            "loss": -gain - self.stage.entropy * spread,
            "entropy": spread,
            "clipped_share": tf.reduce_mean(tf.cast(ratio != clipped, tf.float32)),
        }
