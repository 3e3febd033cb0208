"""The dense network, and its entry in `policy.json`.

    a row of inputs -> dense layers, ReLU between them -> one output

Every step is a correctly rounded float32 operation, in a fixed order, so all runners agree to the bit.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from regalloc_ml.decisions.runner import Runner
from regalloc_ml.features.tensor_spec import TensorSpec
from regalloc_ml.policy.binding import Architecture
from regalloc_ml.policy.network.codegen import pack_parameters
from regalloc_ml.policy.network.layers import Input, Layer, check_layers, dense
from regalloc_ml.policy.network.library import load_library
from regalloc_ml.policy.network.model import float32_values
from regalloc_ml.policy.network.native_runner import NativeRunner
from regalloc_ml.policy.network.rows import RowNetwork, decimal, json_field
from regalloc_ml.support.errors import RegallocError


@dataclass(frozen=True, repr=False)
class DenseNetwork(RowNetwork):
    """The last of its layers has one output."""

    inputs: tuple[Input, ...]
    layers: tuple[Layer, ...]
    scaling: tuple[float, ...] = ()

    @property
    def weights(self) -> bytes:
        return b"".join(part for layer in self.layers for part in layer)

    def with_weights(self, weights: bytes) -> Self:
        take = io.BytesIO(weights).read
        layers = (Layer(take(len(kernel)), take(len(bias))) for kernel, bias in self.layers)
        return replace(self, layers=tuple(layers))

    def check(self) -> None:
        """The generated C relies on this."""
        super().check()
        check_layers(self.layers, len(self.inputs))

    def bind(self, signature: Sequence[TensorSpec]) -> Architecture:
        return super().bind(signature)._replace(widths=tuple(layer.width for layer in self.layers))

    def parameters(self) -> bytes:
        """As the generated code reads them."""
        return pack_parameters(self.inputs, self.layers, self.ending)

    def runner(self, signature: Sequence[TensorSpec]) -> Runner:
        architecture = self.bind(signature)
        if library := load_library(architecture):
            return NativeRunner(architecture, self.parameters(), library)
        # Importing NumPy would double the start-up time of `regalloc-ml cc`.
        from regalloc_ml.policy.network.numpy_runner import NumpyRunner, dense_outputs

        return NumpyRunner(self, signature, dense_outputs(self.layers))

    def engine(self) -> str:
        return "native" if load_library(self.bind(self.signature)) else "numpy"

    def identity(self) -> str:
        # Journals on disk hold a hash of this text, so it keeps the first release's names and defaults.
        scale, offset = self.scaling or (2.0**16, 2.0**23)
        return (
            f"Model(decision={self.decision!a}, signature={self.signature!a}, inputs={self.inputs!a}, "
            f"layers={self.layers!a}, priority_scale={scale}, priority_offset={offset})"
        )

    def _body_to_json(self) -> dict[str, object]:
        return {"layers": [_layer_to_json(layer) for layer in self.layers]}

    @staticmethod
    def _body_from_json(document: object) -> dict[str, Any]:
        return {"layers": tuple(map(_parse_layer, json_field(document, "layers", list)))}


def _layer_to_json(layer: Layer) -> dict[str, object]:
    weights = [decimal(weight) for weight in float32_values(layer.kernel)]
    return {
        "kernel": [weights[start : start + layer.width] for start in range(0, len(weights), layer.width)],
        "bias": [decimal(weight) for weight in float32_values(layer.bias)],
    }


def _parse_layer(document: object) -> Layer:
    kernel, bias = json_field(document, "kernel", list), json_field(document, "bias", list)
    if any(not isinstance(row, list) or len(row) != len(bias) for row in kernel):
        raise RegallocError(f"each row of a kernel must be as long as its bias, {len(bias)}")
    try:
        return dense(kernel, bias)
    except (TypeError, OverflowError):
        raise RegallocError("a layer holds something other than float32 numbers") from None
