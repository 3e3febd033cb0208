"""What each other answer to a choice would have scored, with the policy deciding the rest."""

import contextlib
from collections.abc import Sequence
from typing import Any, Final

from regalloc_ml.commands.explain.history import SPLIT, Eviction, History, OtherDecision, burden
from regalloc_ml.commands.report.formats import counted
from regalloc_ml.decisions.answers import Choice
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.episode.episode import Episode
from regalloc_ml.greedy.state import State
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.reporter import Reporter

# An episode's time grows with its rows and decisions, and each split may look at all blocks. The default budget is so
# much in all: a few seconds.
_DEFAULT_WORK: Final = 1_000_000
_CHOICE_WORK: Final = 3
_BLOCK_WORK: Final = 1 / 16
# One eviction has about so many other answers, and they are tried all or none.
_LEAST_BUDGET: Final = 8


def _default_budget(start: State, history: History) -> int:
    choices = len(history.evictions) + len(history.others)
    work = float(start.function.row_count) + len(history.priorities) + _CHOICE_WORK * choices
    splits = sum(event.kind == SPLIT for event in history.events)
    budget = int(_DEFAULT_WORK / (work + _BLOCK_WORK * splits * float(len(start.blocks.layout))))
    return budget if budget >= _LEAST_BUDGET else 0


def try_other_answers(
    start: State, history: History, budget: int | None, first: Sequence[int], reporter: Reporter
) -> list[str]:
    """Fill in scores, and return notes on what the budget did not reach.

    The evictions in `first` are tried whatever they take. While episodes are left, so are those that led to the most
    spill code, and then the choices of other kinds, in order.
    """
    budget = _default_budget(start, history) if budget is None else budget
    blame = [0.0] * len(history.evictions)
    for added in history.added:
        for ordinal in added.event.decisions():
            blame[ordinal] += burden([added])
    evictions = [each for each in history.evictions if each.candidates]
    layouts = history.agent.layouts
    others = [each for each in history.others if isinstance(layouts[each.kind].kind.answers, Choice)]

    chosen: dict[tuple[str, int], Eviction | OtherDecision] = {}
    left, notes = budget, []
    for eviction in sorted(evictions, key=lambda each: (each.ordinal not in first, -blame[each.ordinal])):
        if left > 0 or eviction.ordinal in first:
            chosen[EVICT, eviction.ordinal] = eviction
            left -= len(eviction.other_answers)
    if (tried := len(chosen)) < len(evictions):
        total = counted(len(history.evictions), "decision")
        notes.append(f"{tried:,} of {total}, first at those that led to the most spill code")
    for other in others:
        if left > 0:
            chosen[other.kind, other.ordinal] = other
            left -= len(other.observation.legal) - 1
    if len(chosen) - tried < len(others):
        notes.append(f"the first {len(chosen) - tried:,} of {counted(len(others), 'choice')} of other kinds")
    if chosen:
        _score(start, history, chosen, reporter)
    return [
        f"Under {history.policy}, the other answers were tried at {note}: the budget is {counted(budget, 'episode')}."
        for note in notes
    ]


def _score(
    start: State,
    history: History,
    chosen: dict[tuple[str, int], Eviction | OtherDecision],
    reporter: Reporter,
) -> None:
    """Replays the recorded answers, so that even a policy that never repeats itself retraces its steps."""
    episode = Episode(start, history.agent, history.agent.layouts)
    answers: list[Any] = list(history.answers.values())
    places = [(place, chosen[key]) for place, key in enumerate(history.answers) if key in chosen]
    reached, own = 0, history.outcome.score
    for place, decision in reporter.track(places, "Trying other answers"):
        episode.replay(answers[reached:place])
        reached = place
        if isinstance(decision, OtherDecision):
            for column in decision.observation.legal:
                with contextlib.suppress(RegallocError):
                    is_given = column == decision.answer
                    decision.scores[column] = own if is_given else episode.fork().finish(column).score
            continue
        decision.is_tried = True
        for candidate in decision.candidates:
            try:
                is_given = candidate.physical == decision.physical
                candidate.score = own if is_given else episode.fork().finish(candidate.column).score
            except RegallocError as error:
                candidate.error = str(error)
