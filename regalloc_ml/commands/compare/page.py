"""A comparison as one HTML page."""

from collections.abc import Iterator
from typing import Final

from regalloc_ml.commands.compare.scores import BETTER, DECIDING, WORSE, Scores
from regalloc_ml.commands.compare.tables import (
    FUNCTION_HEADERS,
    figure_tables,
    parts_table,
    remarks,
    score_cells,
)
from regalloc_ml.commands.report.demangle import demangle
from regalloc_ml.commands.report.formats import counted, path_end, shortened
from regalloc_ml.commands.report.pages import Details, Heading, PageBlock, page
from regalloc_ml.commands.report.tables import Table
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.extras import require

_LISTED: Final = 10
_MODULE_LENGTH: Final = 40
_NAME_LENGTH: Final = 70
_DPI: Final = 160


def missing_plots() -> str | None:
    """Why a report would have only its tables."""
    try:
        require("matplotlib", "notebook", "the report has no plots: drawing them")
    except RegallocError as error:
        return str(error)
    return None


def comparison_page(comparison: Scores) -> str:
    title = f"{', '.join(comparison.challengers)} against {comparison.baseline}"
    return page(title, [Heading(title, 1), *_blocks(comparison)])


def _blocks(comparison: Scores) -> Iterator[PageBlock]:
    overview, spread = _plots(comparison)
    yield from (_verdict(comparison, policy) for policy in comparison.challengers)
    yield overview
    yield f"The score is an estimate that adds up {', '.join(comparison.parts)}; it is not a measured run time."
    yield from remarks(comparison)
    yield Heading("The figures")
    yield from figure_tables(comparison)
    yield Heading("Where the change comes from")
    yield spread
    yield parts_table(comparison)
    yield Heading("The functions that change most")
    yield "To see why one changes: regalloc-ml explain TRACES --function NAME --policy A --policy B"
    for number, policy in enumerate(comparison.challengers):
        yield Details(policy, list(_extremes(comparison, policy)) or ["No function changes."], number == 0)


def _plots(comparison: Scores) -> tuple[PageBlock, PageBlock]:
    if not len(comparison.scores(comparison.baseline, DECIDING)):
        return "", ""
    if reason := missing_plots():
        return reason, ""
    from regalloc_ml.commands.compare.plot import plot_comparison, plot_spread

    return (
        plot_comparison(comparison).block("The changes with their intervals, and each function's", _DPI),
        plot_spread(comparison).block("The changes in order, and the parts of their sum", _DPI),
    )


def _verdict(comparison: Scores, policy: str) -> str:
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


def _extremes(comparison: Scores, policy: str) -> Iterator[Table]:
    for direction, kind in ((WORSE, "losses"), (BETTER, "gains")):
        rows = [
            [
                path_end(f"{each.project}/{each.module}", _MODULE_LENGTH),
                shortened(demangle(each.function), _NAME_LENGTH),
                *score_cells(each),
            ]
            for each in comparison.extremes(policy, _LISTED, direction)
        ]
        if rows:
            yield Table(f"The largest {kind}: by score, then by ratio", FUNCTION_HEADERS, rows, names=2)
