"""The runner that needs no C compiler. For a dense network it repeats the generated code's arithmetic step for step."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from regalloc_ml.decisions.answers import nan_error, no_legal_column_error
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.features.tensor_spec import TensorSpec
from regalloc_ml.policy.network import arrays
from regalloc_ml.policy.network.arrays import Flags, Floats
from regalloc_ml.policy.network.layers import Layer
from regalloc_ml.policy.network.rows import RowNetwork

# From a decision's preprocessed rows, its mask and its tables, to an output for each row.
Outputs = Callable[[Floats, Flags, dict[str, Floats]], Any]


class NumpyRunner(Runner):
    saturates = True

    def __init__(self, model: RowNetwork, signature: Sequence[TensorSpec], outputs: Outputs) -> None:
        self._observations = arrays.ObservationReader(signature)
        self._reader = arrays.RowReader(model.inputs, signature, model.bind(signature).columns)
        self._preprocess = arrays.preprocessing(np, model.inputs)
        self._outputs = outputs
        self._ending = list(map(np.float32, model.ending))

    def fork(self) -> Self:
        return self

    def choose(self, observation: bytes) -> Any:
        legal, outputs = self._evaluate(observation)
        if not len(outputs):
            raise no_legal_column_error()
        return float(outputs[0]) if self._ending else int(np.flatnonzero(legal)[np.argmax(outputs)])

    def outputs(self, observation: bytes) -> list[float]:
        legal, outputs = self._evaluate(observation)
        everywhere = np.full(len(legal), -np.inf)
        everywhere[legal] = outputs
        return list(map(float, everywhere))

    def _evaluate(self, observation: bytes) -> tuple[Flags, Floats]:
        records, tables = self._observations.read(observation)
        mask = arrays.legal_mask(records, is_choice=not self._ending)
        with np.errstate(all="ignore"):
            outputs = self._outputs(self._preprocess(self._reader.rows(records, mask)), mask, tables)
            if self._ending:
                scale, offset, low, high = self._ending
                outputs = outputs * scale + offset
                outputs = np.where(outputs <= low, low, np.minimum(outputs, high))
        if np.isnan(outputs).any():
            raise nan_error()
        return mask[0], outputs


def dense_outputs(layers: Sequence[Layer]) -> Outputs:
    unpacked = list(map(arrays.layer_arrays, layers))
    return lambda rows, *_: arrays.forward(rows, unpacked, _affine, lambda values: np.maximum(values, 0))


def _affine(rows: Floats, kernel: Floats, bias: Floats) -> Any:
    # Unlike a matrix product or a sum, a running sum has a defined order.
    return np.add.accumulate(rows[:, :, None] * kernel, axis=1)[:, -1] + bias
