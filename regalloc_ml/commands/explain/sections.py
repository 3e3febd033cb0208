"""The parts of an explanation, as tables and paragraphs that the terminal and the page share."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final

import numpy as np

from regalloc_ml.commands.explain.history import (
    ADDED_KINDS,
    SPILLED,
    SPLIT,
    Added,
    Eviction,
    History,
    Parting,
    burden,
    costliest,
)
from regalloc_ml.commands.explain.wording import describe_answer, list_ranges, story
from regalloc_ml.commands.report.changes import change
from regalloc_ml.commands.report.formats import (
    ALL_DIGITS,
    MISSING,
    capitalized,
    counted,
    format_change,
    format_feature,
    format_frequency,
    format_score,
)
from regalloc_ml.commands.report.statistics import TIE_TOLERANCE
from regalloc_ml.commands.report.tables import Block, TextTable
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.decisions.registry import REFINING
from regalloc_ml.support.errors import RegallocError

_KIND_HEADERS: Final = ["Spills", "Reloads", "Copies", "Remats"]
_FEATURE_COLUMNS: Final = 12


def _traffic(added: Sequence[Added]) -> dict[str, str]:
    """By each kind's header: how many there are in the code, and how often they run in one call."""
    cells = {}
    for kind, header in zip(ADDED_KINDS, _KIND_HEADERS, strict=True):
        own = [each.frequency for each in added if each.kind == kind]
        cells[header] = f"{len(own)} ({format_frequency(sum(own))})" if own else MISSING
    return cells


def _change(score: float | None, reference: float) -> str:
    """An exact tie is told from a change that is too small to show."""
    return "0" if score == reference else format_change(change(score, reference))


def _against(history: History, score: float | None) -> str:
    return _change(score, history.outcome.score)


def _part(shown: int, count: int) -> str:
    return f", {shown:,} of {count:,}" if shown < count else ""


def _features(observation: Mapping[str, Any]) -> str:
    """`size 12, mask 1 0 1`."""
    return ", ".join(
        " ".join([name, *map(format_feature, np.ravel(value).tolist())])
        for name, value in observation.items()
    )


def summary(histories: Sequence[History], heuristic_score: float) -> TextTable:
    columns = [_summary_column(history, heuristic_score) for history in histories]
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    return TextTable("", ["", *(history.policy for history in histories)], rows)


def _summary_column(history: History, heuristic_score: float) -> dict[str, str]:
    events = [event.kind for event in history.events]
    return {
        f"{capitalized(history.cost.noun)} (lower is better)": format_score(history.score),
        "Against the heuristic": _change(history.score, heuristic_score),
        "Eviction decisions": f"{len(history.evictions):,}",
        "Ranges split": f"{events.count(SPLIT):,}",
        "Ranges spilled": f"{events.count(SPILLED):,}",
        **{f"{kind} (runs per call)": cell for kind, cell in _traffic(history.added).items()},
    }


def parting(histories: Sequence[History], found: Parting | None) -> Iterator[Block]:
    if found is None:
        yield "The two policies never part in the queue: the same ranges come up in order, and the same are evicted."
        return
    after = f"after {counted(found.served, 'range')} had left the queue"
    if found.kind not in (EVICT, PRIORITY):
        noun = histories[0].agent.layouts[found.kind].kind.noun
        yield f"They part at {noun} decision {found.ordinals[0]}, {after}."
        return
    if found.kind == EVICT:
        subject = histories[0].range_name(found.registers[0])
        decisions = [history.evictions[found.ordinals[0]] for history in histories]
        yield TextTable(
            f"They part at decision {found.ordinals[0]}, about {subject}, {after}",
            ["Policy", "Answer", capitalized(histories[0].cost.noun), "With the other's answer here"],
            [
                [
                    history.policy,
                    describe_answer(history, own.physical, own.victims),
                    format_score(history.outcome.score),
                    _score_with(history, own, other.physical),
                ]
                for history, own, other in zip(histories, decisions, decisions[::-1], strict=True)
            ],
            names=2,
        )
        return
    rows = []
    for history, register, ordinal in zip(histories, found.registers, found.ordinals, strict=True):
        queued = history.priorities[ordinal]
        features = _features(queued.observation)
        rows.append(
            [history.policy, history.range_name(register), str(ordinal), f"{queued.value:,}", features]
        )
    headers = ["Policy", "Takes next", "Priority decision", "Priority", "Its features"]
    yield TextTable(f"They part by their priorities, {after}", headers, rows, names=2, notes=1)


