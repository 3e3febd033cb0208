"""A comparison as tables. Each policy has a row for its score, and one for its work."""

from collections.abc import Iterator
from typing import Final

from regalloc_ml.commands.compare.scores import (
    ALL,
    DECIDING,
    PROJECTS,
    SCORE,
    WORK,
    WORK_MODEL,
    WORSE,
    Regression,
    Scores,
)
from regalloc_ml.commands.report.formats import (
    MISSING,
    capitalized,
    counted,
    format_change,
    format_score,
    format_share,
    shortened,
)
from regalloc_ml.commands.report.statistics import CONFIDENCE, Figures, Spread
from regalloc_ml.commands.report.tables import Block, TextTable

_SCOPE_NAMES: Final = {DECIDING: "functions that meet an eviction decision", ALL: "functions in all"}
_SCOPE_WORDS: Final = {DECIDING: "with a decision", ALL: "all"}
_FIGURE_HEADERS: Final = ["Policy", "Measure", "Geomean", "Sum", "Win/tie/loss"]
_WORST: Final = 3
_NAME_LENGTH: Final = 60


def all_blocks(comparison: Scores) -> Iterator[Block]:
    yield from figure_tables(comparison)
    yield from parts_tables(comparison)
    if worst := [
        ([policy, f"{each.project}/{each.module}", shortened(each.function, _NAME_LENGTH)], each)
        for policy in comparison.challengers
        for each in comparison.extremes(policy, _WORST, WORSE)
    ]:
        yield function_table(comparison, "Worst regressions", ["Policy", "Module", "Function"], worst)
    yield from remarks(comparison)


def figure_tables(comparison: Scores) -> Iterator[TextTable]:
    baseline, shown = comparison.baseline, comparison.shown
    for scope, name in _SCOPE_NAMES.items():
        totals = {noun: comparison.figures(baseline, scope, measure=each) for each, noun in shown.items()}
        sums = " and ".join(f"{noun} is {format_score(own.score)}" for noun, own in totals.items())
        title = f"{totals[shown[SCORE]].functions:,} {name}. Under {baseline}, {sums}"
        yield TextTable(title, _FIGURE_HEADERS, _figure_rows(comparison, scope, None), names=2)
    yield from _gap_tables(comparison)
    if rows := [
        [group, name.capitalize(), capitalized(noun), *_spread_cells(found)]
        for scope, name in _SCOPE_WORDS.items()
        for group in comparison.groups
        for measure, noun in shown.items()
        if (found := comparison.spread(group, scope, measure=measure))
    ]:
        headers = ["Method", "Functions", "Measure", "Seeds", "Mean", "Deviation", "Best", "Worst"]
        yield TextTable("The geometric mean over the seeds of each method", headers, rows, names=3)
    if rows := [
        [project, *row]
        for project in comparison.several_projects
        for row in _figure_rows(comparison, DECIDING, project)
    ]:
        yield TextTable(f"By project: {_SCOPE_NAMES[DECIDING]}", ["Project", *_FIGURE_HEADERS], rows, names=3)


def _gap_tables(comparison: Scores) -> Iterator[TextTable]:
    for measure in comparison.shown:
        model = comparison.measures[measure].model
        noun = "estimated work" if model == WORK_MODEL else model.noun
        gaps = {
            policy: gap
            for policy in comparison.challengers
            if (gap := comparison.gap(policy, measure=measure))
        }
        if gaps:
            first, count = next(iter(gaps.values())), len(comparison.scores(comparison.baseline))
            title = (
                f"{capitalized(noun)} of all functions: the bound is {first.gap:.2%} below LLVM in the mean, "
                f"and {first.gap_by_heat:.2%} by heat"
            )
            rows = [
                [
                    policy,
                    *map(_format_closed, (gap.gap_closed, gap.gap_closed_by_heat)),
                    f"{gap.proved:,} of {count:,}",
                ]
                for policy, gap in gaps.items()
            ]
            yield TextTable(title, ["Policy", "Gap closed", "By heat", "At the bound"], rows)


def _format_closed(share: float | None) -> str:
    return MISSING if share is None else format_share(share)


