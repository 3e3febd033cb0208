"""Features that LLVM lacks. `@feature` declares one, and `Settings.features` switches it on.

Each is a float32, or an array of them, that follows LLVM's tensors in the observation, and is not normalized.
"""

import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from regalloc_ml.features.tensor_spec import flattened

if TYPE_CHECKING:
    from regalloc_ml.features.column import Column

Computation = Callable[["Column"], Any]

# Those of the package's modules that have been imported so far.
SHIPPED: dict[str, "ExtraFeature"] = {}


@dataclass(frozen=True)
class ExtraFeature:
    name: str
    meaning: str
    compute: Computation = field(repr=False)
    # None for every kind.
    decisions: tuple[str, ...] | None = None
    shape: tuple[int, ...] = ()

    def computation(self) -> tuple[Computation, int]:
        """As `ExtraObserver` takes it."""
        return (self._compute_bytes, math.prod(self.shape)) if self.shape else (self.compute, 0)

    def _compute_bytes(self, column: "Column") -> bytes:
        return bytes(flattened(self.name, self.compute(column), self.shape).astype("float32"))

    def is_for(self, decision: str) -> bool:
        return self.decisions is None or decision in self.decisions

    def __reduce__(self) -> tuple[Any, ...]:
        # Compiled functions cannot be pickled, but every worker has the shipped ones.
        if SHIPPED.get(self.name) is self:
            return _load_shipped, (self.compute.__module__, self.name)
        return ExtraFeature, (self.name, self.meaning, self.compute, self.decisions, self.shape)


def shipped(
    name: str, meaning: str, decisions: tuple[str, ...] | None = None
) -> Callable[[Computation], ExtraFeature]:
    """Like `feature`, for those that come with the package."""

    def declare(compute: Computation) -> ExtraFeature:
        SHIPPED[name] = ExtraFeature(name, meaning, compute, decisions)
        return SHIPPED[name]

    return declare


def _load_shipped(module: str, name: str) -> ExtraFeature:
    importlib.import_module(module)
    return SHIPPED[name]
