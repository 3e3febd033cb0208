"""What a frozen policy asks of a model, whatever its format."""

import array
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Final

from regalloc_ml.decisions.runner import Runner
from regalloc_ml.features.tensor_spec import TensorSpec
from regalloc_ml.support.errors import RegallocError

FLOAT32_MAX: Final = 3.4028234663852886e38


@dataclass(frozen=True, repr=False)
class Model(ABC):
    """Answers one kind of decision. It is picklable.

    Attributes:
        decision: The kind's name.
        signature: The tensors of the observations that it was made for.
    """

    decision: str
    signature: tuple[TensorSpec, ...]

    @property
    @abstractmethod
    def features(self) -> tuple[str, ...]:
        """The names of the tensors that it reads."""

    @property
    @abstractmethod
    def scale(self) -> float:
        """How far one unit of its output moves a number, which is the unit of noise in sampling."""

    @abstractmethod
    def check(self) -> None:
        """Raise unless it is well formed."""

    @abstractmethod
    def runner(self, signature: Sequence[TensorSpec]) -> Runner:
        """For observations that may have more features, another order or another width. Raises if it does not fit."""

    @abstractmethod
    def engine(self) -> str:
        """What runs it on this machine, such as `native`."""

    @abstractmethod
    def identity(self) -> str:
        """Equal for two models only if they give the same answers."""

    def as_c(self, signature: Sequence[TensorSpec]) -> tuple[str, bytes] | None:
        """C with a static `answer(parameters, observation)`, and those parameters; None if it has no such form."""
        return None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self.decision}, of {len(self.features)} features>"


class MisfitError(RegallocError):
    """The observations lack a feature that a model reads, or have it in another type or shape."""


def float32_bytes(values: Iterable[float]) -> bytes:
    return array.array("f", values).tobytes()


def float32_values(raw: bytes) -> list[float]:
    return array.array("f", raw).tolist()


def to_float32(value: float) -> float:
    """Rounded; one that is too large becomes infinite."""
    return array.array("f", [value])[0]
