"""A rollout over workers in other processes. A `Crew` carries the messages; all the rest is the same for any."""

import abc
import collections
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, Final, NamedTuple

from regalloc_ml.workers.holdings import Holdings
from regalloc_ml.workers.interface import Failure, Resident, Result, Rollout, Work
from regalloc_ml.workers.schedule import Bundle, Schedule
from regalloc_ml.workers.shipping import pack_task
from regalloc_ml.workers.worker import Encoder, decode_results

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


class Crew(abc.ABC):
    """Workers, each known by a number that is never used again."""

    # Batches that a worker may have at a time. A second one hides the time that messages take.
    depth: ClassVar[int]
    # Whether workers can import whatever this process can.
    shares_files: ClassVar[bool]
    # How many workers there should be.
    size: int

    def recruit(self) -> int | None:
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


class _Seat:
    """What a worker has been sent."""

    def __init__(self) -> None:
        self.encoder = Encoder()
        self.task: bytes | None = None
        # Oldest first. A map that its caller has left may still have some.
        self.batches: collections.deque[tuple[Schedule, list[Bundle]]] = collections.deque()


class Pool(Rollout):
    def __init__(self, crew: Crew) -> None:
        self._crew = crew
        self._seats: dict[int, _Seat] = {}
        # The workers that have room for a batch, as an ordered set.
        self._hungry: dict[int, None] = {}
        self._holdings = Holdings()
        self._schedules: list[Schedule] = []

    @property
    def size(self) -> int:
        return self._crew.size

    def map(
        self, task: Callable[[Resident, Any], Result], work: Iterable[Work], *, keep: bool = False
    ) -> Iterator[tuple[Work, Result | Failure]]:
        packed = pack_task(task, with_modules=not self._crew.shares_files)
        schedule = Schedule(work, keep, self._holdings.holders)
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
        self._crew.close()
        for worker in list(self._seats):
            self._bury(Died(worker, crashed=False))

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
        for depth in range(self._crew.depth):
            for worker in list(self._hungry):
                if len(self._seats[worker].batches) == depth and (batch := schedule.take(worker, depth == 0)):
                    self._send(worker, schedule, task, batch)
        for worker in list(self._hungry):
            if not self._seats[worker].batches:
                if not (batch := schedule.take_over()):
                    return
                self._send(worker, schedule, task, batch)
        while len(self._seats) < self.size and schedule.wants_worker:
            if (new := self._crew.recruit()) is None:
                return
            self._seat(new)
            self._send(new, schedule, task, schedule.take(new, True) or schedule.take_over())

    def _send(self, worker: int, schedule: Schedule, task: bytes, batch: list[Bundle]) -> None:
        seat = self._seats[worker]
        seat.batches.append((schedule, batch))
        # A suspect stays alone.
        if len(seat.batches) == self._crew.depth or batch[0].kills is not None:
            del self._hungry[worker]
        pieces = (schedule.pieces[place] for bundle in batch for place in bundle.places)
        encoded = seat.encoder.encode(self._holdings.call(worker, piece, schedule.keep) for piece in pieces)
        self._crew.send(worker, None if seat.task is task else task, encoded)
        seat.task = task
        schedule.read_ahead(self.size)

    def _receive(self, wait: bool) -> None:
        for event in self._crew.receive(wait):
            if isinstance(event, Joined):
                self._seat(event.worker)
            elif isinstance(event, Answered):
                results = decode_results(event.reply)
                schedule, batch = self._seats[event.worker].batches.popleft()
                schedule.finish(batch, results)
                self._hungry[event.worker] = None
            elif isinstance(event, Reported):
                self.on_interim(event.interim)
            else:
                self._bury(event)

    def _seat(self, worker: int) -> None:
        self._seats[worker] = _Seat()
        self._hungry[worker] = None

    def _bury(self, death: Died) -> None:
        seat = self._seats.pop(death.worker)
        self._hungry.pop(death.worker, None)
        self._holdings.forget(death.worker)
        for schedule in self._schedules:
            schedule.release(death.worker)
        for schedule, batch in seat.batches:
            if death.crashed:
                schedule.suspect(batch, was_alone=len(seat.batches) == 1)
            else:
                schedule.put_back(batch)
