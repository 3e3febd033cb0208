"""A comparison as one HTML page."""

import heapq
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Final

from regalloc_ml.report.comparison import ALL, COLUMNS, DECIDING, Comparison
from regalloc_ml.report.comparison_tables import figure_tables, parts_table, remarks
from regalloc_ml.report.pages import details, page, write_output
from regalloc_ml.report.statistics import TIE_TOLERANCE
from regalloc_ml.report.tables import (
    Table,
    counted,
    escaped,
    format_score,
    html_blocks,
    path_end,
    shortened,
)
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.extras import require
from regalloc_ml.workflows.explain.lookup import demangle

_LISTED: Final = 10
_MODULE_LENGTH: Final = 40
_NAME_LENGTH: Final = 70
_DPI: Final = 160

# A function under a policy, by `COLUMNS`.
_Row = dict[str, Any]


def missing_plots() -> str | None:
    """Why a report would have only its tables."""
    try:
        require("matplotlib", "notebook", "the report has no plots: drawing them")
    except RegallocError as error:
        return str(error)
    return None


def write_report(comparison: Comparison, rows: Sequence[Sequence[Any]], path: Path) -> None:
    title = f"{', '.join(comparison.challengers)} against {comparison.baseline}"
    named = [dict(zip(COLUMNS, row, strict=False)) for row in rows]
    body = "\n".join([f"<h1>{escaped(title)}</h1>", *_parts(comparison, named)])
    write_output(path, page(title, body).encode())


def _parts(comparison: Comparison, rows: list[_Row]) -> Iterator[str]:
    overview, spread = _plots(comparison)
    functions = counted(len(comparison.scores(comparison.baseline, ALL)), "function")
    scope = (
        f"{functions} in {counted(len(comparison.projects), 'project')}. "
        f"The score is an estimate that adds up {', '.join(comparison.parts)}; it is not a measured run time."
    )
    yield html_blocks(_verdict(comparison, policy) for policy in comparison.challengers)
    yield overview
    yield html_blocks([scope, *remarks(comparison)])
    yield "<h2>The figures</h2>"
    yield html_blocks(figure_tables(comparison))
    yield "<h2>Where the change comes from</h2>"
    yield spread
    yield html_blocks([parts_table(comparison)])
    yield "<h2>The functions that change most</h2>"
    yield html_blocks(
        ["To see why one changes: regalloc-ml explain TRACES --function NAME --policy A --policy B"]
    )
    for number, policy in enumerate(comparison.challengers):
        own = [row for row in rows if row["policy"] == policy and abs(row["change"]) > TIE_TOLERANCE]
        yield details(
            policy, html_blocks(list(_movers(own)) or ["No function changes."]), is_open=number == 0
        )


def _plots(comparison: Comparison) -> tuple[str, str]:
    if not len(comparison.scores(comparison.baseline, DECIDING)):
        return "", ""
    if reason := missing_plots():
        return html_blocks([reason]), ""
    from regalloc_ml.report.comparison_plot import image_tag, plot_comparison, plot_spread

    return (
        image_tag(plot_comparison(comparison), "The changes with their intervals, and each function's", _DPI),
        image_tag(plot_spread(comparison), "The changes in order, and the parts of their sum", _DPI),
    )


def _verdict(comparison: Comparison, policy: str) -> str:
    found = comparison.figures(policy)
    if found.geomean is None or found.geomean_low is None or found.geomean_high is None:
        return f"{policy}: no function meets an eviction decision."
    if not found.wins and not found.losses:
        return f"{policy} scores the same in every function that meets an eviction decision."
    is_clear = found.geomean_high < 0 or found.geomean_low > 0
    return (
        f"{policy} scores {abs(found.geomean):.2%} {'lower' if found.geomean < 0 else 'higher'} in the geometric mean"
        f"{'' if is_clear else ', though the interval includes 0'}: better in {found.wins:,} and worse in "
        f"{found.losses:,} of the {counted(found.functions, 'function')} that meet an eviction decision."
    )


def _movers(rows: list[_Row]) -> Iterator[Table]:
    for sign, kind in ((1, "losses"), (-1, "gains")):
        own = [row for row in rows if sign * row["change"] > 0]
        largest = heapq.nlargest(_LISTED, own, key=lambda row: abs(row["score"] - row["baseline"]))
        steepest = heapq.nlargest(_LISTED, own, key=lambda row: abs(row["change"]))
        listed = largest + [row for row in steepest if row not in largest]
        if listed:
            yield Table(
                f"The largest {kind}: by score, then by ratio",
                ["Module", "Function", "Before", "After", "Change"],
                [
                    [
                        path_end(f"{row['project']}/{row['module']}", _MODULE_LENGTH),
                        shortened(demangle(row["function"]), _NAME_LENGTH),
                        format_score(row["baseline"]),
                        format_score(row["score"]),
                        f"{row['change']:+.1%}",
                    ]
                    for row in listed
                ],
                names=2,
            )
