"""A user's Keras model, frozen: a TFLite graph that takes its weights as an input.

So training converts a model once, and workers and compilers run it without TensorFlow.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final, Self

from regalloc_ml.decisions.runner import Runner
from regalloc_ml.features.tensor_spec import MASK, TensorSpec, tables_in
from regalloc_ml.policy.network.layers import NetworkInput, check_finite
from regalloc_ml.policy.network.model import MisfitError
from regalloc_ml.policy.network.rows import RowNetwork
from regalloc_ml.support.errors import RegallocError

# With `mask`, the graph's inputs.
ROWS: Final = "rows"
WEIGHTS: Final = "weights"
# By number, since conversion may change a user's names.
TABLE: Final = "table_{}"

# Takes Keras inputs by name, and gives a Keras model or its output.
Factory = Callable[[dict[str, Any]], Any]


@dataclass(frozen=True, repr=False)
class KerasNetwork(RowNetwork):
    """It sees all legal columns at once, and all tables of its signature.

    Attributes:
        graph: Gives an output for each column.
        trained: The trainable weights, end to end.
        seed: With it, the factory makes the same untrainable weights again.
        factory: Only training needs it, so it is neither stored nor sent to workers.
    """

    inputs: tuple[NetworkInput, ...]
    graph: bytes
    trained: bytes
    seed: int
    scaling: tuple[float, ...] = ()
    factory: Factory | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"factory": None}

    @property
    def weights(self) -> bytes:
        return self.trained

    @property
    def tables(self) -> tuple[TensorSpec, ...]:
        return tables_in(self.signature)

    def with_weights(self, weights: bytes) -> Self:
        return replace(self, trained=weights)

    def check(self) -> None:
        super().check()
        if not self.trained or len(self.trained) % 4:
            raise RegallocError("the weights are no list of float32 numbers")
        check_finite(self.trained, "the list of weights")

    def runner(self, signature: Sequence[TensorSpec]) -> Runner:
        import numpy as np

        from regalloc_ml.features.observation import made_finite
        from regalloc_ml.policy.network.graphs import LiteGraph
        from regalloc_ml.policy.network.numpy_runner import NumpyRunner

        graph, weights = LiteGraph(self.graph), np.frombuffer(self.trained, np.float32)
        columns = self.bind(signature).columns
        shapes = {ROWS: (1, columns, len(self.inputs)), MASK: (1, columns), WEIGHTS: weights.shape}
        tables = {TABLE.format(number): spec for number, spec in enumerate(self.tables)}
        wanted = shapes | {port: (None, spec.shape[1]) for port, spec in tables.items()}
        if (found := {name: port.shape for name, port in graph.inputs.items()}) != wanted:
            raise MisfitError(f"its graph takes {found}, and not {wanted}")
        output = next(iter(graph.outputs))

        def outputs(rows: Any, mask: Any, found: Any) -> Any:
            padded = np.zeros(shapes[ROWS], np.float32)
            padded[mask] = rows
            values = {port: made_finite(spec.name, found[spec.name]) for port, spec in tables.items()}
            return graph.run({ROWS: padded, MASK: mask, WEIGHTS: weights, **values}, output)[mask]

        return NumpyRunner(self, signature, outputs)

    def engine(self) -> str:
        return "litert"

    def identity(self) -> str:
        digest = hashlib.sha256(self.graph + self.trained).hexdigest()
        return ascii((self.decision, self.signature, self.inputs, self.scaling, digest))
