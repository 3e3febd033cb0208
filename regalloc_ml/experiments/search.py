"""Search one function's answers by hill climbing.

Greedy is chaotic: after one changed answer, the later questions are other ones, so a list of answers cannot be
improved piece by piece. A candidate is therefore a base policy plus *overrides*, each tied to an input register,
which keep their meaning when something else changes. A mutation adds, changes or drops a few, and its episode is
forked from the best one so far, just before the first question that it affects.
"""

import math
import random
from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from regalloc_ml.advisors.learned import LearnedEvictionAdvisor
from regalloc_ml.features.eviction import EvictionObserver
from regalloc_ml.features.priority import observe_priority
from regalloc_ml.features.specs import EVICT, LLVM_COLUMNS, PRIORITY
from regalloc_ml.greedy.advisors import PriorityAdvisor
from regalloc_ml.greedy.allocator import Allocator
from regalloc_ml.greedy.priority import default_priority
from regalloc_ml.greedy.spill.mergeable import MergeableSpills
from regalloc_ml.greedy.state import State
from regalloc_ml.liveness.ranges import STAGE_SPLIT, LiveInterval
from regalloc_ml.policy.plan import STEP, fingerprint
from regalloc_ml.rollout.episode import Agent
from regalloc_ml.scoring.models import price

# An override's key is the input register and one of these: its own priority, that of its pieces, that of either
# once deferred, or, from FIRST_EVICTION on, the column for its nth eviction question.
OWN, PIECES, DEFERRED, FIRST_EVICTION = range(4)
Key = tuple[int, int]

_CHECKPOINTS: Final = 8


class Candidate(NamedTuple):
    base: int
    overrides: dict[Key, int]


class _Question(NamedTuple):
    key: Key
    step: int
    # For an eviction, the legal columns.
    choices: list[int]
    answer: int


class _Priorities(PriorityAdvisor):
    def __init__(self, run: "_Run") -> None:
        self.run: _Run | None = run

    def priority(self, state: State, interval: LiveInterval) -> Any:
        assert self.run is not None
        return self.run.priority(interval)


class _Run:
    """An episode of one candidate, which notes its questions."""

    def __init__(
        self, agent: Agent, state: State, mergeable: MergeableSpills, eviction: LearnedEvictionAdvisor
    ) -> None:
        self.agent = agent
        self.state = state
        self.mergeable = mergeable
        self.eviction = eviction
        self.overrides: dict[Key, int] = {}
        self.questions: list[_Question] = []
        self.asked: dict[int, int] = {}
        # The input registers that an eviction question was about.
        self.contested: set[int] = set()
        self.observations: dict[str, list[bytes]] | None = None

    def fork(self, overrides: dict[Key, int]) -> "_Run":
        twin = _Run(self.agent, self.state.copy(), self.mergeable.copy(), self.eviction.copy())
        twin.overrides = overrides
        twin.questions, twin.asked, twin.contested = (
            self.questions.copy(),
            self.asked.copy(),
            self.contested.copy(),
        )
        return twin

    def advance(self, step: int | None = None) -> float:
        """Run up to a step, or else to the end, where it returns the score."""
        priorities = _Priorities(self)
        self.eviction.answer, self.eviction.listener = self._evict, self._note_eviction
        try:
            allocator = Allocator(self.state, self.mergeable, self.eviction, priorities)
            if step is None:
                return price(self.state.function, allocator.finish(), self.agent.settings.weights).score
            while self.state.steps < step and allocator.step():
                pass
            return math.nan
        finally:
            # Without these there is no reference cycle, and a rejected run is freed at once.
            priorities.run = self.eviction.answer = self.eviction.listener = None

    def priority(self, interval: LiveInterval) -> int:
        kind = (
            DEFERRED
            if interval.stage == STAGE_SPLIT
            else OWN
            if interval.register == interval.original
            else PIECES
        )
        key = (int(interval.original), kind)
        priority = self.overrides.get(key)
        if priority is None:
            runner = self.agent.priority
            priority = int(
                runner.priority(observe_priority(self.state, interval))
                if runner
                else default_priority(self.state, interval)
            )
        self.questions.append(_Question(key, self.state.steps, [], priority))
        if self.observations is not None:
            self.observations[PRIORITY].append(observe_priority(self.state, interval))
        return priority

    def _eviction_key(self) -> Key:
        original = int(self.state.intervals.all[self.state.current].original)
        return original, FIRST_EVICTION + self.asked.get(original, 0)

    def _evict(self, observation: bytes) -> int | None:
        column = self.overrides.get(self._eviction_key())
        if column is not None and column in self.eviction.observer.legal:
            return column
        return self.agent.eviction.choose(observation) if self.agent.eviction else None

    def _note_eviction(self, observation: bytes, column: int) -> None:
        key, observer = self._eviction_key(), self.eviction.observer
        self.asked[key[0]] = self.asked.get(key[0], 0) + 1
        self.questions.append(_Question(key, self.state.steps, list(observer.legal), column))
        self.contested.add(key[0])
        for register in observer.members(self.questions[-1].choices.index(column)):
            self.contested.add(self.state.intervals.all[register].original)
        if self.observations is not None:
            self.observations[EVICT].append(observation)


