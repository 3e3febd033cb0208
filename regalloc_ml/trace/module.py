"""A trace: the functions of one module, decoded one at a time."""

import functools
import hashlib
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Final, NamedTuple, TypeVar

from regalloc_ml.machine.flags import FOLLOWS_EARLIER_RUN, TRACKS_LANES
from regalloc_ml.machine.function import Function
from regalloc_ml.trace.columns import (
    DIGEST,
    FUNCTION,
    REGISTER_FILE,
    SCORE,
    SOURCE,
    ColumnReader,
    ColumnWriter,
    TraceError,
    pack_record,
    require,
    split_records,
)
from regalloc_ml.trace.decode import (
    MAX_ROWS,
    decode_function,
    decode_register_file,
    peek_entry_count,
    peek_flags,
    peek_function,
)
from regalloc_ml.trace.source import Source, decode_source

MAX_FUNCTIONS: Final = 250_000
# One for each set of target features, calling convention and reserved registers in a module.
MAX_REGISTER_FILES: Final = 1000
_MAX_REGISTER_FILE_BYTES: Final = 4 << 20
_TOO_MANY_FUNCTIONS: Final = f"it has more than the limit of {MAX_FUNCTIONS:,} functions"
_TOO_MANY_REGISTER_FILES: Final = f"it has more than the limit of {MAX_REGISTER_FILES:,} register files"

# Nearly all modules of a corpus share a few register files.
_register_file = functools.lru_cache(maxsize=32)(decode_register_file)

DIGEST_BYTES: Final = 16
# A function's first number is the position of its register file, which depends on the rest of its module.
_POSITION_BYTES: Final = 4
# The source lines depend on -g, and on which header first declared an inlined function.
_COLUMNS_BEFORE_LINES: Final = 19
# The encodings that follow these are left out, so that a function is the same in traces of all versions.
_COLUMNS_AFTER_LINES: Final = 28

_SCORE = struct.Struct("<7d")

_CAVEATS: Final = {
    FOLLOWS_EARLIER_RUN: "it allocates their vectors or tiles in an earlier run, which a policy changes too",
    TRACKS_LANES: "it tracks the parts of their registers apart (-enable-subreg-liveness, or RISC-V pairs)",
}

Item = TypeVar("Item")


@functools.lru_cache(maxsize=32)
def _hash(register_file: bytes) -> bytes:
    return hashlib.sha256(register_file).digest()


def _columns(reader: ColumnReader, count: int) -> bytes:
    start = reader.offset
    for _ in range(count):
        reader.raw()
    return reader.body[start : reader.offset]


@dataclass(frozen=True)
class RecordedScore:
    """LLVM's own score and its six counts, in the order of the KIND flags. The allocator never sees it."""

    total: float
    counts: tuple[float, ...]

    @staticmethod
    def decode(body: bytes) -> tuple[str, "RecordedScore"]:
        reader = ColumnReader(body)
        name, doubles = reader.text(), reader.raw()
        require(len(doubles) == _SCORE.size, "a score has the wrong length")
        total, *counts = _SCORE.unpack(doubles)
        return name, RecordedScore(total, tuple(counts))

    def encode(self, name: str) -> bytes:
        writer = ColumnWriter()
        writer.text(name)
        writer.raw(_SCORE.pack(self.total, *self.counts))
        return bytes(writer.body)


@dataclass(frozen=True)
class StoredFunction:
    """A function that is still bytes: small, picklable and complete in itself."""

    name: str
    rows: int
    register_file: bytes = field(repr=False)
    body: bytes = field(repr=False)
    llvm_score: RecordedScore | None = None
    # Empty unless the function was compiled with -g.
    source: bytes = field(default=b"", repr=False)
    # What the plugin computes of the function inside the compiler. Empty before version 3, or if made by hand.
    llvm_digest: bytes = field(default=b"", repr=False)

    @property
    def target(self) -> str:
        return _register_file(self.register_file).target

    @property
    def caveats(self) -> list[str]:
        """Why LLVM may allocate functions like this one otherwise than the twin does."""
        flags = peek_flags(self.body)
        return [caveat for flag, caveat in _CAVEATS.items() if flags & flag]

    @property
    def entry_count(self) -> int | None:
        """How often the profile saw it called."""
        return peek_entry_count(self.body)

    @property
    def identity(self) -> bytes:
        """Equal for functions with the same name, code, block frequencies and registers, as far as a trace shows."""
        reader = ColumnReader(self.body)
        name, numbers = reader.raw(), reader.raw()
        before, _, after = (
            _columns(reader, count) for count in (_COLUMNS_BEFORE_LINES, 1, _COLUMNS_AFTER_LINES)
        )
        parts = name, numbers[_POSITION_BYTES:], before, after, _hash(self.register_file)
        return hashlib.sha256(b"".join(parts)).digest()[:DIGEST_BYTES]

    @property
    def body_without_encodings(self) -> bytes:
        """As traces before version 4 have it. Runs and old plans know a function by a hash of this."""
        return _columns(ColumnReader(self.body), 2 + _COLUMNS_BEFORE_LINES + 1 + _COLUMNS_AFTER_LINES)

    @property
    def digest(self) -> bytes:
        """The key of its allocations. Without LLVM's own, the compiler must capture a function to recognize it."""
        return self.llvm_digest or self.identity

    def decode(self) -> Function:
        try:
            function = decode_function(self.body, _register_file(self.register_file))
        except TraceError as error:
            raise TraceError(f"cannot read the function {self.name}: {error}") from None
        function.digest = self.digest
        function.stored = self
        return function

    def decode_source(self) -> Source | None:
        """The function's source names and places, if it was compiled with -g."""
        if not self.source:
            return None
        function = self.decode()
        try:
            return decode_source(self.source, function)
        except TraceError as error:
            raise TraceError(f"the source names of {self.name} are damaged: {error}") from None


