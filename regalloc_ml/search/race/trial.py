"""One episode of a search, which later ones are forked from."""

import functools
from typing import Final

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.evict.observer import EvictionObserver
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.episode import Episode
from regalloc_ml.features.tensor_spec import LLVM_COLUMNS
from regalloc_ml.greedy.state import State
from regalloc_ml.plan.entry import STEP
from regalloc_ml.policy.replay import fingerprint
from regalloc_ml.search.race.findings import Findings
from regalloc_ml.search.race.steered import SteeredEvictionAdvisor, SteeredPriorityAdvisor, Steering

CHECKPOINTS: Final = 5


def _steered_episode(start: State, agent: Agent, steering: Steering) -> Episode:
    advisors = {
        EVICT: SteeredEvictionAdvisor(steering, EvictionObserver(LLVM_COLUMNS), agent.runners[EVICT]),
        PRIORITY: SteeredPriorityAdvisor(steering, agent.runners.get(PRIORITY)),
    }
    return Episode(start, agent, (), advisors=advisors)


def _advisors(episode: Episode) -> tuple[SteeredEvictionAdvisor, SteeredPriorityAdvisor]:
    by_kind = episode.greedy.advisors.by_kind
    return by_kind[EVICT], by_kind[PRIORITY]


def _fork(episode: Episode, steering: Steering) -> Episode:
    fork = episode.fork()
    for advisor in _advisors(fork):
        advisor.steer(steering)
    return fork


class Trial:
    """`agent` has the models that a steering may refer to, and the cost model."""

    def __init__(
        self, start: State, agent: Agent, steering: Steering, episode: Episode | None = None
    ) -> None:
        self.start = start
        self.agent = agent
        self.steering = steering
        self._episode = episode or _steered_episode(start, agent, steering)
        self._state = self._episode.greedy.state
        self.outcome = self._episode.finish()
        # The race sets it to infinity if the checker refuses the allocation.
        self.score = self.outcome.score
        self._checkpoints: list[Episode] = []

    @functools.cached_property
    def findings(self) -> Findings:
        return Findings(self._state, *_advisors(self._episode), self.agent.settings.weights)

    def vary(self, steering: Steering, first_changed_step: int) -> "Trial":
        """Run another steering, whose answers before that step are this one's."""
        stride = self._state.steps // CHECKPOINTS + 1
        shared, saved = first_changed_step // stride, self._checkpoints
        if not shared:
            return Trial(self.start, self.agent, steering)
        while len(saved) < shared:
            own = self.steering
            saved.append(_fork(saved[-1], own) if saved else _steered_episode(self.start, self.agent, own))
            saved[-1].run_to(len(saved) * stride)
        # An inherited checkpoint was placed by the stride of the trial that made it.
        usable = [episode for episode in saved if episode.greedy.state.steps <= first_changed_step]
        trial = Trial(self.start, self.agent, steering, _fork(usable[-1], steering) if usable else None)
        trial._checkpoints = usable
        return trial

    def steps(self) -> dict[str, bytes]:
        """The answers as a channel can carry them, with the priorities as ranks."""
        episode = _steered_episode(self.start, self.agent, self.steering)
        eviction, priority = _advisors(episode)
        observations: list[bytes] = []
        eviction.observes, priority.observations = True, observations
        episode.finish()
        ranks = {answer: rank for rank, answer in enumerate(sorted(set(priority.answers)))}
        exchanges = {
            EVICT: [(each.observation, each.columns[each.chosen]) for each in eviction.questions],
            PRIORITY: [
                (seen, ranks[answer]) for seen, answer in zip(observations, priority.answers, strict=True)
            ],
        }
        return {
            kind: b"".join(STEP.pack(fingerprint(seen), answer) for seen, answer in own)
            for kind, own in exchanges.items()
        }
