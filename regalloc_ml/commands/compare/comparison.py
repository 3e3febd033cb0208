"""The result of `compare`, and the forms that it takes."""

import csv
import io
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Final

from regalloc_ml.commands.compare.page import missing_plots, page_blocks
from regalloc_ml.commands.compare.scores import WORK, Scores
from regalloc_ml.commands.compare.tables import all_blocks, figure_tables, remarks
from regalloc_ml.commands.report.changes import ratio
from regalloc_ml.commands.report.markdown import markdown
from regalloc_ml.commands.report.pages import Printable, data_frame, fragment, write_output, write_page
from regalloc_ml.commands.report.tables import Block
from regalloc_ml.cost.model import Cost
from regalloc_ml.support.extras import require

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

# The cost model's parts follow these.
_COLUMNS: Final = ("project", "module", "function", "deciding", "policy", "score", "baseline", "change")


class Comparison(Scores, Printable):
    """Policies against a baseline, in score and in work. Printed, it is tables; in a notebook, tables and a plot.

    Attributes:
        policies: Their names; the first is the `baseline`.
        projects: The names of the traces' folders.
        project_count: How many projects those are, since one may have a folder for each level and target.
        cost: The cost model that the scores are in.
        parts: The names of what a score is the sum of.
        backend: Where the scores come from: "twin" or "llvm".
        groups: The policies that are seeds of one method, by its name.
        resample: What the intervals of all projects together resample: "functions" or "projects".
        subject: What it is about: the `compilers`, `targets` and `flags`, and the `corpus`'s fingerprint.
    """

    def summary(self) -> "pandas.DataFrame":
        """`records` as a DataFrame."""
        return data_frame(self.records()).drop(columns="regressions")

    def dataframe(self) -> "pandas.DataFrame":
        """A row for each function and policy."""
        return data_frame(self._rows(), self._columns())

    def write_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the rows of `dataframe` to `path`."""
        text = io.StringIO()
        csv.writer(text).writerows([self._columns(), *(map(_inert, row) for row in self._rows())])
        write_output(path, text.getvalue().encode(errors="backslashreplace"))

    def write_html(self, path: str | os.PathLike[str]) -> None:
        """Write tables and plots to `path`, as one file that needs no other."""
        title = f"{', '.join(self.challengers)} against {self.baseline}"
        write_page(path, title, page_blocks(self))

    def write_markdown(self, path: str | os.PathLike[str], command: str = "") -> None:
        """Write the figures to `path`, with the `command` that makes them again."""
        text = markdown(f"Policies against {self.baseline}", [*remarks(self), *figure_tables(self)], command)
        write_output(path, text.encode())

    def plot(self) -> "Figure":
        """For the score and for work: the changes with their intervals, and each function's change."""
        require("matplotlib", "notebook", "a plot")
        from regalloc_ml.commands.compare.plot import plot_comparison

        return plot_comparison(self)

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(self.policies)} on {self._first.sum()} functions>"

    def _repr_html_(self) -> str:
        if reason := missing_plots():
            return fragment([*self._blocks(), reason])
        return fragment(self._blocks()) + str(self.plot()._repr_html_())

    def _blocks(self) -> Iterator[Block]:
        return all_blocks(self)

    def _columns(self) -> list[str]:
        suffixes = ("", "_baseline", "_change") if WORK in self.measures else ()
        return [*_COLUMNS, *self.parts, "repeat", *(self._work_field + each for each in suffixes), "cost"]

    def _rows(self) -> list[tuple[Any, ...]]:
        return [
            (
                *(each.project, each.module, each.function, each.deciding, policy),
                *_against(own.score, each.results[0].score),
                *own.score.parts,
                not is_first,
                *(_against(own.work, each.results[0].work) if WORK in self.measures else ()),
                self.cost.name,
            )
            for each, is_first in zip(self._functions, self._first, strict=True)
            for policy, own in zip(self.policies, each.results, strict=True)
        ]


def _against(cost: Cost, baseline: Cost) -> tuple[float, float, float]:
    return cost.score, baseline.score, ratio(cost.score, baseline.score) - 1


def _inert(cell: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
