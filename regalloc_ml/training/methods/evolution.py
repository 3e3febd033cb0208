"""Evolution strategies: move the weights towards the perturbations that lowered the score.

Each perturbation runs on a function of its own. For the same number of episodes, that gives far more
directions than running a few perturbations on the whole corpus.

A rule's weights are its numbers. With `Evolution.mutations`, each round first tries to change its form as well.
"""

from typing import Final

import numpy as np

from regalloc_ml.episode.settings import Settings
from regalloc_ml.policy.rule.model import RuleModel
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.training.config import Custom, Evolution, Stage, Training, loaded
from regalloc_ml.training.corpus import Corpus
from regalloc_ml.training.framework import keras, tf
from regalloc_ml.training.methods.method import GradientMethod, Method, Metrics, seeds
from regalloc_ml.training.methods.mutation import mutated
from regalloc_ml.training.network import adam
from regalloc_ml.training.tasks import Models, Perturb, direction, flatten, log_ratio, unflatten

# A few functions swing by tens of percent, and would decide the step alone.
_LARGEST_DIFFERENCE: Final = 0.1


def with_new_rules(models: Models, stage: Stage, settings: Settings) -> Models:
    """A stage that mutates starts from the rule 0 for each of its kinds that has no model."""
    new = [name for name in stage.decisions if name not in models and _mutates(stage)]
    return {**models, **{name: RuleModel(name, settings.signature(name), 0.0) for name in new}}


def check_rules(training: Training, models: Models, first_stage: int) -> None:
    """Refuse now a stage that could not train the model that it will meet."""
    is_rule = {name: isinstance(model, RuleModel) for name, model in models.items()}
    without_weights = {name for name, model in models.items() if not model.weights}
    for number, stage in enumerate(training.stages[first_stage:], first_stage + 1):
        for name in stage.decisions:
            if is_rule.setdefault(name, _mutates(stage)) and _needs_gradient(stage):
                raise RegallocError(
                    f"stage {number} cannot train the rule for {name}, which has no gradient; use Evolution, "
                    "or distil the rule into a network with Cloning.teacher"
                )
            if _mutates(stage) and not is_rule[name]:
                raise RegallocError(
                    f"Evolution.mutations changes rules, but in stage {number} {name} has a network"
                )
        if _mutates(stage):
            without_weights -= set(stage.decisions)
        elif isinstance(stage, Evolution) and without_weights.issuperset(stage.decisions):
            raise RegallocError(
                f"stage {number} has no number to tune in the rule for {' or '.join(stage.decisions)}; "
                "write one, as in `1.0 * x`, or bind Evolution.mutations"
            )


def _needs_gradient(stage: Stage) -> bool:
    if isinstance(stage, Custom):
        return issubclass(loaded(stage.method), GradientMethod)
    return not isinstance(stage, Evolution)


def _mutates(stage: Stage) -> bool:
    return isinstance(stage, Evolution) and bool(stage.mutations)


class EvolutionMethod(Method[Evolution]):
    def __init__(self, stage: Evolution, models: Models, corpus: Corpus) -> None:
        super().__init__(stage, models, corpus)
        self._restart_optimizer()

    def _restart_optimizer(self) -> None:
        self.weights = keras.Variable(flatten(self.models, self.stage.decisions))
        self.adam = self.optimizers["weights"] = adam([self.weights], self.stage.weight_decay)

    def _mutate(self, count: int, random: np.random.Generator) -> None:
        stage, rate = self.stage, float(self.adam.learning_rate.numpy())
        for name in stage.decisions:
            rule = mutated(self.models, name, self.corpus, count, stage.perturbations, random)
            if rule is not self.models[name]:
                self.models[name] = rule
                self._restart_optimizer()
                self.set_rate(rate)

    def run_round(self, random: np.random.Generator) -> Metrics:
        stage, corpus = self.stage, self.corpus
        if stage.mutations:
            self._mutate(stage.mutations, random)
        # A rule rounds its numbers, and a resumed run has only those.
        self.weights.assign(flatten(self.models, stage.decisions))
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
