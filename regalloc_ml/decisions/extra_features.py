"""Add a feature to the observations of some kinds of decision."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Final

from regalloc_ml.decisions.registry import OPTIONAL, known_kinds
from regalloc_ml.features.extra import Computation, ExtraFeature, declaration, shipped_features
from regalloc_ml.features.spec_json import MAX_RANK
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.numbers import check_number

# With LLVM's columns, such a feature takes half of the largest observation that a log may hold.
_MAX_NUMBERS: Final = 2**16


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
    return declaration(
        name, meaning, None if decisions is None else tuple(decisions), tuple(map(int, extents))
    )
