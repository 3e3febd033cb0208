"""Run a command as the user would type it."""

import contextlib
import hashlib
import os
import resource
import signal
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final, NamedTuple

from regalloc_ml.commands.measure.standard_input import NO_INPUT, Input
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.process import supervise

_TAIL_BYTES: Final = 2000


class Ran(NamedTuple):
    """`printed` is a hash of the standard output, and empty if there was none."""

    seconds: float
    printed: str


def run_shell(
    command: str,
    cwd: Path | None,
    variables: Mapping[str, str] | None = None,
    under: Sequence[str] = (),
    log: Path | None = None,
    given: Input = NO_INPUT,
    timeout: float | None = None,
) -> Ran:
    """It must succeed within `timeout` seconds. With a `log`, both streams go there."""
    with contextlib.ExitStack() as stack, supervise() as supervisor:
        output = log or supervisor.folder / "output"
        errors = log or supervisor.folder / "errors"
        output.write_bytes(b"")
        with output.open("ab") as stdout, errors.open("ab") as stderr:
            words, environment = [*under, "/bin/sh", "-c", command], {**os.environ, **(variables or {})}
            stdin = given.open(stack)
            started = time.perf_counter()
            process, ended = supervisor.start(words, environment, cwd, stdout, stderr, stdin)
            timer = threading.Timer(timeout or 0, os.killpg, (process.pid, signal.SIGKILL))
            try:
                if timeout:
                    timer.start()
                given.feed(ended)
                os.read(ended, 1)
            finally:
                timer.cancel()
            seconds = time.perf_counter() - started
        with output.open("rb") as stream:
            printed = hashlib.file_digest(stream, "sha256").hexdigest() if stream.peek(1) else ""
        with errors.open("rb") as stream:
            stream.seek(max(0, errors.stat().st_size - _TAIL_BYTES))
            tail = stream.read().decode(errors="replace").strip()
    if status := process.returncode:
        place = f"; its output is in {log}" if log else ""
        is_late = timeout and seconds >= timeout
        how = f"did not end within {timeout:g} seconds" if is_late else f"ended {how_ended(status)}"
        raise RegallocError(f"`{command}` {how}{place}" + (f":\n{tail}" if tail else ""))
    return Ran(seconds, printed)


def children_seconds() -> float:
    """The CPU time of all the processes that we have waited for so far."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def how_ended(status: int) -> str:
    return f"with status {status}" if status >= 0 else f"by a signal ({signal.strsignal(-status)})"
