"""Many observations as one NumPy array, with an entry for each and a field for each tensor.

A table's field holds objects: a float32 array of rows for each observation. So records are indexed, shuffled
and concatenated alike with and without tables. `Ragged.of(records[name])` makes one flat array with offsets.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.recfunctions import repack_fields
from numpy.typing import NDArray

from regalloc_ml.features.tensor_spec import ROW_COUNT, TensorSpec, fixed_tensors, row_count

Records = NDArray[np.void]


class Ragged(NamedTuple):
    """One table of several observations. Observation `i` has `values[offsets[i] : offsets[i + 1]]`.

    Attributes:
        values: The rows of all, end to end.
        offsets: Each observation's first row, and then the number of rows.
    """

    values: NDArray[Any]
    offsets: NDArray[np.int64]

    @classmethod
    def of(cls, tables: Iterable[NDArray[Any]], fields: int = 0) -> "Ragged":
        """From each observation's rows. `fields` is their width, for the case that there is no observation."""
        parts = list(tables)
        values = np.concatenate(parts) if parts else np.zeros((0, fields), np.float32)
        return cls(values, offsets_of([len(part) for part in parts]))

    def take(self, observations: NDArray[np.intp]) -> "Ragged":
        counts = self.offsets[observations + 1] - self.offsets[observations]
        offsets = offsets_of(counts)
        firsts = np.repeat(self.offsets[observations] - offsets[:-1], counts)
        return Ragged(self.values[firsts + np.arange(len(firsts))], offsets)

    def after(self, first: int) -> "Ragged":
        """Without the observations before `first`."""
        return Ragged(self.values[self.offsets[first] :], self.offsets[first:] - self.offsets[first])

    def followed_by(self, other: "Ragged") -> "Ragged":
        offsets = np.concatenate([self.offsets, self.offsets[-1] + other.offsets[1:]])
        return Ragged(np.concatenate([self.values, other.values]), offsets)


def offsets_of(counts: Any) -> NDArray[np.int64]:
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(counts, dtype=np.int64)])


def record_type(signature: Sequence[TensorSpec]) -> np.dtype[np.void]:
    """Unlike its namesake in observation.py, it has the tables too, and keeps each tensor's whole shape."""
    return _record_type(tuple(signature))


@functools.lru_cache(maxsize=64)
def _record_type(signature: tuple[TensorSpec, ...]) -> np.dtype[np.void]:
    return np.dtype(
        [
            (spec.name, "O", ()) if spec.is_table else (spec.name, spec.numpy_type, spec.shape)
            for spec in signature
        ]
    )


def _read_table(spec: TensorSpec, data: bytes | bytearray, at: int) -> tuple[NDArray[Any], int]:
    """The table that starts at `at`, without a copy, and where it ends."""
    count, start = row_count(spec, data, at), at + ROW_COUNT.size
    return np.ndarray((count, spec.shape[1]), spec.numpy_type, data, start), start + count * spec.row_size


def read_tables(specs: Sequence[TensorSpec], data: bytes, at: int) -> tuple[dict[str, NDArray[Any]], int]:
    """Likewise for several in a row, by name."""
    tables = {}
    for spec in specs:
        tables[spec.name], at = _read_table(spec, data, at)
    return tables, at


def as_records(observations: bytes | bytearray, signature: Sequence[TensorSpec]) -> Records:
    """From their bytes, end to end."""
    layout = record_type(signature)
    if not layout.hasobject:
        return np.frombuffer(observations, layout)
    # Each table, with the bytes of fixed tensors that lie before it.
    steps: list[tuple[int, TensorSpec, list[NDArray[Any]]]] = []
    run = 0
    for spec in signature:
        if spec.is_table:
            steps.append((run, spec, []))
        run = 0 if spec.is_table else run + spec.size
    fixed, at = bytearray(), 0
    while at < len(observations):
        for before, spec, tables in steps:
            fixed += observations[at : at + before]
            table, at = _read_table(spec, observations, at + before)
            tables.append(table)
        fixed += observations[at : at + run]
        at += run
    records = np.empty(len(steps[0][2]), layout)
    for _, spec, tables in steps:
        records[spec.name] = np.fromiter(tables, object, len(tables))
    if others := fixed_tensors(signature):
        records[[spec.name for spec in others]] = np.frombuffer(fixed, record_type(others))
    return records


def as_bytes(records: Records) -> bytes:
    """What `as_records` reads. Unlike `tobytes`, it follows the tables."""
    if not any(records.dtype[name].hasobject for name in records.dtype.names or ()):
        return repack_fields(records).tobytes()
    parts = []
    for record in records.ravel():
        for name in records.dtype.names or ():
            if records.dtype[name].hasobject:
                parts.append(ROW_COUNT.pack(len(record[name])))
            parts.append(record[name].tobytes())
    return b"".join(parts)