class Refusal(NamedTuple):
    """A function that could not be captured. `position` counts all that the compiler allocated, from 0."""

    position: int
    name: str
    cause: str

    def __str__(self) -> str:
        return f"cannot capture {self.name}: {self.cause}"


@dataclass
class Trace:
    """What `capture` wrote for one module. Iterating decodes its functions.

    Attributes:
        module: Its name.
        origin: How it was captured.
        stored, refused: The functions, not yet decoded, and those that could not be captured.
    """

    module: str
    origin: dict[str, object]
    stored: list[StoredFunction]
    refused: list[Refusal] = field(default_factory=list)

    def __repr__(self) -> str:
        refused = f", and {len(self.refused)} refused" if self.refused else ""
        return f"<Trace of {self.module!r} for {self.target}: {len(self.stored):,} functions{refused}>"

    @property
    def target(self) -> str | None:
        """None for a module without functions."""
        return self.stored[0].target if self.stored else None

    @property
    def most_rows(self) -> int:
        """A bound on the size of the module's functions."""
        return MAX_ROWS if self.refused else max((function.rows for function in self.stored), default=0)

    def __len__(self) -> int:
        return len(self.stored)

    def __iter__(self) -> Iterator[Function]:
        return (function.decode() for function in self.stored)

    def function(self, name: str) -> Function:
        for function in self.stored:
            if function.name == name:
                return function.decode()
        for refusal in self.refused:
            require(refusal.name != name, f"{self.module}: {refusal}")
        raise TraceError(f"{self.module} has no function named {name}")

    def align(self, compiled: Sequence[tuple[str, Item]]) -> list[Item]:
        """From a name and an item for each function that the compiler allocated, the items of those stored here."""
        left_out = {refusal.position for refusal in self.refused}
        kept = [pair for position, pair in enumerate(compiled) if position not in left_out]
        is_same = [name for name, _ in kept] == [function.name for function in self.stored]
        require(is_same, "its source now has other functions; capture it again")
        return [item for _, item in kept]


def parse_records(data: bytes) -> list[StoredFunction]:
    register_files: list[bytes] = []
    functions: list[StoredFunction] = []
    for tag, body in split_records(data):
        if tag == REGISTER_FILE:
            require(len(register_files) < MAX_REGISTER_FILES, _TOO_MANY_REGISTER_FILES)
            require(len(body) <= _MAX_REGISTER_FILE_BYTES, "a register file is larger than any target's")
            # Checked now, so that asking a function for its target cannot fail.
            _register_file(body)
            register_files.append(body)
        elif tag == FUNCTION:
            name, number, rows = peek_function(body)
            require(0 <= number < len(register_files), f"the register file of {name} is missing")
            require(rows >= 2, f"{name} has no block")
            require(len(functions) < MAX_FUNCTIONS, _TOO_MANY_FUNCTIONS)
            functions.append(StoredFunction(name, rows, register_files[number], body))
        elif tag == SOURCE:
            name = ColumnReader(body).text()
            is_due = bool(functions) and functions[-1].name == name and not functions[-1].source
            require(is_due, f"{name} has source names but was not captured")
            functions[-1] = replace(functions[-1], source=body)
        elif tag == DIGEST:
            digest = ColumnReader(body).raw()
            is_due = bool(functions) and not functions[-1].llvm_digest and len(digest) == DIGEST_BYTES
            require(is_due, "a digest is damaged, or belongs to no function")
            functions[-1] = replace(functions[-1], llvm_digest=digest)
        else:
            require(tag == SCORE, f"a record has the unknown tag {tag}")
            name, score = RecordedScore.decode(body)
            is_due = bool(functions) and functions[-1].name == name and not functions[-1].llvm_score
            require(is_due, f"{name} has a score but was not captured")
            functions[-1] = replace(functions[-1], llvm_score=score)
    return functions


def pack_records(functions: list[StoredFunction]) -> bytes:
    numbers: dict[bytes, int] = {}
    records = []
    for function in functions:
        if function.register_file not in numbers:
            numbers[function.register_file] = len(numbers)
            records.append(pack_record(REGISTER_FILE, function.register_file))
        # The register file's number is the first of the scalars, which follow the name.
        body = bytearray(function.body)
        struct.pack_into("<i", body, 8 + struct.unpack_from("<I", body)[0], numbers[function.register_file])
        records.append(pack_record(FUNCTION, bytes(body)))
        if function.llvm_digest:
            writer = ColumnWriter()
            writer.raw(function.llvm_digest)
            records.append(pack_record(DIGEST, bytes(writer.body)))
        if function.source:
            records.append(pack_record(SOURCE, function.source))
        if function.llvm_score:
            records.append(pack_record(SCORE, function.llvm_score.encode(function.name)))
    return b"".join(records)
