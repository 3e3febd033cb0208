"""The parts of an explanation, as tables and paragraphs that the terminal and the page share."""

from collections.abc import Iterator, Sequence
from typing import Final

import numpy as np

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.report.statistics import TIE_TOLERANCE
from regalloc_ml.report.tables import Table, counted, format_score
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.workflows.explain.history import ADDED_KINDS, SPILLED, SPLIT, Added, Eviction, History
from regalloc_ml.workflows.explain.parting import Parting
from regalloc_ml.workflows.explain.ranges import Names, added_by_root, burden
from regalloc_ml.workflows.explain.wording import (
    describe_answer,
    format_change,
    format_frequency,
    list_ranges,
    story,
)

Block = Table | str

_KIND_HEADERS: Final = ["Spills", "Reloads", "Copies", "Remats"]
_FEATURE_COLUMNS: Final = 16


def _traffic(added: Sequence[Added]) -> list[str]:
    """For each kind: how many there are in the code, and how often they run in one call."""
    cells = []
    for kind in ADDED_KINDS:
        own = [each.frequency for each in added if each.kind == kind]
        cells.append(f"{len(own)} ({format_frequency(sum(own))})" if own else "-")
    return cells


def summary(histories: Sequence[History], heuristic_score: float) -> Iterator[Block]:
    labels = ["Score (lower is better)", "Against the heuristic", "Eviction decisions", "Ranges split"]
    labels += ["Ranges spilled", *(f"{header} (runs per call)" for header in _KIND_HEADERS)]
    columns = [
        [
            format_score(history.outcome.score),
            format_change(history.outcome.score, heuristic_score),
            f"{len(history.evictions):,}",
            *(f"{sum(event.kind == kind for event in history.events):,}" for kind in (SPLIT, SPILLED)),
            *_traffic(history.added),
        ]
        for history in histories
    ]
    rows = [list(row) for row in zip(labels, *columns, strict=True)]
    yield Table("", ["", *(history.policy for history in histories)], rows)


