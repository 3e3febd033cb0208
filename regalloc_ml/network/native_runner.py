"""Runners that call the generated C.

No function declares `argtypes`, since checking them would take longer than a small network does.
"""

import ctypes
from typing import Self

from regalloc_ml.decisions.answers import nan_error, no_legal_column_error
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.network.binding import Architecture, size_error
from regalloc_ml.network.codegen import ALIGNMENT, NAN_OUTPUT, pack_parameters
from regalloc_ml.network.model import Model, float32_values


class _NativeRunner(Runner):
    def __init__(self, model: Model, architecture: Architecture) -> None:
        packed = pack_parameters(model)
        storage = ctypes.create_string_buffer(len(packed) + ALIGNMENT)
        # The reference keeps the storage alive.
        self._parameters = ctypes.byref(storage, -ctypes.addressof(storage) % ALIGNMENT)
        ctypes.memmove(self._parameters, packed, len(packed))
        self._size = architecture.observation_size

    def fork(self) -> Self:
        return self


class NativeEvictionRunner(_NativeRunner):
    def __init__(self, model: Model, architecture: Architecture, library: ctypes.PyDLL) -> None:
        super().__init__(model, architecture)
        self._choose = library.choose
        self._evaluate = library.evaluate
        self._logits_type = ctypes.c_float * architecture.columns

    def answer(self, observation: bytes) -> int:
        if len(observation) != self._size:
            raise size_error(observation, self._size)
        column: int = self._choose(self._parameters, observation)
        if column < 0:
            raise nan_error() if column == NAN_OUTPUT else no_legal_column_error()
        return column

    def outputs(self, observation: bytes) -> list[float]:
        if len(observation) != self._size:
            raise size_error(observation, self._size)
        logits = self._logits_type()
        if self._evaluate(self._parameters, observation, logits) == NAN_OUTPUT:
            raise nan_error()
        return float32_values(bytes(logits))


class NativePriorityRunner(_NativeRunner):
    def __init__(self, model: Model, architecture: Architecture, library: ctypes.PyDLL) -> None:
        super().__init__(model, architecture)
        self._priority = library.priority
        self._priority.restype = ctypes.c_float

    def outputs(self, observation: bytes) -> list[float]:
        return [self.answer(observation)]

    def answer(self, observation: bytes) -> float:
        if len(observation) != self._size:
            raise size_error(observation, self._size)
        priority: float = self._priority(self._parameters, observation)
        if priority != priority:
            raise nan_error()
        return priority
