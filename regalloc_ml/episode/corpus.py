"""Stream the functions of many traces, one file at a time."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from regalloc_ml.support.progress import track
from regalloc_ml.trace.columns import TraceError
from regalloc_ml.trace.files import find_traces, read_trace
from regalloc_ml.workers.interface import Work

Places = Iterable[str | os.PathLike[str]]


class Source(NamedTuple):
    """The label of a function's work: where it comes from."""

    path: Path
    module: str


def stream_work(
    traces: Places, description: str | None = None, on_error: Callable[[str], None] | None = None
) -> Iterator[Work]:
    """Every function in these files and folders; the bundled ones if there are none.

    A `description` asks for a progress bar. With `on_error`, an unreadable file is reported and passed over.
    """
    if isinstance(traces, str | os.PathLike):
        traces = [traces]
    for path in track(find_traces(traces), description):
        try:
            trace = read_trace(path)
        except TraceError as error:
            if on_error is None:
                raise
            on_error(str(error))
            continue
        source = Source(path, trace.module)
        for function in trace.stored:
            yield Work(function, label=source)
