"""Run jobs in parallel with the plugin loaded, and write a trace for each."""

import collections
import os
import select
import shlex
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import IO, NamedTuple

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from regalloc_ml.llvm.capture.inputs import list_jobs
from regalloc_ml.llvm.capture.trace_folder import TraceFolder
from regalloc_ml.llvm.jobs import (
    OBJECT_NAME,
    Job,
    compiler_command,
    failure_message,
    job_origin,
)
from regalloc_ml.llvm.plugin_build import CAPTURE_VARIABLE, build_plugin
from regalloc_ml.llvm.toolchain import Toolchain, find_toolchain
from regalloc_ml.support.cores import check_workers, usable_cores
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.process import supervise
from regalloc_ml.trace.module import Trace
from regalloc_ml.trace.raw import convert


class CaptureResult(NamedTuple):
    """What became of one source: a trace, a complete message in `error`, or both if some functions were refused."""

    source: str
    trace: Path | None = None
    functions: int = 0
    error: str = ""


def capture(
    inputs: Sequence[str | Path],
    output: str | Path,
    flags: Sequence[str] = (),
    *,
    workers: int | None = None,
    progress: bool = True,
    profile_map: Mapping[str, str | Path] | None = None,
    on_note: Callable[[str], None] = warnings.warn,
) -> list[CaptureResult]:
    """Write OUTPUT/MODULE.trace for each module of `inputs`. A module that fails does not stop the rest.

    `flags` are clang's for sources and llc's for IR. A trace of the same source is replaced; any other
    file in `output` is left alone, and several calls may write there at once. The progress bar shows only
    on a terminal.
    """
    check_workers(workers)
    toolchain = find_toolchain()
    folder = Path(output)
    jobs, bad_inputs = list_jobs(inputs, flags, profile_map, on_note)
    results = [CaptureResult(bad.source, error=bad.message) for bad in bad_inputs]
    if not jobs:
        return results
    traces = TraceFolder(folder, jobs)
    jobs = traces.jobs

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    shown = progress and console.is_terminal
    with Progress(*columns, console=console, transient=True, disable=not shown) as bar:
        task = bar.add_task("Building the plugin", total=len(jobs))
        plugin = build_plugin(toolchain)
        bar.update(task, description="Capturing")
        captured: dict[int, CaptureResult] = {}
        caveats: collections.Counter[str] = collections.Counter()
        stopped, running = os.pipe()
        capturer = _Capturer(toolchain, plugin, folder, stopped)
        pool = ThreadPoolExecutor(workers or usable_cores())
        try:
            places = {pool.submit(capturer.capture, job): place for place, job in enumerate(jobs)}
            for future in as_completed(places):
                place = places.pop(future)
                captured[place] = _kept(future, jobs[place], traces, caveats)
                bar.advance(task)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            os.write(running, b"\n")
            pool.shutdown()
            os.close(running)
            os.close(stopped)
    for caveat, count in caveats.items():
        on_note(f"LLVM's scores may differ from the twin's for {count:,} of the functions: {caveat}")
    return results + [captured[place] for place in range(len(jobs))]


def _kept(
    future: "Future[Trace]", job: Job, traces: TraceFolder, caveats: collections.Counter[str]
) -> CaptureResult:
    try:
        trace = future.result()
        caveats.update(caveat for function in trace.stored for caveat in function.caveats)
        error = "\n".join(f"{job.source}: {refusal}" for refusal in trace.refused)
        return CaptureResult(job.source, traces.write(job, trace), len(trace), error)
    except RegallocError as error:
        return CaptureResult(job.source, error=f"{job.source}: {error}")
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        return CaptureResult(job.source, error=f"{job.source}: {cause}")


class _Capturer:
    """Captures jobs from many threads. All give up once the descriptor `stopped` can be read."""

    def __init__(self, toolchain: Toolchain, plugin: Path, folder: Path, stopped: int) -> None:
        self._toolchain = toolchain
        self._plugin = plugin
        self._folder = folder
        self._stopped = stopped

    def capture(self, job: Job) -> Trace:
        origin = job_origin(job, self._toolchain, self._folder)
        return convert(self._compile(job), module=job.module, origin=origin)

    def _compile(self, job: Job) -> bytes:
        """The plugin's raw output, which is empty for a module without functions."""
        with supervise() as supervisor:
            scratch = supervisor.folder
            raw = scratch / "capture.raw"
            command = compiler_command(job, self._toolchain, scratch, plugin=self._plugin)
            # A file, not a pipe: a killed compiler's children could hold a pipe open.
            with tempfile.TemporaryFile() as messages:
                status = self._run(command, job.directory, raw, messages)
                if status != 0:
                    messages.seek(0)
                    raise RegallocError(failure_message(job, status, messages.read(1 << 16), scratch))
            if not (scratch / OBJECT_NAME).exists():
                raise RegallocError(
                    f"with the flags {shlex.join(job.flags)}, {job.compiler} compiles nothing"
                )
            return raw.read_bytes() if raw.exists() else b""

    def _run(self, command: list[str], directory: Path, raw: Path, messages: IO[bytes]) -> int:
        environment = {**os.environ, CAPTURE_VARIABLE: str(raw), "TMPDIR": str(raw.parent)}
        with supervise() as supervisor:
            process, ended = supervisor.start(
                command, environment, directory, messages, messages, subprocess.DEVNULL
            )
            poller = select.poll()
            poller.register(ended, select.POLLIN)
            poller.register(self._stopped, select.POLLIN)
            if self._stopped in dict(poller.poll()):
                raise RegallocError("interrupted")
        return process.returncode
