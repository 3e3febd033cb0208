"""The runner that calls the generated C.

No function declares `argtypes`, since checking them would take longer than a small network does.
"""

import ctypes
import math
from typing import Any, Self

from regalloc_ml.decisions.answers import nan_error, no_legal_column_error
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.policy.binding import Architecture, size_error
from regalloc_ml.policy.network.codegen import ALIGNMENT, NAN_OUTPUT, NO_LEGAL_COLUMN
from regalloc_ml.policy.network.model import float32_bytes, float32_values


class NativeRunner(Runner):
    saturates = True

    def __init__(self, architecture: Architecture, parameters: bytes, library: ctypes.PyDLL) -> None:
        storage = ctypes.create_string_buffer(len(parameters) + ALIGNMENT)
        # The reference keeps the storage alive.
        self._parameters = ctypes.byref(storage, -ctypes.addressof(storage) % ALIGNMENT)
        ctypes.memmove(self._parameters, parameters, len(parameters))
        self._size = architecture.observation_size
        self._answer = library.answer
        self._answer.restype = ctypes.c_int if architecture.mask else ctypes.c_float
        # A choice fails with a negative column and a number with NaN, so one comparison finds both.
        self._least = 0 if architecture.mask else -math.inf
        self._evaluate = library.evaluate if architecture.mask else None
        self._logits_type = ctypes.c_float * architecture.columns
        self._all_masked = float32_bytes([-math.inf] * architecture.columns)

    def fork(self) -> Self:
        return self

    def choose(self, observation: bytes) -> Any:
        if len(observation) != self._size:
            raise size_error(observation, self._size)
        answer = self._answer(self._parameters, observation)
        if answer >= self._least:
            return answer
        raise no_legal_column_error() if answer == NO_LEGAL_COLUMN else nan_error()

    def outputs(self, observation: bytes) -> list[float]:
        if self._evaluate is None:
            return [self.choose(observation)]
        if len(observation) != self._size:
            raise size_error(observation, self._size)
        logits = self._logits_type.from_buffer_copy(self._all_masked)
        if self._evaluate(self._parameters, observation, logits) == NAN_OUTPUT:
            raise nan_error()
        return float32_values(bytes(logits))
