"""The result of `measure`, and the forms that it takes."""

import itertools
import math
import os
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from regalloc_ml.commands.report.formats import counted, format_change, shortened
from regalloc_ml.commands.report.pages import PageBlock, Printable, data_frame, write_page
from regalloc_ml.commands.report.statistics import CONFIDENCE
from regalloc_ml.commands.report.tables import Block, TextTable
from regalloc_ml.support.numbers import check_number

if TYPE_CHECKING:
    import pandas

# With fewer, even the smallest and the largest do not enclose the median with our confidence.
LEAST_PAIRS: Final = 6
_LISTED: Final = 10
_NAME_LENGTH: Final = 60
_COUNTS: Final = ("instructions", "accesses", "work")
_SIDES: Final = ("baseline", "candidate")
_NOISE_FIELDS: Final = ("within_noise", "work_noise", "work_within_noise")
_OUTPUT_FIELDS: Final = ("same_output", "compared_files", "uncompared_files")
_COUNT_FIELDS: Final = [f"{side}_{count}" for side in _SIDES for count in _COUNTS]


class Executed(NamedTuple):
    instructions: int = 0
    accesses: int = 0

    @property
    def work(self) -> int:
        """Weighed as final work is."""
        return self.instructions + 2 * self.accesses


def total(run: Mapping[str, Executed]) -> Executed:
    return Executed(*map(sum, zip(*run.values(), strict=True)))


def _count_fields(sides: Sequence[Executed]) -> dict[str, int | None]:
    """The baseline's and the candidate's counts, as JSON; all None without any."""
    counts = [getattr(side, count) for side in sides for count in _COUNTS]
    return dict(itertools.zip_longest(_COUNT_FIELDS, counts))


def spread(runs: Sequence[Mapping[str, Executed]]) -> float:
    """How far the work of one command's runs lies apart, as a share of their median."""
    works = [total(run).work for run in runs]
    return (max(works) - min(works)) / statistics.median(works)


class Times(NamedTuple):
    """One round's seconds. The control is the baseline again."""

    baseline: float
    candidate: float
    control: float


class Interval(NamedTuple):
    change: float
    low: float
    high: float


def interval_fields(name: str, interval: Interval | None) -> dict[str, float | None]:
    """As JSON: NAME, NAME_low and NAME_high; all None without an interval."""
    return dict(itertools.zip_longest((name, f"{name}_low", f"{name}_high"), interval or ()))


def median_change(ratios: Sequence[float]) -> Interval:
    """The sign test's interval, which assumes nothing about the noise."""
    ordered, count = sorted(ratio - 1 for ratio in ratios), len(ratios)
    tails = itertools.accumulate(math.comb(count, below) / 2**count for below in range(count))
    outside = sum(2 * tail <= 1 - CONFIDENCE for tail in tails) - 1
    return Interval(statistics.median(ordered), ordered[outside], ordered[-1 - outside])


