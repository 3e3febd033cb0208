"""The two shapes of an answer, a masked choice and a number: what is legal, how it is stored, and how it is drawn."""

import math
import operator
import struct
from collections.abc import Sequence
from typing import Any, Final, final

from librt.strings import read_i64_le
from mypy_extensions import i64

from regalloc_ml.features.tensor_spec import FLOAT, INT64, MASK, TensorSpec, locate
from regalloc_ml.machine.numbers import float32
from regalloc_ml.support.errors import RegallocError

MAX_COLUMNS: Final = 4096


class ModelError(RegallocError):
    """A policy gave no usable answer. Whoever asked adds the function and the decision."""


def nan_error() -> ModelError:
    return ModelError("the model's output is NaN")


def no_legal_column_error() -> RegallocError:
    return RegallocError("every column of the observation is masked")


@final
class Choice:
    """One of the columns that the feature `mask` allows.

    Args:
        tensor: The answer's name in a log.
        columns: How many there are. None stands for the allocation order and then the range itself.
    """

    def __init__(self, tensor: str, columns: int | None = None) -> None:
        self.spec = TensorSpec(tensor, INT64, (1,))
        self.columns = columns

    def __reduce__(self) -> tuple[Any, ...]:
        return Choice, (self.spec.name, self.columns)

    def __repr__(self) -> str:
        return f"Choice({self.spec.name!r}, columns={self.columns})"

    def encode(self, answer: Any) -> bytes:
        return struct.pack("=q", answer)

    def output_spec(self, columns: int) -> TensorSpec:
        """What a model computes on the way to its answer."""
        return TensorSpec("logits", FLOAT, (1, columns))

    def domain(self, signature: Sequence[TensorSpec]) -> "Domain":
        return Mask(signature)


@final
class Number:
    """A float32 within bounds. One outside them saturates.

    Args:
        tensor: The answer's name in a log.
        low: The least answer.
        high: The greatest answer.
        scale: A new model answers its output times this,
        offset: plus this.
    """

    def __init__(self, tensor: str, low: float, high: float, scale: float = 1.0, offset: float = 0.0) -> None:
        self.spec = TensorSpec(tensor, FLOAT, (1,))
        self.low, self.high, self.scale, self.offset = float32(low), float32(high), scale, offset

    def __reduce__(self) -> tuple[Any, ...]:
        return Number, (self.spec.name, self.low, self.high, self.scale, self.offset)

    def __repr__(self) -> str:
        bounds = f"low={self.low}, high={self.high}"
        return f"Number({self.spec.name!r}, {bounds}, scale={self.scale}, offset={self.offset})"

    def encode(self, answer: Any) -> bytes:
        return struct.pack("=f", answer)

    def output_spec(self, columns: int) -> TensorSpec:
        return TensorSpec(f"{self.spec.name}_mean", FLOAT, (1,))

    def domain(self, signature: Sequence[TensorSpec]) -> "Domain":
        return Bounds(self)


class Domain:
    """The legal answers to the observations with one signature."""

    def accept(self, observation: bytes, given: Any) -> Any:
        """The answer as the allocator or LLVM may be given it. Raises ModelError if there is none."""
        raise NotImplementedError

    def draw(self, observation: bytes, bits: int) -> Any:
        """A legal answer for 64 random bits, each equally likely."""
        raise NotImplementedError


@final
class Mask(Domain):
    """The legal columns of the observations with one signature."""

    def __init__(self, signature: Sequence[TensorSpec]) -> None:
        offset, spec = locate(signature, MASK)
        self.offset: i64 = offset
        self.columns: int = math.prod(spec.shape)
        if spec.type != INT64 or self.columns > MAX_COLUMNS:
            raise RegallocError(
                f"the mask is {spec.describe()}; it must be {INT64} with at most {MAX_COLUMNS} columns"
            )

    def legal_columns(self, observation: bytes) -> list[int]:
        return [column for column in range(self.columns) if self.allows(observation, column)]

    def allows(self, observation: bytes, column: int) -> bool:
        return 0 <= column < self.columns and read_i64_le(observation, self.offset + 8 * i64(column)) != 0

    def accept(self, observation: bytes, given: Any) -> Any:
        """A masked column would crash LLVM, or miscompile."""
        try:
            column = given if isinstance(given, int) else operator.index(given)
        except TypeError:
            raise ModelError(f"the answer {given!r:.60} is not a column") from None
        if not self.allows(observation, column):
            legal = self.legal_columns(observation)
            raise ModelError(f"column {column} is masked or out of range; the legal ones are {legal}")
        return column

    def draw(self, observation: bytes, bits: int) -> Any:
        legal = self.legal_columns(observation)
        if not legal:
            raise no_legal_column_error()
        return legal[bits % len(legal)]


@final
class Bounds(Domain):
    def __init__(self, number: Number) -> None:
        self._number = number

    def accept(self, observation: bytes, given: Any) -> Any:
        number = self._number
        if isinstance(given, float) and number.low < given < number.high:
            return float32(given)
        return self._saturated(given)

    def _saturated(self, given: Any) -> float:
        number = self._number
        if not hasattr(given, "__float__") or getattr(given, "shape", None):
            raise ModelError(f"the answer {given!r:.60} is not a {number.spec.name}")
        if given >= number.high:
            return number.high
        if given <= number.low:
            return number.low
        if math.isnan(float(given)):
            raise nan_error()
        return float32(float(given))

    def draw(self, observation: bytes, bits: int) -> Any:
        """With the 24 bits that a float32 holds."""
        number = self._number
        return float32(number.low + (number.high - number.low) / 0xFF_FFFF * float(bits >> 40))
