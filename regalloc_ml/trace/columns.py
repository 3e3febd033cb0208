"""Records and their columns: the layout that the plugin, the builder and trace files share."""

import struct
from collections.abc import Iterator, Sequence
from typing import Final, final

from librt.strings import read_i32_le, read_u64_le
from librt.vecs import append, vec
from mypy_extensions import i64, u64

from regalloc_ml.support.errors import RegallocError

# The tags of records.
REGISTER_FILE: Final = 1
FUNCTION: Final = 2
SCORE: Final = 3
SOURCE: Final = 4
REFUSAL: Final = 5  # Only the plugin writes it. A trace has its refusals in its header.
DIGEST: Final = 6

LOWEST: Final = -(1 << 31)
HIGHEST: Final = 1 << 31

# Decoded, a record is several times as large, so these keep a crafted one from using up the memory.
MAX_FUNCTION_BYTES: Final = 256 << 20
MAX_COLUMN_LENGTH: Final = 1 << 23
MAX_NAMES: Final = 1 << 20


class TraceError(RegallocError):
    """A trace that cannot be read."""


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise TraceError(problem)


def split_records(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield each record's tag and body."""
    offset = 0
    while offset < len(data):
        require(offset + 8 <= len(data), "a record is cut short")
        tag, size = struct.unpack_from("<II", data, offset)
        if size > MAX_FUNCTION_BYTES:
            raise TraceError(f"a function is larger than the limit of {MAX_FUNCTION_BYTES >> 20} MiB")
        offset += 8 + size
        require(offset <= len(data), "a record is cut short")
        yield tag, data[offset - size : offset]


def pack_record(tag: int, body: bytes) -> bytes:
    return struct.pack("<II", tag, len(body)) + body


@final
class ColumnWriter:
    def __init__(self) -> None:
        self.body = bytearray()

    def raw(self, data: bytes) -> None:
        self.body += struct.pack("<I", len(data)) + data

    def text(self, text: str) -> None:
        self.raw(text.encode("utf-8", "surrogateescape"))

    def numbers(self, values: Sequence[int]) -> None:
        self.raw(struct.pack(f"<{len(values)}I", *[value & 0xFFFF_FFFF for value in values]))

    def lists(self, values: Sequence[Sequence[int]]) -> None:
        self.numbers([len(items) for items in values])
        self.numbers([item for items in values for item in items])


@final
class ColumnReader:
    """Reads a record's columns in order. Every number must lie in the range `low <= number < high`."""

    def __init__(self, body: bytes) -> None:
        self.body = body
        self.offset: i64 = 0

    def has_more(self) -> bool:
        return self.offset < len(self.body)

    def _size(self) -> i64:
        require(self.offset + 4 <= len(self.body), "a column is missing")
        size = i64(read_i32_le(self.body, self.offset))
        self.offset += 4
        require(size >= 0 and self.offset + size <= len(self.body), "a column is cut short")
        return size

    def raw(self) -> bytes:
        size = self._size()
        self.offset += size
        return self.body[self.offset - size : self.offset]

    def text(self) -> str:
        return self.raw().decode("utf-8", "surrogateescape")

    def names(self, limit: int = MAX_NAMES) -> list[str]:
        text = self.text()
        if text.count("\n") >= limit:
            raise TraceError(f"a list has more than the limit of {limit:,} names")
        return text.split("\n")

    def _take(self, count: i64, low: i64, high: i64) -> vec[i64]:
        values = vec[i64]([0] * count)
        body, offset = self.body, self.offset
        for position in range(count):
            value = i64(read_i32_le(body, offset + 4 * position))
            if value < low or value >= high:
                raise TraceError(f"the number {value} is out of range")
            values[position] = value
        self.offset = offset + 4 * count
        return values

    def numbers(self, count: i64 = -1, low: i64 = LOWEST, high: i64 = HIGHEST) -> vec[i64]:
        """A column of `count` numbers, or of any length if `count` is negative."""
        size = self._size()
        require(size % 4 == 0 and (count < 0 or size == 4 * count), "a column has the wrong length")
        if size > 4 * MAX_COLUMN_LENGTH:
            raise TraceError(f"it has more than the limit of {MAX_COLUMN_LENGTH:,} operands or other items")
        return self._take(size // 4, low, high)

    def wide_numbers(self, count: i64) -> vec[u64]:
        require(self._size() == 8 * count, "a column has the wrong length")
        self.offset += 8 * count
        return vec[u64]([read_u64_le(self.body, self.offset - 8 * (count - at)) for at in range(count)])

    def lists(self, count: i64, low: i64, high: i64, stride: i64 = 1) -> vec[vec[i64]]:
        """`count` lists, each a whole number of groups of `stride` numbers."""
        lengths = self.numbers(count, 0, HIGHEST)
        total: i64 = 0
        for length in lengths:
            require(length % stride == 0, "a list has the wrong length")
            total += length
        require(self._size() == 4 * total, "a column has the wrong length")
        result = vec[vec[i64]](capacity=len(lengths))
        nothing = vec[i64]()
        for length in lengths:
            result = append(result, self._take(length, low, high) if length else nothing)
        return result
