"""What workers do for the training methods. A task travels once a round, and carries that round's weights."""

import dataclasses
import functools
import io
import math
import random
from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

import numpy as np

from regalloc_ml.cost.heat import heat_of
from regalloc_ml.cost.score import ScoreWeights
from regalloc_ml.decisions.answers import Mask
from regalloc_ml.decisions.asker import Listener
from regalloc_ml.decisions.registry import REFINING
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.decisions.turns import STOP
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.allocator import Allocator
from regalloc_ml.episode.episode import Episode
from regalloc_ml.episode.forks import ForkedEpisode, Forker
from regalloc_ml.episode.outcome import Outcome
from regalloc_ml.episode.settings import Settings
from regalloc_ml.episode.work import Resident
from regalloc_ml.features.tensor_spec import narrowing
from regalloc_ml.policy.network.arrays import Floats
from regalloc_ml.policy.network.rows import RowNetwork
from regalloc_ml.policy.policy import FrozenPolicy, Policy
from regalloc_ml.policy.sampled import Sampling
from regalloc_ml.support.errors import RegallocError

Models = Mapping[str, RowNetwork]

# As in MLGO's reward, this keeps a score of zero from dividing.
_SCORE_FLOOR: Final = 0.01
# One answer can double a small function's score, and would drown a batch.
_LARGEST_COST: Final = 0.2
# In training, a network stops refining only once no turn seems worth a quarter of its price, and then not at once.
_HOPELESS: Final = math.log(0.25)
_GIVES_UP: Final = 0.3
_LLVM_WEIGHTS: Final = ScoreWeights()


def log_ratio(score: float, baseline: float) -> float:
    """The cost that every method lowers. Its mean is the logarithm of the geometric mean."""
    return math.log((score + _SCORE_FLOOR) / (baseline + _SCORE_FLOOR))


@dataclasses.dataclass
class Task:
    models: Models
    settings: Settings
    decisions: Sequence[str] = ()
    score_share: float = dataclasses.field(default=0.0, kw_only=True)

    @functools.cached_property
    def agent(self) -> Agent:
        """Made in the worker, because runners cannot be pickled."""
        return self._agent_of(_policy(self.models))

    def _agent_of(self, policy: Policy) -> Agent:
        agent = Agent(policy, self.settings)
        # A run looks at its start and its teachers once, and a network that is still learning may give anything.
        agent.watches_priorities = False
        return agent

    def start(self, resident: Resident, agent: Agent, listener: Listener | None = None) -> Episode:
        return Episode(
            resident.prepared(self.settings.options), agent, (), listener=listener, heard=self.decisions
        )

    def score(self, outcome: Outcome) -> float:
        """A geometric blend, so that its logarithm is the same blend of the two measures' logarithms."""
        if not self.score_share:
            return outcome.score
        llvm_score = _LLVM_WEIGHTS.of_counts(outcome.counts).score
        return outcome.score * math.exp(self.score_share * log_ratio(llvm_score, outcome.score))


def _policy(models: Models) -> Policy:
    return FrozenPolicy("in training", list(models.values())) if models else Policy()


def networks_of(policy: Policy) -> dict[str, RowNetwork]:
    """Only this kind of model can be trained."""
    networks = {name: model for name, model in policy.models.items() if isinstance(model, RowNetwork)}
    if others := policy.models.keys() - networks.keys():
        raise RegallocError(
            f"the {min(others)} model of the policy {policy.name} is from elsewhere; distil it with Cloning.teacher"
        )
    return networks


class Score(Task):
    def __call__(self, resident: Resident, argument: None) -> float:
        return self.score(self.start(resident, self.agent).finish())


@dataclasses.dataclass
class Baseline(Task):
    """The score, the heat if it is wanted, and the number of decisions of each of these kinds that it meets.

    It leaves nothing decoded in the worker: most functions of a corpus are never drawn.
    """

    wants_heat: bool = False

    def __call__(self, resident: Resident, argument: None) -> tuple[float, float, dict[str, int]]:
        # Refining is set up, and so asks its questions, only where somebody answers or listens.
        heard = set(REFINING).intersection(self.decisions)
        function = resident.stored.decode()
        episode = Episode(function, self.agent, (), listener=lambda *_: None, heard=heard)
        outcome = episode.finish()
        counts = {name: count for name in self.decisions if (count := episode.asked(name))}
        return self.score(outcome), heat_of(function, outcome.code) if self.wants_heat else 0.0, counts


class Trajectory(NamedTuple):
    """An episode's decisions of each kind: their observations end to end, and their answers."""

    score: float
    observations: dict[str, bytes]
    answers: dict[str, list[float]]


