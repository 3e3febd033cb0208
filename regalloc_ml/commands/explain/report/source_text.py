"""A function's own source lines, with the spill code that each of them is left with."""

import collections
from collections.abc import Sequence
from typing import Final, NamedTuple

from regalloc_ml.commands.explain.report.history import ADDED_KINDS, History
from regalloc_ml.commands.explain.report.ranges import Names

_MOST_LINES: Final = 2000


class SourceLine(NamedTuple):
    number: int
    text: str
    # For each policy, how many instructions of each kind it has added there.
    added: list[dict[str, int]]


def source_lines(names: Names, histories: Sequence[History]) -> list[SourceLine]:
    """None of them if the file was not found, or is too short to be the one that was compiled."""
    if names.source is None or not names.source.declared.line:
        return []
    first, last = names.source.declared.line, max(names.source.own_lines)
    if not first <= last <= len(names.text):
        return []
    counts = [
        collections.Counter((names.line_of(history, each), each.kind) for each in history.added)
        for history in histories
    ]
    return [
        SourceLine(
            number,
            names.text[number - 1].expandtabs(4),
            [{kind: own[number, kind] for kind in ADDED_KINDS if own[number, kind]} for own in counts],
        )
        for number in range(first, min(last + 1, first + _MOST_LINES))
    ]
