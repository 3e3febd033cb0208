"""Run a compiler so that nothing of it outlives us, and pass for it towards a build system."""

import contextlib
import os
import resource
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Final

from regalloc_ml.support.errors import RegallocError

_STOP_SIGNALS: Final = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)

# How long a compiler may take to remove its partial outputs.
_GRACE_SECONDS: Final = 2.0

# A compiler whose host has gone spins for ever, and a host that gets SIGKILL cannot clean up. So a shell
# waits for the end of a pipe from the host, which sends it the compiler's process group.
_WATCHDOG: Final = 'read group; read end; [ -z "$group" ] || kill -s KILL -- "-$group"; rm -rf -- "$1"'


class Supervisor:
    """A scratch folder and a process group, both gone after the `with` block, however it ends."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        self.folder = Path(tempfile.mkdtemp(prefix="regalloc-ml-")).absolute()
        stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "regalloc-ml-watchdog", self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.pathsep.join([os.defpath, os.environ.get("PATH", os.defpath)])},
            bufsize=0,
            start_new_session=True,
        )
        stack.enter_context(self._watchdog)
        stack.callback(self._dismiss_watchdog)

    def start(
        self,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        stdout: IO[bytes] | None = None,
        stderr: IO[bytes] | None = None,
    ) -> tuple["subprocess.Popen[bytes]", int]:
        """The process, and a descriptor that becomes readable when it has ended. The block's end reaps it."""
        try:
            # A session gives it a group of its own, yet leaves it free to use the terminal. Inherited
            # descriptors stay open for make's job server and for arguments such as /dev/fd/63.
            process = subprocess.Popen(
                command,
                env=env,
                cwd=cwd,
                stdout=stdout,
                stderr=stderr,
                close_fds=False,
                start_new_session=True,
            )
        except OSError as error:
            raise RegallocError(f"cannot run {command[0]}: {error.strerror}") from error
        assert self._watchdog.stdin is not None
        self._watchdog.stdin.write(b"%d\n" % process.pid)
        ended, notify = os.pipe()
        self._stack.callback(os.close, ended)
        waiter = threading.Thread(target=_await_end, args=(process.pid, notify), daemon=True)
        waiter.start()
        self._stack.callback(_stop, process, waiter)
        return process, ended

    def _dismiss_watchdog(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self._watchdog.kill()


@contextlib.contextmanager
def supervise() -> Iterator[Supervisor]:
    with contextlib.ExitStack() as stack:
        yield Supervisor(stack)


def _await_end(pid: int, notify: int) -> None:
    # Signals must wake the main thread, which alone can run their handlers.
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    # While the process is not reaped, nobody else can be given its group's number.
    with contextlib.suppress(ChildProcessError):
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    with contextlib.suppress(BrokenPipeError):
        os.write(notify, b"\n")
    os.close(notify)


def _stop(process: "subprocess.Popen[bytes]", waiter: threading.Thread) -> None:
    """End the whole group: clang's driver leaves the work to children, which survive its crash."""
    try:
        if waiter.is_alive():
            _signal_group(process.pid, signal.SIGTERM)
            waiter.join(_GRACE_SECONDS)
    finally:
        _signal_group(process.pid, signal.SIGKILL)
        waiter.join()
        process.wait()


def _signal_group(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


class _Stopped(BaseException):
    """Unwinds the stack after a signal, whose number is the argument."""


def stand_in(run: Callable[[], int]) -> int:
    """Return `run`'s status; but if a signal ended the compiler or reached us, clean up and die by it.

    make and the shell tell an interrupt from a failure that way.
    """

    def unwind(number: int, frame: object) -> None:
        for other in previous:
            signal.signal(other, signal.SIG_IGN)
        raise _Stopped(number)

    previous = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    try:
        for number, handler in previous.items():
            if handler != signal.SIG_IGN:
                signal.signal(number, unwind)
        status = run()
    except _Stopped as stopped:
        status = -stopped.args[0]
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if status >= 0:
        return status
    # Our core dump would replace the compiler's.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if -status != signal.SIGKILL:
        signal.signal(-status, signal.SIG_DFL)
    signal.raise_signal(-status)
    return 128 - status


def inherited_environment() -> dict[str, str]:
    """The environment as our caller set it: in the C locale, Python changes LC_CTYPE as it starts."""
    environment = dict(os.environ)
    with contextlib.suppress(OSError):
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
        environment.pop("LC_CTYPE", None)
        for name, _, value in (os.fsdecode(entry).partition("=") for entry in entries):
            if name == "LC_CTYPE":
                environment[name] = value
    return environment
