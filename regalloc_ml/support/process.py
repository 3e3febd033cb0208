"""Run a compiler so that nothing of it outlives us."""

import contextlib
import os
import select
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Final

from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.signals import start_thread, uninterrupted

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
        stdin: IO[bytes] | int | None = None,
    ) -> tuple["subprocess.Popen[bytes]", int]:
        """The process, and a descriptor that becomes readable when it has ended. The block's end reaps it."""
        with uninterrupted():
            # Its children inherit `held`, so `all_ended` is readable only when they too have ended.
            all_ended, held = os.pipe()
            self._stack.callback(os.close, all_ended)
            os.set_inheritable(held, True)
            try:
                # A session gives it a group of its own, yet leaves it free to use the terminal. Inherited
                # descriptors stay open for make's job server and for arguments such as /dev/fd/63.
                process = subprocess.Popen(
                    command,
                    env=env,
                    cwd=cwd,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    close_fds=False,
                    start_new_session=True,
                )
            except OSError as error:
                raise RegallocError(f"cannot run {command[0]}: {error.strerror}") from error
            finally:
                os.close(held)
            assert self._watchdog.stdin is not None
            self._watchdog.stdin.write(b"%d\n" % process.pid)
            ended, notify = os.pipe()
            self._stack.callback(os.close, ended)
            waiter = start_thread(lambda: _await_end(process, notify))
            self._stack.callback(_stop, process, waiter, all_ended)
        return process, ended

    def _dismiss_watchdog(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self._watchdog.kill()


@contextlib.contextmanager
def supervise() -> Iterator[Supervisor]:
    with contextlib.ExitStack() as stack:
        with uninterrupted():
            supervisor = Supervisor(stack)
        yield supervisor


def run_to_end(command: Sequence[str], env: Mapping[str, str] | None, cwd: Path | None) -> int:
    """Run a program on our own streams, and return its status."""
    with supervise() as supervisor:
        process, ended = supervisor.start(command, env, cwd)
        os.read(ended, 1)
    return process.returncode


def run_supervised(
    command: Sequence[str], given: bytes = b"", cwd: Path | None = None, **variables: str
) -> "subprocess.CompletedProcess[bytes]":
    """Run a program on this input and keep its output. Its temporary files go with it."""
    with supervise() as supervisor:
        source, output, errors = (supervisor.folder / name for name in ("stdin", "stdout", "stderr"))
        source.write_bytes(given)
        environment = {**os.environ, "TMPDIR": str(supervisor.folder), **variables}
        with source.open("rb") as stdin, output.open("wb") as stdout, errors.open("wb") as stderr:
            process, ended = supervisor.start(command, environment, cwd, stdout, stderr, stdin)
        os.read(ended, 1)
        captured = output.read_bytes(), errors.read_bytes()
    return subprocess.CompletedProcess(command, process.returncode, *captured)


def _await_end(process: "subprocess.Popen[bytes]", notify: int) -> None:
    try:
        if hasattr(os, "waitid"):
            # While the process is not reaped, nobody else can be given its group's number.
            with contextlib.suppress(ChildProcessError):
                os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        else:
            process.wait()
    finally:
        with contextlib.suppress(BrokenPipeError):
            os.write(notify, b"\n")
        os.close(notify)


def _stop(process: "subprocess.Popen[bytes]", waiter: threading.Thread, all_ended: int) -> None:
    """End the whole group: clang's driver leaves the work to children, which survive its crash."""
    try:
        if waiter.is_alive():
            # ccache and make pass SIGTERM on, and a second signal cuts clang's cleaning short.
            is_ignored = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
            _signal_group(process.pid, signal.SIGTERM if is_ignored else signal.SIGHUP)
            poller = select.poll()
            poller.register(all_ended)
            poller.poll(_GRACE_SECONDS * 1000)
    finally:
        _signal_group(process.pid, signal.SIGKILL)
        waiter.join()
        process.wait()


def _signal_group(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