def _score_with(history: History, decision: Eviction, physical: int) -> str:
    score = next((each.score for each in decision.candidates if each.physical == physical), None)
    return MISSING if score is None else f"{format_score(score)} ({_against(history, score)})"


def moves(history: History, limit: int | None) -> Iterator[TextTable]:
    if history.searched is None:
        return
    numbered = list(enumerate(history.searched.moves, 1))
    shown = sorted(numbered, key=lambda pair: -pair[1].saved)[:limit]
    yield TextTable(
        f"Under {history.policy}: what the search changed, the largest savings first{_part(len(shown), len(numbered))}",
        ["Move", "Values", "Change", "Register", f"Saves ({history.searched.lowered})"],
        [
            [
                str(number),
                ", ".join(map(history.names.root, move.values)),
                move.kind,
                move.register,
                format_score(move.saved),
            ]
            for number, move in shown
        ],
        names=4,
    )


def ranges(history: History, limit: int | None) -> Iterator[Block]:
    groups = history.added_by_root()
    if not groups:
        yield f"Under {history.policy}, nothing is split or spilled."
        return
    rows = []
    for root, added in list(groups.items())[:limit]:
        events = (each for each in history.events if history.roots[each.register] == root)
        event = costliest(added, id) if added else next(events)
        where = history.names.describe_definition(root) or history.names.definition(root)
        rows.append([history.names.root(root), where, *_traffic(added).values(), story(history, event)])
    part = _part(len(rows), len(groups))
    yield TextTable(
        f"Under {history.policy}: the ranges that were split or spilled, costliest first{part}",
        ["Range", "Defined", *_KIND_HEADERS, "How its costliest piece got there"],
        rows,
        names=2,
        notes=1,
    )


def _regret(history: History, decision: Eviction) -> float:
    """How much lower the best other answer scores."""
    best = decision.best_other()
    gain = 0.0 if best is None or best.score is None else history.outcome.score - best.score
    return gain if gain > TIE_TOLERANCE * history.outcome.score else 0.0


def notable(history: History, limit: int | None) -> list[Eviction]:
    """Those with the most to gain first; then those that led to the most spill code."""
    return sorted(
        history.evictions, key=lambda each: (-_regret(history, each), -burden(history.caused[each.ordinal]))
    )[:limit]


def decisions(history: History, limit: int | None) -> Iterator[Block]:
    if not history.evictions:
        yield f"Under {history.policy}, the function meets no eviction decision."
        return
    shown = notable(history, limit)
    part = _part(len(shown), len(history.evictions))
    yield TextTable(
        f"Under {history.policy}: eviction decisions, those with the most to gain first{part}",
        ["Decision", "For", "Answer", "Best other answer", f"Its change in {history.cost.noun}"],
        [
            [
                str(each.ordinal),
                history.range_name(each.register),
                describe_answer(history, each.physical, each.victims),
                *_best_other(history, each),
            ]
            for each in shown
        ],
        names=4,
    )


def _best_other(history: History, decision: Eviction) -> list[str]:
    others, best = decision.other_answers, decision.best_other()
    if best is None:
        return ["(none)" if not others else "(all fail)" if decision.is_tried else "(not tried)", MISSING]
    return [describe_answer(history, best.physical, best.ranges), _against(history, best.score)]


def headline(history: History, decision: Eviction) -> str:
    answer = describe_answer(history, decision.physical, decision.victims)
    text = f"Decision {decision.ordinal}, for {history.range_name(decision.register)}: {answer}"
    best = decision.best_other() if _regret(history, decision) else None
    return f"{text}. Another answer scores {_against(history, best.score)}" if best else text


