"""The worker's side of a pool, and the messages that it takes, whatever carries them."""

import collections
import io
import pickle
import traceback
from collections.abc import Callable
from typing import Any, Final, NamedTuple

from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.workers.interface import Failure, Item, Shared, Task, ignore_interim
from regalloc_ml.support.workers.shipping import unpack_task

# A worker keeps the caches of items of this total size, those used last. Each unit takes about 800 bytes.
CACHED_SIZE: Final = 1_000_000


class TaskCall(NamedTuple):
    # The name under which the worker keeps the item, or None to drop it after this call.
    key: int | None
    # None if the worker has it already.
    item: Item | None
    argument: Any
    # The keys of items to let go first.
    dropped: tuple[int, ...] = ()


class _BatchPickler(pickle.Pickler):
    sent: dict[Shared, int]

    def persistent_id(self, part: object) -> tuple[int, bytes | None] | None:
        if not isinstance(part, Shared):
            return None
        data = None if part in self.sent else part.data
        return self.sent.setdefault(part, len(self.sent)), data


class _BatchUnpickler(pickle.Unpickler):
    received: dict[int, Shared]

    def persistent_load(self, reference: tuple[int, bytes | None]) -> Shared:
        number, data = reference
        if data is not None:
            self.received[number] = Shared(data)
        return self.received[number]


def encode_calls(calls: list[TaskCall], sent: dict[Shared, int]) -> bytes:
    """A batch for the worker that has been `sent` this shared data, to which the batch's is added."""
    pickler = _BatchPickler(stream := io.BytesIO())
    pickler.sent = sent
    pickler.dump(calls)
    return stream.getvalue()


def decode_results(reply: bytes) -> list[Any]:
    results: list[Any] | RegallocError = pickle.loads(reply)
    if isinstance(results, RegallocError):
        raise results
    return results


class Worker:
    def __init__(self, report: Callable[[Any], None] = ignore_interim) -> None:
        self.task: Task[Any]
        self.report = report
        self._shared: dict[int, Shared] = {}
        self._items: dict[int, Item] = {}
        # The items that have a cache, by key, the least recently used first.
        self._cached: collections.OrderedDict[int, Item] = collections.OrderedDict()
        self._cached_size = 0

    def run(self, task: bytes | None, batch: bytes) -> bytes:
        """Answer a batch from `encode_calls`, with the last batch's task if there is none."""
        try:
            if task is not None:
                self.task = unpack_task(task)
            unpickler = _BatchUnpickler(io.BytesIO(batch))
            unpickler.received = self._shared
            # Neither the queue nor the unpickler may hold an item, and so its cache, after its call.
            calls = collections.deque(unpickler.load())
            del unpickler
            return pickle.dumps([self.call(calls.popleft()) for _ in range(len(calls))])
        except Exception as error:  # Loading runs the user's imports, which may raise anything.
            cause = f"{type(error).__name__}: {error}"
            return pickle.dumps(RegallocError(f"a worker cannot run this policy or these features: {cause}"))

    def call(self, call: TaskCall) -> Any:
        for key in call.dropped:
            self._clear_cache(key)
            del self._items[key]
        item = call.item
        if call.key is not None:
            item = self._items[call.key] = item or self._items[call.key]
        assert item is not None
        name, item.report = item.name, self.report
        try:
            return self.task(item, call.argument)
        except RegallocError as error:
            return Failure(str(error) if name in str(error) else f"{name}: {error}")
        except MemoryError:
            return Failure(f"{name}: out of memory")
        except Exception:
            # A bug, ours or in a user's code: whoever mends it needs the traceback.
            return Failure(f"{name}: {traceback.format_exc().strip()}")
        finally:
            if call.key is not None and item.has_cache:
                self._note_use(call.key, item)

    def _note_use(self, key: int, item: Item) -> None:
        if key not in self._cached:
            self._cached[key] = item
            self._cached_size += item.size
        self._cached.move_to_end(key)
        while self._cached_size > CACHED_SIZE and len(self._cached) > 1:
            self._clear_cache(next(iter(self._cached)))

    def _clear_cache(self, key: int) -> None:
        if item := self._cached.pop(key, None):
            self._cached_size -= item.size
            item.clear_cache()
