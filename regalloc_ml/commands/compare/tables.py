"""A comparison as tables, for the terminal and as HTML."""

from collections.abc import Iterator
from typing import Final

from regalloc_ml.commands.compare.scores import ALL, DECIDING, PROJECTS, WORSE, Regression, Scores
from regalloc_ml.commands.report.formats import counted, format_change, format_score, shortened
from regalloc_ml.commands.report.statistics import CONFIDENCE, Figures, Spread
from regalloc_ml.commands.report.tables import Block, Table

FUNCTION_HEADERS: Final = ["Module", "Function", "Before", "After", "Change"]

_SCOPE_NAMES: Final = {DECIDING: "functions that meet an eviction decision", ALL: "functions in all"}
_SCOPE_WORDS: Final = {DECIDING: "with a decision", ALL: "all"}
_FIGURE_HEADERS: Final = ["Geomean", "Sum", "Win/tie/loss"]
_WORST: Final = 3
_NAME_LENGTH: Final = 60


def all_blocks(comparison: Scores) -> Iterator[Block]:
    yield from figure_tables(comparison)
    yield parts_table(comparison)
    worst = [
        [policy, f"{each.project}/{each.module}", shortened(each.function, _NAME_LENGTH), *score_cells(each)]
        for policy in comparison.challengers
        for each in comparison.extremes(policy, _WORST, WORSE)
    ]
    if worst:
        yield Table(
            "Worst regressions: by score lost, then by ratio", ["Policy", *FUNCTION_HEADERS], worst, names=3
        )
    yield from remarks(comparison)


def figure_tables(comparison: Scores) -> Iterator[Table]:
    challengers = comparison.challengers
    for scope, name in _SCOPE_NAMES.items():
        own = comparison.figures(comparison.baseline, scope)
        yield Table(
            f"{own.functions:,} {name}, which score {format_score(own.score)} under {comparison.baseline}",
            ["Policy", *_FIGURE_HEADERS],
            [[policy, *_cells(comparison.figures(policy, scope))] for policy in challengers],
        )
    if rows := [
        [name.capitalize(), policy, *_cells(work)]
        for scope, name in _SCOPE_WORDS.items()
        for policy in challengers
        if (work := comparison.final_work(policy, scope))
    ]:
        yield Table(
            "Final work of the finished machine code",
            ["Functions", "Policy", *_FIGURE_HEADERS],
            rows,
            names=2,
        )
    if rows := [
        [group, name.capitalize(), measure, str(found.seeds), *_spread_cells(found)]
        for measure, is_work in (("Score", False), ("Final work", True))
        for scope, name in _SCOPE_WORDS.items()
        for group in comparison.groups
        if (found := comparison.spread(group, scope, final_work=is_work))
    ]:
        headers = ["Method", "Functions", "Measure", "Seeds", "Mean", "Deviation", "Best", "Worst"]
        yield Table("The geometric mean over the seeds of each method", headers, rows, names=3)
    if projects := comparison.several_projects:
        yield Table(
            f"By project: {_SCOPE_NAMES[DECIDING]}",
            ["Project", "Policy", *_FIGURE_HEADERS],
            [
                [project, policy, *_cells(comparison.figures(policy, DECIDING, project))]
                for project in projects
                for policy in challengers
            ],
            names=2,
        )


def parts_table(comparison: Scores) -> Table:
    return Table(
        "What the change in their sum is made of",
        ["Project", "Policy", *(part.capitalize() for part in comparison.parts)],
        [
            [project or "All", policy, *_split_cells(comparison, policy, project)]
            for project in (None, *comparison.several_projects)
            for policy in comparison.challengers
        ],
        names=2,
    )


def score_cells(function: Regression) -> list[str]:
    return [format_score(function.baseline), format_score(function.score), format_change(function.change)]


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
    yield comparison.subject.describe(len(comparison.scores(comparison.baseline)), comparison.project_count)
    if repeats := comparison.repeats():
        yield f"Not counted: {counted(repeats, 'repeat')} of a function with the same name and code."
    yield from (f"{note}." for note in seen_notes(comparison))
    for policy in comparison.challengers:
        if share := comparison.stale_share(policy):
            yield f"{share:.1%} of the heat is stale: it lies in functions that {policy} does not match."
        if (comparison.figures(policy).geomean or 0) < 0 < (comparison.figures(policy, ALL).sum or 0):
            for worst in comparison.regressions(policy, 1):
                yield (
                    f"{policy} gains in the geometric mean but LOSES in the sum, "
                    f"most of all in {worst.function[:_NAME_LENGTH]}."
                )


def seen_notes(comparison: Scores) -> Iterator[str]:
    total = counted(len(comparison.scores(comparison.baseline)), "function")
    for policy in comparison.policies:
        if seen := comparison.seen(policy):
            ways = ", and ".join(f"{way} {count:,}" for way, count in sorted(seen.items()))
            yield f"{policy} {ways} of the {total}; figures on functions that it has seen may overstate its gain"


def _cells(figures: Figures) -> list[str]:
    return [
        format_change(figures.geomean, figures.geomean_low, figures.geomean_high),
        format_change(figures.sum, figures.sum_low, figures.sum_high),
        f"{figures.wins}/{figures.ties}/{figures.losses}",
    ]


def _spread_cells(found: Spread) -> list[str]:
    return [
        format_change(found.mean),
        f"{found.deviation:.2%}",
        *map(format_change, (found.lowest, found.highest)),
    ]


def _split_cells(comparison: Scores, policy: str, project: str | None) -> list[str]:
    before, after = (comparison.split(each, DECIDING, project) for each in (comparison.baseline, policy))
    total = sum(before.values())
    return [
        format_change((after[part] - before[part]) / total if total else None) for part in comparison.parts
    ]