class Measurement(Printable):
    """A candidate against a baseline. Each change is relative, and None if it was not measured.

    Attributes:
        commands: The baseline's and the candidate's.
        instructions, accesses: The changes in what valgrind counts, between the runs with the median work.
        work: The change in the instructions plus twice the accesses.
        work_noise: How far the runs of one command differ in work, as a share of the baseline's; the larger of the two.
        work_within_noise: Whether the change in work is no larger than that, and so tells nothing.
        time: The median change in wall-clock time, over the pairs.
        within_noise: Whether that tells nothing: its interval includes 0, or the control's reaches as far.
        same_output: True if both print and write the same; None if that was not checked, or they have no output.
        compared_files: Those that the candidate writes or deletes as the baseline does.
        uncompared_files: Those that could not be compared, since they vary from run to run.
    """

    def __init__(
        self,
        commands: tuple[str, str],
        executed: Sequence[Sequence[Mapping[str, Executed]]],
        times: Sequence[Times],
        same_output: bool | None = None,
        lacks_valgrind: bool = False,
        compared_files: Sequence[str] = (),
        uncompared_files: Sequence[str] = (),
    ) -> None:
        self.commands, self.same_output = commands, same_output
        self.compared_files, self.uncompared_files = list(compared_files), list(uncompared_files)
        self._times, self._lacks_valgrind = times, lacks_valgrind
        ordered = [sorted(runs, key=lambda run: total(run).work) for runs in executed]
        self._executed = [runs[(len(runs) - 1) // 2] for runs in ordered]
        self._totals = [total(run) for run in self._executed]
        self._counted_runs = min(map(len, executed), default=0)
        self.instructions, self.accesses, self.work = (
            getattr(self._totals[1], name) / getattr(self._totals[0], name) - 1 if executed else None
            for name in _COUNTS
        )
        self.work_noise = self.work_within_noise = None
        if self.work is not None:
            widest = max(total(runs[-1]).work - total(runs[0]).work for runs in ordered)
            self.work_noise = widest / self._totals[0].work
            self.work_within_noise = abs(self._totals[1].work - self._totals[0].work) <= widest
        self._intervals = {
            name: median_change([getattr(each, side) / each.baseline for each in times])
            for name, side in (("time", "candidate"), ("control", "control"))
            if times
        }
        self.time = self.within_noise = None
        if times:
            (self.time, low, high), control = self._intervals.values()
            self.within_noise = low <= 0 <= high or abs(self.time) <= max(map(abs, control))

    def functions(self) -> list[dict[str, Any]]:
        """Each function's counts under both commands; those whose work changes most come first."""
        names = sorted({name for side in self._executed for name in side})
        pairs = {name: [side.get(name, Executed()) for side in self._executed] for name in names}
        names.sort(key=lambda name: -abs(pairs[name][1].work - pairs[name][0].work))
        return [{"function": name, **_count_fields(pairs[name])} for name in names]

    def dataframe(self) -> "pandas.DataFrame":
        """`functions` as a DataFrame."""
        return data_frame(self.functions(), ["function", *_COUNT_FIELDS])

    def record(self) -> dict[str, Any]:
        """As JSON."""
        record: dict[str, Any] = dict(zip(_SIDES, self.commands, strict=True))
        record |= {name: getattr(self, name) for name in (*_COUNTS, *_NOISE_FIELDS, *_OUTPUT_FIELDS)}
        for name in ("time", "control"):
            record |= interval_fields(name, self._intervals.get(name))
        for at, side in enumerate(_SIDES):
            record[f"{side}_seconds"] = self._median_seconds(at) if self._times else None
        return record | {
            **_count_fields(self._totals),
            "counted_runs": self._counted_runs,
            "pairs": len(self._times),
            "functions": self._changed_most(),
        }

    def shortfalls(self, min_gain: float) -> list[str]:
        """Why the candidate misses a gain of `min_gain` percent: in work or, where that was not counted, in time."""
        check_number("min_gain", min_gain, low=-math.inf)
        # A difference within the noise is neither a gain nor a loss.
        if self.work is None:
            name, change = "time", 0.0 if self.within_noise else self.time
        else:
            name, change = "work", 0.0 if self.work_within_noise else self.work
        assert change is not None
        if -change < min_gain / 100:
            return [f"the {name} gains {0 - change:.2%}, less than {min_gain:g}%"]
        return []

    def write_html(self, path: str | os.PathLike[str], preface: Sequence[PageBlock] = ()) -> None:
        """Write the report to `path`, as one file that needs no other, with the blocks of `preface` on top."""
        write_page(path, "Real work and time", [*preface, *self._blocks()])

    def __repr__(self) -> str:
        changes = (
            f"{name} {format_change(getattr(self, name))}" for name in ("instructions", "accesses", "time")
        )
        return f"<Measurement: {', '.join(changes)}{', within noise' if self.within_noise else ''}>"

    def _median_seconds(self, side: int) -> float:
        return statistics.median(each[side] for each in self._times)

    def _changed_most(self) -> list[dict[str, Any]]:
        return [
            each for each in self.functions()[:_LISTED] if each["baseline_work"] != each["candidate_work"]
        ]

    def _blocks(self) -> Iterator[Block]:
        rows = [
            [name.capitalize(), *(f"{getattr(each, name):,}" for each in self._totals), format_change(change)]
            for name in _COUNTS
            if (change := getattr(self, name)) is not None
        ]
        for side, (label, name) in enumerate((("Time", "time"), ("Baseline against itself", "control")), 1):
            if self._times:
                seconds = (f"{self._median_seconds(at):.4g} s" for at in (0, side))
                rows.append([label, *seconds, format_change(*self._intervals[name])])
        title = " against ".join(f"`{each}`" for each in dict.fromkeys(reversed(self.commands)))
        yield TextTable(title, ["", "Baseline", "Candidate", "Change"], rows)
        if changed := self._changed_most():
            headers = ["Function", "Baseline", "Candidate", "Change", "Of all work"]
            yield TextTable(
                "The functions whose work changes most", headers, list(map(self._function_row, changed))
            )
        yield from self._remarks()

    def _function_row(self, function: Mapping[str, Any]) -> list[str]:
        before, after = function["baseline_work"], function["candidate_work"]
        changes = (after / before - 1 if before else None), (after - before) / self._totals[0].work
        return [
            shortened(function["function"], _NAME_LENGTH),
            f"{before:,}",
            f"{after:,}",
            *map(format_change, changes),
        ]

    def _remarks(self) -> Iterator[str]:
        count = len(self.compared_files)
        files = f", and leave the same in {counted(count, 'file')}" if count else ""
        yield f"Both print the same{files}." if self.same_output else "No output was compared."
        if self.uncompared_files:
            names, more = ", ".join(self.uncompared_files[:_LISTED]), self.uncompared_files[_LISTED:]
            yield f"These files vary from run to run, so they were not compared: {names}{', ...' if more else ''}"
        if self.work_noise is not None:
            amount = f"{self.work_noise:.3%}" if self.work_noise >= 1e-5 else "less than 0.001%"
            varies = f"varies by {amount}" if self.work_noise else "is the same"
            is_noise = self.work_within_noise and self.work_noise
            verdict = ", so the difference in work is within noise" if is_noise else ""
            yield f"Over {self._counted_runs} runs of each command, its work {varies}{verdict}."
        if self.within_noise:
            yield "The difference in time is within noise."
        elif self.time is not None:
            direction = "less" if self.time < 0 else "more"
            yield f"The candidate takes {abs(self.time):.1%} {direction} time, which is beyond the noise."
        if self._times:
            yield f"Times are medians of {len(self._times)} shuffled pairs; in brackets, {CONFIDENCE:.0%} intervals."
        if self._totals:
            yield "Work is the instructions plus twice the data accesses, as valgrind counts them. Lower is better."
        if self._lacks_valgrind:
            yield "valgrind is not installed, so the commands were only timed, and their real work was not counted."
