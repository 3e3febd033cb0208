"""What the twin and the compiler's channel ask of a policy: an answer for each observation."""

import operator
import struct
from typing import Any, Final, Protocol

from regalloc_ml.support.errors import RegallocError

# The largest float32 below 2**32. LLVM's conversion to unsigned is undefined above it, and gives 0 on x86.
MAX_PRIORITY: Final = 2.0**32 - 256

_FLOAT32: Final = struct.Struct("=f")


class ModelError(RegallocError):
    """A policy gave no usable answer. Whoever asked adds the function and the decision."""


class EvictionRunner(Protocol):
    def begin_function(self, name: str) -> None:
        """Called before the first decision of each run of greedy."""

    def choose(self, observation: bytes) -> int:
        """An unmasked column."""

    def logits(self, observation: bytes) -> list[float]:
        """A number for each column, minus infinity where it is masked. Does not count as a decision."""


class PriorityRunner(Protocol):
    def begin_function(self, name: str) -> None:
        """Called before the first decision of each run of greedy."""

    def priority(self, observation: bytes) -> float:
        """A float32 between 0 and `MAX_PRIORITY`, which the allocator truncates."""


def saturate_priority(priority: float) -> float:
    """The nearest float32 that LLVM converts to unsigned as expected."""
    if not hasattr(priority, "__float__") or getattr(priority, "shape", None):
        raise ModelError(f"the answer {priority!r:.60} is not a priority")
    if priority >= MAX_PRIORITY:
        return MAX_PRIORITY
    if priority <= 0:
        return 0.0
    if priority != priority:
        raise nan_error()
    rounded: float = _FLOAT32.unpack(_FLOAT32.pack(priority))[0]
    return rounded


def column_number(answer: Any) -> int:
    """An answer as a plain integer, whichever library's integer it was."""
    try:
        return operator.index(answer)
    except TypeError:
        raise ModelError(f"the answer {answer!r:.60} is not a column") from None


def illegal_column_error(column: int, legal: list[int]) -> ModelError:
    return ModelError(f"column {column} is masked or out of range; the legal ones are {legal}")


def nan_error() -> ModelError:
    return ModelError("the model's output is NaN")


def no_legal_column_error() -> RegallocError:
    return RegallocError("every column of the observation is masked")


def size_error(observation: bytes, expected: int) -> RegallocError:
    return RegallocError(f"the observation has {len(observation)} bytes, but its signature has {expected}")
