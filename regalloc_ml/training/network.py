"""A network with Keras's variables and optimizer, and back."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Final

import numpy as np

from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.features.records import Ragged, Records
from regalloc_ml.features.tensor_spec import TensorSpec
from regalloc_ml.policy.network.arrays import forward, layer_arrays
from regalloc_ml.policy.network.dense import DenseNetwork
from regalloc_ml.policy.network.keras_network import KerasNetwork
from regalloc_ml.policy.network.layers import Layer
from regalloc_ml.policy.network.rows import RowNetwork
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.training.framework import Tensor, keras, tf
from regalloc_ml.training.inputs import RowsWithTables, fit_inputs
from regalloc_ml.training.keras_models import KerasBody

# Finite, so that its product with a probability of zero is zero.
_MASKED: Final = -1e9


def new_model(
    decision: str,
    signature: tuple[TensorSpec, ...],
    records: Records,
    hidden: Sequence[int],
    random: np.random.Generator,
) -> DenseNetwork:
    """Inputs fitted to the records, and He's initial weights."""
    inputs = fit_inputs(find_kind(decision), signature, records)
    layers = tuple(
        Layer(
            random.normal(0, (2 / rows) ** 0.5, (rows, width)).astype(np.float32).tobytes(), bytes(4 * width)
        )
        for rows, width in itertools.pairwise([len(inputs), *hidden, 1])
    )
    return DenseNetwork(decision, signature, inputs, layers)


def widened(model: RowNetwork, signature: tuple[TensorSpec, ...], records: Records) -> RowNetwork:
    """The model with inputs for the features that it has not met. Their weights start at zero."""
    if not isinstance(model, DenseNetwork):
        raise RegallocError(f"the Keras model for {model.decision} was made for other features or columns")
    model.bind(signature)
    known = {spec.name for spec in model.signature}
    added = fit_inputs(
        find_kind(model.decision), [spec for spec in signature if spec.name not in known], records
    )
    first, *rest = model.layers
    first = Layer(first.kernel + bytes(len(first.bias) * len(added)), first.bias)
    return replace(model, signature=signature, inputs=model.inputs + added, layers=(first, *rest))


def adam(variables: Sequence[Any], weight_decay: float) -> Any:
    """Built at once, so that a checkpoint can be restored into it."""
    optimizer = keras.optimizers.Adam(weight_decay=weight_decay or None, epsilon=1e-12)
    optimizer.build(variables)
    return optimizer


class Network:
    """Reads preprocessed rows: the preprocessing is fitted, not trained."""

    def __init__(self, model: RowNetwork, weight_decay: float = 0.0) -> None:
        self.model = model
        self._body = KerasBody(model) if isinstance(model, KerasNetwork) else _DenseBody(model)
        self.variables = self._body.variables
        self.adam = adam(self.variables, weight_decay)

    def outputs(self, rows: Tensor, mask: Tensor = None) -> Tensor:
        """For each row of `Choices`. A number needs no mask."""
        if mask is None:
            mask = tf.ones(tf.shape(rows.rows if self.model.tables else rows)[:1], tf.bool)
        return self._body.outputs(rows, mask)

    def rows_spec(self) -> Any:
        """What TensorFlow is to expect as the `rows` of `Choices`."""
        rows, offsets = (
            tf.TensorSpec((None, len(self.model.inputs)), tf.float32),
            tf.TensorSpec((None,), tf.int64),
        )
        tables = [
            Ragged(tf.TensorSpec((None, spec.shape[1]), tf.float32), offsets) for spec in self.model.tables
        ]
        return RowsWithTables(rows, tuple(tables)) if tables else rows

    def log_probabilities(self, rows: Tensor, mask: Tensor, among: Tensor = True) -> Tensor:
        """For each decision and column of `Choices`, of which `among` may leave out more."""
        outputs = self.outputs(rows, mask if self.model.is_choice else None)
        logits = tf.scatter_nd(tf.where(mask), outputs, tf.shape(mask, tf.int64))
        return tf.nn.log_softmax(tf.where(mask & among, logits, _MASKED))

    def descent(self, loss: Callable[..., dict[str, Tensor]]) -> Callable[..., dict[str, Tensor]]:
        """A function that takes one step down `loss(*batch)["loss"]`, and returns all of its metrics."""

        def step(*batch: Tensor) -> dict[str, Tensor]:
            with tf.GradientTape() as tape:
                metrics = loss(*batch)
            self.adam.apply(tape.gradient(metrics["loss"], self.variables), self.variables)
            return metrics

        traced: Callable[..., dict[str, Tensor]] = tf.function(step, reduce_retracing=True)
        return traced

    def freeze(self) -> RowNetwork:
        weights = np.concatenate([variable.numpy().ravel() for variable in self.variables], dtype=np.float32)
        if not np.isfinite(weights).all():
            raise RegallocError(f"the {self.model.decision} network has diverged; lower the learning rate")
        return self.model.with_weights(weights.tobytes())


class _DenseBody:
    def __init__(self, model: RowNetwork) -> None:
        assert isinstance(model, DenseNetwork)
        self.variables = [keras.Variable(array) for layer in model.layers for array in layer_arrays(layer)]

    def outputs(self, rows: Tensor, mask: Tensor) -> Tensor:
        layers = list(zip(self.variables[::2], self.variables[1::2], strict=True))
        return forward(
            rows, layers, lambda x, kernel, bias: tf.nn.bias_add(tf.matmul(x, kernel), bias), tf.nn.relu
        )


def entropy(log_probabilities: Tensor) -> Tensor:
    return -tf.reduce_sum(tf.exp(log_probabilities) * log_probabilities, axis=1)