class Search:
    """`bases` are the agents to start from, the heuristic first."""

    def __init__(self, start: State, bases: Sequence[Agent], seed: str) -> None:
        self.start = start
        self.bases = bases
        self.random = random.Random(seed)
        self.episodes = 0
        self.best = Candidate(0, {})
        self._run = self._fresh(self.best)
        self.heuristic_score = self.score = self._run.advance()
        self.meets_decision = self._run.eviction.decisions > 0
        self._checkpoints: list[_Run] = []

    def _fresh(self, candidate: Candidate) -> _Run:
        agent = self.bases[candidate.base]
        agent.begin_function(self.start.function.name)
        run = _Run(
            agent,
            self.start.copy(),
            MergeableSpills(),
            LearnedEvictionAdvisor(EvictionObserver(LLVM_COLUMNS)),
        )
        run.overrides = candidate.overrides
        return run

    def consider(self, candidate: Candidate, first_changed_step: int = 0) -> None:
        """Spend an episode. An equal score is accepted too, which lets the search cross plateaus."""
        self.episodes += 1
        run = (
            self._checkpoint_before(first_changed_step).fork(candidate.overrides)
            if first_changed_step
            else None
        )
        run = run or self._fresh(candidate)
        score = run.advance()
        is_carried = sum(bool(question.choices) for question in run.questions) == run.eviction.decisions
        # The heuristic's choice can be masked, and then no channel could carry it.
        if score <= self.score and is_carried:
            self.best, self.score, self._run = candidate, score, run
            self._checkpoints = [
                saved for saved in self._checkpoints if saved.state.steps <= first_changed_step
            ]
            if not first_changed_step:
                self._checkpoints = []

    def _checkpoint_before(self, step: int) -> _Run:
        """A run of the best candidate that has not passed this step."""
        stride = self._run.state.steps // _CHECKPOINTS + 1
        if not self._checkpoints:
            self._checkpoints.append(self._fresh(self.best))
        while len(self._checkpoints) <= step // stride:
            later = self._checkpoints[-1].fork(self.best.overrides)
            later.advance(min(step, later.state.steps + stride))
            self._checkpoints.append(later)
        return next(saved for saved in reversed(self._checkpoints) if saved.state.steps <= step)

    def climb(self, episodes: int) -> None:
        while self.episodes < episodes:
            overrides = self.best.overrides.copy()
            changed = {self._mutate(overrides) for _ in range(self.random.choice((1, 1, 1, 2, 3)))}
            step = min(
                (question.step for question in self._run.questions if question.key in changed), default=0
            )
            self.consider(Candidate(self.best.base, overrides), step)

    def _mutate(self, overrides: dict[Key, int]) -> Key:
        choice, run = self.random, self._run
        if overrides and choice.random() < 0.05:
            key = choice.choice(list(overrides))
            del overrides[key]
            return key
        evictions = [question for question in run.questions if len(question.choices) > 1]
        if evictions and choice.random() < 0.5:
            question = self._draw(evictions)
            overrides[question.key] = choice.choice(
                [column for column in question.choices if column != question.answer]
            )
            return question.key
        priorities = [question for question in run.questions if not question.choices]
        contested = [question for question in priorities if question.key[0] in run.contested]
        key = self._draw(contested if contested and choice.random() < 0.8 else priorities).key
        # Move it next to another range of the same round, which suits any scale of priorities.
        peers = [
            question.answer
            for question in priorities
            if (question.key[1] == DEFERRED) == (key[1] == DEFERRED)
        ]
        target = choice.choice((max(peers), min(peers), choice.choice(peers), choice.choice(peers)))
        overrides[key] = min(max(target + choice.choice((-1, 1)), 0), 2**32 - 1)
        return key

    def _draw(self, questions: list[_Question]) -> _Question:
        """The hotter of two, mostly: a hot register has more to gain, but a cold one may be in its way."""
        first, second = self.random.choice(questions), self.random.choice(questions)
        return max(first, second, key=self._heat)

    def _heat(self, question: _Question) -> float:
        intervals = self.start.intervals
        if question.key[0] >= len(intervals.all) or not intervals.all[question.key[0]].is_spillable():
            return 0.0
        interval = intervals.all[question.key[0]]
        return interval.weight * float(intervals.size(interval))

    def steps(self) -> dict[str, bytes]:
        """The best candidate's answers as a channel can carry them, with the priorities as ranks."""
        run = self._fresh(self.best)
        observations: dict[str, list[bytes]] = {EVICT: [], PRIORITY: []}
        run.observations = observations
        run.advance()
        priorities = [question.answer for question in run.questions if not question.choices]
        ranks = {priority: rank for rank, priority in enumerate(sorted(set(priorities)))}
        answers = {
            EVICT: [question.answer for question in run.questions if question.choices],
            PRIORITY: [ranks[priority] for priority in priorities],
        }
        return {
            kind: b"".join(map(STEP.pack, map(fingerprint, observations[kind]), answers[kind]))
            for kind in answers
        }
