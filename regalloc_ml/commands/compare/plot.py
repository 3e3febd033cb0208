"""A comparison as pictures. Each has a row of plots for the score, and one for work."""

import base64
import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter, SymmetricalLogLocator

from regalloc_ml.commands.compare.scores import DECIDING, Scores
from regalloc_ml.commands.report.changes import ratio
from regalloc_ml.commands.report.formats import capitalized, path_end
from regalloc_ml.commands.report.pages import Included, fragment
from regalloc_ml.commands.report.statistics import Floats


class Picture(Figure):
    """Shows in a notebook without pyplot, which would keep it alive and might open a window."""

    def _repr_html_(self) -> str:
        return fragment([self.block("A plot", 100)])

    def block(self, description: str, dpi: int) -> Included:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=dpi)
        width, encoded = round(self.get_figwidth() * 100), base64.b64encode(image.getvalue()).decode()
        return Included("plot.html", {"description": description, "width": width, "base64": encoded})


def plot_comparison(comparison: Scores) -> Picture:
    """The two changes with their intervals, and each function's."""
    projects = [None, *comparison.several_projects]
    height = max(3.4, 1.3 + 0.18 * len(projects) * len(comparison.challengers))
    figure, rows = _grid(comparison, height, [2, 2, 3])
    for (measure, noun), (geomean, total, scatter) in zip(comparison.shown.items(), rows, strict=True):
        for axes, field, title in ((geomean, "geomean", "geometric mean"), (total, "sum", "sum")):
            _draw_intervals(axes, comparison, projects, measure, field)
            axes.set(title=f"{capitalized(noun)}: {title}", xlabel=f"change in {noun}\nleft is better")
        geomean.set_yticks(range(len(projects)), [_literal(path_end(each or "All", 24)) for each in projects])
        _scale_changes(scatter, noun)
        baselines = comparison.scores(comparison.baseline, DECIDING, measure=measure)
        for number, changes in enumerate(_changes(comparison, measure)):
            # A hot loser stands out at the upper right.
            scatter.scatter(np.maximum(baselines, 0.1), changes, 12, f"C{number}", alpha=0.6, linewidths=0)
        scatter.set(title=f"{capitalized(noun)}: each function", xlabel=f"{noun} under the baseline")
        scatter.set_xscale("log" if len(baselines) else "linear")
    return figure


def plot_spread(comparison: Scores) -> Picture:
    """How the change is spread over the functions, and over the parts of the measure."""
    figure, rows = _grid(comparison, 3.4, [4, 3])
    count = len(comparison.challengers)
    for (measure, noun), (curve, bars) in zip(comparison.shown.items(), rows, strict=True):
        _scale_changes(curve, noun)
        for number, changes in enumerate(_changes(comparison, measure)):
            edges = np.linspace(0, 1, len(changes) + 1)
            curve.stairs(np.sort(changes), edges, baseline=None, color=f"C{number}", linewidth=1.6)
        curve.set(
            title=f"{capitalized(noun)}: each function, in order",
            xlabel="share of the functions",
            xlim=(0, 1),
        )
        curve.xaxis.set_major_formatter(PercentFormatter(1))

        parts = comparison.measures[measure].model.part_names
        for number, policy in enumerate(comparison.challengers):
            places = np.arange(len(parts)) + 0.8 * ((number + 0.5) / count - 0.5)
            shares = [share or 0 for share in comparison.part_changes(policy, measure=measure)]
            bars.bar(places, shares, 0.75 / count, color=f"C{number}")
        bars.axhline(0, color="gray", linewidth=0.8)
        bars.set(
            title=f"{capitalized(noun)}: the sum, by part",
            ylabel=f"change in {noun}\nas a share of the baseline's sum",
        )
        bars.set_xticks(range(len(parts)), map(_literal, parts))
        bars.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _grid(comparison: Scores, row_height: float, widths: list[int]) -> tuple[Picture, Any]:
    """A row of axes for each measure, between the title and the policies' colours."""
    count = len(comparison.shown)
    figure = Picture(figsize=(11, 0.5 + count * row_height), layout="constrained")
    figure.suptitle(f"Against {_literal(comparison.baseline)}: functions that meet an eviction decision")
    colours = [Patch(color=f"C{number}") for number in range(len(comparison.challengers))]
    figure.legend(colours, map(_literal, comparison.challengers), loc="outside lower center", ncols=4)
    return figure, figure.subplots(count, len(widths), width_ratios=widths, squeeze=False)


def _changes(comparison: Scores, measure: str) -> list[Floats]:
    """For each challenger, those of the deciding functions."""
    baselines = comparison.scores(comparison.baseline, DECIDING, measure=measure)
    return [
        ratio(comparison.scores(each, DECIDING, measure=measure), baselines) - 1
        for each in comparison.challengers
    ]


def _scale_changes(axes: Axes, noun: str) -> None:
    # Linear around 0, so that one outlier does not flatten the rest.
    axes.set_yscale("symlog", linthresh=0.01)
    axes.yaxis.set_major_locator(SymmetricalLogLocator(subs=(1, 3), linthresh=0.01, base=10))
    axes.axhline(0, color="gray", linewidth=0.8)
    axes.set_ylabel(f"change in {noun}\nlower is better")
    axes.yaxis.set_major_formatter(lambda change, _: f"{round(100 * change, 2):+g}%" if change else "0")


def _draw_intervals(
    axes: Axes, comparison: Scores, projects: list[str | None], measure: str, field: str
) -> None:
    count = len(comparison.challengers)
    for number, policy in enumerate(comparison.challengers):
        for row, project in enumerate(projects):
            figures = comparison.figures(policy, DECIDING, project, measure)._asdict()
            if figures[field] is not None:
                height = row + 0.6 * ((number + 0.5) / count - 0.5)
                axes.plot([figures[f"{field}_low"], figures[f"{field}_high"]], [height] * 2, f"C{number}")
                axes.plot(figures[field], height, f"C{number}o", markersize=4)
    axes.axvline(0, color="gray", linewidth=0.8)
    axes.set(ylim=(len(projects) - 0.5, -0.5), yticks=[])
    axes.xaxis.set_major_formatter(lambda change, _: f"{round(100 * change, 6):g}%")
    axes.locator_params(axis="x", nbins=4)


def _literal(name: str) -> str:
    """Matplotlib reads text between dollar signs as a formula."""
    return name.encode(errors="replace").decode().replace("$", r"\$")
