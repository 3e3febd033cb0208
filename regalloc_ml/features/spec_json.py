"""Tensor specs in LLVM's JSON form, which logs, the interactive channels and frozen policies share."""

from collections.abc import Iterable
from typing import Annotated, Final

import msgspec

from regalloc_ml.features.tensor_spec import ELEMENT_SIZES, TensorSpec
from regalloc_ml.support.errors import RegallocError

MAX_TENSORS: Final = 4096
MAX_RANK: Final = 8
MAX_OBSERVATION_SIZE: Final = 16 * 2**20


class SpecJson(msgspec.Struct, kw_only=True):
    name: Annotated[str, msgspec.Meta(min_length=1)]
    type: str
    port: int = 0
    shape: Annotated[list[int], msgspec.Meta(max_length=MAX_RANK)]

    def spec(self) -> TensorSpec:
        subject = f"the tensor {self.name!r:.80}"
        if self.type not in ELEMENT_SIZES:
            raise RegallocError(f"{subject} has the unknown type {self.type!r:.40}")
        spec = TensorSpec(self.name, self.type, tuple(self.shape), self.port)
        extents = spec.shape[1:] if spec.is_table and len(spec.shape) == 2 else spec.shape
        if any(extent < 1 for extent in extents):
            raise RegallocError(f"{subject} has the shape {self.shape!r:.80}, with an extent below 1")
        if (spec.row_size if spec.is_table else spec.size) > MAX_OBSERVATION_SIZE:
            raise RegallocError(f"{subject} is larger than the limit of {MAX_OBSERVATION_SIZE >> 20} MiB")
        return spec


SignatureJson = Annotated[list[SpecJson], msgspec.Meta(min_length=1, max_length=MAX_TENSORS)]


def spec_to_json(spec: TensorSpec) -> dict[str, object]:
    return {"name": spec.name, "type": spec.type, "port": spec.port, "shape": list(spec.shape)}


def signature_from_json(entries: Iterable[SpecJson]) -> tuple[TensorSpec, ...]:
    specs: dict[str, TensorSpec] = {}
    for spec in map(SpecJson.spec, entries):
        if spec.name in specs:
            raise RegallocError(f"two tensors are named {spec.name!r:.80}")
        specs[spec.name] = spec
    if sum(spec.size for spec in specs.values()) > MAX_OBSERVATION_SIZE:
        raise RegallocError(f"an observation is larger than the limit of {MAX_OBSERVATION_SIZE >> 20} MiB")
    return tuple(specs.values())
