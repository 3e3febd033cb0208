"""The result of `benchmark`, and the forms that it takes."""

import math
import os
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from regalloc_ml.commands.benchmark.builds import CompileTime
from regalloc_ml.commands.benchmark.picture import draw
from regalloc_ml.commands.measure.counting import is_native
from regalloc_ml.commands.measure.measurement import Executed, Interval, interval_fields, total
from regalloc_ml.commands.optimize.orders import OrderTimes
from regalloc_ml.commands.report.changes import geomean_change
from regalloc_ml.commands.report.demangle import demangle
from regalloc_ml.commands.report.formats import MISSING, counted, format_change
from regalloc_ml.commands.report.markdown import markdown
from regalloc_ml.commands.report.pages import Printable, data_frame, write_output
from regalloc_ml.commands.report.tables import Block, TextTable
from regalloc_ml.support.errors import RegallocError

if TYPE_CHECKING:
    import pandas

STOCK: Final = "stock"
PAGE_TITLE: Final = "Whole programs"

# A function with less of its program's work, under both, is not listed.
_LEAST_SHARE: Final = 1e-4
_COUNTS: Final = ("work", "instructions", "accesses", "size")
_TIMES: Final = ("time", "control")


class Built(NamedTuple):
    """One build of one program, and what was measured of it."""

    binary: Path
    size: int
    functions: Mapping[str, Executed]
    compile_time: CompileTime | None = None
    times: OrderTimes | None = None

    def count(self, name: str) -> int:
        return self.size if name == "size" else int(getattr(total(self.functions), name))


class JudgedProgram(NamedTuple):
    name: str
    kind: str
    split: str
    stock: Built
    policies: dict[str, Built]


class Setup(NamedTuple):
    target: str
    level: str
    profile: bool

    def describe(self) -> str:
        return f"{self.target}, -{self.level}, {'with' if self.profile else 'without'} a profile"


class Benchmark(Printable):
    """Policies against stock clang, on whole programs. A change of -0.02 is 2% better.

    Attributes:
        policies, programs: Their names.
    """

    def __init__(self, setup: Setup, policies: Sequence[str], programs: Sequence[JudgedProgram]) -> None:
        self.policies, self.programs = list(policies), [each.name for each in programs]
        self._setup, self._judged = setup, programs

    def overall(self, policy: str) -> dict[str, Any]:
        """The figures of `policy` over all programs, as in the JSON."""
        rows = [self._row(each, policy) for each in self._judged]
        worst, largest = (max(rows, key=lambda row: row[name]) for name in ("work", "size"))
        changes = {
            name: geomean_change(*([row[f"{side}_{name}"] for row in rows] for side in ("policy", STOCK)))
            for name in _COUNTS
        }
        builds = [each.policies[policy] for each in self._judged]
        return {
            "policy": policy,
            **self._setup._asdict(),
            **changes,
            "worst_program": worst["program"],
            "worst_work": worst["work"],
            "worst_size_program": largest["program"],
            "worst_size": largest["size"],
            **_compile_fields([each.compile_time for each in builds]),
            **_time_fields([each.times for each in builds]),
        }

    def records(self) -> list[dict[str, Any]]:
        """As JSON: for each policy, its overall figures and its `programs`. Without a policy, stock stands for one."""
        return [
            self.overall(policy)
            | {
                "programs": [
                    self._row(each, policy) | {"functions": _functions(each.stock, each.policies[policy])}
                    for each in self._judged
                ]
            }
            for policy in self.policies
        ]

    def dataframe(self) -> "pandas.DataFrame":
        """A row for each policy and program."""
        return data_frame(
            [{"policy": name, **self._row(each, name)} for name in self.policies for each in self._judged]
        )

    def write_markdown(self, path: str | os.PathLike[str], command: str = "") -> None:
        """Write the tables to `path`, with the `command` that makes them again."""
        write_output(path, markdown(PAGE_TITLE, self._blocks(), command).encode())

    def write_svg(self, path: str | os.PathLike[str]) -> None:
        """Write the picture of the gain in real work against compile time to `path`."""
        overall = list(map(self.overall, self.policies))
        if any(each["compile_time"] is None for each in overall):
            raise RegallocError("the picture needs a policy, and its compile time")
        write_output(path, draw(self._title(), overall).encode())

    def __repr__(self) -> str:
        works = (f"{each} {format_change(self.overall(each)['work'])}" for each in self.policies)
        return f"<Benchmark of {counted(len(self.programs), 'program')}: real work under {', '.join(works)}>"

    def _row(self, program: JudgedProgram, policy: str) -> dict[str, Any]:
        stock, built = program.stock, program.policies[policy]
        row: dict[str, Any] = {"program": program.name, "kind": program.kind, "split": program.split}
        for name in _COUNTS:
            before, after = stock.count(name), built.count(name)
            row |= {name: after / before - 1, f"stock_{name}": before, f"policy_{name}": after}
        row |= _compile_fields([built.compile_time]) | _time_fields([built.times])
        return row | {"stock_binary": str(stock.binary), "policy_binary": str(built.binary)}

    def _title(self) -> str:
        splits = {each.split for each in self._judged}
        noun = f"{splits.pop()} program" if len(splits) == 1 else "program"
        return f"{counted(len(self.programs), noun)}: {self._setup.describe()}"

    def _blocks(self) -> Iterator[Block]:
        if self.policies == [STOCK]:
            headers = ["Program", "Kind", "Real work", "Instructions", "Accesses", "Code size"]
            rows = [
                [each.name, each.kind, *(f"{each.stock.count(name):,}" for name in _COUNTS)]
                for each in self._judged
            ]
            yield TextTable(f"Stock clang on {self._title()}", headers, rows, names=2)
            return
        overall = list(map(self.overall, self.policies))
        columns = {
            name: cell for name, cell in _COLUMNS.items() if any(cell(each) != MISSING for each in overall)
        }
        summary = dict(columns)
        if len(self.programs) > 1:
            summary = {"Real work": columns["Real work"], "Worst program": _worst} | columns
        rows = [[each["policy"], *(cell(each) for cell in summary.values())] for each in overall]
        yield TextTable(f"Against stock clang on {self._title()}", ["Policy", *summary], rows)
        for name, cell in columns.items() if len(self.programs) > 1 < len(self.policies) else ():
            if name not in ("Instructions", "Accesses"):
                rows = [
                    [each.name, each.kind, *(cell(self._row(each, policy)) for policy in self.policies)]
                    for each in self._judged
                ]
                yield TextTable(f"{name}, by program", ["Program", "Kind", *self.policies], rows, names=2)
        if len(self.programs) > 1 == len(self.policies):
            rows = [
                [each.name, each.kind, *(cell(self._row(each, *self.policies)) for cell in columns.values())]
                for each in self._judged
            ]
            yield TextTable("By program", ["Program", "Kind", *columns], rows, names=2)
        yield " ".join(self._remarks(columns))

    def _remarks(self, columns: Mapping[str, object]) -> Iterator[str]:
        tool = "cachegrind" if is_native(self._setup.target) else "qemu"
        yield "Lower is better, and every build prints and writes what stock's does."
        yield f"Real work is the instructions plus twice the data accesses, as {tool} counts them."
        if len(self.programs) > 1:
            yield "Changes are geometric means over the programs."
        if "Compile time" in columns:
            yield "Compile time is the CPU time of all processes, summed, over stock's."
        if "Time" in columns:
            yield "Time is the mean over shuffled link orders, with its 95% interval."
            yield "The control is stock against itself in other orders."


