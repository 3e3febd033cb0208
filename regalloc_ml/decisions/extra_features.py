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
from regalloc_ml.features.tensor_spec import VARYING
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.numbers import check_number
from regalloc_ml.support.user_code import is_reference, load_reference

# With LLVM's columns, such a feature takes half of the largest observation that a log may hold.
_MAX_NUMBERS: Final = 2**16

_declared: dict[str, ExtraFeature] = {}


def feature(
    name: str,
    meaning: str = "",
    decisions: Collection[str] | None = None,
    shape: Sequence[int] = (),
    fields: Sequence[str] = (),
    per_column: bool = True,
) -> Callable[[Computation], ExtraFeature]:
    """Declare a feature, which the decorated function computes from a `Column`.

    Args:
        name: An identifier. Declaring it again replaces it, as when a notebook's cell is run twice.
        meaning: For the reader.
        decisions: The kinds whose observations get it; by default all.
        shape: That of the array which the function gives; by default it gives a number.
        fields: Makes it a table: the function gives any number of rows, with a number for each of these names.
        per_column: If False, a table is computed once for the decision. Otherwise it has the rows of all legal
            columns, and each row begins with a further field, `column`.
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
    if None in extents or VARYING in extents:
        raise RegallocError(f"for a varying number of rows, give the feature {name!r} `fields` and no shape")
    _check_fields(name, fields, per_column, bool(extents))
    for extent in extents:
        check_number(f"each extent of the feature {name!r}", extent, whole=True, low=1)
    if len(extents) > MAX_RANK - 2 or math.prod(extents) > _MAX_NUMBERS:
        raise RegallocError(f"the feature {name!r} may have {MAX_RANK - 2} axes and {_MAX_NUMBERS:,} numbers")

    def declare(compute: Computation) -> ExtraFeature:
        own = None if decisions is None else tuple(decisions)
        _declared[name] = ExtraFeature(
            name, meaning, compute, own, tuple(map(int, extents)), tuple(fields), bool(per_column)
        )
        return _declared[name]

    return declare


def _check_fields(name: str, fields: Sequence[str], per_column: bool, has_shape: bool) -> None:
    if not isinstance(fields, list | tuple) or not all(isinstance(each, str) and each for each in fields):
        raise RegallocError(f"the fields of the feature {name!r} must be a list of names, not {fields!r:.80}")
    if fields and has_shape:
        raise RegallocError(f"the feature {name!r} may have a shape or fields, but not both")
    if not fields and not per_column:
        raise RegallocError(f"only a table can do without columns; give the feature {name!r} `fields`")
    names = ["column", *fields] if per_column else fields
    if len(set(names)) < len(names):
        raise RegallocError(f"the feature {name!r} has a field twice: {', '.join(names)}")


def table_fields(table: str | ExtraFeature) -> tuple[str, ...]:
    """The names of the numbers in each row of a `table`, which is given like any extra feature."""
    found = find_feature(table)
    if not found.is_table:
        raise RegallocError(f"the feature {found.name!r} is no table, so it has no fields")
    return found.table_fields


@functools.cache
def shipped_features() -> dict[str, ExtraFeature]:
    """In the order of their names. Importing a module declares its features, and any kind may have its own."""
    importlib.import_module("regalloc_ml.features.shipped")
    importlib.import_module("regalloc_ml.features.graph")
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
