"""Run jobs in parallel with the plugin loaded, and write a trace for each."""

import collections
import functools
import shlex
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from regalloc_ml.llvm.capture.inputs import blame, list_jobs
from regalloc_ml.llvm.capture.trace_folder import TraceFolder
from regalloc_ml.llvm.cpp.build import CAPTURE_VARIABLE, PASSES_VARIABLE, build_plugin
from regalloc_ml.llvm.jobs import OBJECT_NAME, Job, compiler_command, failure_message, job_origin
from regalloc_ml.llvm.toolchain import Toolchain, find_toolchain
from regalloc_ml.support.cores import check_workers, usable_cores
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.process import run_supervised, supervise
from regalloc_ml.support.reporter import OnMessage, Reporter
from regalloc_ml.support.workers.interface import Failure, Item
from regalloc_ml.support.workers.local import open_pool
from regalloc_ml.trace.module import Trace
from regalloc_ml.trace.raw import convert


class CaptureResult(NamedTuple):
    """What became of one source. If only some functions were refused, it has both a trace and an error.

    Attributes:
        source: As it was given or recorded.
        trace: The file that was written.
        functions: How many that holds.
        error: A complete message, or empty.
    """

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
    on_note: OnMessage = warnings.warn,
) -> list[CaptureResult]:
    """Write OUTPUT/MODULE.trace for each module. One that fails does not stop the rest.

    Args:
        inputs: Sources, IR, folders of these, compile_commands.json files or MLGO corpora.
        output: A trace of the same source is replaced here, and any other file is left alone. Several calls may
            write here at once.
        flags: clang's for sources, and llc's for IR.
        workers: How many compilers to run at once; by default one for each core.
        progress: Show a progress bar on a terminal.
        profile_map: Where each recorded profile, or its folder, is now.
        on_note: Hears what a module goes without, and where LLVM's scores may differ from the twin's.
    """
    check_workers(workers)
    toolchain, folder, reporter = find_toolchain(), Path(output), Reporter(on_note, shows_progress=progress)
    jobs, bad_inputs = list_jobs(inputs, flags, profile_map, reporter)
    results = [CaptureResult(bad.source, error=bad.message) for bad in bad_inputs]
    if not jobs:
        return results
    traces = TraceFolder(folder, jobs)
    (plugin,) = map(build_plugin, reporter.track([toolchain], "Building the plugin"))
    captured: dict[Job, CaptureResult] = {}
    caveats: collections.Counter[str] = collections.Counter()
    with open_pool(min(workers or usable_cores(), len(jobs))) as pool:
        task = functools.partial(_capture_job, toolchain, plugin, folder)
        # Each trace is written as soon as it is there, so that a slow module holds up no other.
        finished = pool.map_values(task, traces.jobs, lambda job: Item(job.source), ordered=False)
        for _, (job, trace) in zip(reporter.track(jobs, "Capturing"), finished, strict=True):
            if isinstance(trace, Failure):
                captured[job] = CaptureResult(job.source, error=trace.message)
                continue
            caveats.update(caveat for function in trace.stored for caveat in function.caveats)
            refusals = "\n".join(f"{job.source}: {refusal}" for refusal in trace.refused)
            try:
                captured[job] = CaptureResult(job.source, traces.write(job, trace), len(trace), refusals)
            except (RegallocError, OSError) as error:
                captured[job] = CaptureResult(job.source, error=blame(job.source, error))
    for caveat, count in caveats.items():
        reporter.note(f"LLVM's scores may differ from the twin's for {count:,} of the functions: {caveat}")
    return results + [captured[job] for job in traces.jobs]


def _capture_job(toolchain: Toolchain, plugin: Path, folder: Path, job: Job) -> Trace | Failure:
    try:
        origin = job_origin(job, toolchain, folder)
        try:
            raw = _compile(toolchain, plugin, job, "capture,score")
        except RegallocError:
            # This is slower, but a function that crashes its probes then loses no other.
            raw = _compile(toolchain, plugin, job, "capture,score,fork")
        return convert(raw, module=job.module, origin=origin)
    except (RegallocError, OSError) as error:
        return Failure(blame(job.source, error))


def _compile(toolchain: Toolchain, plugin: Path, job: Job, passes: str) -> bytes:
    """The plugin's raw output, which is empty for a module without functions."""
    with supervise() as supervisor:
        scratch, raw = supervisor.folder, supervisor.folder / "capture.raw"
        command = compiler_command(job, toolchain, scratch, plugin)
        variables = {CAPTURE_VARIABLE: str(raw), PASSES_VARIABLE: passes}
        ended = run_supervised(command, b"", job.directory, **variables)
        if ended.returncode != 0:
            raise RegallocError(failure_message(job, ended.returncode, ended.stdout + ended.stderr, scratch))
        if not (scratch / OBJECT_NAME).exists():
            raise RegallocError(f"with the flags {shlex.join(job.flags)}, {job.compiler} compiles nothing")
        return raw.read_bytes() if raw.exists() else b""
