"""Run a command under the tracer, and tell how its processes have ended."""

import contextlib
import functools
import json
import os
import platform
import signal
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, NamedTuple

from regalloc_ml.commands.measure import tracer
from regalloc_ml.commands.measure.shell import how_ended, run_shell
from regalloc_ml.commands.measure.standard_input import NO_INPUT, Input
from regalloc_ml.commands.measure.tracer import ProcessEvent, Touched
from regalloc_ml.support.errors import RegallocError

# How long a process may go on after the command that started it.
PATIENCE_SECONDS = 5.0

_MOMENT_SECONDS: Final = 0.5
_SLOWDOWN_UNDER_A_TOOL: Final = 200
_SECONDS_OF_A_STOP: Final = 5e-5
_TOLERATED_SHARE: Final = 0.01
# Enough for a pipeline or a short script.
_FEW_STOPS: Final = 30
_CRASHES: Final = (
    *(signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE),
    *(signal.SIGABRT, signal.SIGTRAP, signal.SIGSYS),
)
# For these, status 1 is the answer "no".
_QUESTIONS: Final = ("grep", "cmp", "diff", "test", "[", "expr")
# How a shell ends if it cannot open a redirection, run a program, or find it.
_NOT_STARTED: Final = (2, 126, 127)


class FailedProcess(NamedTuple):
    """A process that has failed while the command went on. `is_piped` if it printed into a pipe."""

    program: str
    status: int
    is_piped: bool

    def describe(self) -> str:
        return f"{self.program} ended {how_ended(self.status)}"


class Watched(NamedTuple):
    """`seconds` lasts until all its processes have ended. `printed` is as in `Ran`."""

    seconds: float
    printed: str
    stops: int
    events: Sequence[ProcessEvent]
    files: Mapping[str, Touched]

    @property
    def is_slowed(self) -> bool:
        """Whether watching would spoil its time, as with hundreds of short processes."""
        return self.stops > max(_FEW_STOPS, _TOLERATED_SHARE * self.seconds / _SECONDS_OF_A_STOP)

    @property
    def is_one_program(self) -> bool:
        """Whether the shell has started one program, which has neither forked nor replaced itself."""
        shell = self.events[0].process
        steps = [
            (each.kind, each.process == shell)
            for each in self.events
            if each.kind in (tracer.FORKS, tracer.EXECS)
        ]
        return sorted(steps) == sorted([(tracer.EXECS, True), (tracer.FORKS, True), (tracer.EXECS, False)])

    @property
    def is_outlived(self) -> bool:
        """Whether a process went on after the shell."""
        ends = [each.process for each in self.events if each.kind == tracer.ENDS]
        return ends[-1] != self.events[0].process


@functools.cache
def why_unwatchable() -> str | None:
    if sys.platform != "linux" or platform.machine() not in tracer.MACHINES:
        return f"that takes Linux on one of {', '.join(tracer.MACHINES)}"
    try:
        watch(":", None, NO_INPUT, files=True)
    except RegallocError as error:
        return (
            f"that takes Linux 5.3 and permission to use ptrace and seccomp ({str(error).splitlines()[-1]})"
        )
    return None


def watch(
    command: str,
    cwd: Path | None,
    given: Input,
    files: bool = False,
    variables: Mapping[str, str] | None = None,
    under: Sequence[str] = (),
    kept: Path | None = None,
    timeout: float | None = None,
) -> Watched:
    """It must succeed, and leave nothing running. No file in the folder `kept` is overwritten."""
    slowdown = _SLOWDOWN_UNDER_A_TOOL if under else 1
    options = [str(PATIENCE_SECONDS * slowdown), "files" * files, str(kept or ""), *under]
    run = _trace(command, cwd, variables or {}, options, given=given, timeout=timeout and timeout * slowdown)
    events = run.events
    if left := next((each.process for each in events if each.kind == tracer.OUTLIVES), None):
        raise RegallocError(
            f"`{command}` leaves {_processes(events)[left].program} running, so its work has no end to measure; "
            "end the command with `wait`, after a `kill` if need be"
        )
    return run


