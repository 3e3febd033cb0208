"""Add a feature to the observations of some kinds of decision."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from regalloc_ml.decisions.registry import OPTIONAL, known_kinds
from regalloc_ml.features.extra import ExtraFeature, declaration, shipped_features
from regalloc_ml.support.errors import RegallocError

if TYPE_CHECKING:
    from regalloc_ml.features.column import Column


def feature(
    name: str, meaning: str = "", decisions: Collection[str] | None = None
) -> Callable[[Callable[["Column"], float]], ExtraFeature]:
    """Declare a feature, which the decorated function computes from a `Column`.

    Args:
        name: An identifier. Declaring it again replaces it, as when a notebook's cell is run twice.
        meaning: For the reader.
        decisions: The kinds whose observations get it; by default all.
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
    return declaration(name, meaning, None if decisions is None else tuple(decisions))
