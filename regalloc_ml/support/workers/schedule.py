"""One call of `map`: which work goes to which worker next, what is redone, and the order of the results.

Work waits in bundles, the costliest first. A bundle whose item some workers keep waits for one of them; all
others wait for anyone. Batches shrink with what is left, so that all workers finish together.
"""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Final

from regalloc_ml.support.workers.interface import BATCH_COST, Failure, Item, Piece

# A cost is a size times repeats.
WINDOW_COST: Final = 120_000
# An item is given up once it has killed this many workers on its own.
ATTEMPTS: Final = 2
# What a call costs whatever the item's size.
_OVERHEAD: Final = 30
# A batch takes this part of what is left for its worker.
_BATCH_PART: Final = 4
# A worker gives up kept items only while more than this part of a fair share still waits for it.
_SLACK: Final = 0.1


def _size(piece: Piece) -> int:
    return piece.item.size + _OVERHEAD


def _cost(piece: Piece) -> int:
    return _size(piece) * max(1, piece.repeats)


@dataclasses.dataclass(slots=True)
class Bundle:
    """Calls of one item that go to one worker."""

    # Their places in the results.
    places: list[int]
    cost: int
    # The workers in whose queues it waits.
    holders: tuple[int, ...] = ()
    is_taken: bool = False
    # How many workers it has killed; None until one crashes with it aboard.
    kills: int | None = None


class _Queue:
    """A bundle may wait in several. One that another queue has handed out is passed over."""

    def __init__(self) -> None:
        self.bundles: collections.deque[Bundle] = collections.deque()
        # Of those that still wait.
        self.cost = 0

    def add(self, bundle: Bundle) -> None:
        self.bundles.append(bundle)
        self.cost += bundle.cost


