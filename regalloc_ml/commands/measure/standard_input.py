"""Our own standard input, given again from its start to every run of a command."""

import contextlib
import ctypes
import fcntl
import os
import select
import stat
import subprocess
import tempfile
import termios
from collections.abc import Iterator
from typing import IO, Final

_OWN: Final = 0
_CHUNK: Final = 2**20
_GLANCE_MILLISECONDS: Final = 10


class Input:
    """This one is empty."""

    def open(self, stack: contextlib.ExitStack) -> IO[bytes] | int:
        """What one run reads."""
        return subprocess.DEVNULL

    def feed(self, ended: int) -> None:
        """Supply the run until the descriptor `ended` is readable."""


NO_INPUT: Final = Input()


class _FileInput(Input):
    def __init__(self) -> None:
        self._start = os.lseek(_OWN, 0, os.SEEK_CUR)

    def open(self, stack: contextlib.ExitStack) -> int:
        # The run shares our position in the file.
        stack.callback(os.lseek, _OWN, self._start, os.SEEK_SET)
        return _OWN


class _StreamInput(Input):
    """It is recorded as it arrives. Reading all of it first would hang where nobody closes it, as in CI."""

    def __init__(self, record: IO[bytes]) -> None:
        self._record, self._is_whole = record, False

    def open(self, stack: contextlib.ExitStack) -> int:
        source, sink = os.pipe()
        stack.callback(os.close, source)
        self._sink, self._sent = stack.enter_context(open(sink, "wb", buffering=0)), 0  # noqa: SIM115
        os.set_blocking(sink, False)
        # What is in the pipe before the run starts arrives in the same pieces each time, and so counts the same.
        with contextlib.suppress(OSError, AttributeError):
            fcntl.fcntl(sink, fcntl.F_SETPIPE_SZ, _CHUNK)
        self._send()
        return source

    def feed(self, ended: int) -> None:
        while not self._sink.closed:
            is_behind = self._sent < self._record.tell()
            poller = select.poll()
            poller.register(ended, select.POLLIN)
            poller.register(*((self._sink, select.POLLOUT) if is_behind else (_OWN, select.POLLIN)))
            if ended in dict(poller.poll()):
                return
            if not self._record.tell() and not self._is_wanted(ended):
                return
            if not is_behind:
                self._is_whole = not self._record.write(os.read(_OWN, _CHUNK))
                self._record.flush()
            self._send()

    def _is_wanted(self, ended: int) -> bool:
        """Show the run the start of a pipe without taking it. That may be our caller's, as in a `while read` loop."""
        if tee := getattr(ctypes.CDLL(None), "tee", None):
            self._sent = max(0, tee(_OWN, self._sink.fileno(), ctypes.c_size_t(_CHUNK), 0))
        poller = select.poll()
        poller.register(ended, select.POLLIN)
        # No event tells that a pipe has been emptied.
        while self._sent and any(fcntl.ioctl(self._sink, termios.FIONREAD, bytes(4))):
            if poller.poll(_GLANCE_MILLISECONDS):
                return False
        return True

    def _send(self) -> None:
        self._sent += self._sink.write(os.pread(self._record.fileno(), _CHUNK, self._sent)) or 0
        if self._is_whole and self._sent == self._record.tell():
            self._sink.close()


@contextlib.contextmanager
def standard_input() -> Iterator[Input]:
    """A terminal counts as empty, since nobody would type the same for every run."""
    try:
        found = os.fstat(_OWN)
        # nohup leaves it open for writing only.
        is_readable = fcntl.fcntl(_OWN, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY
        is_empty = not is_readable or os.isatty(_OWN) or os.path.samestat(found, os.stat(os.devnull))
    except OSError:
        is_empty = True
    if is_empty or stat.S_ISDIR(found.st_mode):
        yield NO_INPUT
    elif stat.S_ISREG(found.st_mode):
        yield _FileInput()
    else:
        with tempfile.TemporaryFile() as record:
            yield _StreamInput(record)
