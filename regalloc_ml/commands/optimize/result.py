"""What `optimize` returns, and the forms that it takes."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regalloc_ml.commands.measure.measurement import Measurement, interval_fields
from regalloc_ml.commands.optimize.orders import OrderTimes
from regalloc_ml.commands.report.formats import counted, format_change
from regalloc_ml.commands.report.pages import Printable, write_page
from regalloc_ml.commands.report.tables import Block, TextTable


@dataclass(frozen=True)
class Optimized(Printable):
    """A tuned build.

    Attributes:
        measurement: Of it against the plain profile-guided build.
        flag: With it, clang 22 or cargo gives the same code in later builds. None if the build was rejected.
        report: The HTML page.
        functions, searched, improved: How many there are, how many this call searched, and how many the plan changes.
        shortfalls: Why it missed `min_gain`. If there is any reason, the plain build is in place instead.
        code_sizes: In bytes: without a profile, with one, and tuned.
        profile_work: The change in real work that the profile alone makes, if that was counted.
        profile_time: Otherwise, its change in time.
        orders: The times over link orders, if they were asked for.
    """

    measurement: Measurement
    flag: str | None
    report: Path
    functions: int
    searched: int
    improved: int
    shortfalls: list[str]
    code_sizes: tuple[int, int, int]
    profile_work: float | None
    profile_time: float | None
    orders: OrderTimes | None

    def record(self) -> dict[str, Any]:
        """As JSON."""
        record, (plain, baseline, tuned) = self.measurement.record(), self.code_sizes
        record["changed_functions"] = record.pop("functions")
        names = ("flag", "functions", "searched", "improved", "shortfalls", "profile_work", "profile_time")
        record |= {name: getattr(self, name) for name in names}
        record |= {"report": str(self.report), "in_place": "plain" if self.shortfalls else "tuned"}
        record |= {"code_size": _change(tuned, baseline), "profile_code_size": _change(baseline, plain)}
        record |= {"baseline_code_size": baseline, "candidate_code_size": tuned}
        orders = self.orders
        record |= {
            "orders": orders.orders if orders else 0,
            "orders_within_noise": orders and orders.within_noise,
        }
        for name in ("time", "control"):
            record |= interval_fields(f"orders_{name}", getattr(orders, name, None))
        return record

    def write_report(self, path: Path, preface: str) -> None:
        if self.flag:
            outcome = f"Later builds get the same code with {shlex.quote(self.flag)}"
        else:
            outcome = f"The tuned build was rejected, since {' and '.join(self.shortfalls)}."
        plan = f"The plan changes {self.improved:,} of {counted(self.functions, 'function')}."
        write_page(path, "A tuned build", [f"{preface} {plan}", outcome, *self._blocks()])

    def _blocks(self) -> Iterator[Block]:
        plain, baseline, tuned = self.code_sizes
        measured = self.measurement
        yield from (*measured._blocks(), "")
        gains = (
            ("Real work", self.profile_work, measured.work),
            ("Run time", self.profile_time, measured.time),
        )
        rows = [[name, *map(format_change, pair)] for name, *pair in gains if pair != [None, None]]
        rows.append(
            ["Code size", format_change(_change(baseline, plain)), format_change(_change(tuned, baseline))]
        )
        yield TextTable("What each step changes", ["", "The profile alone", "The plan, on top of that"], rows)
        if orders := self.orders:
            rows = [
                ["Tuned", format_change(*orders.time)],
                ["Baseline against itself", format_change(*orders.control)],
            ]
            yield TextTable(
                f"CPU time over {orders.orders} link orders, with 95% intervals", ["", "Change"], rows
            )
            verdict = "within" if orders.within_noise else "beyond"
            yield f"Over link orders, the difference in time is {verdict} the noise."


def _change(after: int, before: int) -> float | None:
    return after / before - 1 if before else None
