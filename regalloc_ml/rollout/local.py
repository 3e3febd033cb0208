"""A rollout over processes on this machine."""

import contextlib
import multiprocessing
import multiprocessing.connection
import signal
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Final

import cloudpickle

from regalloc_ml.rollout.interface import Failure, Resident, Result, Rollout, Work
from regalloc_ml.rollout.schedule import Keys, batches, windows
from regalloc_ml.rollout.worker import Batch, Call, Worker
from regalloc_ml.support.cores import start_method, usable_cores
from regalloc_ml.support.errors import RegallocError

# A function is given up once it has killed this many workers on its own.
ATTEMPTS: Final = 2


def open_rollout(workers: int | None = None) -> Rollout:
    """One worker for each core by default. A single worker is the calling process, which suits a debugger."""
    if workers is not None and workers < 1:
        raise RegallocError(f"there must be at least one worker, not {workers}")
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
        # The positions in the window that it is working on.
        self.batch: list[int] = []

    def send(self, task: bytes, batch: list[int], calls: list[Call]) -> None:
        self.batch = batch
        # A dead worker shows when its answer is read.
        with contextlib.suppress(ConnectionError):
            self.connection.send(Batch(None if self.task is task else task, calls))
        self.task = task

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
        for window in windows(work):
            try:
                results = self._run_window(pickled, window, keep)
            except BaseException:
                # Answers that are still under way would be taken for the next call's.
                self.close()
                raise
            yield from zip(window, results, strict=True)

    def close(self) -> None:
        while self._processes:
            self._processes.pop().stop()

    def _run_window(self, task: bytes, window: list[Work], keep: bool) -> list[Any]:
        waiting = batches(window, self._limit)
        results: list[Any] = [None] * len(window)
        deaths = [0] * len(window)
        while True:
            while waiting and (idle := self._idle_process()):
                batch = waiting.pop()
                idle.send(task, batch, [self._keys.call(window[at], keep, idle.held) for at in batch])
            busy = {process.connection: process for process in self._processes if process.batch}
            if not busy:
                return results
            for connection in multiprocessing.connection.wait(busy):
                process = busy[connection]
                batch, process.batch = process.batch, []
                try:
                    for at, result in zip(batch, process.connection.recv(), strict=True):
                        results[at] = result
                except (EOFError, ConnectionError):
                    self._processes.remove(process)
                    process.stop()
                    # Redo the work one function at a time, which finds the guilty one.
                    for at in batch:
                        deaths[at] += len(batch) == 1
                        if deaths[at] < ATTEMPTS:
                            waiting.append([at])
                        else:
                            name = window[at].function.name
                            results[at] = Failure(f"{name}: skipped, because {ATTEMPTS} workers died on it")

    def _idle_process(self) -> _Process | None:
        for process in self._processes:
            if not process.batch:
                return process
        if len(self._processes) == self._limit:
            return None
        self._processes.append(_Process(self._processes))
        return self._processes[-1]
