"""A resident host: a process that keeps one policy loaded, and serves the plugin of that policy. See Resident.h.

The first compile binds the socket and starts the host. The host allocates nothing itself. It hands each connection to
an idle worker, and forks another if all are busy, so there are as many as the build has compiles at once.
"""

import contextlib
import fcntl
import functools
import json
import os
import select
import signal
import socket
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Final, NamedTuple

from regalloc_ml.llvm.apply.messages import MODULE, STOP, receive, send
from regalloc_ml.llvm.apply.session import Serve, answer_request
from regalloc_ml.support.errors import RegallocError, RegallocWarning
from regalloc_ml.support.terminal import harmless, printable_name
from regalloc_ml.trace.columns import ColumnReader, ColumnWriter, split_records

_IDLE_VARIABLE: Final = "REGALLOC_ML_HOST_IDLE_SECONDS"
# Longer than the pauses within a build. Starting again takes well under a second.
_IDLE_SECONDS: Final = 20.0
_MOST_IDLE_SECONDS: Final = 86400
_MOST_STATUS_BYTES: Final = 2**16
# What a worker reports after a connection: a count of functions, or this.
_STOPPED: Final = -1


class Service(NamedTuple):
    """Users' code may keep state, so each module then gets a new worker, which first calls `begin_module`."""

    name: str
    serve: Serve
    has_users_code: bool
    begin_module: Callable[[], None]


def idle_seconds() -> float:
    given = os.environ.get(_IDLE_VARIABLE) or str(_IDLE_SECONDS)
    with contextlib.suppress(ValueError):
        if 0 < float(given) <= _MOST_IDLE_SECONDS:
            return float(given)
    raise RegallocError(
        f"{_IDLE_VARIABLE} must be a number above 0 and up to {_MOST_IDLE_SECONDS}, not {given!r}"
    )


def converse(
    connection: socket.socket, service: Service, status: bytes = b"", printed: Callable[[], bytes] = bytes
) -> int:
    """Serve one connection to its end. Returns how many functions it has brought, or `_STOPPED`.

    `printed` gives the output since its last call, where that does not reach the compiler's by itself.
    """
    if not (message := receive(connection)):
        return 0
    tag, body = next(split_records(message))
    if tag != MODULE:
        send(connection, status)
        return _STOPPED if tag == STOP else 0
    functions = 0
    with warnings.catch_warnings(action="default", category=RegallocWarning):
        warnings.formatwarning = lambda message, *_, **__: f"regalloc-ml: {harmless(str(message))}\n"
        if service.has_users_code:
            _adopt_surroundings(ColumnReader(body))
            service.begin_module()
        while request := receive(connection):
            with _ending_with(connection):
                answer, fault = _answer(service.serve, next(split_records(request))[1])
            sys.stdout.flush()
            sys.stderr.flush()
            reply = ColumnWriter()
            for column in (answer, printed(), fault.encode(errors="backslashreplace")):
                reply.raw(column)
            send(connection, bytes(reply.body))
            functions += 1
    return functions


def _adopt_surroundings(greeting: ColumnReader) -> None:
    """If the folder cannot be entered, this worker ends, and in the end the compile starts a host of its own."""
    _, folder, environment = greeting.raw(), greeting.raw(), greeting.raw()
    os.chdir(folder or b".")
    os.environb.clear()
    entries = (entry.partition(b"=") for entry in environment.split(b"\0"))
    os.environb.update({name: value for name, _, value in entries if name})


@contextlib.contextmanager
def _ending_with(connection: socket.socket) -> Iterator[None]:
    """The compiler sends nothing while it waits, so SIGIO means that it has gone, and ends even compiled code."""
    fcntl.fcntl(connection, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)
    try:
        yield
    finally:
        fcntl.fcntl(connection, fcntl.F_SETFL, 0)


