"""Features that LLVM lacks. `@feature` declares one, and `Settings.features` switches it on.

Each is a float32, or an array of them, that follows LLVM's tensors in the observation, and is not normalized.
"""

import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from regalloc_ml.features.tensor_spec import flattened
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.user_code import is_reference, load_reference

if TYPE_CHECKING:
    from regalloc_ml.features.column import Column

Computation = Callable[["Column"], Any]

_shipped: dict[str, "ExtraFeature"] = {}
_declared: dict[str, "ExtraFeature"] = {}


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
        if _shipped.get(self.name) is self:
            return find_feature, (self.name,)
        return ExtraFeature, (self.name, self.meaning, self.compute, self.decisions, self.shape)


def shipped(
    name: str, meaning: str, decisions: tuple[str, ...] | None = None
) -> Callable[[Computation], ExtraFeature]:
    """Like `feature`, for those that come with the package."""
    return declaration(name, meaning, decisions, (), _shipped)


def declaration(
    name: str,
    meaning: str,
    decisions: tuple[str, ...] | None,
    shape: tuple[int, ...],
    table: dict[str, ExtraFeature] = _declared,
) -> Callable[[Computation], ExtraFeature]:
    def declare(compute: Computation) -> ExtraFeature:
        table[name] = ExtraFeature(name, meaning, compute, decisions, shape)
        return table[name]

    return declare


def shipped_features() -> dict[str, ExtraFeature]:
    for module in ("shipped", "saving"):
        importlib.import_module(f"regalloc_ml.features.{module}")
    return dict(_shipped)


def declared_feature(name: str) -> ExtraFeature | None:
    """The feature of this name, if this process has declared it. Never loads a user's code."""
    return shipped_features().get(name) or _declared.get(name)


def find_feature(given: object) -> ExtraFeature:
    """A feature from itself, its name or `file.py:name`."""
    found = given
    if isinstance(given, str):
        found = load_reference(given) if is_reference(given) else declared_feature(given)
    if not isinstance(found, ExtraFeature):
        known = ", ".join([*shipped_features(), *_declared])
        raise RegallocError(
            f"{given!r} is not an extra feature: the known ones are {known}; "
            "declare your own with @feature and name it as file.py:name"
        )
    return found
