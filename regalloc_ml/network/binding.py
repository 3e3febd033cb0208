"""Find a model's features, by name, in the bytes of an observation."""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from regalloc_ml.features.specs import EVICT, INT64, TensorSpec
from regalloc_ml.network.model import IS_CANDIDATE, Model
from regalloc_ml.support.errors import RegallocError

MAX_COLUMNS = 4096


class Mask:
    """The legal columns of the eviction observations with one signature."""

    def __init__(self, signature: Sequence[TensorSpec]) -> None:
        offset, spec = _locate(signature, "mask")
        self.offset = offset
        self.columns = math.prod(spec.shape)
        if spec.type != INT64 or self.columns > MAX_COLUMNS:
            raise RegallocError(
                f"the mask is {_describe(spec)}; it must be {INT64} with at most {MAX_COLUMNS} columns"
            )
        self._format = f"={self.columns}q"

    def legal_columns(self, observation: bytes) -> list[int]:
        flags = struct.unpack_from(self._format, observation, self.offset)
        return [column for column, flag in enumerate(flags) if flag]

    def allows(self, observation: bytes, column: int) -> bool:
        start = self.offset + 8 * column
        return 0 <= column < self.columns and any(observation[start : start + 8])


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
        offset, found = _locate(signature, item.feature)
        wanted = expected[item.feature]
        per_column = math.prod(wanted.shape) > 1
        if found.type != wanted.type or math.prod(found.shape) != (columns if per_column else 1):
            raise RegallocError(
                f"the feature {item.feature!r} is {_describe(wanted)} in the model "
                f"but {_describe(found)} in the observation"
            )
        sources.append(Source(found.type, offset, per_column, item.view))
    size = sum(spec.size for spec in signature)
    widths = tuple(layer.width for layer in model.layers)
    return Architecture(model.decision, size, columns, mask_offset, tuple(sources), widths)


def _locate(signature: Sequence[TensorSpec], name: str) -> tuple[int, TensorSpec]:
    offset = 0
    for spec in signature:
        if spec.name == name:
            return offset, spec
        offset += spec.size
    raise RegallocError(f"the feature {name!r} is needed, but the observation does not have it")


def _describe(spec: TensorSpec) -> str:
    return f"{spec.type}{list(spec.shape)}"
