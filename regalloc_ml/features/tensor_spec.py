# LLVM's counterpart: TensorSpec in TensorSpec.h.
"""The tensors that the allocator exchanges with a model.

An observation is the raw bytes of its tensors, in declaration order, unpadded and native-endian. The
compiler's channel, the training log, the twin and the runners all use that one layout.

A table is a tensor whose number of rows varies. Its bytes are that number, as an int64, and then the rows. In an
observation the tables come last, so that every other tensor has a fixed offset.
"""

import math
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Final, NamedTuple

from regalloc_ml.support.errors import RegallocError

# One column for each register in the allocation order, and a last one for the range being allocated.
LLVM_COLUMNS: Final = 33

FLOAT: Final = "float"
INT64: Final = "int64_t"
MASK: Final = "mask"
# The first extent of a table. The second, its last, counts its fields.
VARYING: Final = -1
ROW_COUNT: Final = struct.Struct("=q")
ELEMENT_SIZES: Final = {
    FLOAT: 4,
    "double": 8,
    **{f"{sign}int{bits}_t": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


class TensorSpec(NamedTuple):
    """A tensor's name, C element type, shape and output port, as in the header of an MLGO log."""

    name: str
    type: str
    shape: tuple[int, ...]
    port: int = 0

    @property
    def is_table(self) -> bool:
        return self.shape[:1] == (VARYING,)

    @property
    def size(self) -> int:
        """Bytes in an observation; for a table, without its rows."""
        return ROW_COUNT.size if self.is_table else math.prod(self.shape) * ELEMENT_SIZES[self.type]

    @property
    def row_size(self) -> int:
        """Bytes in a row of a table."""
        return self.shape[1] * ELEMENT_SIZES[self.type]

    @property
    def numpy_type(self) -> str:
        return "float32" if self.type == FLOAT else self.type.removesuffix("_t")

    @property
    def columns(self) -> int:
        """How many answers it describes; 1 if it describes the decision as a whole."""
        return 1 if self.is_table else math.prod(self.shape[:2])

    @property
    def inner_shape(self) -> tuple[int, ...]:
        """That of what it holds for each column, which is () for a number."""
        return self.shape if self.is_table else self.shape[2:]

    def describe(self) -> str:
        return f"{self.type}{list(self.shape)}"


def tables_in(signature: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
    return tuple(spec for spec in signature if spec.is_table)


def fixed_tensors(signature: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
    return tuple(spec for spec in signature if not spec.is_table)


def row_count(table: TensorSpec, data: bytes | bytearray, at: int) -> int:
    """Of the table that starts at `at`."""
    room = len(data) - at - ROW_COUNT.size
    count: int = ROW_COUNT.unpack_from(data, at)[0] if room >= 0 else -1
    if not 0 <= count * table.row_size <= room:
        raise RegallocError(f"the observation ends inside the table {table.name!r}")
    return count


def tensor_spans(signature: Sequence[TensorSpec], observation: bytes) -> Iterator[slice]:
    """Where each tensor lies."""
    end = 0
    for spec in signature:
        start, end = end, end + spec.size
        if spec.is_table:
            end += row_count(spec, observation, start) * spec.row_size
        yield slice(start, end)


def narrowing(signature: Sequence[TensorSpec], wanted: Sequence[TensorSpec]) -> Callable[[bytes], bytes]:
    """The function that leaves only the wanted tensors of an observation."""
    if tuple(signature) == tuple(wanted):
        return bytes
    if not tables_in(wanted) and tuple(signature[: len(wanted)]) == tuple(wanted):
        size = sum(spec.size for spec in wanted)
        return lambda observation: observation[:size]
    places = [signature.index(spec) for spec in wanted]

    def narrow(observation: bytes) -> bytes:
        spans = list(tensor_spans(signature, observation))
        return b"".join(observation[spans[place]] for place in places)

    return narrow


def locate(signature: Sequence[TensorSpec], name: str) -> tuple[int, TensorSpec]:
    """A tensor's offset in the observation, which holds only up to the first table, and its spec."""
    offset = 0
    for spec in signature:
        if spec.name == name:
            return offset, spec
        offset += spec.size
    raise RegallocError(f"the feature {name!r} is needed, but the observation does not have it")


def pack(signature: Sequence[TensorSpec], values: Mapping[str, Any]) -> bytes:
    """An observation from each feature's number, or its nested sequences of numbers."""
    parts = []
    for spec in signature:
        own = values[spec.name] if len(spec.shape) > 1 else [values[spec.name]]
        if spec.inner_shape:
            own = flattened(spec.name, own, spec.shape[1 if spec.columns > 1 else 2 :])
        parts.append(struct.pack(f"={math.prod(spec.shape)}{'f' if spec.type == FLOAT else 'q'}", *own))
    return b"".join(parts)


def flattened(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    """What a feature has given, as one NumPy vector."""
    import numpy as np

    array = np.asarray(value)
    if array.shape != shape:
        raise RegallocError(f"the feature {name!r} has the shape {shape}, but its value has {array.shape}")
    return array.ravel()


class Feature(NamedTuple):
    """An input of a policy.

    Attributes:
        name: Its tensor's name.
        type: `float` or `int64_t`.
        meaning: For the reader.
        per_column: Whether it has a value for every answer that could be chosen, or only one.
        shape: Of each such value; () for a number.
    """

    name: str
    type: str
    meaning: str
    per_column: bool = True
    shape: tuple[int, ...] = ()

    def spec(self, columns: int = LLVM_COLUMNS) -> TensorSpec:
        outer = (1, columns) if self.per_column else (1, 1) if self.shape else (1,)
        return TensorSpec(self.name, self.type, (*outer, *self.shape))


REWARD: Final = TensorSpec("reward", FLOAT, (1,))


_POSITIVE_NAN: Final = struct.pack("=I", 0x7FC0_0000)
_NEGATIVE_NAN: Final = struct.pack("=I", 0xFFC0_0000)


def canonical_nans(observation: bytes) -> bytes:
    """For hashing: the sign of a NaN depends on the host that divided infinity by itself."""
    return observation.replace(_NEGATIVE_NAN, _POSITIVE_NAN)
