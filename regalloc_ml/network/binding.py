"""Find a model's features, by name, in the bytes of an observation."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from regalloc_ml.decisions.answers import Mask
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.features.tensor_spec import TensorSpec, locate
from regalloc_ml.network.model import IS_CANDIDATE, Model
from regalloc_ml.support.errors import RegallocError


class Source(NamedTuple):
    """Where an input's raw value lies. `type` is None for `IS_CANDIDATE`, which is not stored."""

    type: str | None
    offset: int
    per_column: bool
    view: str


class Architecture(NamedTuple):
    """All that the generated code depends on: a layout and layer widths, but no weight and no name."""

    decision: str
    observation_size: int
    columns: int
    mask_offset: int
    sources: tuple[Source, ...]
    widths: tuple[int, ...]


def bind(model: Model, signature: Sequence[TensorSpec]) -> Architecture:
    """Fit the model to observations that may have more features, another order or another width."""
    columns, mask_offset = 1, 0
    if model.decision == EVICT:
        mask = Mask(signature)
        columns, mask_offset = mask.columns, mask.offset
    expected = {spec.name: spec for spec in model.signature}
    sources = []
    for item in model.inputs:
        if item.feature == IS_CANDIDATE:
            sources.append(Source(None, 0, True, item.view))
            continue
        offset, found = locate(signature, item.feature)
        wanted = expected[item.feature]
        per_column = math.prod(wanted.shape) > 1
        if found.type != wanted.type or math.prod(found.shape) != (columns if per_column else 1):
            raise RegallocError(
                f"the feature {item.feature!r} is {wanted.describe()} in the model "
                f"but {found.describe()} in the observation"
            )
        sources.append(Source(found.type, offset, per_column, item.view))
    size = sum(spec.size for spec in signature)
    widths = tuple(layer.width for layer in model.layers)
    return Architecture(model.decision, size, columns, mask_offset, tuple(sources), widths)


def size_error(observation: bytes, expected: int) -> RegallocError:
    return RegallocError(f"the observation has {len(observation)} bytes, but its signature has {expected}")
