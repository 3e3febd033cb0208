"""A dense network's arithmetic on arrays, written once for the NumPy runner, training and the exported graph.

`xp` is NumPy, or a namespace with the same functions on TensorFlow's tensors.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.features.records import Records, read_tables, record_type
from regalloc_ml.features.tensor_spec import MASK, TensorSpec, fixed_tensors, tables_in
from regalloc_ml.policy.binding import size_error
from regalloc_ml.policy.network.layers import CANDIDATE, COLUMN, DIFFERENCE, IS_CANDIDATE, Layer, NetworkInput

Array = Any
Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]


class ObservationReader:
    """Takes one observation apart, much faster than `as_records` does with tables."""

    def __init__(self, signature: Sequence[TensorSpec]) -> None:
        self._type, self._tables = record_type(fixed_tensors(signature)), tables_in(signature)

    def read(self, observation: bytes) -> tuple[Records, dict[str, Floats]]:
        """One record of its fixed tensors, and its tables by name."""
        tables, size = read_tables(self._tables, observation, self._type.itemsize)
        if len(observation) != size:
            raise size_error(observation, size)
        return np.frombuffer(observation, self._type, 1), tables


def legal_mask(records: Records, is_choice: bool) -> Flags:
    """For each record and column. A number has one column."""
    return records[MASK].reshape(len(records), -1) != 0 if is_choice else np.ones((len(records), 1), np.bool_)


def layer_arrays(layer: Layer) -> tuple[Floats, Floats]:
    kernel, bias = (np.frombuffer(part, np.float32) for part in layer)
    return kernel.reshape(-1, layer.width), bias


class RowReader:
    """Finds the raw value of each input for each column.

    An observation's table is `constants` and then its `tensors`, as floats. By column and input, the value is the
    table's entry at `places` minus that at `subtracted`.
    """

    def __init__(self, inputs: Sequence[NetworkInput], signature: Sequence[TensorSpec], columns: int) -> None:
        # Each is its own place, 0 and 1 among them.
        self.constants = np.arange(max(columns, 2), dtype=np.float32)
        read = {item.tensor for item in inputs}
        self.tensors = [spec for spec in signature if spec.name in read]
        numbers, start = np.arange(columns), len(self.constants)
        firsts = {COLUMN: numbers, IS_CANDIDATE: (numbers == columns - 1).astype(np.intp)}
        for spec in self.tensors:
            firsts[spec.name] = start + numbers * (math.prod(spec.inner_shape) if spec.columns > 1 else 0)
            start += math.prod(spec.shape)
        own = np.stack([firsts[item.tensor] + item.element for item in inputs], axis=1)
        views = np.array([item.view for item in inputs])
        self.places = np.where(views == CANDIDATE, own[-1], own)
        self.subtracted = np.where(views == DIFFERENCE, own[-1], 0)

    def rows(self, records: Records, mask: Flags) -> Floats:
        """One for each true entry of the mask."""
        parts = [np.broadcast_to(self.constants, (len(records), len(self.constants)))]
        parts += [records[spec.name].reshape(len(records), math.prod(spec.shape)) for spec in self.tensors]
        decisions, columns = np.nonzero(mask)
        with np.errstate(all="ignore"):
            table = np.concatenate(parts, axis=1, dtype=np.float32)
            rows: Floats = table.take(self.places[columns] + table.shape[1] * decisions[:, None])
            rows -= table[:, self.subtracted][decisions]
        return rows


def preprocessing(xp: Any, inputs: Sequence[NetworkInput]) -> Callable[[Array], Array]:
    """The function that takes rows of raw values through the steps of each `NetworkInput`."""
    nan, low, high, roots, shift, scale = np.array([item[2:] for item in inputs], np.float32).T
    takes_root = [roots > taken for taken in range(int(roots.max()))]

    def preprocess(raw: Array) -> Array:
        values = xp.minimum(xp.maximum(xp.where(xp.isnan(raw), nan, raw), low), high)
        sizes = xp.abs(values)
        for wanted in takes_root:
            sizes = xp.where(wanted, xp.sqrt(sizes), sizes)
        return (xp.copysign(sizes, values) - shift) * scale

    return preprocess


def forward(
    rows: Array,
    layers: Sequence[tuple[Array, Array]],
    affine: Callable[[Array, Array, Array], Array],
    relu: Callable[[Array], Array],
) -> Array:
    """The output for each preprocessed row. `affine(rows, kernel, bias)` decides the order of summing."""
    for index, (kernel, bias) in enumerate(layers):
        rows = affine(relu(rows) if index else rows, kernel, bias)
    return rows[:, 0]
