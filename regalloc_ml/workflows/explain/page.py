"""An explanation as HTML."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Final, NamedTuple

from regalloc_ml.report.pages import details
from regalloc_ml.report.tables import counted, escaped, html_blocks
from regalloc_ml.workflows.explain import sections
from regalloc_ml.workflows.explain.history import History
from regalloc_ml.workflows.explain.layout import busiest_rows
from regalloc_ml.workflows.explain.listing import Line, listing
from regalloc_ml.workflows.explain.ranges import Names

if TYPE_CHECKING:
    from regalloc_ml.workflows.explain.explanation import Explanation


class Limits(NamedTuple):
    """How much a page holds, so that it opens at once whatever the function. `--json` has everything."""

    open_rows: int
    ranges: int
    decisions: int
    priorities: int
    code_rows: int


PAGE: Final = Limits(10, 1000, 300, 2000, 30_000)
NOTEBOOK: Final = Limits(5, 100, 20, 100, 1500)


def html_body(explanation: "Explanation", limits: Limits, rows: tuple[int, int] | None = None) -> str:
    return "\n".join(_parts(explanation, limits, rows))


def _parts(explanation: "Explanation", limits: Limits, rows: tuple[int, int] | None) -> Iterator[str]:
    names, histories = explanation.names, explanation.histories
    yield explanation.svg()
    if closer := rows or busiest_rows(names.function, histories):
        yield html_blocks([] if rows else ["A closer look at the stretch with the costliest spill code:"])
        yield explanation.svg(closer)
    yield html_blocks([*sections.summary(histories, explanation.heuristic_score), *explanation.notes])
    if len(histories) == 2:
        yield "<h2>Where the policies part</h2>"
        yield html_blocks(sections.parting(names, histories, explanation.parting))
    for history in histories:
        yield f"<h2>{escaped(history.policy)}</h2>"
        yield from _policy_parts(names, history, limits)
    yield "<h2>The code before and after</h2>"
    if names.function.row_count > limits.code_rows:
        yield html_blocks(["It is too long to show here. `Explanation.code()` and `--code` give it."])
    else:
        yield details("Side by side. Traces keep only register operands", _code_table(names, histories))


def _policy_parts(names: Names, history: History, limits: Limits) -> Iterator[str]:
    yield html_blocks(sections.ranges(names, history, limits.open_rows))
    if len({history.roots[event.register] for event in history.events}) > limits.open_rows:
        yield details("More ranges", html_blocks(sections.ranges(names, history, limits.ranges)))
    yield html_blocks(sections.decisions(names, history, limits.open_rows))
    if history.evictions:
        shown = sorted(sections.notable(history, limits.decisions), key=lambda each: each.ordinal)
        body = "".join(
            details(
                sections.headline(names, history, each),
                html_blocks(sections.decision_details(names, history, each)),
            )
            for each in shown
        )
        count = counted(len(history.evictions), "eviction decision")
        which = count if len(shown) == len(history.evictions) else f"The {len(shown)} most notable of {count}"
        yield details(f"{which}, each with its candidates, features and what-if scores", body)
    if history.priorities:
        table = sections.priorities(names, history, limits.priorities)
        yield details(counted(len(history.priorities), "priority decision"), html_blocks([table]))


def _code_table(names: Names, histories: list[History]) -> str:
    columns: list[dict[int, list[Line]]] = []
    for history in (None, *histories):
        columns.append({})
        for line in listing(names, history):
            columns[-1].setdefault(line.row, []).append(line)
    headers = "".join(
        f"<th>{escaped(name)}</th>" for name in ("Before", *(each.policy for each in histories))
    )
    parts = [f'<table class="code"><tr><th style="width:5ch">Row</th>{headers}</tr>']
    for row in sorted({row for column in columns for row in column}):
        cells = [column.get(row, []) for column in columns]
        if cells[0] and cells[0][0].is_block:
            parts.append(
                f'<tr class="block"><td colspan="{len(cells) + 1}">{escaped(cells[0][0].text)}</td></tr>'
            )
            cells = [lines[1:] for lines in cells]
        if any(cells):
            body = "".join(f"<td>{''.join(map(_code_line, lines))}</td>" for lines in cells)
            parts.append(f"<tr><td><i>{row if cells[0] else ''}</i></td>{body}</tr>")
    return "\n".join([*parts, "</table>"])


def _code_line(line: Line) -> str:
    remark = f" <i>; {escaped(line.remark)}</i>" if line.remark else ""
    kind = f' class="{line.kind}"' if line.kind else ""
    return f"<div{kind}>{escaped(line.text)}{remark}</div>"
