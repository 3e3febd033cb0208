"""A comparison as tables, for the terminal and as HTML."""

from collections.abc import Iterator
from typing import Final, TextIO

from regalloc_ml.report.comparison import ALL, DECIDING, Comparison
from regalloc_ml.report.pages import fragment
from regalloc_ml.report.statistics import CONFIDENCE, Figures
from regalloc_ml.report.tables import Table, counted, format_score, html_blocks, print_blocks, shortened

_SCOPE_NAMES: Final = {DECIDING: "functions that meet an eviction decision", ALL: "functions in all"}
_FIGURE_HEADERS: Final = ["Geomean", "Sum", "Win/tie/loss"]
_WORST: Final = 3
_NAME_LENGTH: Final = 60


def tables(comparison: Comparison) -> Iterator[Table]:
    yield from figure_tables(comparison)
    yield parts_table(comparison)
    yield from _regression_tables(comparison)


def _projects(comparison: Comparison) -> list[str | None]:
    return list(comparison.projects) if len(comparison.projects) > 1 else []


def figure_tables(comparison: Comparison) -> Iterator[Table]:
    challengers = comparison.challengers
    for scope, name in _SCOPE_NAMES.items():
        own = comparison.figures(comparison.baseline, scope)
        yield Table(
            f"{own.functions:,} {name}, which score {format_score(own.score)} under {comparison.baseline}",
            ["Policy", *_FIGURE_HEADERS],
            [[policy, *_cells(comparison.figures(policy, scope))] for policy in challengers],
        )
    if projects := _projects(comparison):
        yield Table(
            f"By project: {_SCOPE_NAMES[DECIDING]}",
            ["Project", "Policy", *_FIGURE_HEADERS],
            [
                [str(project), policy, *_cells(comparison.figures(policy, DECIDING, project))]
                for project in projects
                for policy in challengers
            ],
            names=2,
        )


def parts_table(comparison: Comparison) -> Table:
    return Table(
        "What the change in their sum is made of",
        ["Project", "Policy", *(part.capitalize() for part in comparison.parts)],
        [
            [project or "All", policy, *_split_cells(comparison, policy, project)]
            for project in (None, *_projects(comparison))
            for policy in comparison.challengers
        ],
        names=2,
    )


def _regression_tables(comparison: Comparison) -> Iterator[Table]:
    worst = [
        [
            policy,
            f"{each.project}/{each.module}",
            shortened(each.function, _NAME_LENGTH),
            format_score(each.baseline),
            format_score(each.score),
            f"{each.change:+.1%}",
        ]
        for policy in comparison.challengers
        for each in dict.fromkeys(
            comparison.regressions(policy, _WORST) + comparison.regressions(policy, _WORST, by_ratio=True)
        )
    ]
    if worst:
        headers = ["Policy", "Module", "Function", "Before", "After", "Change"]
        yield Table("Worst regressions: by score lost, then by ratio", headers, worst, names=3)


def remarks(comparison: Comparison) -> Iterator[str]:
    yield (
        f"Changes are against {comparison.baseline} on the {comparison.backend} backend; lower is better. "
        f"In brackets, {CONFIDENCE:.0%} bootstrap intervals."
    )
    if repeats := comparison.repeats():
        yield f"Not counted: {counted(repeats, 'repeat')} of a function with the same name and code."
    for policy in comparison.challengers:
        if (comparison.figures(policy).geomean or 0) < 0 < (comparison.figures(policy, ALL).sum or 0):
            for worst in comparison.regressions(policy, 1):
                yield (
                    f"{policy} gains in the geometric mean but LOSES in the sum, "
                    f"most of all in {worst.function[:_NAME_LENGTH]}."
                )


def print_tables(comparison: Comparison, file: TextIO | None = None) -> None:
    print_blocks([*tables(comparison), *remarks(comparison)], file)


def html_tables(comparison: Comparison) -> str:
    return fragment(html_blocks([*tables(comparison), *remarks(comparison)]))


def _cells(figures: Figures) -> list[str]:
    return [
        _change(figures.geomean, figures.geomean_low, figures.geomean_high),
        _change(figures.sum, figures.sum_low, figures.sum_high),
        f"{figures.wins}/{figures.ties}/{figures.losses}",
    ]


def _split_cells(comparison: Comparison, policy: str, project: str | None) -> list[str]:
    before, after = (comparison.split(each, DECIDING, project) for each in (comparison.baseline, policy))
    total = sum(before.values())
    return [f"{(after[part] - before[part]) / total:+.2%}" if total else "-" for part in comparison.parts]


def _change(change: float | None, low: float | None, high: float | None) -> str:
    if change is None or low is None or high is None:
        return "-"
    return f"{change:+.2%} [{100 * low:+.2f}, {100 * high:+.2f}]"
