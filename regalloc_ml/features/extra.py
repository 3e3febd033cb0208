"""Features that LLVM lacks. `@feature` declares one, and `Settings.features` switches it on.

Each is a float32 that follows LLVM's tensors in the observation, and is not normalized.
"""

import importlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final

from regalloc_ml.features.specs import DECISIONS, EVICT, FEATURES, FLOAT, PRIORITY, Feature, TensorSpec
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.user_code import is_reference, load_reference

if TYPE_CHECKING:
    from regalloc_ml.features.column import Column

# Other names that observations, logs and frozen policies already use.
_TAKEN: Final = frozenset(
    [each.name for features in FEATURES.values() for each in features]
    + [spec.name for spec in DECISIONS.values()]
    + ["reward", "logits", "priority_mean", "is_candidate"]
)

_shipped: dict[str, "ExtraFeature"] = {}
_declared: dict[str, "ExtraFeature"] = {}


@dataclass(frozen=True)
class ExtraFeature:
    name: str
    meaning: str
    compute: Callable[["Column"], float]
    decisions: tuple[str, ...] = (EVICT, PRIORITY)

    def spec(self, decision: str, columns: int) -> TensorSpec:
        return Feature(self.name, FLOAT, self.meaning, per_column=decision == EVICT).spec(columns)

    def __reduce__(self) -> tuple[Any, ...]:
        # Compiled functions cannot be pickled, but every worker has the shipped ones.
        if _shipped.get(self.name) is self:
            return find_feature, (self.name,)
        return ExtraFeature, (self.name, self.meaning, self.compute, self.decisions)


def feature(
    name: str, meaning: str = "", decisions: Collection[str] = (EVICT, PRIORITY)
) -> Callable[[Callable[["Column"], float]], ExtraFeature]:
    """Declare a feature, which the decorated function computes from a `Column`.

    Declaring a name again replaces it, as when a notebook's cell is run twice.
    """
    if not isinstance(name, str) or not name.isidentifier():
        raise RegallocError(
            f'a feature needs a name like an identifier, as in @feature("uses"), not {name!r}'
        )
    if name in _TAKEN or name in shipped_features():
        raise RegallocError(f"the name {name!r} is taken; give your feature another")
    if not decisions or not set(decisions) <= set(FEATURES):
        raise RegallocError(f"the feature {name!r} must be for a list of `{EVICT}`, `{PRIORITY}` or both")
    return _declaration(_declared, name, meaning, tuple(decisions))


def shipped(name: str, meaning: str) -> Callable[[Callable[["Column"], float]], ExtraFeature]:
    """Like `feature`, for those in `features/shipped.py`."""
    return _declaration(_shipped, name, meaning, (EVICT, PRIORITY))


def _declaration(
    table: dict[str, ExtraFeature], name: str, meaning: str, decisions: tuple[str, ...]
) -> Callable[[Callable[["Column"], float]], ExtraFeature]:
    def declare(compute: Callable[["Column"], float]) -> ExtraFeature:
        table[name] = ExtraFeature(name, meaning, compute, decisions)
        return table[name]

    return declare


def shipped_features() -> dict[str, ExtraFeature]:
    importlib.import_module("regalloc_ml.features.shipped")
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
