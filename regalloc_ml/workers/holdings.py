"""The caller's record of which worker keeps which function."""

import collections
import itertools
from typing import Final

from regalloc_ml.trace.module import StoredFunction
from regalloc_ml.workers.interface import Work
from regalloc_ml.workers.worker import Call

# A worker keeps the bytes of this many rows, those used last. Each takes about 100.
KEPT_ROWS: Final = 4_000_000


class Holdings:
    """Workers only follow it, so it is exact as long as each gets its calls in the order they were made."""

    def __init__(self) -> None:
        self._keys = itertools.count()
        # By worker: the key of each function, the least recently used first.
        self._held: dict[int, collections.OrderedDict[StoredFunction, int]] = collections.defaultdict(
            collections.OrderedDict
        )
        self._rows: collections.Counter[int] = collections.Counter()
        self._holders: dict[StoredFunction, tuple[int, ...]] = {}

    def holders(self, function: StoredFunction) -> tuple[int, ...]:
        return self._holders.get(function, ())

    def call(self, worker: int, piece: Work, keep: bool) -> Call:
        """The call for this worker. It carries the function only if the worker lacks it."""
        function = piece.function
        if not keep:
            return Call(None, function, piece.argument)
        held = self._held[worker]
        if function in held:
            held.move_to_end(function)
            return Call(held[function], None, piece.argument)
        dropped = []
        while held and self._rows[worker] + function.rows > KEPT_ROWS:
            dropped.append(self._drop_oldest(worker))
        key = held[function] = next(self._keys)
        self._rows[worker] += function.rows
        self._holders[function] = (*self.holders(function), worker)
        return Call(key, function, piece.argument, tuple(dropped))

    def forget(self, worker: int) -> None:
        while self._held[worker]:
            self._drop_oldest(worker)
        del self._held[worker], self._rows[worker]

    def _drop_oldest(self, worker: int) -> int:
        function, key = self._held[worker].popitem(last=False)
        self._rows[worker] -= function.rows
        if others := tuple(other for other in self._holders.pop(function) if other != worker):
            self._holders[function] = others
        return key
