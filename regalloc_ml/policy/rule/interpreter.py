"""The runner of a rule that needs no C compiler. It gives the generated code's answers."""

import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, Final, Self

from regalloc_ml.decisions.answers import no_legal_column_error
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.features.tensor_spec import FLOAT, INT64
from regalloc_ml.policy.binding import Architecture, TensorLocation, size_error
from regalloc_ml.policy.network.layers import CANDIDATE, COLUMN
from regalloc_ml.policy.network.model import FLOAT32_MAX, to_float32

_ELEMENTS: Final = {FLOAT: struct.Struct("=f"), INT64: struct.Struct("=q")}


class RuleInterpreter(Runner):
    """`value` takes a row of the architecture's inputs. Only a number has `bounds`."""

    saturates = True

    def __init__(
        self, architecture: Architecture, value: Callable[[Sequence[float]], float], bounds: Sequence[float]
    ) -> None:
        self._size, self._columns, self._mask, inputs, *_ = architecture
        self._readers = [_reader(source, view, self._columns) for source, view in inputs]
        self._value, self._bounds = value, bounds

    def fork(self) -> Self:
        return self

    def rows(self, observation: bytes) -> dict[int, list[float]]:
        """The inputs of each legal column."""
        if len(observation) != self._size:
            raise size_error(observation, self._size)
        mask = struct.unpack_from(f"={self._columns}q", observation, self._mask.offset) if self._mask else [1]
        return {
            column: [read(observation, column) for read in self._readers]
            for column, is_legal in enumerate(mask)
            if is_legal
        }

    def _values(self, observation: bytes) -> dict[int, float]:
        for_nan = 0.0 if self._bounds else -math.inf
        values = {column: self._value(row) for column, row in self.rows(observation).items()}
        return {column: value if value == value else for_nan for column, value in values.items()}

    def choose(self, observation: bytes) -> Any:
        if not (values := self._values(observation)):
            raise no_legal_column_error()
        return _saturated(values[0], *self._bounds) if self._bounds else max(values, key=values.__getitem__)

    def outputs(self, observation: bytes) -> list[float]:
        values, bounds = self._values(observation), self._bounds or (-FLOAT32_MAX, FLOAT32_MAX)
        return [_saturated(values[at], *bounds) if at in values else -math.inf for at in range(self._columns)]


def _saturated(value: float, low: float, high: float) -> float:
    return low if value <= low else high if value >= high else to_float32(value)


def _reader(source: TensorLocation | str, view: str, columns: int) -> Callable[[bytes, int], float]:
    if isinstance(source, str):
        return lambda _, column: float(column if source == COLUMN else column == columns - 1)
    element = _ELEMENTS[source.type]
    start = source.offset + element.size * source.element
    step = element.size * source.stride if source.per_column else 0
    if view == CANDIDATE:
        start, step = start + step * (columns - 1), 0
    unpack = element.unpack_from
    return lambda observation, column: float(unpack(observation, start + step * column)[0])
