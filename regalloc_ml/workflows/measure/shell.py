"""Run a command as the user would type it."""

import hashlib
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final, NamedTuple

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
) -> Ran:
    """It must succeed. It reads nothing, so that every run is alike. With a `log`, both streams go there."""
    with supervise() as supervisor:
        output = log or supervisor.folder / "output"
        errors = log or supervisor.folder / "errors"
        output.write_bytes(b"")
        with output.open("ab") as stdout, errors.open("ab") as stderr:
            words, environment = [*under, "/bin/sh", "-c", command], {**os.environ, **(variables or {})}
            started = time.perf_counter()
            process, ended = supervisor.start(words, environment, cwd, stdout, stderr, subprocess.DEVNULL)
            os.read(ended, 1)
            seconds = time.perf_counter() - started
        with output.open("rb") as stream:
            printed = hashlib.file_digest(stream, "sha256").hexdigest() if stream.peek(1) else ""
        with errors.open("rb") as stream:
            stream.seek(max(0, errors.stat().st_size - _TAIL_BYTES))
            tail = stream.read().decode(errors="replace").strip()
    if status := process.returncode:
        how = f"with status {status}" if status > 0 else f"by a signal ({signal.strsignal(-status)})"
        place = f"; its output is in {log}" if log else ""
        raise RegallocError(f"`{command}` ended {how}{place}" + (f":\n{tail}" if tail else ""))
    return Ran(seconds, printed)
