"""A rollout over processes on this machine."""

import collections
import contextlib
import multiprocessing
import multiprocessing.connection
import signal
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Final

import cloudpickle

from regalloc_ml.rollout.interface import Failure, Resident, Result, Rollout, Work
from regalloc_ml.rollout.schedule import Keys, batches, windows
from regalloc_ml.rollout.worker import Batch, Worker
from regalloc_ml.support.cores import start_method, usable_cores
from regalloc_ml.support.errors import RegallocError

# A function is given up once it has killed this many workers on its own.
ATTEMPTS: Final = 2
# While one worker finishes a large function, the others go on with later windows, up to this many each.
OPEN_WINDOWS: Final = 4


def open_rollout(workers: int | None = None, ray_address: str | None = None) -> Rollout:
    """One worker for each core by default. A single worker is the calling process, which suits a debugger."""
    if workers is not None and workers < 1:
        raise RegallocError(f"there must be at least one worker, not {workers}")
    if ray_address is not None:
        raise RegallocError("rollouts on a Ray cluster are not available yet")
    count = workers or usable_cores()
    return InlineRollout() if count == 1 else ProcessRollout(count)


class InlineRollout(Rollout):
    def __init__(self) -> None:
        self._worker = Worker()
        self._keys = Keys()
        self._held: set[int] = set()

    def map(
        self, task: Callable[[Resident, Any], Result], work: Iterable[Work], *, keep: bool = False
    ) -> Iterator[tuple[Work, Result | Failure]]:
        for piece in work:
            self._worker.task = task
            yield piece, self._worker.call(self._keys.call(piece, keep, self._held))

    def close(self) -> None:
        self._worker = Worker()
        self._held.clear()


def _serve(connection: multiprocessing.connection.Connection, inherited: list[Any]) -> None:
    # The caller handles Ctrl-C for all. Its ends of the pipes must close here, or its death would go unseen.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for other in inherited:
        other.close()
    worker = Worker()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            connection.send(worker.run(connection.recv()))


class _Window:
    """Work whose results are handed over together."""

    def __init__(self, task: bytes, work: list[Work], keep: bool, workers: int) -> None:
        self.task = task
        self.work = work
        self.keep = keep
        self.waiting = batches(work, workers)
        self.results: dict[int, Any] = {}
        self._deaths = [0] * len(work)

    def redo(self, batch: list[int]) -> None:
        """After a worker's death: one function at a time, which finds the guilty one."""
        for at in batch:
            self._deaths[at] += len(batch) == 1
            if self._deaths[at] < ATTEMPTS:
                self.waiting.append([at])
            else:
                name = self.work[at].function.name
                self.results[at] = Failure(f"{name}: skipped, because {ATTEMPTS} workers died on it")


class _Process:
    def __init__(self, siblings: list["_Process"]) -> None:
        forks = start_method() == "fork"
        context: Any = multiprocessing.get_context(start_method())
        self.connection, theirs = context.Pipe()
        inherited = [self.connection, *(sibling.connection for sibling in siblings)] if forks else []
        self.process = context.Process(target=_serve, args=(theirs, inherited), daemon=True)
        self.process.start()
        theirs.close()
        self.held: set[int] = set()
        self.task: bytes | None = None
        # The window that it is working on, and the positions in it.
        self.job: tuple[_Window, list[int]] | None = None

    def take_batch(self, window: _Window, keys: Keys) -> None:
        batch = window.waiting.pop()
        self.job = (window, batch)
        calls = [keys.call(window.work[at], window.keep, self.held) for at in batch]
        # A dead worker shows when its answer is read.
        with contextlib.suppress(ConnectionError):
            self.connection.send(Batch(None if self.task is window.task else window.task, calls))
        self.task = window.task

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()


class ProcessRollout(Rollout):
    """Workers start when there is work for them, and one that dies is replaced."""

    def __init__(self, workers: int) -> None:
        self._limit = workers
        self._processes: list[_Process] = []
        self._keys = Keys()

    def map(
        self, task: Callable[[Resident, Any], Result], work: Iterable[Work], *, keep: bool = False
    ) -> Iterator[tuple[Work, Result | Failure]]:
        pickled = cloudpickle.dumps(task)
        unread = (_Window(pickled, window, keep, self._limit) for window in windows(work))
        opened: collections.deque[_Window] = collections.deque()
        while True:
            try:
                self._dispatch(opened, unread)
                if not opened:
                    return
                if len(opened[0].results) < len(opened[0].work):
                    self._receive()
                    continue
            except BaseException:
                # A message may be half sent or half read.
                self.close()
                raise
            done = opened.popleft()
            yield from ((piece, done.results[at]) for at, piece in enumerate(done.work))

    def close(self) -> None:
        while self._processes:
            process = self._processes.pop()
            process.stop()
            if process.job:
                process.job[0].waiting.append(process.job[1])

    def _dispatch(self, opened: collections.deque[_Window], unread: Iterator[_Window]) -> None:
        """Give every idle worker a batch from the earliest window that has one."""
        while True:
            window = next((window for window in opened if window.waiting), None)
            if window is None and len(opened) < OPEN_WINDOWS * self._limit and (window := next(unread, None)):
                opened.append(window)
            if window is None or (idle := self._idle_process()) is None:
                return
            idle.take_batch(window, self._keys)

    def _receive(self) -> None:
        busy = {process.connection: process for process in self._processes if process.job}
        for connection in multiprocessing.connection.wait(busy):
            process = busy[connection]
            assert process.job is not None
            window, batch = process.job
            try:
                window.results.update(zip(batch, process.connection.recv(), strict=True))
            except (EOFError, ConnectionError):
                self._processes.remove(process)
                process.stop()
                window.redo(batch)
            process.job = None

    def _idle_process(self) -> _Process | None:
        for process in self._processes:
            if process.job is None:
                return process
        if len(self._processes) == self._limit:
            return None
        self._processes.append(_Process(self._processes))
        return self._processes[-1]
