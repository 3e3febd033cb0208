"""Evolution strategies: move the weights towards the perturbations that lowered the score.

Each perturbation runs on a function of its own. For the same number of episodes, that gives far more
directions than running a few perturbations on the whole corpus.
"""

from typing import Final

import numpy as np

from regalloc_ml.training.config import Evolution
from regalloc_ml.training.corpus import Corpus
from regalloc_ml.training.framework import keras, tf
from regalloc_ml.training.methods.method import Method, Metrics, seeds
from regalloc_ml.training.network import adam
from regalloc_ml.training.tasks import Models, Perturb, direction, flatten, log_ratio, unflatten

# A few functions swing by tens of percent, and would decide the step alone.
_LARGEST_DIFFERENCE: Final = 0.1


class EvolutionMethod(Method[Evolution]):
    def __init__(self, stage: Evolution, models: Models, corpus: Corpus) -> None:
        super().__init__(stage, models, corpus)
        self.weights = keras.Variable(flatten(models, stage.decisions))
        self.adam = self.optimizers["weights"] = adam([self.weights], stage.weight_decay)

    def run_round(self, random: np.random.Generator) -> Metrics:
        stage, corpus = self.stage, self.corpus
        anywhere = round(stage.perturbations * stage.any_function_share)
        members = corpus.draw(stage.perturbations - anywhere, random, kinds=stage.decisions)
        members += corpus.draw(anywhere, random, deciding=False)
        drawn = seeds(random, len(members))
        results = corpus.map(
            Perturb(self.models, corpus.settings, stage.decisions, stage.deviation), members, drawn
        )

        differences = np.clip(
            [log_ratio(*pair) for pair in results], -_LARGEST_DIFFERENCE, _LARGEST_DIFFERENCE
        )
        gradient = np.zeros(self.weights.shape)
        for seed, difference in zip(drawn, differences, strict=True):
            gradient += difference * direction(seed, len(gradient))
        self.adam.apply(
            [tf.constant(gradient / (2 * stage.deviation * len(drawn)), tf.float32)], [self.weights]
        )
        self.models |= unflatten(self.models, stage.decisions, self.weights.numpy())
        costs = [
            log_ratio(score, one.score) for pair, one in zip(results, members, strict=True) for score in pair
        ]
        return {"cost": float(np.mean(costs)), "episodes": len(costs), "spread": float(differences.std())}
