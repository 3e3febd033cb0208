"""Run jobs in parallel with the plugin loaded, and write a trace for each."""

import os
import shlex
import subprocess
import tempfile
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from regalloc_ml.llvm.inputs import list_jobs
from regalloc_ml.llvm.jobs import (
    OBJECT_NAME,
    Job,
    compiler_command,
    failure_message,
    job_from_origin,
    job_origin,
)
from regalloc_ml.llvm.module_names import name_modules
from regalloc_ml.llvm.plugin_build import CAPTURE_VARIABLE, build_plugin
from regalloc_ml.llvm.process import supervise
from regalloc_ml.llvm.toolchain import Toolchain, find_toolchain
from regalloc_ml.support.cores import usable_cores
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.trace.files import SUFFIX, read_origin, write_trace
from regalloc_ml.trace.raw import convert


class CaptureResult(NamedTuple):
    """What became of one source: a trace, or a complete message in `error`."""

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
    file in `output` is left alone. The progress bar shows only on a terminal.
    """
    toolchain = find_toolchain()
    folder = Path(output)
    if folder.exists() and not folder.is_dir():
        raise RegallocError(f"the output {folder} is not a folder")
    jobs, bad_inputs = list_jobs(inputs, flags, profile_map, on_note)
    results = [CaptureResult(bad.source, error=bad.message) for bad in bad_inputs]
    if not jobs:
        return results
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RegallocError(f"cannot create the output {folder}: {error.strerror}") from error
    jobs = name_modules(jobs, lambda name, job: _may_write(folder / f"{name}{SUFFIX}", job))

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    shown = progress and console.is_terminal
    # The supervisor's folder is removed even if we are killed.
    with (
        Progress(*columns, console=console, transient=True, disable=not shown) as bar,
        supervise() as supervisor,
    ):
        task = bar.add_task("Building the plugin", total=len(jobs))
        capturer = _Capturer(toolchain, build_plugin(toolchain), folder, supervisor.folder)
        bar.update(task, description="Capturing")
        pool = ThreadPoolExecutor(workers or usable_cores())
        try:
            futures = [pool.submit(capturer.capture, job) for job in jobs]
            for _ in as_completed(futures):
                bar.advance(task)
        finally:
            capturer.stop()
            pool.shutdown(cancel_futures=True)
    return results + [future.result() for future in futures]


def _may_write(path: Path, job: Job) -> bool:
    if not os.path.lexists(path):
        return True
    try:
        return job_from_origin(read_origin(path), path, trusted=True).path == job.path
    except (RegallocError, OSError, ValueError):
        return False


class _Capturer:
    """Captures jobs from many threads, and knows their compilers so that Ctrl-C can end them at once."""

    def __init__(self, toolchain: Toolchain, plugin: Path, folder: Path, scratch: Path) -> None:
        self._toolchain = toolchain
        self._plugin = plugin
        self._folder = folder
        self._scratch = scratch
        self._lock = threading.Lock()
        self._running: set[subprocess.Popen[bytes]] = set()
        self._stopped = False

    def capture(self, job: Job) -> CaptureResult:
        path = self._folder / f"{job.module}{SUFFIX}"
        try:
            origin = job_origin(job, self._toolchain, self._folder)
            trace = convert(self._compile(job), module=job.module, origin=origin)
            write_trace(trace, path)
        except RegallocError as error:
            return CaptureResult(job.source, error=f"{job.source}: {error}")
        except OSError as error:
            cause = f"{error.filename or path}: {error.strerror}"
            return CaptureResult(job.source, error=f"{job.source}: {cause}")
        return CaptureResult(job.source, path, len(trace))

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            for process in self._running:
                process.kill()

    def _compile(self, job: Job) -> bytes:
        """The plugin's raw output, which is empty for a module without functions."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as name:
            scratch = Path(name)
            raw = scratch / "capture.raw"
            command = compiler_command(job, self._toolchain, scratch, plugin=self._plugin)
            # A file, not a pipe: a killed compiler's children could hold a pipe open.
            with tempfile.TemporaryFile() as messages:
                status = self._run(command, job.directory, raw, messages.fileno())
                if status != 0:
                    messages.seek(0)
                    raise RegallocError(failure_message(job, status, messages.read(1 << 16), scratch))
            if not (scratch / OBJECT_NAME).exists():
                raise RegallocError(
                    f"with the flags {shlex.join(job.flags)}, {job.compiler} compiles nothing"
                )
            return raw.read_bytes() if raw.exists() else b""

    def _run(self, command: list[str], directory: Path, raw: Path, messages: int) -> int:
        environment = {**os.environ, CAPTURE_VARIABLE: str(raw)}
        with self._lock:
            if self._stopped:
                raise RegallocError("interrupted")
            process = subprocess.Popen(
                command,
                cwd=directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=messages,
                stderr=messages,
            )
            self._running.add(process)
        status = process.wait()
        with self._lock:
            self._running.remove(process)
        return status
