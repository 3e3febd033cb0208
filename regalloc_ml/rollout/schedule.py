"""Cut work into windows that bound memory, and windows into batches that keep all workers busy to the end."""

from collections.abc import Iterable, Iterator
from typing import Final

from regalloc_ml.rollout.interface import Work
from regalloc_ml.rollout.worker import Call
from regalloc_ml.trace.module import StoredFunction

# In rows. A row is about 70 bytes of trace and a microsecond or two of allocation.
WINDOW_ROWS: Final = 120_000
BATCH_ROWS: Final = 24_000
# What a call costs whatever the function's size.
_OVERHEAD_ROWS: Final = 30


def _rows(piece: Work) -> int:
    return piece.function.rows + _OVERHEAD_ROWS


def windows(work: Iterable[Work]) -> Iterator[list[Work]]:
    window: list[Work] = []
    rows = 0
    for piece in work:
        window.append(piece)
        rows += _rows(piece)
        if rows >= WINDOW_ROWS:
            yield window
            window, rows = [], 0
    if window:
        yield window


def batches(window: list[Work], workers: int) -> list[list[int]]:
    """Positions in the window, to be taken from the end: the largest functions first."""
    left = sum(map(_rows, window))
    # Only the last window is not full. Its batches shrink, so that all workers finish together.
    is_last = left < WINDOW_ROWS
    result: list[list[int]] = []
    room = 0
    for at in sorted(range(len(window)), key=lambda at: -window[at].function.rows):
        if room <= 0:
            result.append([])
            room = min(BATCH_ROWS, left // (4 * workers)) if is_last else BATCH_ROWS
        result[-1].append(at)
        room -= _rows(window[at])
        left -= _rows(window[at])
    return result[::-1]


class Keys:
    """Names the functions that workers keep, so that each is sent to a worker only once."""

    def __init__(self) -> None:
        self._keys: dict[StoredFunction, int] = {}

    def call(self, piece: Work, keep: bool, held: set[int]) -> Call:
        """The call for a worker that holds these keys, which it will have added to."""
        if not keep:
            return Call(None, piece.function, piece.argument)
        key = self._keys.setdefault(piece.function, len(self._keys))
        is_held = key in held
        held.add(key)
        return Call(key, None if is_held else piece.function, piece.argument)
