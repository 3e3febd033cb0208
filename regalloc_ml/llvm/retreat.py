"""Run a compiler under a policy in such a way that it can be run again with less of it, as if for the first time."""

import contextlib
import os
import re
import signal
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Final, NamedTuple

from regalloc_ml.llvm.invocation import Invocation
from regalloc_ml.llvm.streams import STDERR, STDOUT, HeldOutput, rewind_input, spooled_input
from regalloc_ml.support.process import run_to_end, supervise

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


class RetreatError(Exception):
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

    def failure(self, status: int) -> RetreatError:
        """For a compiler that has failed once the policy had a part. Only its own words can tell why."""
        error = _ERROR_LINE.search(_COLOUR.sub("", self.messages.finish().decode(errors="replace")))
        cause = error[0] if error else signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return RetreatError(f"the compiler failed under the policy, with: {cause}")


class Ending(NamedTuple):
    """`reason` says why the compiler ran alone, if it did."""

    status: int
    spared: dict[Part, str]
    reason: str | None = None


def has_failed(status: int) -> bool:
    return status > 0 or -status in _CRASHES


def run_alone(invocation: Invocation) -> int:
    return run_to_end(invocation.alone, invocation.env, invocation.cwd)


def run_with_retreat(invocation: Invocation, run: Callable[[Attempt], int]) -> Ending:
    """Call `run` until it returns a status. Of an attempt that retreats, no output is passed on."""
    with spooled_input() if invocation.reads_standard_input else contextlib.nullcontext():
        spared: dict[Part, str] = {}
        while True:
            try:
                with _attempt(invocation, spared) as attempt:
                    return Ending(run(attempt), spared)
            except RetreatError as retreat:
                if invocation.reads_standard_input:
                    rewind_input()
                if all(part in spared for part in retreat.parts):
                    return Ending(run_alone(invocation), {}, retreat.reason)
                spared |= dict.fromkeys(retreat.parts, retreat.reason)


@contextlib.contextmanager
def _attempt(invocation: Invocation, spared: Mapping[Part, str]) -> Iterator[Attempt]:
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
        except RetreatError:
            for output in filter(None, (stdout, stderr)):
                output.discard()
            raise