def parts_tables(comparison: Scores) -> Iterator[TextTable]:
    for measure, noun in comparison.shown.items():
        parts = map(str.capitalize, comparison.measures[measure].model.part_names)
        rows = [
            [project or "All", policy, *map(format_change, comparison.part_changes(policy, project, measure))]
            for project in (None, *comparison.several_projects)
            for policy in comparison.challengers
        ]
        title = f"{capitalized(noun)}: what the change in the sum is made of, where there is a decision"
        yield TextTable(title, ["Project", "Policy", *parts], rows, names=2)


def function_table(
    comparison: Scores, title: str, headers: list[str], functions: list[tuple[list[str], Regression]]
) -> TextTable:
    """Each function comes with the cells that name it, which stand under `headers`."""
    shown = comparison.shown
    rows = [
        [*cells, format_score(each.baseline), format_score(each.score), format_change(each.change)]
        + ([format_change(each.work_change)] if WORK in shown else [])
        for cells, each in functions
    ]
    numbers = ["Before", "After", "Change"] + ([capitalized(shown[WORK])] if WORK in shown else [])
    return TextTable(
        f"{title} in {shown[SCORE]}: by amount, then by ratio", headers + numbers, rows, names=len(headers)
    )


def remarks(comparison: Scores) -> Iterator[str]:
    yield (
        f"Changes are against {comparison.baseline} on the {comparison.backend} backend; lower is better. "
        f"In brackets, {CONFIDENCE:.0%} bootstrap intervals"
        + (
            "; those of all projects together resample whole projects."
            if comparison.resample == PROJECTS
            else "."
        )
    )
    for measure, noun in comparison.shown.items():
        weights = comparison.measures[measure].model.by_name()
        prices = ", ".join(f"{name.replace('_', ' ')} {weight:g}" for name, weight in weights.items())
        if weights:
            yield f"{capitalized(noun)} is a weighted count, not a measured time: {prices}."
    if WORK not in comparison.measures:
        yield "The final work is unknown, since the compiler's flags stop it before it finishes the code."
    yield comparison.subject.describe(len(comparison.scores(comparison.baseline)), comparison.project_count)
    if repeats := comparison.repeats():
        yield f"Not counted: {counted(repeats, 'repeat')} of a function with the same name and code."
    yield from (f"{note}." for note in seen_notes(comparison))
    for policy in comparison.challengers:
        if share := comparison.stale_share(policy):
            yield f"{share:.1%} of the heat is stale: it lies in functions that {policy} does not match."
        for measure, noun in comparison.shown.items():
            deciding, everywhere = (
                comparison.figures(policy, scope, measure=measure) for scope in (DECIDING, ALL)
            )
            if (deciding.geomean or 0) < 0 < (everywhere.sum or 0):
                worst = shortened(comparison.worst_function(policy, measure), _NAME_LENGTH)
                yield f"In {noun}, {policy} gains in the geometric mean but LOSES in the sum, most of all in {worst}."


def seen_notes(comparison: Scores) -> Iterator[str]:
    total = counted(len(comparison.scores(comparison.baseline)), "function")
    for policy in comparison.policies:
        if seen := comparison.seen(policy):
            ways = ", and ".join(f"{way} {count:,}" for way, count in sorted(seen.items()))
            yield f"{policy} {ways} of the {total}; figures on functions that it has seen may overstate its gain"


def _figure_rows(comparison: Scores, scope: str, project: str | None) -> list[list[str]]:
    return [
        [policy, capitalized(noun), *_cells(comparison.figures(policy, scope, project, measure))]
        for policy in comparison.challengers
        for measure, noun in comparison.shown.items()
    ]


def _cells(figures: Figures) -> list[str]:
    return [
        format_change(figures.geomean, figures.geomean_low, figures.geomean_high),
        format_change(figures.sum, figures.sum_low, figures.sum_high),
        f"{figures.wins}/{figures.ties}/{figures.losses}",
    ]


def _spread_cells(found: Spread) -> list[str]:
    return [
        str(found.seeds),
        format_change(found.mean),
        f"{found.deviation:.2%}",
        *map(format_change, (found.lowest, found.highest)),
    ]