def decision_details(history: History, decision: Eviction) -> Iterator[Block]:
    if decision.observation is None:
        yield "The eviction cap masks every answer here, so the heuristic decided."
        return
    candidates = decision.candidates
    labels = [history.names.physical(each.physical) if each.physical else "nothing" for each in candidates]
    given = [at for at, each in enumerate(candidates) if each.physical == decision.physical]
    best = decision.best_other() if _regret(history, decision) else None
    yield TextTable(
        "",
        ["Column", "Register", "Evicts", capitalized(history.cost.noun), "Change", ""],
        [
            [
                str(each.column),
                labels[at],
                list_ranges(history, each.ranges) if each.physical else "",
                format_score(each.score),
                _against(history, each.score),
                "given" if at in given else "best" if each is best else each.error or "",
            ]
            for at, each in enumerate(candidates)
        ],
        names=3,
        notes=1,
        marked=given,
    )
    columns = [each.column for each in candidates]
    vectors = {name: value[columns] for name, value in decision.observation.items() if np.ndim(value)}
    del vectors["mask"]
    for start in range(0, len(columns), _FEATURE_COLUMNS):
        part = slice(start, start + _FEATURE_COLUMNS)
        rows = [
            [name, *map(format_feature, values[part].tolist())]
            for name, values in vectors.items()
            if values.any()
        ]
        yield TextTable("", ["Feature", *labels[part]], rows)
    scalars = [
        f"{name} is {format_feature(value.item())}"
        for name, value in decision.observation.items()
        if not np.ndim(value)
    ]
    zeros = [name for name, values in vectors.items() if not values.any()]
    yield f"{', '.join(scalars)}." + (f" 0 in every column: {', '.join(zeros)}." if zeros else "")
    if caused := history.caused[decision.ordinal]:
        cells = (f"{header.lower()} {cell}" for header, cell in _traffic(caused).items() if cell != MISSING)
        roots = list_ranges(history, list(dict.fromkeys(each.root for each in caused)))
        yield f"Traced to it, of {roots}: {', '.join(cells)}."


def decision_alone(history: History, ordinal: int) -> Iterator[Block]:
    count = len(history.evictions)
    if not 0 <= ordinal < count:
        known = f"its decisions are 0 to {count - 1}" if count else "it meets none"
        raise RegallocError(
            f"the function has no eviction decision {ordinal} under {history.policy}; {known}"
        )
    decision = history.evictions[ordinal]
    yield f"Under {history.policy}. {headline(history, decision)}"
    yield from decision_details(history, decision)
    yield ""


def priorities(history: History, limit: int) -> TextTable:
    shown = history.priorities[:limit]
    part = _part(len(shown), len(history.priorities))
    return TextTable(
        f"In the order in which they were asked{part}. The highest priority leaves the queue first",
        ["Decision", "For", "Priority", *(shown[0].observation if shown else ())],
        [
            [
                str(each.ordinal),
                history.range_name(each.register),
                f"{each.value:,}",
                *(format_feature(value.item()) for value in each.observation.values()),
            ]
            for each in shown
        ],
        names=2,
    )


def other_decisions(history: History, limit: int | None) -> Iterator[TextTable]:
    """A table for each kind that has no section of its own."""
    for kind in dict.fromkeys(each.kind for each in history.others):
        # The table of moves tells what came of refining's many turns.
        if kind in REFINING and limit is not None and history.searched:
            continue
        own = [each for each in history.others if each.kind == kind]
        rows = [
            [
                str(each.ordinal),
                format_feature(each.answer, ALL_DIGITS),
                ", ".join(f"{column}: {_against(history, score)}" for column, score in each.scores.items())
                or MISSING,
                _features(each.observation),
            ]
            for each in own[:limit]
        ]
        title = f"Under {history.policy}: {kind} decisions, in the order in which they were asked"
        headers = ["Decision", "Answer", "Change with each answer", "Its features"]
        yield TextTable(title + _part(len(rows), len(own)), headers, rows, names=4, notes=1)
