"""The table that `allocate` prints: a row for each trace, against the heuristic."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Final

from regalloc_ml.report.tables import counted
from regalloc_ml.support.terminal import harmless
from regalloc_ml.workflows.allocate import Allocation

# With more traces than this, the table has a row for each folder instead.
MAX_ROWS: Final = 40


@dataclass
class _Sums:
    functions: int = 0
    deciding: int = 0
    valid: int = 0
    unchecked: int = 0
    score: float = 0.0
    baseline: float = 0.0
    # Of score over baseline, for each distinct function that meets a decision.
    log_ratios: dict[object, float] = field(default_factory=dict)

    def add(self, result: Allocation) -> None:
        self.functions += 1
        self.valid += result.valid is True
        self.unchecked += result.valid is None
        if result.score is not None and result.baseline is not None:
            self.score += result.score
            self.baseline += result.baseline
            if result.decisions:
                self.deciding += 1
                # The builds of one function agree in all of these, and an allocation does not carry its code.
                key = (result.target, result.function, result.decisions, result.counts, result.baseline)
                is_positive = result.score > 0 and result.baseline > 0
                self.log_ratios[key] = math.log(result.score / result.baseline) if is_positive else 0.0

    def cells(self) -> list[str]:
        change = f"{math.expm1(fmean(self.log_ratios.values())):+.2%}" if self.deciding else "-"
        valid = "-" if self.unchecked else f"{self.valid:,}"
        return [
            f"{self.functions:,}",
            valid,
            f"{self.deciding:,}",
            _short(self.baseline),
            _short(self.score),
            change,
        ]


def _short(score: float) -> str:
    return f"{score:,.1f}" if score < 1e6 else f"{score:.3e}"


class AllocationSummary:
    def __init__(self) -> None:
        self._by_trace: dict[Path, _Sums] = {}
        self._by_folder: dict[Path, _Sums] = {}
        self._total = _Sums()
        self._policies: dict[str, None] = {}

    @property
    def functions(self) -> int:
        return self._total.functions

    def add(self, result: Allocation) -> None:
        if len(self._by_trace) <= MAX_ROWS:
            self._by_trace.setdefault(result.trace.with_suffix(""), _Sums()).add(result)
        self._by_folder.setdefault(result.trace.parent, _Sums()).add(result)
        self._total.add(result)
        self._policies[result.policy] = None

    def print(self) -> None:
        from rich import box
        from rich.console import Console
        from rich.table import Table
        from rich.text import Text

        rows = self._by_trace if len(self._by_trace) <= MAX_ROWS else self._by_folder
        repeats = self._total.deciding - len(self._total.log_ratios)
        without = f", without {counted(repeats, 'repeat')}" if repeats else ""
        table = Table(
            box=box.SIMPLE,
            show_footer=True,
            collapse_padding=True,
            pad_edge=False,
            caption="Scores are sums; lower is better. The change is a geometric mean over the functions "
            f"that meet an eviction decision{without}.",
            caption_justify="left",
        )
        table.add_column("Traces", "All", overflow="fold")
        headers = [
            "Functions",
            "Valid",
            "Deciding",
            "heuristic",
            harmless(", ".join(self._policies)) or "policy",
            "Change",
        ]
        for header, total in zip(headers, self._total.cells(), strict=True):
            table.add_column(Text(header, overflow="fold"), total, justify="right", min_width=len(total))
        for name, sums in zip(_distinct_names(list(rows)), rows.values(), strict=True):
            table.add_row(Text(harmless(name)), *sums.cells())
        Console().print(table)


def _distinct_names(paths: list[Path]) -> list[str]:
    """The paths without the folders that all of them share."""
    parts = [path.absolute().parts for path in paths]
    shared = 0
    while parts and all(len(own) > shared + 1 and own[shared] == parts[0][shared] for own in parts):
        shared += 1
    return [str(Path(*own[shared:])) for own in parts]
