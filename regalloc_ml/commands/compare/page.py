"""A comparison as one HTML page."""

from collections.abc import Iterator
from typing import Final

from regalloc_ml.commands.compare.scores import BETTER, DECIDING, WORSE, Regression, Scores
from regalloc_ml.commands.compare.tables import figure_tables, function_table, parts_tables, remarks
from regalloc_ml.commands.report.demangle import demangle
from regalloc_ml.commands.report.formats import capitalized, counted, path_end, shortened
from regalloc_ml.commands.report.pages import Details, Heading, PageBlock
from regalloc_ml.commands.report.statistics import Figures
from regalloc_ml.commands.report.tables import TextTable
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


def page_blocks(comparison: Scores) -> Iterator[PageBlock]:
    overview, spread = _plots(comparison)
    yield from (_verdict(comparison, policy) for policy in comparison.challengers)
    yield overview
    yield from remarks(comparison)
    yield Heading("The figures")
    yield from figure_tables(comparison)
    yield Heading("Where the change comes from")
    yield spread
    yield from parts_tables(comparison)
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
    count = comparison.figures(policy).functions
    if not count:
        return f"{policy}: no function meets an eviction decision."
    changes = (
        f"{capitalized(noun)} {_describe(comparison.figures(policy, measure=each))}."
        for each, noun in comparison.shown.items()
    )
    return (
        f"{policy}, in the {counted(count, 'function')} that meet an eviction decision: {' '.join(changes)}"
    )


def _describe(found: Figures) -> str:
    assert found.geomean is not None and found.geomean_low is not None and found.geomean_high is not None
    if not found.wins and not found.losses:
        return "is the same in all"
    doubt = ", though the interval includes 0" if found.geomean_low <= 0 <= found.geomean_high else ""
    return (
        f"is {abs(found.geomean):.2%} {'lower' if found.geomean < 0 else 'higher'} in the geometric mean{doubt}; "
        f"it is better in {found.wins:,} and worse in {found.losses:,}"
    )


def _extremes(comparison: Scores, policy: str) -> Iterator[TextTable]:
    for direction, kind in ((WORSE, "losses"), (BETTER, "gains")):
        if functions := [(_cells(each), each) for each in comparison.extremes(policy, _LISTED, direction)]:
            yield function_table(comparison, f"The largest {kind}", ["Module", "Function"], functions)


def _cells(each: Regression) -> list[str]:
    module = path_end(f"{each.project}/{each.module}", _MODULE_LENGTH)
    return [module, shortened(demangle(each.function), _NAME_LENGTH)]
