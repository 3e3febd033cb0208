"""Run a task over traces in the twin or in a stock compiler, and name the traces."""

import collections
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Final

from regalloc_ml.cost.counts import Counts
from regalloc_ml.cost.model import Cost, CostModel
from regalloc_ml.episode.corpus import read_each
from regalloc_ml.episode.work import Resident, Work
from regalloc_ml.llvm.backend import Priced
from regalloc_ml.llvm.cpp.build import build_plugin
from regalloc_ml.llvm.toolchain import find_toolchain
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.reporter import Reporter
from regalloc_ml.support.workers.interface import Failure, Item, Pool, Result
from regalloc_ml.trace.files import read_trace
from regalloc_ml.trace.module import Trace
from regalloc_ml.trace.places import trace_in_memory

TWIN: Final = "twin"
LLVM: Final = "llvm"
BACKENDS: Final = (TWIN, LLVM)

# About what a row takes in a compressed trace.
_BYTES_PER_ROW: Final = 20


def check_backend(backend: str, ray_address: str | None = None) -> None:
    if backend not in BACKENDS:
        raise RegallocError(f"the backend must be {' or '.join(BACKENDS)}, not {backend!r}")
    if backend == TWIN:
        return
    if ray_address is not None:
        raise RegallocError(
            "the llvm backend cannot run on a cluster, since it compiles the sources on this machine; "
            "leave out --ray_address, or use the twin"
        )
    # Once, before the workers want it.
    build_plugin(find_toolchain())


def map_modules(
    pool: Pool, task: Callable[[Path], Result], traces: Iterable[Path], reporter: Reporter
) -> Iterator[tuple[Path, Result]]:
    """Call `task` for each trace file. A compiler takes whole modules, whose sources are on this disk."""

    def is_file(path: Path) -> bool:
        if is_held := trace_in_memory(path) is not None:
            reporter.error(
                f"{path}: the llvm backend compiles a trace file's source; use the twin for this one"
            )
        return not is_held

    results = pool.map_values(
        task, filter(is_file, traces), lambda path: Item(str(path), path.stat().st_size // _BYTES_PER_ROW)
    )
    for path, result in results:
        if isinstance(result, Failure):
            reporter.error(result.message)
        else:
            yield path, result


def map_functions(
    pool: Pool,
    task: Callable[[Resident, Any], Result],
    traces: Iterable[Path],
    reporter: Reporter,
    argument: Callable[[Path], object] = lambda _: None,
) -> Iterator[tuple[Path, Iterable[Result | Failure]]]:
    """The twin's counterpart: call `task` for each function, and yield the results file by file."""
    # A module without functions gives no result, but has its turn all the same.
    read: collections.deque[Path] = collections.deque()

    def work() -> Iterator[Work]:
        for path, trace in read_each(read_trace, traces, reporter):
            read.append(path)
            yield from (Work(function, argument(path), path) for function in trace.stored)

    for path, pairs in itertools.groupby(pool.map(task, work()), lambda pair: pair[0].label):
        while (earlier := read.popleft()) != path:
            yield earlier, ()
        yield path, (result for _, result in pairs)
    yield from ((path, ()) for path in read)


def compiled_costs(trace: Trace, prices: Sequence[tuple[str, Priced]], cost: CostModel) -> list[Cost]:
    """From the compiler's counts, for each function of the trace."""
    return [
        cost.price_compiled(Counts(*each.score.counts), each.work, each.size, function.entry_count)
        for function, each in zip(trace.stored, trace.align(prices), strict=True)
    ]


def relative_names(paths: Sequence[Path]) -> list[Path]:
    """The paths below the deepest folder that holds them all. What is in memory has no say in that."""
    absolute = {path: Path(os.path.abspath(path)) for path in paths if trace_in_memory(path) is None}
    top = os.path.commonpath([path.parent for path in absolute.values()]) if absolute else ""
    return [absolute[path].relative_to(top) if path in absolute else Path(path.name) for path in paths]
