"""A comparison as a picture."""

import base64
import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from regalloc_ml.experiments.comparison import DECIDING, Comparison
from regalloc_ml.experiments.statistics import ratios


class Picture(Figure):
    """Shows in a notebook without pyplot, which would keep it alive and might open a window."""

    def _repr_html_(self) -> str:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=100)
        return f'<img alt="A plot" src="data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}">'


def plot_comparison(comparison: Comparison) -> Figure:
    projects = [None, *(comparison.projects if len(comparison.projects) > 1 else ())]
    height = max(3.8, 1.5 + 0.18 * len(projects) * len(comparison.challengers))
    figure = Picture(figsize=(11, height), layout="constrained")
    geomean, total, scatter = figure.subplots(1, 3, width_ratios=[2, 2, 3])
    for axes, field, title in ((geomean, "geomean", "Geometric mean"), (total, "sum", "Sum")):
        _draw_intervals(axes, comparison, projects, field)
        axes.set(title=title, xlabel="change; left is better", ylim=(len(projects) - 0.5, -0.5), yticks=[])
    geomean.set_yticks(range(len(projects)), [_literal(project or "All") for project in projects])
    _draw_functions(scatter, comparison)
    figure.legend(
        scatter.collections, map(_literal, comparison.challengers), loc="outside lower center", ncols=4
    )
    figure.suptitle(f"Against {_literal(comparison.baseline)}: functions that meet an eviction decision")
    return figure


def _draw_intervals(axes: Axes, comparison: Comparison, projects: list[str | None], field: str) -> None:
    count = len(comparison.challengers)
    for number, policy in enumerate(comparison.challengers):
        for row, project in enumerate(projects):
            figures = comparison.figures(policy, DECIDING, project)._asdict()
            if figures[field] is not None:
                height = row + 0.6 * ((number + 0.5) / count - 0.5)
                axes.plot([figures[f"{field}_low"], figures[f"{field}_high"]], [height] * 2, f"C{number}")
                axes.plot(figures[field], height, f"C{number}o", markersize=4)
    axes.axvline(0, color="gray", linewidth=0.8)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.locator_params(axis="x", nbins=5)


def _draw_functions(axes: Axes, comparison: Comparison) -> None:
    """A hot loser stands out at the upper right."""
    # Linear around 0, so that one outlier does not flatten the rest.
    axes.set_yscale("symlog", linthresh=0.01)
    baselines = comparison.scores(comparison.baseline, DECIDING)
    for number, policy in enumerate(comparison.challengers):
        changes = ratios(comparison.scores(policy, DECIDING), baselines) - 1
        axes.scatter(np.maximum(baselines, 0.1), changes, 12, f"C{number}", alpha=0.6, linewidths=0)
    axes.axhline(0, color="gray", linewidth=0.8)
    axes.set(title="Each function", xlabel="score before", xscale="log" if len(baselines) else "linear")
    axes.yaxis.set_major_formatter(lambda change, _: f"{change:+.0%}" if change else "0")


def _literal(name: str) -> str:
    """Matplotlib reads text between dollar signs as a formula."""
    return name.encode(errors="replace").decode().replace("$", r"\$")