class Schedule:
    def __init__(
        self, work: Iterable[Piece], keep: bool, ordered: bool, holders: Callable[[Item], tuple[int, ...]]
    ) -> None:
        self.keep, self._ordered = keep, ordered
        self._holders = holders
        self._unread: Iterator[Piece] | None = iter(work)
        # By place: what has been read and not yet handed back.
        self.pieces: dict[int, Piece] = {}
        self._results: dict[int, Any] = {}
        self._next_read = self._next_result = 0
        self._open_size = self._total_cost = 0
        self._workers = 1
        self._shared = _Queue()
        self._own: dict[int, _Queue] = collections.defaultdict(_Queue)
        # Single calls from the batches of crashed workers.
        self._suspects: collections.deque[Bundle] = collections.deque()

    @property
    def is_finished(self) -> bool:
        return self._unread is None and not self.pieces

    @property
    def has_result(self) -> bool:
        return self._next_result in self._results if self._ordered else bool(self._results)

    def next_result(self) -> tuple[Any, Any]:
        place = self._next_result if self._ordered else next(iter(self._results))
        piece, result = self.pieces.pop(place), self._results.pop(place)
        self._next_result += 1
        self._open_size -= _size(piece)
        return piece, result

    def read_ahead(self, workers: int) -> None:
        """Enough for full batches. Behind a slow item the others go on, but only so far."""
        self._workers = workers
        while (
            self._unread is not None
            and self._shared.cost < _BATCH_PART * workers * BATCH_COST
            and self._open_size < (4 + 2 * workers) * WINDOW_COST
        ):
            self._read_window(self._unread)

    def _read_window(self, unread: Iterator[Piece]) -> None:
        first, cost = self._next_read, 0
        for piece in unread:
            self.pieces[self._next_read] = piece
            self._next_read += 1
            self._open_size += _size(piece)
            cost += _cost(piece)
            if cost >= WINDOW_COST and not self.keep:
                break
        else:
            self._unread = None
        self._total_cost += cost
        # What several workers keep goes last, where it evens out their loads for nothing.
        bundles = self._bundles(range(first, self._next_read))
        for bundle in sorted(bundles, key=lambda bundle: (len(bundle.holders) > 1, -bundle.cost)):
            for queue in self._queues(bundle):
                queue.add(bundle)

    def _bundles(self, places: range) -> list[Bundle]:
        if not self.keep:
            return [Bundle([place], _cost(self.pieces[place])) for place in places]
        bundles: list[Bundle] = []
        latest: dict[Item, Bundle] = {}
        for place in places:
            piece = self.pieces[place]
            bundle = latest.get(item := piece.item)
            # An item with most of a worker's share may have to run on several.
            if bundle is None or bundle.cost > self._share / 2:
                bundle = latest[item] = Bundle([], 0, self._holders(item))
                bundles.append(bundle)
            bundle.places.append(place)
            bundle.cost += _cost(piece)
        return bundles

    @property
    def _share(self) -> float:
        return self._total_cost / self._workers

    def _queues(self, bundle: Bundle) -> list[_Queue]:
        return [self._own[worker] for worker in bundle.holders] or [self._shared]

    def take(self, worker: int, is_idle: bool) -> list[Bundle]:
        """The worker's next batch, of its own items or of those that nobody keeps."""
        if self._suspects:
            # Alone on its worker, so that another crash names it.
            return [self._suspects.popleft()] if is_idle else []
        if worker in self._own and self._own[worker].cost:
            return self._batch(self._own[worker], 1)
        return self._batch(self._shared, self._workers)

    def take_over(self) -> list[Bundle]:
        """For a worker that would stand idle: a batch of the one that is furthest behind, if by enough."""
        queue = self._overloaded()
        return self._batch(queue, 1) if queue else []

    @property
    def wants_worker(self) -> bool:
        """Whether one more would get a batch."""
        return bool(self._suspects or self._shared.cost or self._overloaded())

    def _overloaded(self) -> _Queue | None:
        queue = max(self._own.values(), key=lambda queue: queue.cost, default=None)
        return queue if queue and queue.cost > _SLACK * self._share else None

    def _batch(self, queue: _Queue, takers: int) -> list[Bundle]:
        # Below this, the messages would cost more than an even finish gains.
        smallest = min(self._share / 32, BATCH_COST / 8)
        room = min(BATCH_COST, max(smallest, queue.cost / (_BATCH_PART * takers)))
        batch = []
        while room > 0 and queue.cost:
            bundle = queue.bundles.popleft()
            if not bundle.is_taken:
                bundle.is_taken = True
                for each in self._queues(bundle):
                    each.cost -= bundle.cost
                batch.append(bundle)
                room -= bundle.cost
        return batch

    def finish(self, batch: list[Bundle], results: list[Any]) -> None:
        places = (place for bundle in batch for place in bundle.places)
        self._results.update(zip(places, results, strict=True))

    def release(self, worker: int) -> None:
        """What waited for a worker that is gone, and for no other, now waits for anyone."""
        for bundle in self._own.pop(worker, _Queue()).bundles:
            if not bundle.is_taken:
                bundle.holders = tuple(other for other in bundle.holders if other != worker)
                if not bundle.holders:
                    self._shared.add(bundle)

    def put_back(self, batch: list[Bundle]) -> None:
        """Its worker was lost through no fault of the work. It goes first, as later results wait for it."""
        for bundle in reversed(batch):
            if bundle.kills is None:
                self._shared.bundles.appendleft(Bundle(bundle.places, bundle.cost))
                self._shared.cost += bundle.cost
            else:
                self._suspects.append(bundle)

    def suspect(self, batch: list[Bundle], was_alone: bool) -> None:
        """Its worker crashed. The calls are redone one at a time, which finds the guilty one."""
        is_guilty = was_alone and len(batch) == 1 and len(batch[0].places) == 1
        for bundle in batch:
            kills = (bundle.kills or 0) + is_guilty
            for place in bundle.places:
                piece = self.pieces[place]
                if kills < ATTEMPTS:
                    self._suspects.append(Bundle([place], _cost(piece), kills=kills))
                else:
                    cause = f"skipped, because {ATTEMPTS} workers died on it"
                    self._results[place] = Failure(f"{piece.item.name}: {cause}")
