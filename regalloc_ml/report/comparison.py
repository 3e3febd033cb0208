"""The result of `compare`: every function's score under every policy, and the figures drawn from them."""

import csv
import io
import math
import os
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.report.statistics import TIE_TOLERANCE, Figures, Floats, figures, ratios
from regalloc_ml.scoring.score import Cost
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.extras import require
from regalloc_ml.support.files import atomic_write
from regalloc_ml.support.numbers import check_number

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

# The functions that meet an eviction decision under the heuristic, and all of them.
DECIDING: Final = "deciding"
ALL: Final = "all"
SCOPES: Final = (DECIDING, ALL)

# The cost model's parts follow these.
COLUMNS: Final = ("project", "module", "function", "deciding", "policy", "score", "baseline", "change")
# The last column: whether an earlier function is the same one.
REPEAT: Final = "repeat"


class Measurement(NamedTuple):
    project: str
    module: str
    function: str
    deciding: bool
    # For each policy.
    costs: Sequence[Cost]
    # Equal for the builds of one function. None is equal to no other.
    identity: bytes | None = None


class Regression(NamedTuple):
    project: str
    module: str
    function: str
    baseline: float
    score: float
    change: float


class Comparison:
    """`policies[0]` is the baseline. Printed, it is tables; in a notebook, tables and a plot.

    A function that was built several times counts once: once in each of its projects, and once in all together.
    """

    def __init__(
        self,
        policies: Sequence[str],
        measurements: Sequence[Measurement],
        parts: Sequence[str],
        backend: str,
    ) -> None:
        self.policies = tuple(policies)
        # The names of what a score is the sum of.
        self.parts = tuple(parts)
        self.backend = backend
        self.projects = tuple(dict.fromkeys(each.project for each in measurements))
        self._functions: list[tuple[str, str, str, bool]] = [
            (each.project, each.module, each.function, each.deciding) for each in measurements
        ]
        self._deciding: NDArray[np.bool_] = np.array([each.deciding for each in measurements], bool)
        self._project = np.array([each.project for each in measurements], object)
        identities = [each.identity or number for number, each in enumerate(measurements)]
        self._first = _firsts(identities)
        self._first_in_project = _firsts(list(zip(identities, self._project, strict=True)))
        shape = len(measurements), len(policies)
        # Both are arrays by policy and function.
        costs = [cost for each in measurements for cost in each.costs]
        self._scores: Floats = np.array([cost.score for cost in costs], float).reshape(shape).T
        table = np.array([cost.parts for cost in costs], float).reshape(*shape, len(parts))
        self._parts: Floats = table.swapaxes(0, 1)
        self._figures: dict[tuple[str, str, str | None], Figures] = {}

    @property
    def baseline(self) -> str:
        return self.policies[0]

    @property
    def challengers(self) -> tuple[str, ...]:
        """The other policies; the baseline itself if there are none."""
        return self.policies[1:] or self.policies

    def scores(self, policy: str, scope: str = ALL, project: str | None = None) -> Floats:
        scores: Floats = self._scores[self._number(policy), self._selection(scope, project)]
        return scores

    def figures(self, policy: str, scope: str = DECIDING, project: str | None = None) -> Figures:
        key = (policy, scope, project)
        if key not in self._figures:
            self._figures[key] = figures(self.scores(*key), self.scores(self.baseline, scope, project))
        return self._figures[key]

    def repeats(self, scope: str = ALL, project: str | None = None) -> int:
        """How many further builds of the counted functions there were."""
        return int(self._builds(scope, project).sum() - self._selection(scope, project).sum())

    def split(self, policy: str, scope: str = DECIDING, project: str | None = None) -> dict[str, float]:
        """The summed score by `parts`."""
        sums = self._parts[self._number(policy), self._selection(scope, project)].sum(axis=0)
        return dict(zip(self.parts, sums.tolist(), strict=True))

    def regressions(
        self,
        policy: str,
        count: int = 5,
        scope: str = ALL,
        project: str | None = None,
        by_ratio: bool = False,
    ) -> list[Regression]:
        """The functions that lose the most score, or the largest part of theirs."""
        scores, baselines = self._scores[self._number(policy)], self._scores[0]
        changes = ratios(scores, baselines) - 1
        losers = np.flatnonzero((changes > TIE_TOLERANCE) & self._selection(scope, project))
        losses = changes if by_ratio else scores - baselines
        return [
            Regression(*self._functions[at][:3], float(baselines[at]), float(scores[at]), float(changes[at]))
            for at in map(int, losers[np.argsort(-losses[losers], kind="stable")[:count]])
        ]

    def shortfalls(self, min_gain: float) -> list[str]:
        """Why each policy that misses a gain of `min_gain` percent does so.

        The geometric mean over the deciding functions must gain that much. And the sum over all functions
        must not get worse, or no more than a negative `min_gain` allows.
        """
        check_number("min_gain", min_gain, low=-math.inf)
        reasons = []
        for policy in self.challengers:
            for label, change, wanted in (
                ("geometric mean", self.figures(policy).geomean, min_gain),
                ("sum", self.figures(policy, ALL).sum, min(min_gain, 0.0)),
            ):
                if change is None:
                    reasons.append(f"{policy}: there are no functions to take the {label} of")
                elif not -change + TIE_TOLERANCE >= wanted / 100:
                    reasons.append(f"{policy}: the {label} gains {0 - change:.2%}, less than {wanted:g}%")
        return reasons

    def records(self) -> list[dict[str, Any]]:
        """The figures for each policy, scope and project, as JSON; `project` is None for all together."""
        return [
            {
                "policy": policy,
                "baseline": self.baseline,
                "backend": self.backend,
                "scope": scope,
                "project": project,
                **self.figures(policy, scope, project)._asdict(),
                "repeats": self.repeats(scope, project),
                **self.split(policy, scope, project),
                "regressions": [each._asdict() for each in self.regressions(policy, 5, scope, project)],
            }
            for project in (None, *self.projects)
            for scope in SCOPES
            for policy in self.policies
        ]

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
        """The rows of `dataframe`."""
        text = io.StringIO()
        csv.writer(text).writerows([self._columns(), *(map(_inert, row) for row in self._rows())])
        try:
            with atomic_write(Path(path)) as stream:
                stream.write(text.getvalue().encode(errors="backslashreplace"))
        except OSError as error:
            raise RegallocError(f"cannot write {path}: {error.strerror}") from error

    def write_html(self, path: str | os.PathLike[str]) -> None:
        """A report of tables and plots, in one file that needs no other."""
        from regalloc_ml.report.comparison_page import write_report

        write_report(self, [row for row in self._rows() if not row[-1]], Path(path))

    def plot(self) -> "Figure":
        """The changes with their intervals, and each function's change against its score."""
        require("matplotlib", "notebook", "a plot")
        from regalloc_ml.report.comparison_plot import plot_comparison

        return plot_comparison(self)

    def print(self) -> None:
        from regalloc_ml.report.comparison_tables import print_tables

        print_tables(self)

    def __str__(self) -> str:
        from regalloc_ml.report.comparison_tables import print_tables

        text = io.StringIO()
        print_tables(self, text)
        return text.getvalue()

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(self.policies)} on {self._first.sum()} functions>"

    def _repr_html_(self) -> str:
        from regalloc_ml.report.comparison_tables import html_tables

        try:
            picture: str = self.plot()._repr_html_() or ""
        except RegallocError as error:
            picture = f"<p>{error}</p>"
        return html_tables(self) + picture

    def _columns(self) -> list[str]:
        return [*COLUMNS, *self.parts, REPEAT]

    def _rows(self) -> list[tuple[Any, ...]]:
        changes = ratios(self._scores, self._scores[:1]) - 1
        return [
            (
                *function,
                policy,
                *map(float, (scores[at], self._scores[0, at], change[at], *parts[at])),
                not self._first[at],
            )
            for at, function in enumerate(self._functions)
            for policy, scores, change, parts in zip(
                self.policies, self._scores, changes, self._parts, strict=True
            )
        ]

    def _number(self, policy: str) -> int:
        if policy not in self.policies:
            raise RegallocError(f"{policy!r} was not compared; the policies are {', '.join(self.policies)}")
        return self.policies.index(policy)

    def _selection(self, scope: str, project: str | None) -> NDArray[np.bool_]:
        return self._builds(scope, project) & (self._first if project is None else self._first_in_project)

    def _builds(self, scope: str, project: str | None) -> NDArray[np.bool_]:
        if scope not in SCOPES:
            raise RegallocError(f"the scope must be {' or '.join(SCOPES)}, not {scope!r}")
        if project is not None and project not in self.projects:
            raise RegallocError(f"there is no project {project!r}; they are {', '.join(self.projects)}")
        selected = self._deciding | (scope == ALL)
        if project is not None:
            selected &= self._project == project
        return selected


def _firsts(keys: Sequence[Hashable]) -> NDArray[np.bool_]:
    first: dict[Hashable, int] = {}
    return np.array([first.setdefault(key, at) == at for at, key in enumerate(keys)], bool)


def _inert(cell: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