def parting(names: Names, histories: Sequence[History], found: Parting | None) -> Iterator[Block]:
    if found is None:
        yield "The two policies never part: the same ranges come up in the same order, and the same are evicted."
        return
    after = f"after {counted(found.served, 'range')} had left the queue"
    if found.kind == EVICT:
        subject = names.range(histories[0], found.registers[0])
        decisions = [history.evictions[found.ordinals[0]] for history in histories]
        yield Table(
            f"They part at decision {found.ordinals[0]}, about {subject}, {after}",
            ["Policy", "Answer", "Score", "With the other's answer here"],
            [
                [
                    history.policy,
                    describe_answer(names, history, own.physical, own.victims),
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
        features = ", ".join(f"{name} {value:g}" for name, value in queued.observation.items())
        rows.append(
            [history.policy, names.range(history, register), str(ordinal), f"{queued.value:,}", features]
        )
    headers = ["Policy", "Takes next", "Priority decision", "Priority", "Its features"]
    yield Table(f"They part by their priorities, {after}", headers, rows, names=2, notes=1)


def _score_with(history: History, decision: Eviction, physical: int) -> str:
    score = next((each.score for each in decision.candidates if each.physical == physical), None)
    return "-" if score is None else f"{format_score(score)} ({format_change(score, history.outcome.score)})"


def ranges(names: Names, history: History, limit: int | None) -> Iterator[Block]:
    groups = added_by_root(history)
    if not groups:
        yield f"Under {history.policy}, nothing is split or spilled."
        return
    rows = []
    for root, added in list(groups.items())[:limit]:
        by_event: dict[int, list[Added]] = {}
        for each in added:
            by_event.setdefault(id(each.event), []).append(each)
        costliest = max(by_event.values(), key=burden, default=None)
        event = (
            costliest[0].event
            if costliest
            else next(e for e in history.events if history.roots[e.register] == root)
        )
        where = str(names.defined_at(root) or names.definition(root))
        rows.append([names.root(root), where, *_traffic(added), story(names, history, event)])
    part = f", {len(rows)} of {len(groups):,}" if len(rows) < len(groups) else ""
    yield Table(
        f"Under {history.policy}: the ranges that were split or spilled, costliest first{part}",
        ["Range", "Defined", *_KIND_HEADERS, "How its costliest piece got there"],
        rows,
        names=2,
        notes=1,
    )


def regret(history: History, decision: Eviction) -> float:
    """How much lower the best other answer scores."""
    best = decision.best()
    gain = 0.0 if best is None or best.score is None else history.outcome.score - best.score
    return gain if gain > TIE_TOLERANCE * history.outcome.score else 0.0


def notable(history: History, limit: int | None) -> list[Eviction]:
    """Those with the most to gain first; then those that led to the most spill code."""
    blame = [0.0] * len(history.evictions)
    for added in history.added:
        if (cause := added.event.cause()) is not None:
            blame[cause] += burden([added])
    return sorted(history.evictions, key=lambda each: (-regret(history, each), -blame[each.ordinal]))[:limit]


def decisions(names: Names, history: History, limit: int | None) -> Iterator[Block]:
    if not history.evictions:
        yield f"Under {history.policy}, the function meets no eviction decision."
        return
    shown = notable(history, limit)
    part = f", {len(shown)} of {len(history.evictions):,}" if len(shown) < len(history.evictions) else ""
    yield Table(
        f"Under {history.policy}: eviction decisions, those with the most to gain first{part}",
        ["Decision", "For", "Answer", "Best other answer", "Its change"],
        [
            [
                str(each.ordinal),
                names.range(history, each.register),
                describe_answer(names, history, each.physical, each.victims),
                *_best_other(names, history, each),
            ]
            for each in shown
        ],
        names=4,
    )


def _best_other(names: Names, history: History, decision: Eviction) -> list[str]:
    others = [each for each in decision.candidates if each.physical != decision.physical]
    scored = [(each.score, at) for at, each in enumerate(others) if each.score is not None]
    if not scored:
        return ["(none)" if not others else "(all fail)" if decision.is_tried else "(not tried)", "-"]
    score, at = min(scored)
    best = others[at]
    return [
        describe_answer(names, history, best.physical, best.ranges),
        format_change(score, history.outcome.score),
    ]


def headline(names: Names, history: History, decision: Eviction) -> str:
    answer = describe_answer(names, history, decision.physical, decision.victims)
    text = f"Decision {decision.ordinal}, for {names.range(history, decision.register)}: {answer}"
    gain = regret(history, decision)
    score = history.outcome.score
    return f"{text}. Another answer scores {format_change(score - gain, score)}" if gain else text


def find_decision(history: History, ordinal: int) -> Eviction:
    count = len(history.evictions)
    if not 0 <= ordinal < count:
        known = f"its decisions are 0 to {count - 1}" if count else "it meets none"
        raise RegallocError(
            f"the function has no eviction decision {ordinal} under {history.policy}; {known}"
        )
    return history.evictions[ordinal]


def decision_details(names: Names, history: History, decision: Eviction) -> Iterator[Block]:
    if decision.observation is None:
        yield "The eviction cap masks every answer here, so the heuristic decided."
        return
    score, candidates = history.outcome.score, decision.candidates
    labels = [names.physical(each.physical) if each.physical else "nothing" for each in candidates]
    given = [at for at, each in enumerate(candidates) if each.physical == decision.physical]
    best = decision.best() if regret(history, decision) else None
    yield Table(
        "",
        ["Column", "Register", "Evicts", "Score", "Change", ""],
        [
            [
                str(each.column),
                labels[at],
                list_ranges(names, history, each.ranges) if each.physical else "",
                "-" if each.score is None else format_score(each.score),
                "-" if each.score is None else format_change(each.score, score),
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
            [name, *map(_format_feature, values[part])] for name, values in vectors.items() if values.any()
        ]
        yield Table("", ["Feature", *labels[part]], rows)
    scalars = [f"{name} is {value:.3g}" for name, value in decision.observation.items() if not np.ndim(value)]
    zeros = [name for name, values in vectors.items() if not values.any()]
    yield f"{', '.join(scalars)}." + (f" 0 in every column: {', '.join(zeros)}." if zeros else "")
    caused = [each for each in history.added if each.event.cause() == decision.ordinal]
    if caused:
        cells = (
            f"{header.lower()} {cell}" for header, cell in zip(_KIND_HEADERS, _traffic(caused), strict=True)
        )
        roots = list_ranges(names, history, list(dict.fromkeys(each.root for each in caused)))
        yield f"Traced to it, of {roots}: {', '.join(cell for cell in cells if not cell.endswith('-'))}."


def _format_feature(value: float) -> str:
    return f"{value:g}" if not np.isfinite(value) or value == int(value) else f"{value:.2f}"


def priorities(names: Names, history: History, limit: int) -> Table:
    shown = history.priorities[:limit]
    part = (
        f", the first {len(shown):,} of {len(history.priorities):,}"
        if len(history.priorities) > limit
        else ""
    )
    return Table(
        f"In the order in which they were asked{part}. The highest priority leaves the queue first",
        ["Decision", "For", "Priority", *(shown[0].observation if shown else ())],
        [
            [
                str(each.ordinal),
                names.range(history, each.register),
                f"{each.value:,}",
                *(f"{value:.4g}" for value in each.observation.values()),
            ]
            for each in shown
        ],
        names=2,
    )
