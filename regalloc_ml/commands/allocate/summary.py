"""The table that `allocate` prints: a row for each trace, against the heuristic."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

from regalloc_ml.commands.allocate.allocate import Allocation
from regalloc_ml.commands.report.changes import geomean_change
from regalloc_ml.commands.report.formats import MISSING, counted, format_change, format_score
from regalloc_ml.commands.report.tables import TextTable, print_blocks
from regalloc_ml.cost.model import CostModel

# With more traces than this, the table has a row for each folder instead.
MAX_ROWS: Final = 40


@dataclass
class _Sums:
    functions: int = 0
    deciding: int = 0
    valid: int = 0
    unchecked: int = 0
    proved: int = 0
    bounds: list[float] = field(default_factory=list)
    score: float = 0.0
    baseline: float = 0.0
    # The score and the baseline of each distinct function that meets a decision.
    distinct: dict[object, tuple[float, float]] = field(default_factory=dict)

    def add(self, result: Allocation) -> None:
        self.functions += 1
        self.valid += result.valid is True
        self.unchecked += result.valid is None
        self.proved += result.proved
        self.bounds += [] if result.bound is None else [result.bound]
        if result.score is not None and result.baseline is not None:
            self.score += result.score
            self.baseline += result.baseline
            if result.decisions:
                self.deciding += 1
                # The builds of one function agree in all of these, and an allocation does not carry its code.
                key = (result.target, result.function, result.decisions, result.counts, result.baseline)
                self.distinct[key] = result.score, result.baseline

    def cells(self, has_bounds: bool) -> list[str]:
        pairs = self.distinct.values()
        return [
            f"{self.functions:,}",
            MISSING if self.unchecked else f"{self.valid:,}",
            f"{self.deciding:,}",
            format_score(self.baseline),
            format_score(self.score),
            format_change(geomean_change([score for score, _ in pairs], [baseline for _, baseline in pairs])),
            *([format_score(sum(self.bounds)), f"{self.proved:,}"] if has_bounds else []),
        ]


class AllocationSummary:
    def __init__(self, cost: CostModel) -> None:
        self._cost = cost
        self._by_trace: dict[Path, _Sums] = {}
        self._by_folder: dict[Path, _Sums] = {}
        self._total = _Sums()
        self._policies: dict[str, None] = {}
        # The latest trace, and the sums that its functions count toward.
        self._trace: Path | None = None
        self._sums: list[_Sums] = []

    @property
    def functions(self) -> int:
        return self._total.functions

    def add(self, result: Allocation) -> None:
        if result.trace is not self._trace:
            self._trace = result.trace
            self._sums = [self._total, self._by_folder.setdefault(result.trace.parent, _Sums())]
            if len(self._by_trace) <= MAX_ROWS:
                self._sums.append(self._by_trace.setdefault(result.trace.with_suffix(""), _Sums()))
        for sums in self._sums:
            sums.add(result)
        self._policies[result.policy] = None

    def print(self) -> None:
        groups = self._by_trace if len(self._by_trace) <= MAX_ROWS else self._by_folder
        named = [*zip(_distinct_names(list(groups)), groups.values(), strict=True), ("All", self._total)]
        policies = ", ".join(self._policies) or "policy"
        headers = ["Traces", "Functions", "Valid", "Deciding", "heuristic", policies, "Change"]
        has_bounds = bool(self._total.bounds)
        rows = [[name, *sums.cells(has_bounds)] for name, sums in named]
        table = TextTable("", headers + ["Bound", "Proved"] * has_bounds, rows, marked=[len(groups)])
        repeats = self._total.deciding - len(self._total.distinct)
        without = f", without {counted(repeats, 'repeat')}" if repeats else ""
        remark = (
            f"Scores are sums of {self._cost.noun}; lower is better. The change is a geometric mean over the functions "
            f"that meet an eviction decision{without}."
        )
        print_blocks([table, remark])


def _distinct_names(paths: list[Path]) -> list[str]:
    """The paths without the folders that all of them share."""
    top = os.path.commonpath([path.absolute().parent for path in paths]) if paths else ""
    return [str(path.absolute().relative_to(top)) for path in paths]
