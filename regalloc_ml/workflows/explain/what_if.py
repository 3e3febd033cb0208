"""What each other answer to an eviction decision would have scored, with the policy deciding the rest."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, Final

from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.episode import Episode
from regalloc_ml.greedy.state import State
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.progress import track
from regalloc_ml.workflows.explain.history import Eviction, History
from regalloc_ml.workflows.explain.ranges import burden

# An episode's time grows with its rows and decisions. The default budget is so many in all: a few seconds.
_DEFAULT_WORK: Final = 1_500_000
_EVICTION_WORK: Final = 3


def default_budget(start: State, history: History) -> int:
    work = start.function.row_count + len(history.priorities) + _EVICTION_WORK * len(history.evictions)
    return max(_DEFAULT_WORK // work, 1)


def choose_decisions(history: History, budget: int, first: Sequence[int]) -> list[Eviction]:
    """Those in `first`, whatever they take; then those that led to the most spill code, while episodes are left."""
    blame = [0.0] * len(history.evictions)
    for added in history.added:
        for ordinal in added.event.decisions():
            blame[ordinal] += burden([added])
    chosen = []
    for decision in sorted(
        history.evictions, key=lambda each: (each.ordinal not in first, -blame[each.ordinal])
    ):
        if budget <= 0 and decision.ordinal not in first:
            break
        if decision.candidates:
            chosen.append(decision)
            budget -= sum(each.physical != decision.physical for each in decision.candidates)
    return sorted(chosen, key=lambda each: each.ordinal)


class _Replay:
    """Gives the recorded answers, so that even a policy that draws at random retraces its steps.

    The policy's own runner hears each question too, which keeps a plan at its place.
    """

    def __init__(self, runner: Any, method: str, answers: Iterable[Any]) -> None:
        self.runner = runner
        self._method = method
        self._answers = iter(answers)

    def begin_function(self, name: str) -> None:
        self.runner.begin_function(name)

    def choose(self, observation: bytes) -> Any:
        getattr(self.runner, self._method)(observation)
        return next(self._answers)

    priority = choose


def try_other_answers(
    start: State, history: History, decisions: list[Eviction], progress: str | None
) -> None:
    """Fill in the scores of these decisions' candidates."""
    if not decisions:
        return
    own = history.agent
    asked = [each.answer for each in history.evictions if each.observation is not None]
    retracing = _with_runners(
        own,
        own.eviction and _Replay(own.eviction, "choose", asked),
        own.priority and _Replay(own.priority, "priority", (each.answer for each in history.priorities)),
    )
    episode = Episode(start, retracing)
    for decision in track(decisions, progress):
        while episode.decision is not None and episode.decision.ordinal < decision.ordinal:
            episode.answer()
        decision.is_tried = True
        for candidate in decision.candidates:
            if candidate.physical == decision.physical:
                candidate.score = history.outcome.score
                continue
            fork = episode.fork()
            fork.agent = _with_runners(own, copy.copy(own.eviction), copy.copy(own.priority))
            try:
                candidate.score = fork.finish(candidate.column).score
            except RegallocError as error:
                candidate.error = str(error)


def _with_runners(agent: Agent, eviction: Any, priority: Any) -> Agent:
    twin = copy.copy(agent)
    twin.eviction, twin.priority = eviction, priority
    return twin
