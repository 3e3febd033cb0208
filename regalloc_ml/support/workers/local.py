"""Open a pool. Its workers are processes on this machine, unless a cluster is named."""

import contextlib
import fcntl
import itertools
import multiprocessing
import multiprocessing.connection
import multiprocessing.resource_tracker
import os
import pickle
import signal
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any, Final

from regalloc_ml.support.cores import check_workers, start_method, usable_cores
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.signals import STOP_SIGNALS
from regalloc_ml.support.workers.cluster import RayTransport
from regalloc_ml.support.workers.holdings import Holdings
from regalloc_ml.support.workers.interface import AnyPiece, Failure, Pool, Result, Task
from regalloc_ml.support.workers.pool import Answered, Died, Event, Reported, ScheduledPool, Transport
from regalloc_ml.support.workers.worker import Worker

# A worker's first message. No reply is empty.
_STARTED: Final = b""
# Comes before an interim result. No pickle starts with it.
_INTERIM: Final = b"\0"


def open_pool(workers: int | None = None, ray_address: str | None = None) -> Pool:
    """One worker for each core by default. A single local one is the calling process, which suits a debugger."""
    check_workers(workers)
    if ray_address is not None:
        return ScheduledPool(RayTransport(ray_address, workers))
    count = workers or usable_cores()
    return InlinePool() if count == 1 else ScheduledPool(ProcessTransport(count))


class InlinePool(Pool):
    size = 1

    def __init__(self) -> None:
        self._worker = Worker()
        self._holdings = Holdings()

    def map(
        self, task: Task[Result], work: Iterable[AnyPiece], *, keep: bool = False, ordered: bool = True
    ) -> Iterator[tuple[AnyPiece, Result | Failure]]:
        for piece in work:
            self._worker.task, self._worker.report = task, self.on_interim
            yield piece, self._worker.call(self._holdings.call(0, piece, keep))

    def close(self) -> None:
        self._worker = Worker()
        self._holdings = Holdings()


def _end_with_parent() -> None:
    """Have the system send SIGIO when the parent's pipe closes. That ends even a worker in compiled code."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    # Only on Linux does the signal end a process by default.
    signal.signal(signal.SIGIO, signal.SIG_DFL if sys.platform == "linux" else lambda *_: os._exit(1))
    with contextlib.suppress(OSError):
        fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)
    if not parent.is_alive():
        os._exit(1)


def _serve(connection: multiprocessing.connection.Connection, inherited: list[Any]) -> None:
    _end_with_parent()
    for number in STOP_SIGNALS:
        # A fork has the caller's handlers, which would clean up the caller's files.
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    # The caller handles Ctrl-C for all.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    for other in inherited:
        other.close()
    worker = Worker(lambda interim: connection.send_bytes(_INTERIM + pickle.dumps(interim)))
    with contextlib.suppress(EOFError, OSError):
        connection.send_bytes(_STARTED)
        while True:
            connection.send_bytes(worker.run(*connection.recv()))


@contextlib.contextmanager
def _main_module_hidden() -> Iterator[None]:
    """Or a spawned worker would run the caller's script again. A task brings along what it uses of that."""
    main = sys.modules["__main__"]
    sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


class ProcessTransport(Transport):
    """Workers start when there is work for them, and one that dies is replaced."""

    # With more, both ends could block in writing to the pipe.
    depth = 1
    shares_files = True

    def __init__(self, size: int) -> None:
        self.size = size
        self._numbers = itertools.count()
        self._started: set[int] = set()
        self._failed_starts = 0
        self._processes: dict[int, Any] = {}
        self._connections: dict[int, multiprocessing.connection.Connection] = {}

    def start_worker(self) -> int:
        forks = start_method() == "fork"
        context: Any = multiprocessing.get_context(start_method())
        ours, theirs = context.Pipe()
        inherited = [ours, *self._connections.values()] if forks else []
        process = context.Process(target=_serve, args=(theirs, inherited), daemon=True)
        if not forks:
            # Its first start would lift the block below.
            multiprocessing.resource_tracker.ensure_running()
        # The worker inherits the block, so that Ctrl-C cannot catch it while it starts.
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            with contextlib.nullcontext() if forks else _main_module_hidden():
                process.start()
            worker = next(self._numbers)
            self._processes[worker], self._connections[worker] = process, ours
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        return worker

    def send(self, worker: int, task: bytes | None, batch: bytes) -> None:
        with contextlib.suppress(ConnectionError):
            self._connections[worker].send((task, batch))

    def receive(self, wait: bool) -> Iterator[Event]:
        workers: dict[Any, int] = {connection: worker for worker, connection in self._connections.items()}
        for connection in multiprocessing.connection.wait(workers, None if wait else 0):
            worker = workers[connection]
            try:
                message = self._connections[worker].recv_bytes()
            except (EOFError, OSError):
                yield self._death(worker)
                continue
            if message == _STARTED:
                self._started.add(worker)
                self._failed_starts = 0
            elif message.startswith(_INTERIM):
                yield Reported(pickle.loads(message.removeprefix(_INTERIM)))
            else:
                yield Answered(worker, message)

    def _death(self, worker: int) -> Died:
        self._stop(worker)
        self._failed_starts += worker not in self._started
        if self._failed_starts >= self.size:
            raise RegallocError("worker processes end as they start; with one worker, none is needed")
        return Died(worker, crashed=worker in self._started)

    def close(self) -> None:
        # All are told before any is waited for.
        for process in self._processes.values():
            process.kill()
        for worker in list(self._processes):
            self._stop(worker)

    def _stop(self, worker: int) -> None:
        process = self._processes.pop(worker)
        process.kill()
        process.join()
        self._connections.pop(worker).close()
