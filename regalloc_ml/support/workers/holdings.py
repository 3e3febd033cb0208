"""The caller's record of which worker keeps which item."""

import collections
import itertools
from typing import Final

from regalloc_ml.support.workers.interface import Item, Piece
from regalloc_ml.support.workers.worker import TaskCall

# A worker keeps items of this total size, those used last.
KEPT_SIZE: Final = 4_000_000


class Holdings:
    """Workers only follow it, so it is exact as long as each gets its calls in the order they were made."""

    def __init__(self) -> None:
        self._keys = itertools.count()
        # By worker: the key of each item, the least recently used first.
        self._held: dict[int, collections.OrderedDict[Item, int]] = collections.defaultdict(
            collections.OrderedDict
        )
        self._sizes: collections.Counter[int] = collections.Counter()
        self._holders: dict[Item, tuple[int, ...]] = {}

    def holders(self, item: Item) -> tuple[int, ...]:
        return self._holders.get(item, ())

    def call(self, worker: int, piece: Piece, keep: bool) -> TaskCall:
        """The call for this worker. It carries the item only if the worker lacks it."""
        item = piece.item
        if not keep:
            return TaskCall(None, item, piece.argument)
        held = self._held[worker]
        if item in held:
            held.move_to_end(item)
            return TaskCall(held[item], None, piece.argument)
        dropped = []
        while held and self._sizes[worker] + item.size > KEPT_SIZE:
            dropped.append(self._drop_oldest(worker))
        key = held[item] = next(self._keys)
        self._sizes[worker] += item.size
        self._holders[item] = (*self.holders(item), worker)
        return TaskCall(key, item, piece.argument, tuple(dropped))

    def forget(self, worker: int) -> None:
        while self._held[worker]:
            self._drop_oldest(worker)
        del self._held[worker], self._sizes[worker]

    def _drop_oldest(self, worker: int) -> int:
        item, key = self._held[worker].popitem(last=False)
        self._sizes[worker] -= item.size
        if others := tuple(other for other in self._holders.pop(item) if other != worker):
            self._holders[item] = others
        return key
