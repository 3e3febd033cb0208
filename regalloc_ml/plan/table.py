"""A file that maps 16-byte keys to bytes, and is searched without being read. The plugin's StoredPlan.cpp reads it too.

It has a count, so many entries in the order of their keys, and then the values.
"""

import bisect
import mmap
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Final

from regalloc_ml.support.errors import RegallocError

_COUNT: Final = struct.Struct("<Q")
# The key, and the value's start in the file and its size.
_ENTRY: Final = struct.Struct("<16sQI")


def pack_table(values: Mapping[bytes, bytes]) -> bytes:
    keys = sorted(values)
    entries, start = [], _COUNT.size + _ENTRY.size * len(keys)
    for key in keys:
        entries.append(_ENTRY.pack(key, start, len(values[key])))
        start += len(values[key])
    return b"".join([_COUNT.pack(len(keys)), *entries, *map(values.__getitem__, keys)])


class Table(Mapping[bytes, bytes]):
    def __init__(self, data: bytes | mmap.mmap) -> None:
        self.data = data
        self._count: int = _COUNT.unpack_from(data)[0] if len(data) >= _COUNT.size else -1
        if not 0 <= self._count <= (len(data) - _COUNT.size) // _ENTRY.size:
            raise RegallocError("it is cut short or damaged")

    @classmethod
    def open(cls, path: Path) -> "Table":
        with path.open("rb") as stream:
            return cls(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) if stream.peek(1) else b"")

    def __getitem__(self, key: bytes) -> bytes:
        number = bisect.bisect_left(range(self._count), key, key=lambda each: self._entry(each)[0])
        if number == self._count or self._entry(number)[0] != key:
            raise KeyError(key)
        _, start, size = self._entry(number)
        return self.data[start : start + size]

    def __iter__(self) -> Iterator[bytes]:
        return (self._entry(number)[0] for number in range(self._count))

    def __len__(self) -> int:
        return self._count

    def __reduce__(self) -> tuple[Any, ...]:
        # A cluster's nodes do not have the file.
        return Table, (self.data[:],)

    def _entry(self, number: int) -> tuple[bytes, int, int]:
        return _ENTRY.unpack_from(self.data, _COUNT.size + _ENTRY.size * number)
