"""What workers do for the training methods. A task travels once a round, and carries that round's weights."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

import numpy as np

from regalloc_ml.decisions.asker import Listener
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.episode import Episode, Outcome, run_episode
from regalloc_ml.episode.settings import Settings
from regalloc_ml.network.model import Layer, Model
from regalloc_ml.policy.policy import FrozenPolicy, Policy
from regalloc_ml.policy.seeded import SamplingRunner
from regalloc_ml.training.inputs import Floats
from regalloc_ml.workers.interface import Resident

Models = Mapping[str, Model]

# As in MLGO's reward, this keeps a score of zero from dividing.
_SCORE_FLOOR: Final = 0.01


def log_ratio(score: float, baseline: float) -> float:
    """The cost that every method lowers. Its mean is the logarithm of the geometric mean."""
    return math.log((score + _SCORE_FLOOR) / (baseline + _SCORE_FLOOR))


class _Task:
    def __init__(self, models: Models, settings: Settings) -> None:
        self.models = dict(models)
        self.settings = settings

    @functools.cached_property
    def agent(self) -> Agent:
        """Made in the worker, because runners cannot be pickled."""
        return Agent(_policy(self.models), self.settings)

    def run(self, resident: Resident, agent: Agent, listener: Listener | None = None) -> Outcome:
        return run_episode(resident.prepared(self.settings.options), agent, listener)


def _policy(models: Models) -> Policy:
    return FrozenPolicy("in training", list(models.values())) if models else Policy()


class Score(_Task):
    """The score and the number of eviction decisions."""

    def __call__(self, resident: Resident, argument: None) -> tuple[float, int]:
        outcome = self.run(resident, self.agent)
        return outcome.score, outcome.decisions


class Baseline(_Task):
    """As `Score`, but it leaves nothing decoded in the worker: most functions of a corpus are never drawn."""

    def __call__(self, resident: Resident, argument: None) -> tuple[float, int]:
        outcome = run_episode(resident.stored.decode(), self.agent)
        return outcome.score, outcome.decisions


class Trajectory(NamedTuple):
    """An episode's decisions of each kind: their observations end to end, and their answers."""

    score: float
    observations: dict[str, bytes]
    answers: dict[str, list[float]]


class Record(_Task):
    """One episode with its decisions of these kinds. With a seed, it samples their answers.

    Of more than `samples` decisions, that many are kept, evenly spread.
    """

    def __init__(
        self,
        models: Models,
        settings: Settings,
        decisions: Sequence[str],
        samples: int | None = None,
        priority_deviation: float = 0.0,
    ) -> None:
        super().__init__(models, settings)
        self.decisions = decisions
        self.samples = samples
        self.priority_deviation = priority_deviation

    def __call__(self, resident: Resident, seed: int | None) -> Trajectory:
        heard: dict[str, list[tuple[bytes, float]]] = {decision: [] for decision in self.decisions}

        def listen(decision: str, observation: bytes, answer: float) -> None:
            if decision in heard:
                heard[decision].append((observation, answer))

        score = self.run(resident, self.agent if seed is None else self._sampling(seed), listen).score
        trajectory = Trajectory(score, {}, {})
        for decision, pairs in heard.items():
            if self.samples and len(pairs) > self.samples:
                first = (seed or 0) % len(pairs)
                pairs = [pairs[(first + at * len(pairs)) // self.samples] for at in range(self.samples)]
            trajectory.observations[decision] = b"".join(observation for observation, _ in pairs)
            trajectory.answers[decision] = [answer for _, answer in pairs]
        return trajectory

    def _sampling(self, seed: int) -> Agent:
        runners = {}
        for decision in self.decisions:
            spread = (
                1.0 if decision == EVICT else self.priority_deviation * self.models[decision].priority_scale
            )
            runners[decision] = SamplingRunner(decision, self.agent.runners[decision], seed, spread)
        return self.agent.with_runners(runners)


def flatten(models: Models, decisions: Sequence[str]) -> Floats:
    """All weights of these decisions' networks."""
    parts = (part for decision in decisions for layer in models[decision].layers for part in layer)
    return np.frombuffer(b"".join(parts), np.float32)


def unflatten(models: Models, decisions: Sequence[str], weights: Floats) -> dict[str, Model]:
    """These decisions' models, with other weights."""
    raw, start, changed = weights.astype(np.float32).tobytes(), 0, {}
    for decision in decisions:
        layers = []
        for kernel, bias in models[decision].layers:
            middle, end = start + len(kernel), start + len(kernel) + len(bias)
            layers.append(Layer(raw[start:middle], raw[middle:end]))
            start = end
        changed[decision] = models[decision]._replace(layers=tuple(layers))
    return changed


def direction(seed: int, size: int) -> Floats:
    """Only the seed of a perturbation travels; both ends make the same noise from it."""
    return np.random.default_rng(seed).standard_normal(size, np.float32)


class Perturb(_Task):
    """The scores with the weights moved along a seed's direction, and against it."""

    def __init__(
        self, models: Models, settings: Settings, decisions: Sequence[str], deviation: float
    ) -> None:
        super().__init__(models, settings)
        self.decisions = decisions
        self.deviation = deviation

    def __call__(self, resident: Resident, seed: int) -> tuple[float, float]:
        weights = flatten(self.models, self.decisions)
        step = self.deviation * direction(seed, len(weights))
        return self._score(resident, weights + step), self._score(resident, weights - step)

    def _score(self, resident: Resident, weights: Floats) -> float:
        agent = Agent(_policy(unflatten(self.models, self.decisions, weights)), self.settings)
        return self.run(resident, self.agent.with_runners(agent.runners)).score


class Branches(NamedTuple):
    """Sampled eviction decisions of one episode, and what each answer to them would have cost."""

    score: float
    decisions: int
    observations: bytes
    # For each sampled decision and column, relative to the policy's own answer. NaN where it was not tried.
    costs: Floats


class Fork(_Task):
    """At `samples` eviction decisions, give other legal answers and let the policy finish each episode."""

    def __init__(self, models: Models, settings: Settings, samples: int, answers: int | None) -> None:
        super().__init__(models, settings)
        self.samples = samples
        self.answers = answers

    def __call__(self, resident: Resident, seed: int) -> Branches:
        random = np.random.default_rng(seed)
        own = self.run(resident, self.agent)
        ordinals = np.sort(random.permutation(own.decisions)[: self.samples]).tolist()
        costs = np.full((len(ordinals), self.settings.columns), np.nan, np.float32)
        observations = []
        episode = Episode(resident.prepared(self.settings.options), self.agent)
        for row, ordinal in zip(costs, ordinals, strict=True):
            assert episode.decision is not None
            if ordinal > episode.decision.ordinal:
                episode.answer(skip=ordinal - episode.decision.ordinal - 1)
            observations.append(episode.decision.observation)
            chosen, *others = self._columns(episode.decision.observation, random)
            row[chosen] = 0.0
            for column in others:
                row[column] = log_ratio(episode.fork().finish(column).score, own.score)
        return Branches(own.score, own.decisions, b"".join(observations), costs)

    def _columns(self, observation: bytes, random: np.random.Generator) -> list[int]:
        """The policy's answer, then the other legal ones, drawn from its softmax without replacement."""
        logits = np.array(self.agent.runners[EVICT].outputs(observation))
        keys = logits + random.gumbel(size=len(logits))
        keys[np.argmax(logits)] = np.inf
        columns: list[int] = np.argsort(-keys)[: np.count_nonzero(logits > -np.inf)].tolist()
        return columns[: self.answers]
