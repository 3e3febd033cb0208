"""The result of `compare`, and the forms that it takes."""

import csv
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from regalloc_ml.commands.compare.markdown import markdown
from regalloc_ml.commands.compare.page import comparison_page, missing_plots
from regalloc_ml.commands.compare.scores import Scores
from regalloc_ml.commands.compare.tables import all_blocks, figure_tables, remarks
from regalloc_ml.commands.report.changes import ratio
from regalloc_ml.commands.report.pages import Printable, fragment, write_output
from regalloc_ml.commands.report.tables import Block
from regalloc_ml.support.extras import require

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

# The cost model's parts follow these.
COLUMNS: Final = ("project", "module", "function", "deciding", "policy", "score", "baseline", "change")
# After those: whether an earlier function is the same one.
REPEAT: Final = "repeat"
# Only on the llvm backend.
FINAL_WORK: Final = "final_work"


class Comparison(Scores, Printable):
    """Policies against a baseline. Printed, it is tables; in a notebook, tables and a plot.

    Attributes:
        policies: Their names; the first is the `baseline`.
        projects: The names of the traces' folders.
        project_count: How many projects those are, since one may have a folder for each level and target.
        parts: The names of what a score is the sum of.
        backend: Where the scores come from: "twin" or "llvm".
        groups: The policies that are seeds of one method, by its name.
        resample: What the intervals of all projects together resample: "functions" or "projects".
        subject: What it is about: the `compilers`, `targets` and `flags`, and the `corpus`'s fingerprint.
    """

    def summary(self) -> "pandas.DataFrame":
        """`records` as a DataFrame."""
        require("pandas", "notebook", "a DataFrame")
        import pandas

        return pandas.DataFrame(self.records()).drop(columns="regressions")

    def dataframe(self) -> "pandas.DataFrame":
        """A row for each function and policy."""
        require("pandas", "notebook", "a DataFrame")
        import pandas

        return pandas.DataFrame(self._rows(), columns=self._columns())

    def write_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the rows of `dataframe` to `path`."""
        text = io.StringIO()
        csv.writer(text).writerows([self._columns(), *(map(_inert, row) for row in self._rows())])
        write_output(Path(path), text.getvalue().encode(errors="backslashreplace"))

    def write_html(self, path: str | os.PathLike[str]) -> None:
        """Write tables and plots to `path`, as one file that needs no other."""
        write_output(Path(path), comparison_page(self).encode())

    def write_markdown(self, path: str | os.PathLike[str], command: str = "") -> None:
        """Write the figures to `path`, with the `command` that makes them again."""
        text = markdown(f"Policies against {self.baseline}", [*remarks(self), *figure_tables(self)], command)
        write_output(Path(path), text.encode())

    def plot(self) -> "Figure":
        """The changes with their intervals, and each function's change against its score."""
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
        return [*COLUMNS, *self.parts, REPEAT, *([] if self._final_work is None else [FINAL_WORK])]

    def _rows(self) -> list[tuple[Any, ...]]:
        changes = ratio(self._scores, self._scores[:1]) - 1
        return [
            (
                *function,
                policy,
                *map(float, (scores[at], self._scores[0, at], change[at], *parts[at])),
                not self._first[at],
                *([] if self._final_work is None else [float(self._final_work[number, at])]),
            )
            for at, function in enumerate(self._functions)
            for number, (policy, scores, change, parts) in enumerate(
                zip(self.policies, self._scores, changes, self._parts, strict=True)
            )
        ]


def _inert(cell: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
