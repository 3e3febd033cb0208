"""Stream an MLGO log, ours or LLVM's, into NumPy arrays, one function at a time."""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.features.records import as_records
from regalloc_ml.features.tensor_spec import ROW_COUNT, tables_in
from regalloc_ml.logs.format import (
    CONTEXT,
    MAX_LINE_SIZE,
    OBSERVATION,
    OBSERVATION_START,
    OUTCOME,
    Header,
    parse_event,
    parse_header,
)
from regalloc_ml.logs.runs import unpack_run
from regalloc_ml.support.errors import RegallocError

MAX_FUNCTION_SIZE: Final = 512 * 2**20

# `unpack_run` counts in 64 bits.
_MAX_RUN_NUMBER: Final = 2**62

# Small enough to stay in the processor's cache.
_CHUNK_SIZE: Final = 2**17

# The logs of a corpus share their header.
_parse_header = functools.lru_cache(maxsize=4)(parse_header)

# A name without escapes, which nearly all are, needs no JSON parser.
_PLAIN_CONTEXT: Final = re.compile(rb'\{"context":"([ !#-\[\]-~]{0,4096})"\}\n')


class LogError(RegallocError):
    """A log is cut or damaged at `offset`, in `function` if one had begun."""

    def __init__(self, path: Path, offset: int, function: str | None, cause: str) -> None:
        super().__init__(path, offset, function, cause)
        self.path, self.offset, self.function, self.cause = path, offset, function, cause

    def __str__(self) -> str:
        function = "" if self.function is None else f", function {self.function!r}"
        return f"{self.path}: offset {self.offset}{function}: {self.cause}"


class FunctionLog(NamedTuple):
    """One function's decisions. `records["mask"]` has the tensor's shape, after an axis for the decisions.

    A table's field has an array of rows for each decision, of which `Ragged.of` makes one.
    """

    name: str
    records: NDArray[np.void]
    rewards: NDArray[Any] | None

    @property
    def decisions(self) -> int:
        return len(self.records)

    @property
    def score(self) -> float | None:
        """The last reward; None without decisions, or in a log without rewards."""
        return None if self.rewards is None or not self.decisions else float(self.rewards[-1].flat[0])