def files_written_by(command: str, cwd: Path, variables: Mapping[str, str], log: Path) -> dict[Path, bool]:
    """Those that it leaves, wherever they are, and whether it only appended. Its servers end with it."""
    run = _trace(command, cwd, variables, [str(_MOMENT_SECONDS), "files", ""], log=log)
    written: dict[Path, bool] = {}
    for name, before in run.files.items():
        with contextlib.suppress(OSError):
            if os.lstat(name).st_ctime_ns != before.changed:
                # A folder is there if it was renamed into place.
                paths = (Path(name), *(() if os.path.islink(name) else Path(name).rglob("*")))
                written |= dict.fromkeys(filter(Path.is_file, paths), before.action == tracer.APPENDS)
    return written


def _trace(
    command: str, cwd: Path | None, variables: Mapping[str, str], options: Sequence[str], **rest: Any
) -> Watched:
    # LeakSanitizer fails in a process that has a tracer.
    variables = {"LSAN_OPTIONS": f"{os.getenv('LSAN_OPTIONS', '')}:detect_leaks=0", **variables}
    with tempfile.NamedTemporaryFile(prefix="regalloc-ml-") as report:
        words = [sys.executable, "-I", "-S", tracer.__file__, report.name, *options]
        printed = run_shell(command, cwd, variables, words, **rest).printed
        seconds, stops, rows, touched = json.load(report)
    files = {path: Touched(*row) for path, row in touched.items()}
    return Watched(seconds, printed, stops, [ProcessEvent(*row) for row in rows], files)


@dataclass
class _Process:
    program: str = ""
    # The shell of the command's own line, or a subshell of it.
    is_shell: bool = False
    is_in_line: bool = False
    has_execed: bool = False
    is_piped: bool = False
    has_lost_reader: bool = False


def _follow(processes: dict[int, _Process], event: ProcessEvent) -> _Process:
    if event.kind == tracer.STARTS:
        parent = processes.get(event.number, _Process())
        is_in_line = parent.is_shell and parent.has_execed
        processes[event.process] = _Process(parent.program, parent.is_shell, is_in_line)
    process = processes[event.process]
    if event.kind == tracer.EXECS:
        process.is_shell = len(processes) == 1 and not process.has_execed
        process.program, process.is_piped, process.has_execed = event.path, bool(event.number), True
    process.has_lost_reader |= event.kind == tracer.LOSES_READER
    return process


def _processes(events: Sequence[ProcessEvent]) -> dict[int, _Process]:
    processes: dict[int, _Process] = {}
    for event in events:
        _follow(processes, event)
    return processes


def failures(command: str, events: Sequence[ProcessEvent]) -> list[FailedProcess]:
    """A program that crashes is an error, and so is one that fails in a pipeline of the command's own line.

    The others are returned, since scripts and programs let processes fail on purpose.
    """
    processes: dict[int, _Process] = {}
    found = []
    for event in events:
        process, status = _follow(processes, event), event.number
        if event.kind != tracer.ENDS or status in (0, -signal.SIGPIPE, 128 + signal.SIGPIPE):
            continue
        is_command = process.has_execed or process.is_shell
        is_answer = status == 1 and os.path.basename(process.program) in _QUESTIONS
        # A program's own copy of itself may exit with whatever status its parent expects.
        if status > 0 and (is_answer or process.has_lost_reader or not is_command):
            continue
        failure = FailedProcess(process.program, status, process.is_piped or not process.has_execed)
        is_hidden = process.is_piped and status > 0 if process.has_execed else status in _NOT_STARTED
        if (is_command and -status in _CRASHES) or (process.is_in_line and is_hidden):
            raise RegallocError(f"in `{command}`, {failure.describe()}")
        found.append(failure)
    return found
