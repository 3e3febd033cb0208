"""Stream the functions of many traces, one file at a time."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from regalloc_ml.episode.work import Work
from regalloc_ml.support.progress import track
from regalloc_ml.support.reporter import OnMessage, Reporter, raise_error
from regalloc_ml.trace.columns import TraceError
from regalloc_ml.trace.files import find_traces, read_header, read_trace
from regalloc_ml.trace.places import Places

Content = TypeVar("Content")


class TraceLabel(NamedTuple):
    """The label of a function's work: where it comes from."""

    path: Path
    module: str


def read_each(
    read: Callable[[Path], Content], paths: Iterable[Path], reporter: Reporter
) -> Iterator[tuple[Path, Content]]:
    """An unreadable file is reported and passed over."""
    for path in paths:
        try:
            content = read(path)
        except TraceError as error:
            reporter.error(str(error))
        else:
            yield path, content


def read_target(path: Path) -> str:
    """Empty for a module without functions."""
    return str(read_header(path).get("target") or "")


def read_work(paths: Iterable[Path], reporter: Reporter) -> Iterator[Work]:
    """Every function in these files."""
    for path, trace in read_each(read_trace, paths, reporter):
        label = TraceLabel(path, trace.module)
        yield from (Work(function, label=label) for function in trace.stored)


def stream_work(
    traces: Places, description: str | None = None, on_error: OnMessage = raise_error
) -> Iterator[Work]:
    """`read_work` of `find_traces`. A `description` asks for a progress bar."""
    yield from read_work(track(find_traces(traces), description), Reporter(error=on_error))