class Reader:
    """Iterate for each `FunctionLog`. `header` is None for an empty file; the counts grow as it is read."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.functions = self.functions_without_decisions = self.decisions = 0
        try:
            # Opened once and never rewound, so that a pipe serves too.
            self._stream: BinaryIO = self.path.open("rb")
        except OSError as error:
            raise RegallocError(f"cannot read {self.path}: {error.strerror}") from error
        self._buffer = b""
        self._position = 0
        self._dropped = 0
        self._function: str | None = None
        try:
            self.header = self._read_header()
        except BaseException:
            self.close()
            raise

    def __repr__(self) -> str:
        return f"<Reader of {self.path}, after {self.functions:,} functions and {self.decisions:,} decisions>"

    def close(self) -> None:
        self._stream.close()

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[FunctionLog]:
        if self._stream.closed:
            raise ValueError("a Reader reads its log once")
        with self:
            if self.header is None:
                return
            self._features = self.header.features
            self._has_tables = bool(tables_in(self._features))
            score = self.header.score
            reward_type = None if score is None else np.dtype((score.numpy_type, score.shape))
            size = self.header.observation_size
            reward_size = 0 if reward_type is None else reward_type.itemsize
            if not self._fill(1):
                return
            kind, name = self._read_event()
            if kind != CONTEXT:
                raise self._error(f"an {kind} comes before any context", self._line_offset)
            following: str | None = str(name)
            while following is not None:
                self._function = name = following
                tensors, rewards = bytearray(), bytearray()
                following = self._read_function(size, reward_size, tensors, rewards)
                records = as_records(tensors, self._features)
                self.functions += 1
                self.functions_without_decisions += not tensors
                self.decisions += len(records)
                yield FunctionLog(
                    name, records, None if reward_type is None else np.frombuffer(rewards, reward_type)
                )

    def _read_header(self) -> Header | None:
        if not self._fill(1):
            return None
        if not self._buffer.startswith(b"{"):
            raise self._error("not an MLGO log", 0)
        line = self._read_line()
        try:
            return _parse_header(line)
        except RegallocError as error:
            raise self._error(str(error), 0) from None

    def _read_function(
        self, size: int, reward_size: int, tensors: bytearray, rewards: bytearray
    ) -> str | None:
        """Append the records up to the next context line, and return the name on that."""
        number = 0
        while self._position < len(self._buffer) or self._fill(1):
            is_regular = number < _MAX_RUN_NUMBER and not self._has_tables
            if is_regular and self._buffer.startswith(OBSERVATION_START, self._position):
                self._position, number = unpack_run(
                    self._buffer, self._position, number, size, reward_size, tensors, rewards
                )
            if len(tensors) + len(rewards) > MAX_FUNCTION_SIZE:
                raise self._error(f"the function is larger than the limit of {MAX_FUNCTION_SIZE >> 20} MiB")
            if plain := _PLAIN_CONTEXT.match(self._buffer, self._position):
                self._position = plain.end()
                return plain[1].decode()
            if not self._fill(1):
                break
            kind, value = self._read_event()
            if isinstance(value, str):
                return value
            # The first number is free: where a name comes again, LLVM numbers on.
            if kind != OBSERVATION or (tensors and value != number):
                raise self._error(
                    f"expected observation {number}, but found {kind} {value}", self._line_offset
                )
            subject = f"observation {value}"
            tensors += self._read_tensors(self._measure(subject) if self._has_tables else size, subject)
            if reward_size:
                rewards += self._read_outcome(value, reward_size)
            number = value + 1
        return None

    def _measure(self, subject: str) -> int:
        """The size of the tensors that come next, by their tables' numbers of rows."""
        size = 0
        for spec in self._features:
            start, size = size, size + spec.size
            if spec.is_table and self._fill(size):
                (count,) = ROW_COUNT.unpack_from(self._buffer, self._position + start)
                size += count * spec.row_size
                if count < 0 or size > MAX_FUNCTION_SIZE:
                    raise self._error(f"the table {spec.name!r} of {subject} cannot have {count:,} rows")
        return size

    def _read_outcome(self, number: int, size: int) -> bytes:
        # A second run of greedy repeats the context while the first run's last outcome is still due.
        event: tuple[str, object] = (CONTEXT, self._function)
        while event == (CONTEXT, self._function):
            if not self._fill(1):
                raise self._error(f"the log ends before the outcome of observation {number}")
            event = self._read_event()
        if event != (OUTCOME, number):
            raise self._error(f"observation {number} is not followed by its outcome", self._line_offset)
        return self._read_tensors(size, f"outcome {number}")

    def _read_tensors(self, size: int, subject: str) -> bytes:
        if not self._fill(size + 1):
            raise self._error(f"the log ends inside {subject}")
        start = self._position
        self._position += size
        if not self._buffer.startswith(b"\n", self._position):
            raise self._error(f"the line break after {subject} is damaged")
        self._position += 1
        return self._buffer[start : start + size]

    def _read_event(self) -> tuple[str, str | int]:
        line = self._read_line()
        try:
            return parse_event(line)
        except RegallocError as error:
            raise self._error(str(error), self._line_offset) from None

    def _read_line(self) -> bytes:
        self._line_offset = self._dropped + self._position
        while (end := self._buffer.find(b"\n", self._position, self._position + MAX_LINE_SIZE)) < 0:
            available = len(self._buffer) - self._position
            if available >= MAX_LINE_SIZE:
                raise self._error(f"a line is longer than the limit of {MAX_LINE_SIZE >> 20} MiB")
            if not self._fill(available + 1):
                raise self._error("the log ends inside a line")
        line = self._buffer[self._position : end]
        self._position = end + 1
        return line

    def _fill(self, size: int) -> bool:
        """Whether the file has `size` more bytes; if so, they are now in the buffer."""
        missing = self._position + size - len(self._buffer)
        if missing <= 0:
            return True
        try:
            chunk = self._stream.read(max(missing, _CHUNK_SIZE))
        except OSError as error:
            raise self._error(str(error.strerror)) from error
        self._dropped += self._position
        self._buffer = self._buffer[self._position :] + chunk
        self._position = 0
        return len(chunk) >= missing

    def _error(self, cause: str, offset: int | None = None) -> LogError:
        offset = self._dropped + self._position if offset is None else offset
        return LogError(self.path, offset, self._function, cause)
