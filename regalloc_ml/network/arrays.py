"""A dense network's arithmetic on arrays, written once for the NumPy runner, training and the exported graph.

`xp` is NumPy, or a namespace with the same functions on TensorFlow's tensors.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.features.tensor_spec import FLOAT, MASK, TensorSpec
from regalloc_ml.network.layers import CANDIDATE, COLUMN, DIFFERENCE, POSITIONS, Input, Layer

Array = Any
Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]
# Observations, with a field for each tensor, as in a log.
Records = NDArray[np.void]


def numpy_type(spec: TensorSpec) -> str:
    return "float32" if spec.type == FLOAT else spec.type.removesuffix("_t")


def record_type(signature: Sequence[TensorSpec]) -> np.dtype[np.void]:
    return np.dtype([(spec.name, numpy_type(spec), spec.shape) for spec in signature])


def as_records(observations: bytes, signature: Sequence[TensorSpec]) -> Records:
    return np.frombuffer(observations, record_type(signature))


def legal_mask(records: Records, is_choice: bool) -> Flags:
    """For each record and column. A number has one column."""
    return records[MASK].reshape(len(records), -1) != 0 if is_choice else np.ones((len(records), 1), np.bool_)


def layer_arrays(layer: Layer) -> tuple[Floats, Floats]:
    kernel, bias = (np.frombuffer(part, np.float32) for part in layer)
    return kernel.reshape(-1, layer.width), bias


def raw_values(item: Input, table: Callable[[str], Array], columns: int) -> Array:
    """An input before preprocessing. Like `table(feature)`, its last axis has every column, or one for all."""
    if item.feature in POSITIONS:
        numbers = np.arange(columns)
        return np.asarray(numbers if item.feature == COLUMN else numbers == columns - 1, np.float32)
    values = table(item.feature)
    if item.view == DIFFERENCE:
        return values - values[..., -1:]
    return values[..., -1:] if item.view == CANDIDATE else values


def raw_rows(inputs: Sequence[Input], records: Records, mask: Flags) -> Floats:
    """A row of raw inputs for each true entry of the mask."""
    (decisions, columns), places = np.nonzero(mask), np.flatnonzero(mask)
    rows = np.empty((len(inputs), len(decisions)), np.float32)

    tables = {
        feature: records[feature].reshape(len(records), -1).astype(np.float32, copy=False)
        for feature in {item.feature for item in inputs}.difference(POSITIONS)
    }
    with np.errstate(all="ignore"):
        for row, item in zip(rows, inputs, strict=True):
            values = raw_values(item, tables.__getitem__, mask.shape[1])
            row[:] = values.take(
                columns if values.ndim == 1 else places if values.shape[1] > 1 else decisions
            )
    return rows.T


def preprocessing(xp: Any, inputs: Sequence[Input]) -> Callable[[Array], Array]:
    """The function that takes rows of raw values through the steps of each `Input`."""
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
