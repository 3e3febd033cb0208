"""One allocation of one function, from start to score."""

import functools
import time
from collections.abc import Callable
from typing import NamedTuple

from regalloc_ml.decisions.advisors import LearnedEvictionAdvisor, LearnedPriorityAdvisor
from regalloc_ml.episode.settings import Settings
from regalloc_ml.features.column import ExtraObserver
from regalloc_ml.features.eviction import EvictionObserver
from regalloc_ml.features.specs import EVICT, PRIORITY
from regalloc_ml.greedy.allocator import Allocator, prepare
from regalloc_ml.greedy.spill.mergeable import MergeableSpills
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.function import Function
from regalloc_ml.policy.policy import Policy
from regalloc_ml.scoring.models import price
from regalloc_ml.scoring.score import Counts, count_instructions

# Hears each decision as it is carried out: `EVICT` or `PRIORITY`, the observation and the answer.
Listener = Callable[[str, bytes, float], None]


class Outcome(NamedTuple):
    score: float
    counts: Counts
    # Eviction observations.
    decisions: int
    # CPU time, including the weights and the score.
    seconds: float
    code: Code
    # What the score is the sum of, in the order of the weights' `part_names`.
    parts: tuple[float, ...]


class Agent:
    """A policy made ready to run. It serves any number of episodes in one process."""

    def __init__(self, policy: Policy | None = None, settings: Settings | None = None) -> None:
        self.policy = policy or Policy()
        # Observations follow these, which may have more features than were asked for.
        self.settings = (settings or Settings()).for_policy(self.policy)
        self.eviction = self.policy.eviction_runner(self.settings.signature(EVICT))
        self.priority = self.policy.priority_runner(self.settings.signature(PRIORITY))

    def begin_function(self, name: str) -> None:
        for runner in (self.eviction, self.priority):
            if runner is not None:
                runner.begin_function(name)


def _extras(settings: Settings, decision: str) -> ExtraObserver | None:
    if not settings.extras:
        return None
    return ExtraObserver([extra.compute for extra in settings.extras if decision in extra.decisions])


class Position:
    """An allocator between two steps, with its advisors."""

    def __init__(
        self,
        state: State,
        mergeable: MergeableSpills,
        eviction: LearnedEvictionAdvisor,
        priority: LearnedPriorityAdvisor,
    ) -> None:
        self.allocator = Allocator(state, mergeable, eviction, priority)
        self.eviction = eviction
        self.priority = priority

    @staticmethod
    def at_start(state: State, settings: Settings) -> "Position":
        eviction = LearnedEvictionAdvisor(EvictionObserver(settings.columns), _extras(settings, EVICT))
        priority = LearnedPriorityAdvisor(_extras(settings, PRIORITY))
        return Position(state, MergeableSpills(), eviction, priority)

    def copy(self) -> "Position":
        allocator = self.allocator
        return Position(
            allocator.state.copy(), allocator.mergeable.copy(), self.eviction.copy(), self.priority.copy()
        )

    def listen(self, listener: Listener | None) -> None:
        self.eviction.listener = listener and functools.partial(listener, EVICT)
        self.priority.listener = listener and functools.partial(listener, PRIORITY)

    def finish(self, settings: Settings, started: float) -> Outcome:
        code = self.allocator.finish()
        function = self.allocator.state.function
        counts = count_instructions(function, code)
        score, parts = price(function, code, settings.weights, counts)
        return Outcome(score, counts, self.eviction.decisions, time.process_time() - started, code, parts)


def run_episode(
    function: Function | State, agent: Agent | Policy | None = None, listener: Listener | None = None
) -> Outcome:
    """Allocate and score a function; under the heuristic if there is no agent.

    For many episodes of one function, pass the state that `prepare` made of it, which is left unchanged.
    """
    if not isinstance(agent, Agent):
        agent = Agent(agent)
    started = time.process_time()
    state = function.copy() if isinstance(function, State) else prepare(function, agent.settings.options)
    position = Position.at_start(state, agent.settings)
    agent.begin_function(state.function.name)
    if agent.eviction is not None:
        position.eviction.answer = agent.eviction.choose
    if agent.priority is not None:
        position.priority.answer = agent.priority.priority
    position.listen(listener)
    return position.finish(agent.settings, started)
