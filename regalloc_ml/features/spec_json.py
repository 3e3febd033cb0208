"""Tensor specs in LLVM's JSON form, which logs, the interactive channels and frozen policies share."""

from typing import Final

from regalloc_ml.features.tensor_spec import ELEMENT_SIZES, TensorSpec
from regalloc_ml.support.errors import RegallocError

MAX_TENSORS: Final = 4096
MAX_RANK: Final = 8
MAX_OBSERVATION_SIZE: Final = 16 * 2**20


def spec_to_json(spec: TensorSpec) -> dict[str, object]:
    return {"name": spec.name, "type": spec.type, "port": spec.port, "shape": list(spec.shape)}


def spec_from_json(document: object) -> TensorSpec:
    if not isinstance(document, dict) or not isinstance(document.get("name"), str) or not document["name"]:
        raise RegallocError("a tensor has no name")
    name, element, shape = document["name"], document.get("type"), document.get("shape")
    port = document.get("port", 0)
    subject = f"the tensor {name!r:.80}"
    if not isinstance(element, str) or element not in ELEMENT_SIZES:
        raise RegallocError(f"{subject} has the unknown type {element!r:.40}")
    if (
        not isinstance(shape, list)
        or len(shape) > MAX_RANK
        or any(type(extent) is not int or extent < 1 for extent in shape)
    ):
        raise RegallocError(f"{subject} needs a shape of at most {MAX_RANK} positive integers")
    if type(port) is not int:
        raise RegallocError(f"{subject} has a port that is not an integer")
    spec = TensorSpec(name, element, tuple(shape), port)
    if spec.size > MAX_OBSERVATION_SIZE:
        raise RegallocError(f"{subject} is larger than the limit of {MAX_OBSERVATION_SIZE >> 20} MiB")
    return spec


def signature_from_json(document: object) -> tuple[TensorSpec, ...]:
    if not isinstance(document, list) or not 1 <= len(document) <= MAX_TENSORS:
        raise RegallocError(f"the features must be a list of 1 to {MAX_TENSORS} tensors")
    specs: dict[str, TensorSpec] = {}
    for spec in map(spec_from_json, document):
        if spec.name in specs:
            raise RegallocError(f"two tensors are named {spec.name!r:.80}")
        specs[spec.name] = spec
    if sum(spec.size for spec in specs.values()) > MAX_OBSERVATION_SIZE:
        raise RegallocError(f"an observation is larger than the limit of {MAX_OBSERVATION_SIZE >> 20} MiB")
    return tuple(specs.values())