def _answer(serve: Serve, request: bytes) -> tuple[bytes, str]:
    """The reply, or else an empty one and why the compile must fail."""
    try:
        return answer_request(serve, request), ""
    except RegallocError as error:
        return b"", harmless(str(error))
    except Exception:  # A user's code may raise anything.
        return b"", f"{printable_name(ColumnReader(request).text())}: {traceback.format_exc().strip()}"


def _take_content(file: IO[bytes]) -> bytes:
    if not file.tell():
        return b""
    file.seek(0)
    content = file.read()
    file.seek(0)
    file.truncate()
    return content


class ResidentHost:
    """`listener` is bound to `path`."""

    def __init__(self, listener: socket.socket, path: Path, service: Service) -> None:
        self._listener, self._path, self._service = listener, path, service
        self._bound = path.stat()
        self._functions = 0
        # Each worker's process by our end of its channel. The last idle one is taken first, since its caches are warm.
        self._workers: dict[socket.socket, int] = {}
        self._idle: list[socket.socket] = []
        self._patience = idle_seconds()

    def run(self) -> None:
        try:
            self._serve_until_idle()
        finally:
            # A compile that has just connected finds the connection closed, and starts another host.
            with contextlib.suppress(OSError):
                if os.path.samestat(self._path.stat(), self._bound):
                    self._path.unlink()
            self._listener.close()
            for channel in list(self._workers):
                self._dismiss(channel)

    def _serve_until_idle(self) -> None:
        deadline = time.monotonic() + self._patience
        while True:
            is_busy = len(self._idle) < len(self._workers)
            poller = select.poll()
            for source in (self._listener, *self._workers):
                poller.register(source, select.POLLIN)
            ready = dict(poller.poll(None if is_busy else 1000 * max(deadline - time.monotonic(), 0)))
            if not ready:
                return
            for channel in [each for each in self._workers if each.fileno() in ready]:
                if (functions := self._hear(channel)) == _STOPPED:
                    return
                # Asking for the status keeps no host alive.
                if functions:
                    self._functions += functions
                    deadline = time.monotonic() + self._patience
            if self._listener.fileno() in ready:
                self._hand_over()

    def _hear(self, channel: socket.socket) -> int:
        report = receive(channel)
        functions = int(report or 0)
        if report is None or (functions > 0 and self._service.has_users_code):
            self._dismiss(channel)
        else:
            self._idle.append(channel)
        return functions

    def _hand_over(self) -> None:
        channel = self._idle.pop() if self._idle else self._fork()
        status = {"pid": os.getpid(), "policy": self._service.name, "functions": self._functions}
        with self._listener.accept()[0] as connection, contextlib.suppress(ConnectionError):
            socket.send_fds(channel, [json.dumps(status).encode()], [connection.fileno()])

    def _fork(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        if process := os.fork():
            theirs.close()
            self._workers[ours] = process
            return ours
        try:
            for inherited in (ours, self._listener, *self._workers):
                inherited.close()
            with tempfile.TemporaryFile(buffering=0) as output:
                for stream in (sys.stdout, sys.stderr):
                    os.dup2(output.fileno(), stream.fileno())
                self._work(theirs, functools.partial(_take_content, output))
        finally:
            os._exit(0)

    def _work(self, channel: socket.socket, printed: Callable[[], bytes]) -> None:
        """Until the host has gone."""
        while (handed := socket.recv_fds(channel, _MOST_STATUS_BYTES, 1))[1]:
            with socket.socket(fileno=handed[1][0]) as connection:
                functions = converse(connection, self._service, handed[0], printed)
                send(channel, b"%d" % functions)
                # Whoever has asked waits for the connection's end, which so comes only with the host's.
                if functions == _STOPPED:
                    channel.recv(1)

    def _dismiss(self, channel: socket.socket) -> None:
        process = self._workers.pop(channel)
        self._idle = [each for each in self._idle if each is not channel]
        os.kill(process, signal.SIGKILL)
        os.waitpid(process, 0)
        channel.close()
