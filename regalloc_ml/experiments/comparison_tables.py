"""A comparison as tables, for the terminal and as HTML."""

import html
from collections.abc import Iterator
from typing import Final, NamedTuple, TextIO

from regalloc_ml.experiments.comparison import ALL, DECIDING, Comparison
from regalloc_ml.experiments.statistics import CONFIDENCE, Figures

_SCOPE_NAMES: Final = {DECIDING: "functions that meet an eviction decision", ALL: "functions in all"}
_FIGURE_HEADERS: Final = ["Geomean", "Sum", "Win/tie/loss"]
_WORST: Final = 3
_NAME_LENGTH: Final = 60
_PIPE_WIDTH: Final = 160


class Table(NamedTuple):
    title: str
    headers: list[str]
    rows: list[list[str]]
    # How many columns, from the left, hold names rather than numbers.
    names: int = 1


def tables(comparison: Comparison) -> Iterator[Table]:
    challengers = comparison.challengers
    for scope, name in _SCOPE_NAMES.items():
        own = comparison.figures(comparison.baseline, scope)
        yield Table(
            f"{own.functions:,} {name}, which score {_score(own.score)} under {comparison.baseline}",
            ["Policy", *_FIGURE_HEADERS],
            [[policy, *_cells(comparison.figures(policy, scope))] for policy in challengers],
        )
    projects: list[str | None] = list(comparison.projects) if len(comparison.projects) > 1 else []
    if projects:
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
    yield Table(
        "What the change in their sum is made of",
        ["Project", "Policy", *(part.capitalize() for part in comparison.parts)],
        [
            [project or "All", policy, *_split_cells(comparison, policy, project)]
            for project in (None, *projects)
            for policy in challengers
        ],
        names=2,
    )
    worst = [
        [
            policy,
            f"{each.project}/{each.module}",
            each.function if len(each.function) <= _NAME_LENGTH else f"{each.function[:_NAME_LENGTH]}...",
            _score(each.baseline),
            _score(each.score),
            f"{each.change:+.1%}",
        ]
        for policy in challengers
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
    for policy in comparison.challengers:
        if (comparison.figures(policy).geomean or 0) < 0 < (comparison.figures(policy, ALL).sum or 0):
            for worst in comparison.regressions(policy, 1):
                yield (
                    f"{policy} gains in the geometric mean but LOSES in the sum, "
                    f"most of all in {worst.function[:_NAME_LENGTH]}."
                )


def print_tables(comparison: Comparison, file: TextIO | None = None) -> None:
    import rich.table
    from rich import box
    from rich.console import Console
    from rich.text import Text

    console = Console(file=file, force_jupyter=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    for table in tables(comparison):
        shown = rich.table.Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False, show_edge=False)
        for number, header in enumerate(table.headers):
            shown.add_column(header, justify="left" if number < table.names else "right", overflow="fold")
        for row in table.rows:
            shown.add_row(*(Text(_printable(cell)) for cell in row))
        console.print(Text(_printable(table.title), "bold"), shown, "", sep="\n")
    for remark in remarks(comparison):
        console.print(Text(_printable(remark)))


def html_tables(comparison: Comparison) -> str:
    def line(tag: str, cells: list[str], names: int) -> str:
        sides = ["left"] * names + ["right"] * len(cells)
        marked = (
            f'<{tag} style="text-align:{side}">{_escaped(cell)}</{tag}>'
            for cell, side in zip(cells, sides, strict=False)
        )
        return f"<tr>{''.join(marked)}</tr>"

    parts = []
    for title, headers, rows, names in tables(comparison):
        body = "".join(line("td", row, names) for row in rows)
        head = line("th", headers, names)
        parts.append(f"<h4>{_escaped(title)}</h4><table><thead>{head}</thead><tbody>{body}</tbody></table>")
    return "\n".join([*parts, *(f"<p>{_escaped(remark)}</p>" for remark in remarks(comparison))])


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


def _score(score: float) -> str:
    return f"{score:,.1f}" if score < 1e6 else f"{score:.3e}"


def _printable(text: str) -> str:
    return text if text.isprintable() else ascii(text)[1:-1]


def _escaped(text: str) -> str:
    return html.escape(_printable(text))
