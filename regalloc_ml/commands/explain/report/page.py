"""The parts of an explanation that only HTML has room for."""

from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from regalloc_ml.commands.explain.report import sections
from regalloc_ml.commands.explain.report.history import Event, History
from regalloc_ml.commands.explain.report.layout import busiest_rows
from regalloc_ml.commands.explain.report.listing import side_by_side
from regalloc_ml.commands.explain.report.picture import draw
from regalloc_ml.commands.explain.report.ranges import Names, grouped
from regalloc_ml.commands.explain.report.source_text import source_lines
from regalloc_ml.commands.report.formats import counted
from regalloc_ml.commands.report.pages import Details, Heading, Included, PageBlock


class Limits(NamedTuple):
    """How much a page holds, so that it opens at once whatever the function. `--json` has everything."""

    open_rows: int
    ranges: int
    decisions: int
    priorities: int
    code_rows: int


PAGE: Final = Limits(10, 1000, 300, 2000, 30_000)
NOTEBOOK: Final = Limits(5, 100, 20, 100, 1500)


def pictures(names: Names, histories: Sequence[History], rows: tuple[int, int] | None) -> Iterator[PageBlock]:
    drawn = [("", draw(names, histories))]
    if closer := rows or busiest_rows(names.function, histories):
        note = "" if rows else "A closer look at the stretch with the costliest spill code:"
        drawn.append((note, draw(names, histories, closer)))
    source = {"file": names.source and names.source.declared.file, "lines": source_lines(names, histories)}
    yield Included(
        "beside.html", {"pictures": drawn, "policies": [each.policy for each in histories], **source}
    )


def policy_blocks(names: Names, history: History, limits: Limits) -> Iterator[PageBlock]:
    yield Heading(history.policy)
    yield from sections.moves(names, history, limits.decisions)
    yield from sections.ranges(names, history, limits.open_rows)
    if len({history.roots[event.register] for event in history.events}) > limits.open_rows:
        yield Details("More ranges", sections.ranges(names, history, limits.ranges))
    yield from sections.decisions(names, history, limits.open_rows)
    if history.evictions:
        caused = grouped(history.added, Event.cause)
        shown = [
            Details(
                sections.headline(names, history, each),
                sections.decision_details(names, history, each, caused[each.ordinal]),
            )
            for each in sorted(sections.notable(history, limits.decisions), key=lambda each: each.ordinal)
        ]
        count = counted(len(history.evictions), "eviction decision")
        which = count if len(shown) == len(history.evictions) else f"The {len(shown)} most notable of {count}"
        yield Details(f"{which}, each with its candidates, features and what-if scores", shown)
    if history.priorities:
        table = sections.priorities(names, history, limits.priorities)
        yield Details(counted(len(history.priorities), "priority decision"), [table])
    if history.others:
        tables = sections.other_decisions(history, limits.decisions)
        yield Details(counted(len(history.others), "other decision"), tables)


def code_blocks(names: Names, histories: Sequence[History], limits: Limits) -> Iterator[PageBlock]:
    yield Heading("The code before and after")
    if names.function.row_count > limits.code_rows:
        yield "It is too long to show here. `Explanation.code()` and `--code` give it."
    else:
        code = {"policies": [each.policy for each in histories], "rows": side_by_side(names, histories)}
        yield Details("Side by side. Traces keep only register operands", [Included("code.html", code)])
