"""Run a compiler under a policy in such a way that it can be run again with less of it, as if for the first time."""

import contextlib
import os
import re
import signal
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Final, NamedTuple

from regalloc_ml.llvm.command.invocation import Invocation
from regalloc_ml.llvm.launch.streams import STDERR, STDOUT, HeldOutput
from regalloc_ml.support.process import supervise

# The number of a job, or the plugin's record of a function.
Part = int | bytes

_COLOUR: Final = re.compile(r"\x1b\[[\d;]*m")
_ERROR_LINE: Final = re.compile(r"^.*\b(error|ERROR): .*", re.MULTILINE)
_CRASHES: Final = (
    signal.SIGABRT,
    signal.SIGBUS,
    signal.SIGFPE,
    signal.SIGILL,
    signal.SIGSEGV,
    signal.SIGTRAP,
)


class RerunError(Exception):
    """Ends an attempt. The next leaves `parts` to LLVM; if there are none, it leaves all."""

    def __init__(self, reason: str, *parts: Part) -> None:
        self.reason, self.parts = reason, parts


class Attempt(NamedTuple):
    """What one run of the compiler must use. `spared` has the parts to leave to LLVM, each with its reason."""

    folder: Path
    env: Mapping[str, str] | None
    streams: tuple[IO[bytes] | None, IO[bytes]]
    driver_flags: list[str]
    spared: Mapping[Part, str]
    messages: HeldOutput

    def failure(self, status: int) -> RerunError:
        """For a compiler that has failed once the policy had a part. Only its own words can tell why."""
        error = _ERROR_LINE.search(_COLOUR.sub("", self.messages.finish().decode(errors="replace")))
        cause = error[0] if error else signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return RerunError(f"the compiler failed under the policy, with: {cause}")


def has_failed(status: int) -> bool:
    return status > 0 or -status in _CRASHES


@contextlib.contextmanager
def start_attempt(invocation: Invocation, spared: Mapping[Part, str]) -> Iterator[Attempt]:
    """The compiler's output is passed on at the end of the block, unless a RerunError ends it."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(supervise()).folder
        stdout = stack.enter_context(HeldOutput(STDOUT)) if invocation.writes_standard_output else None
        stderr = stack.enter_context(HeldOutput(STDERR))
        env, flags = invocation.env, []
        if invocation.has_temporary_files:
            # A driver that is stopped leaves behind the files between its jobs. Those that reproduce a crash must stay.
            env = {**(os.environ if env is None else env), "TMPDIR": str(folder)}
            flags.append(f"-fcrash-diagnostics-dir={folder.parent}")
        try:
            yield Attempt(
                folder, env, (stdout.stream if stdout else None, stderr.stream), flags, spared, stderr
            )
        except RerunError:
            for output in filter(None, (stdout, stderr)):
                output.discard()
            raise
