"""The parts of an explanation that only HTML has room for: the source, the pictures, and all that is folded away."""

import collections
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from regalloc_ml.commands.explain import sections
from regalloc_ml.commands.explain.history import ADDED_KINDS, Added, History
from regalloc_ml.commands.explain.layout import busiest_rows
from regalloc_ml.commands.explain.listing import side_by_side
from regalloc_ml.commands.explain.picture import draw
from regalloc_ml.commands.report.formats import counted
from regalloc_ml.commands.report.pages import Details, Heading, Included, PageBlock
from regalloc_ml.machine.numbers import NONE


class Limits(NamedTuple):
    """How much a page holds, so that it opens at once whatever the function. `--json` has everything."""

    open_rows: int
    ranges: int
    decisions: int
    priorities: int
    code_rows: int


PAGE: Final = Limits(10, 1000, 300, 2000, 30_000)
NOTEBOOK: Final = Limits(5, 100, 20, 100, 1500)
_MOST_SOURCE_LINES: Final = 2000


def pictures(histories: Sequence[History], rows: tuple[int, int] | None) -> Iterator[PageBlock]:
    names = histories[0].names
    drawn = [("", draw(histories))]
    if closer := rows or busiest_rows(names.function, histories):
        note = "" if rows else "A closer look at the stretch with the costliest spill code:"
        drawn.append((note, draw(histories, closer)))
    source = {"file": names.source and names.source.declared.file, "lines": _source_lines(histories)}
    yield Included(
        "beside.html", {"pictures": drawn, "policies": [each.policy for each in histories], **source}
    )


class SourceLine(NamedTuple):
    number: int
    text: str
    # For each policy, how many instructions of each kind it has added there.
    added: list[dict[str, int]]


def _source_lines(histories: Sequence[History]) -> list[SourceLine]:
    """None of them if the file was not found, or is too short to be the one that was compiled."""
    names = histories[0].names
    if names.source is None or not names.source.declared.line:
        return []
    first, last = names.source.declared.line, max(names.source.own_lines)
    if not first <= last <= len(names.text):
        return []
    counts = [
        collections.Counter((_line_of(history, each), each.kind) for each in history.added)
        for history in histories
    ]
    return [
        SourceLine(
            number,
            names.text[number - 1].expandtabs(4),
            [{kind: own[number, kind] for kind in ADDED_KINDS if own[number, kind]} for own in counts],
        )
        for number in range(first, min(last + 1, first + _MOST_SOURCE_LINES))
    ]


def _line_of(history: History, added: Added) -> int:
    """That of the next input instruction which has one."""
    names, code, row = history.names, history.outcome.code, added.row
    while row != NONE and not names.own_place(row):
        row = code.next[row]
    return place.line if (place := names.own_place(row)) else 0


def policy_blocks(history: History, limits: Limits) -> Iterator[PageBlock]:
    yield Heading(history.policy)
    yield from sections.moves(history, limits.decisions)
    yield from sections.ranges(history, limits.open_rows)
    if len({history.roots[event.register] for event in history.events}) > limits.open_rows:
        yield Details("More ranges", sections.ranges(history, limits.ranges))
    yield from sections.decisions(history, limits.open_rows)
    if history.evictions:
        shown = [
            Details(sections.headline(history, each), sections.decision_details(history, each))
            for each in sorted(sections.notable(history, limits.decisions), key=lambda each: each.ordinal)
        ]
        count = counted(len(history.evictions), "eviction decision")
        which = count if len(shown) == len(history.evictions) else f"The {len(shown)} most notable of {count}"
        yield Details(f"{which}, each with its candidates, features and what-if scores", shown)
    if history.priorities:
        table = sections.priorities(history, limits.priorities)
        yield Details(counted(len(history.priorities), "priority decision"), [table])
    if history.others:
        tables = sections.other_decisions(history, limits.decisions)
        yield Details(counted(len(history.others), "other decision"), tables)


def code_blocks(histories: Sequence[History], limits: Limits) -> Iterator[PageBlock]:
    yield Heading("The code before and after")
    if histories[0].names.function.row_count > limits.code_rows:
        yield "It is too long to show here. `Explanation.code()` and `--code` give it."
    else:
        code = {"policies": [each.policy for each in histories], "rows": side_by_side(histories)}
        yield Details("Side by side. Traces keep only register operands", [Included("code.html", code)])