def _worst(overall: Mapping[str, Any]) -> str:
    return f"{overall['worst_program']} {format_change(overall['worst_work'])}"


def _change_cell(name: str) -> Callable[[Mapping[str, Any]], str]:
    return lambda row: format_change(row[name], row.get(f"{name}_low"), row.get(f"{name}_high"))


_COLUMNS: Final[dict[str, Callable[[Mapping[str, Any]], str]]] = {
    "Real work": _change_cell("work"),
    "Instructions": _change_cell("instructions"),
    "Accesses": _change_cell("accesses"),
    "Code size": _change_cell("size"),
    "Compile time": lambda row: MISSING if row["compile_time"] is None else f"{row['compile_time']:.2f}x",
    "Time": _change_cell("time"),
    "Control": _change_cell("control"),
}


def _compile_fields(times: Sequence[CompileTime | None]) -> dict[str, float | None]:
    names = ("compile_time", "stock_compile_seconds", "policy_compile_seconds", "host_seconds")
    if not (known := [(each.stock, each.policy, each.host) for each in times if each]):
        return dict.fromkeys(names)
    stock, policy, host = map(math.fsum, zip(*known, strict=True))
    return dict(zip(names, (policy / stock, stock, policy, host), strict=True))


def _time_fields(times: Sequence[OrderTimes | None]) -> dict[str, float | None]:
    fields: dict[str, float | None] = {}
    for name in _TIMES:
        intervals = [getattr(each, name) for each in times if each]
        fields |= interval_fields(name, _mean_interval(intervals) if intervals else None)
    return fields


def _mean_interval(intervals: Sequence[Interval]) -> Interval:
    """Of the geometric mean. The programs' errors are independent, so their squares add."""
    mean = statistics.fmean(math.log1p(each.change) for each in intervals)
    margin = math.hypot(*(math.log1p(each.high) - math.log1p(each.change) for each in intervals)) / len(
        intervals
    )
    return Interval(math.expm1(mean), math.expm1(mean - margin), math.expm1(mean + margin))


def _functions(stock: Built, built: Built) -> list[dict[str, Any]]:
    """The hottest come first."""
    least, rows = _LEAST_SHARE * stock.count("work"), []
    for symbol in sorted({*stock.functions, *built.functions}):
        before, after = (each.functions.get(symbol, Executed()) for each in (stock, built))
        if max(before.work, after.work) >= least:
            counts = {
                f"{side}_{name}": getattr(executed, name)
                for name in ("work", "instructions", "accesses")
                for side, executed in ((STOCK, before), ("policy", after))
            }
            rows.append({"function": demangle(symbol), "symbol": symbol, **counts})
    return sorted(rows, key=lambda row: -row["stock_work"])
