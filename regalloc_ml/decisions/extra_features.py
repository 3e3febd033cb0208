"""Declare extra features, and find them by name: the shipped ones, and those of users."""

import functools
import importlib
import math
import pkgutil
from collections.abc import Callable, Collection, Sequence
from typing import Final

from regalloc_ml.decisions import kinds as shipped_kinds
from regalloc_ml.decisions.registry import OPTIONAL, known_kinds
from regalloc_ml.features.extra import SHIPPED, Computation, ExtraFeature
from regalloc_ml.features.spec_json import MAX_RANK
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.numbers import check_number
from regalloc_ml.support.user_code import is_reference, load_reference

# With LLVM's columns, such a feature takes half of the largest observation that a log may hold.
_MAX_NUMBERS: Final = 2**16

_declared: dict[str, ExtraFeature] = {}


def feature(
    name: str, meaning: str = "", decisions: Collection[str] | None = None, shape: Sequence[int] = ()
) -> Callable[[Computation], ExtraFeature]:
    """Declare a feature, which the decorated function computes from a `Column`.

    Args:
        name: An identifier. Declaring it again replaces it, as when a notebook's cell is run twice.
        meaning: For the reader.
        decisions: The kinds whose observations get it; by default all.
        shape: That of the array which the function gives; by default it gives a number.
    """
    if not isinstance(name, str) or not name.isidentifier():
        raise RegallocError(
            f'a feature needs a name like an identifier, as in @feature("uses"), not {name!r}'
        )
    kinds = known_kinds()
    taken = {"reward", "is_candidate", *shipped_features()}
    # A name that an optional kind uses is refused only by settings that ask that kind.
    for kind in (kinds[each] for each in kinds if each not in OPTIONAL):
        taken |= {spec.name for spec in (*kind.signature(), kind.answers.spec, kind.answers.output_spec(1))}
    if name in taken:
        raise RegallocError(f"the name {name!r} is taken; give your feature another")
    if decisions is not None and not (decisions and set(decisions) <= set(kinds)):
        raise RegallocError(f"the feature {name!r} must be for a list of some of {', '.join(kinds)}")
    extents = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    for extent in extents:
        check_number(f"each extent of the feature {name!r}", extent, whole=True, low=1)
    if len(extents) > MAX_RANK - 2 or math.prod(extents) > _MAX_NUMBERS:
        raise RegallocError(f"the feature {name!r} may have {MAX_RANK - 2} axes and {_MAX_NUMBERS:,} numbers")

    def declare(compute: Computation) -> ExtraFeature:
        own = None if decisions is None else tuple(decisions)
        _declared[name] = ExtraFeature(name, meaning, compute, own, tuple(map(int, extents)))
        return _declared[name]

    return declare


@functools.cache
def shipped_features() -> dict[str, ExtraFeature]:
    """In the order of their names. Importing a module declares its features, and any kind may have its own."""
    importlib.import_module("regalloc_ml.features.shipped")
    for module in pkgutil.walk_packages(shipped_kinds.__path__, f"{shipped_kinds.__name__}."):
        importlib.import_module(module.name)
    return dict(sorted(SHIPPED.items()))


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