@dataclasses.dataclass
class Record(Task):
    """One episode with its decisions of these kinds. With a seed, it samples their answers.

    Of more than `samples` decisions, that many are kept, evenly spread.
    """

    samples: int | None = None
    deviation: float = 0.0

    def __call__(self, resident: Resident, seed: int | None) -> Trajectory:
        heard: dict[str, list[tuple[bytes, float]]] = {decision: [] for decision in self.decisions}

        def listen(decision: str, observation: bytes, answer: float) -> None:
            heard[decision].append((observation, answer))

        trajectory = Trajectory(self.score(self._episode(resident, seed, listen).finish()), {}, {})
        for decision, pairs in heard.items():
            if self.samples and len(pairs) > self.samples:
                first = (seed or 0) % len(pairs)
                pairs = [pairs[(first + at * len(pairs)) // self.samples] for at in range(self.samples)]
            trajectory.observations[decision] = b"".join(observation for observation, _ in pairs)
            trajectory.answers[decision] = [answer for _, answer in pairs]
        return trajectory

    def _episode(self, resident: Resident, seed: int | None, listener: Listener) -> Episode:
        agent = self.agent if seed is None else self._sampling(Sampling(seed, deviation=self.deviation))
        return self.start(resident, agent, listener)

    def _sampling(self, sampling: Sampling) -> Agent:
        return self.agent.with_runners(
            {name: sampling.around(self.models[name], self.agent.runners[name]) for name in self.decisions}
        )


@dataclasses.dataclass
class Teach(Record):
    """An episode of any policy, as one with the settings' features would have seen it."""

    teacher: Allocator = dataclasses.field(default_factory=Allocator)

    @functools.cached_property
    def _teacher_agent(self) -> Agent:
        return self._agent_of(self.teacher.policy)

    def _episode(self, resident: Resident, seed: int | None, listener: Listener) -> Episode:
        start, layouts = resident.prepared(self.settings.options), self.agent.layouts
        policy, rules = self.teacher.teach(start, self.settings, layouts.keys())
        agent = self._teacher_agent if policy is self.teacher.policy else self._agent_of(policy)
        narrow = {name: narrowing(agent.layouts[name].signature, layouts[name].signature) for name in layouts}

        def listen(decision: str, observation: bytes, answer: float) -> None:
            # A rule may name a way that comes to the same as the first legal one.
            if isinstance(mask := layouts[decision].domain, Mask) and not mask.allows(
                observation, int(answer)
            ):
                answer = mask.legal_columns(observation)[0]
            listener(decision, narrow[decision](observation), answer)

        return Episode(start, agent, (), advisors=rules, listener=listen, heard=self.decisions)


class _Persistent(Runner):
    """Draws turns from a model's softmax, and goes on past its stop, so that it also learns where that is too early."""

    def __init__(self, runner: Runner, seed: int) -> None:
        self._runner, self._random = runner, random.Random(seed)

    def choose(self, observation: bytes) -> int:
        stop, *turns = self._runner.outputs(observation)
        best = max(turns)
        if not math.isfinite(best) or (best - stop < _HOPELESS and self._random.random() < _GIVES_UP):
            return STOP
        return 1 + self._random.choices(range(len(turns)), [math.exp(logit - best) for logit in turns])[0]


class Turns(NamedTuple):
    """Each turn is its column, the share of the cost that it saved, and its steps."""

    score: float
    observations: bytes
    turns: list[tuple[float, ...]]


@dataclasses.dataclass
class TakeTurns(Task):
    """One episode, with at most `samples` of its turns of one kind of refining."""

    samples: int = 1

    def __call__(self, resident: Resident, seed: int) -> Turns:
        (decision,) = self.decisions
        heard: list[tuple[bytes, float]] = []
        agent = self.agent.with_runners({decision: _Persistent(self.agent.runners[decision], seed)})
        episode = self.start(
            resident, agent, lambda _, observation, column: heard.append((observation, column))
        )
        score, turns = self.score(episode.finish()), episode.greedy.advisors.by_kind[decision].turns
        kept = random.Random(seed).sample(range(len(turns)), min(len(turns), self.samples))
        return Turns(
            score, b"".join(heard[at][0] for at in kept), [(heard[at][1], *turns[at]) for at in kept]
        )


def flatten(models: Models, decisions: Sequence[str]) -> Floats:
    """All weights of these decisions' networks."""
    return np.frombuffer(b"".join(models[decision].weights for decision in decisions), np.float32)


def unflatten(models: Models, decisions: Sequence[str], weights: Floats) -> dict[str, RowNetwork]:
    """These decisions' models, with other weights."""
    take = io.BytesIO(weights.astype(np.float32).tobytes()).read
    return {name: models[name].with_weights(take(len(models[name].weights))) for name in decisions}


def direction(seed: int, size: int) -> Floats:
    """Only the seed of a perturbation travels; both ends make the same noise from it."""
    return np.random.default_rng(seed).standard_normal(size, np.float32)


@dataclasses.dataclass
class Perturb(Task):
    """The scores with the weights moved along a seed's direction, and against it."""

    deviation: float = 0.0

    def __call__(self, resident: Resident, seed: int) -> tuple[float, float]:
        weights = flatten(self.models, self.decisions)
        step = self.deviation * direction(seed, len(weights))
        return self._score(resident, weights + step), self._score(resident, weights - step)

    def _score(self, resident: Resident, weights: Floats) -> float:
        agent = self._agent_of(_policy(unflatten(self.models, self.decisions, weights)))
        return self.score(self.start(resident, self.agent.with_runners(agent.runners)).finish())


def relative_costs(costs: Sequence[float], decisions: int, samples: int) -> Floats:
    """What a network learns of a forked decision's costs: each one's `log_ratio` to the first, the policy's own.

    A sample stands for all decisions of its function. The root keeps the largest from dominating.
    """
    ratios = np.array([log_ratio(cost, costs[0]) for cost in costs], np.float32)
    scaled: Floats = np.clip(ratios, -_LARGEST_COST, _LARGEST_COST) * (decisions / samples) ** 0.5
    return scaled


@dataclasses.dataclass
class Fork(Task):
    """At `samples` decisions of one kind, give other legal answers and let the policy finish each episode."""

    samples: int = 1
    answers: int | None = None

    def __call__(self, resident: Resident, seed: int) -> ForkedEpisode:
        start, (decision,) = resident.prepared(self.settings.options), self.decisions
        forker = Forker(start, self.agent, self.samples, self.answers, price=self.score)
        return forker.run(decision, np.random.default_rng(seed))
