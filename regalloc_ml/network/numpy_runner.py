"""Runners that need no C compiler, and repeat the generated code's arithmetic step for step."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.decisions.answers import nan_error, no_legal_column_error
from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.features.tensor_spec import FLOAT
from regalloc_ml.network.binding import Architecture, Source, size_error
from regalloc_ml.network.model import CANDIDATE, DIFFERENCE, Model

Floats = NDArray[np.float32]


class _NumpyRunner(Runner):
    def __init__(self, model: Model, architecture: Architecture) -> None:
        self._model = model
        self._architecture = architecture
        self._nan, self._low, self._high, self._roots, self._shift, self._scale = np.array(
            [(item.nan, item.low, item.high, item.roots, item.shift, item.scale) for item in model.inputs],
            np.float32,
        ).T
        self._layers = [
            (np.frombuffer(kernel, np.float32).reshape(-1, len(bias) // 4), np.frombuffer(bias, np.float32))
            for kernel, bias in model.layers
        ]

    def fork(self) -> Self:
        return self

    def _check_size(self, observation: bytes) -> None:
        if len(observation) != self._architecture.observation_size:
            raise size_error(observation, self._architecture.observation_size)

    def _outputs(self, observation: bytes, columns: NDArray[np.intp]) -> Floats:
        sources = self._architecture.sources
        with np.errstate(all="ignore"):
            raw = np.empty((self._architecture.columns, len(sources)), np.float32)
            for index, source in enumerate(sources):
                raw[:, index] = self._raw_values(observation, source)
            values = self._preprocess(raw[columns])
            for index, (kernel, bias) in enumerate(self._layers):
                if index:
                    values = np.maximum(values, np.float32(0))
                # Unlike a matrix product or a sum, a running sum has a defined order.
                values = np.add.accumulate(values[:, :, None] * kernel, axis=1)[:, -1] + bias
        if np.isnan(values).any():
            raise nan_error()
        return values[:, 0]

    def _raw_values(self, observation: bytes, source: Source) -> Floats:
        count = self._architecture.columns if source.per_column else 1
        if source.type is None:
            return np.asarray(np.arange(count) == count - 1, np.float32)
        element = "float32" if source.type == FLOAT else source.type.removesuffix("_t")
        values = np.frombuffer(observation, element, count, source.offset).astype(np.float32)
        if source.view == DIFFERENCE:
            values -= values[-1]
        return values[-1:] if source.view == CANDIDATE else values

    def _preprocess(self, raw: Floats) -> Floats:
        values = np.minimum(np.maximum(np.where(np.isnan(raw), self._nan, raw), self._low), self._high)
        sizes = np.abs(values)
        for taken in range(int(self._roots.max())):
            sizes = np.where(self._roots > taken, np.sqrt(sizes), sizes)
        result: Floats = (np.copysign(sizes, values) - self._shift) * self._scale
        return result


class NumpyEvictionRunner(_NumpyRunner):
    def answer(self, observation: bytes) -> int:
        legal = self._legal_columns(observation)
        if not len(legal):
            raise no_legal_column_error()
        return int(legal[np.argmax(self._outputs(observation, legal))])

    def outputs(self, observation: bytes) -> list[float]:
        legal = self._legal_columns(observation)
        logits = np.full(self._architecture.columns, -np.inf)
        logits[legal] = self._outputs(observation, legal)
        return [float(logit) for logit in logits]

    def _legal_columns(self, observation: bytes) -> NDArray[np.intp]:
        self._check_size(observation)
        layout = self._architecture
        return np.flatnonzero(np.frombuffer(observation, np.int64, layout.columns, layout.mask_offset))


class NumpyPriorityRunner(_NumpyRunner):
    def outputs(self, observation: bytes) -> list[float]:
        return [self.answer(observation)]

    def answer(self, observation: bytes) -> float:
        self._check_size(observation)
        output = self._outputs(observation, np.zeros(1, np.intp))[0]
        with np.errstate(all="ignore"):
            priority = output * np.float32(self._model.priority_scale) + np.float32(
                self._model.priority_offset
            )
        return float(find_kind(self._model.decision).answers.domain(()).accept(observation, float(priority)))
