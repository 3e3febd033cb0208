"""A comparison as a picture."""

import base64
import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, SymmetricalLogLocator

from regalloc_ml.commands.compare.scores import DECIDING, Scores
from regalloc_ml.commands.report.changes import ratio
from regalloc_ml.commands.report.formats import path_end
from regalloc_ml.commands.report.pages import Included, fragment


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
    projects = [None, *comparison.several_projects]
    height = max(3.8, 1.5 + 0.18 * len(projects) * len(comparison.challengers))
    figure = Picture(figsize=(11, height), layout="constrained")
    geomean, total, scatter = figure.subplots(1, 3, width_ratios=[2, 2, 3])
    for axes, field, title in ((geomean, "geomean", "Geometric mean"), (total, "sum", "Sum")):
        _draw_intervals(axes, comparison, projects, field)
        axes.set(title=title, xlabel="change; left is better", ylim=(len(projects) - 0.5, -0.5), yticks=[])
    geomean.set_yticks(
        range(len(projects)), [_literal(path_end(project or "All", 24)) for project in projects]
    )
    _draw_functions(scatter, comparison)
    figure.legend(
        scatter.collections, map(_literal, comparison.challengers), loc="outside lower center", ncols=4
    )
    figure.suptitle(f"Against {_literal(comparison.baseline)}: functions that meet an eviction decision")
    return figure


def plot_spread(comparison: Scores) -> Picture:
    """How the change is spread over the functions, and over the parts of the score."""
    figure = Picture(figsize=(11, 3.8), layout="constrained")
    curve, bars = figure.subplots(1, 2, width_ratios=[4, 3])
    baselines, before = (
        comparison.scores(comparison.baseline, DECIDING),
        comparison.split(comparison.baseline),
    )
    count, total = len(comparison.challengers), sum(before.values()) or 1
    _scale_changes(curve)
    for number, policy in enumerate(comparison.challengers):
        changes = np.sort(ratio(comparison.scores(policy, DECIDING), baselines) - 1)
        curve.stairs(
            changes, np.linspace(0, 1, len(changes) + 1), baseline=None, color=f"C{number}", linewidth=1.6
        )
        after = comparison.split(policy)
        places = np.arange(len(before)) + 0.8 * ((number + 0.5) / count - 0.5)
        bars.bar(
            places,
            [(after[part] - before[part]) / total for part in before],
            0.75 / count,
            color=f"C{number}",
        )
    curve.set(title="Each function's change, in order", xlabel="share of the functions", xlim=(0, 1))
    curve.xaxis.set_major_formatter(PercentFormatter(1))
    bars.axhline(0, color="gray", linewidth=0.8)
    bars.set(title="What the change in the sum is made of", ylabel="share of the baseline's sum")
    bars.set_xticks(range(len(before)), map(_literal, before))
    bars.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(bars.containers, map(_literal, comparison.challengers), loc="outside lower center", ncols=4)
    return figure


def _scale_changes(axes: Axes) -> None:
    # Linear around 0, so that one outlier does not flatten the rest.
    axes.set_yscale("symlog", linthresh=0.01)
    axes.yaxis.set_major_locator(SymmetricalLogLocator(subs=(1, 3), linthresh=0.01, base=10))
    axes.axhline(0, color="gray", linewidth=0.8)
    axes.set_ylabel("change; lower is better")
    axes.yaxis.set_major_formatter(lambda change, _: f"{change:+.0%}" if change else "0")


def _draw_intervals(axes: Axes, comparison: Scores, projects: list[str | None], field: str) -> None:
    count = len(comparison.challengers)
    for number, policy in enumerate(comparison.challengers):
        for row, project in enumerate(projects):
            figures = comparison.figures(policy, DECIDING, project)._asdict()
            if figures[field] is not None:
                height = row + 0.6 * ((number + 0.5) / count - 0.5)
                axes.plot([figures[f"{field}_low"], figures[f"{field}_high"]], [height] * 2, f"C{number}")
                axes.plot(figures[field], height, f"C{number}o", markersize=4)
    axes.axvline(0, color="gray", linewidth=0.8)
    axes.xaxis.set_major_formatter(lambda change, _: f"{round(100 * change, 6):g}%")
    axes.locator_params(axis="x", nbins=4)


def _draw_functions(axes: Axes, comparison: Scores) -> None:
    """A hot loser stands out at the upper right."""
    _scale_changes(axes)
    baselines = comparison.scores(comparison.baseline, DECIDING)
    for number, policy in enumerate(comparison.challengers):
        changes = ratio(comparison.scores(policy, DECIDING), baselines) - 1
        axes.scatter(np.maximum(baselines, 0.1), changes, 12, f"C{number}", alpha=0.6, linewidths=0)
    axes.set(title="Each function", xlabel="score before", xscale="log" if len(baselines) else "linear")


def _literal(name: str) -> str:
    """Matplotlib reads text between dollar signs as a formula."""
    return name.encode(errors="replace").decode().replace("$", r"\$")
