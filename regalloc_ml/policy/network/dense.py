"""The dense network.

    a row of inputs -> dense layers, ReLU between them -> one output

Every step is a correctly rounded float32 operation, in a fixed order, so all runners agree to the bit.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from regalloc_ml.decisions.runner import Runner
from regalloc_ml.features.tensor_spec import TensorSpec
from regalloc_ml.policy.binding import Architecture
from regalloc_ml.policy.network.codegen import GNU_C, generate_c, pack_parameters
from regalloc_ml.policy.network.layers import Layer, NetworkInput, check_layers
from regalloc_ml.policy.network.library import load_library
from regalloc_ml.policy.network.native_runner import NativeRunner
from regalloc_ml.policy.network.rows import RowNetwork


@dataclass(frozen=True, repr=False)
class DenseNetwork(RowNetwork):
    """The last of its layers has one output."""

    inputs: tuple[NetworkInput, ...]
    layers: tuple[Layer, ...]
    scaling: tuple[float, ...] = ()

    @property
    def weights(self) -> bytes:
        return b"".join(part for layer in self.layers for part in layer)

    @property
    def has_independent_columns(self) -> bool:
        return self.is_choice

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

    def as_c(self, signature: Sequence[TensorSpec]) -> tuple[str, bytes]:
        return generate_c(self.bind(signature), GNU_C._replace(entry="static ")), self.parameters()

    def runner(self, signature: Sequence[TensorSpec]) -> Runner:
        architecture = self.bind(signature)
        if library := load_library(generate_c, architecture):
            return NativeRunner(architecture, self.parameters(), library)
        # Importing NumPy would double the start-up time of `regalloc-ml cc`.
        from regalloc_ml.policy.network.numpy_runner import NumpyRunner, dense_outputs

        return NumpyRunner(self, signature, dense_outputs(self.layers))

    def engine(self) -> str:
        return "native" if load_library(generate_c, self.bind(self.signature)) else "numpy"

    def identity(self) -> str:
        # Journals on disk hold a hash of this text, so its names and defaults never change.
        scale, offset = self.scaling or (2.0**16, 2.0**23)
        return (
            f"Model(decision={self.decision!a}, signature={self.signature!a}, inputs={self.inputs!a}, "
            f"layers={self.layers!a}, priority_scale={scale}, priority_offset={offset})"
        )
