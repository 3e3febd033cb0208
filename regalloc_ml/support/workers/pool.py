"""A pool over workers in other processes. A `Transport` carries the messages; all the rest is the same for any."""

import abc
import collections
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Final, NamedTuple

from regalloc_ml.support.workers.holdings import Holdings
from regalloc_ml.support.workers.interface import AnyPiece, Failure, Pool, Result, Shared, Task
from regalloc_ml.support.workers.schedule import Bundle, Schedule
from regalloc_ml.support.workers.shipping import pack_task
from regalloc_ml.support.workers.worker import decode_results, encode_calls

# The workers are tended after this many results, so that they do not wait for a slow consumer of a long run.
_RESULTS_AT_ONCE: Final = 64


class Joined(NamedTuple):
    worker: int


class Answered(NamedTuple):
    """To the worker's oldest batch."""

    worker: int
    reply: bytes


class Reported(NamedTuple):
    """By a task that is still running."""

    interim: Any


class Died(NamedTuple):
    """The last that is heard of a worker."""

    worker: int
    # False if its whole node went, for which its work is not to blame.
    crashed: bool


Event = Joined | Answered | Reported | Died


class Transport(abc.ABC):
    """Carries messages to workers, each known by a number that is never used again."""

    # Batches that a worker may have at a time. A second one hides the time that messages take.
    depth: ClassVar[int]
    # Whether workers can import whatever this process can.
    shares_files: ClassVar[bool]
    # How many workers there should be.
    size: int

    def start_worker(self) -> int | None:
        """One more worker, if one can be had at once. Otherwise they announce themselves with `Joined`."""
        return None

    @abc.abstractmethod
    def send(self, worker: int, task: bytes | None, batch: bytes) -> None:
        """Have it call `Worker.run`. That it is dead shows only in `receive`."""

    @abc.abstractmethod
    def receive(self, wait: bool) -> Iterator[Event]:
        """What has happened since the last call."""

    @abc.abstractmethod
    def close(self) -> None:
        """Stop the workers at once."""


class _WorkerState:
    """What a worker has been sent."""

    def __init__(self) -> None:
        self.shared: dict[Shared, int] = {}
        self.task: bytes | None = None
        # Oldest first. A map that its caller has left may still have some.
        self.batches: collections.deque[tuple[Schedule, list[Bundle]]] = collections.deque()


class ScheduledPool(Pool):
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._states: dict[int, _WorkerState] = {}
        # The workers that have room for a batch, as an ordered set.
        self._available: dict[int, None] = {}
        self._holdings = Holdings()
        self._schedules: list[Schedule] = []

    @property
    def size(self) -> int:
        return self._transport.size

    def map(
        self, task: Task[Result], work: Iterable[AnyPiece], *, keep: bool = False, ordered: bool = True
    ) -> Iterator[tuple[AnyPiece, Result | Failure]]:
        packed = pack_task(task, with_modules=not self._transport.shares_files)
        schedule = Schedule(work, keep, ordered, self._holdings.holders)
        self._schedules.append(schedule)
        try:
            while self._await_result(schedule, packed):
                for _ in range(_RESULTS_AT_ONCE):
                    if not schedule.has_result:
                        break
                    yield schedule.next_result()
        finally:
            self._schedules.remove(schedule)

    def close(self) -> None:
        self._transport.close()
        for worker in list(self._states):
            self._remove_worker(Died(worker, crashed=False))

    def _await_result(self, schedule: Schedule, task: bytes) -> bool:
        """False if there are no more."""
        try:
            wait = False
            while True:
                self._receive(wait)
                self._dispatch(schedule, task)
                if schedule.has_result or schedule.is_finished:
                    return schedule.has_result
                wait = True
        except BaseException:
            # A message may be half sent or half read.
            self.close()
            raise

    def _dispatch(self, schedule: Schedule, task: bytes) -> None:
        schedule.read_ahead(self.size)
        # Every worker gets a first batch before any gets a second.
        for depth in range(self._transport.depth):
            for worker in list(self._available):
                if len(self._states[worker].batches) == depth and (
                    batch := schedule.take(worker, depth == 0)
                ):
                    self._send(worker, schedule, task, batch)
        for worker in list(self._available):
            if not self._states[worker].batches:
                if not (batch := schedule.take_over()):
                    return
                self._send(worker, schedule, task, batch)
        while len(self._states) < self.size and schedule.wants_worker:
            if (new := self._transport.start_worker()) is None:
                return
            self._add_worker(new)
            self._send(new, schedule, task, schedule.take(new, True) or schedule.take_over())

    def _send(self, worker: int, schedule: Schedule, task: bytes, batch: list[Bundle]) -> None:
        state = self._states[worker]
        state.batches.append((schedule, batch))
        # A suspect stays alone.
        if len(state.batches) == self._transport.depth or batch[0].kills is not None:
            del self._available[worker]
        pieces = (schedule.pieces[place] for bundle in batch for place in bundle.places)
        calls = [self._holdings.call(worker, piece, schedule.keep) for piece in pieces]
        self._transport.send(worker, None if state.task is task else task, encode_calls(calls, state.shared))
        state.task = task
        schedule.read_ahead(self.size)

    def _receive(self, wait: bool) -> None:
        for event in self._transport.receive(wait):
            if isinstance(event, Joined):
                self._add_worker(event.worker)
            elif isinstance(event, Answered):
                results = decode_results(event.reply)
                schedule, batch = self._states[event.worker].batches.popleft()
                schedule.finish(batch, results)
                self._available[event.worker] = None
            elif isinstance(event, Reported):
                self.on_interim(event.interim)
            else:
                self._remove_worker(event)

    def _add_worker(self, worker: int) -> None:
        self._states[worker] = _WorkerState()
        self._available[worker] = None

    def _remove_worker(self, death: Died) -> None:
        state = self._states.pop(death.worker)
        self._available.pop(death.worker, None)
        self._holdings.forget(death.worker)
        for schedule in self._schedules:
            schedule.release(death.worker)
        for schedule, batch in state.batches:
            if death.crashed:
                schedule.suspect(batch, was_alone=len(state.batches) == 1)
            else:
                schedule.put_back(batch)
