"""A frozen model as a Keras network, and back."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.features.tensor_spec import TensorSpec
from regalloc_ml.network.binding import bind
from regalloc_ml.network.model import Layer, Model
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.training.framework import keras, tf
from regalloc_ml.training.inputs import Floats, Records, fit_inputs

Tensor = Any
Arrays = dict[str, NDArray[Any]]

# Finite, so that its product with a probability of zero is zero.
_MASKED: Final = -1e9


def new_model(
    decision: str,
    signature: tuple[TensorSpec, ...],
    records: Records,
    hidden: Sequence[int],
    random: np.random.Generator,
) -> Model:
    """Inputs fitted to the records, and He's initial weights."""
    inputs = fit_inputs(decision, signature, records)
    layers = tuple(
        Layer(
            random.normal(0, (2 / rows) ** 0.5, (rows, width)).astype(np.float32).tobytes(), bytes(4 * width)
        )
        for rows, width in itertools.pairwise([len(inputs), *hidden, 1])
    )
    return Model(decision, signature, inputs, layers)


def widened(model: Model, signature: tuple[TensorSpec, ...], records: Records) -> Model:
    """The model with inputs for the features that it has not met. Their weights start at zero."""
    bind(model, signature)
    known = {spec.name for spec in model.signature}
    added = fit_inputs(model.decision, [spec for spec in signature if spec.name not in known], records)
    first, *rest = model.layers
    first = Layer(first.kernel + bytes(len(first.bias) * len(added)), first.bias)
    return model._replace(signature=signature, inputs=model.inputs + added, layers=(first, *rest))


def layer_arrays(layer: Layer) -> tuple[Floats, Floats]:
    return np.frombuffer(layer.kernel, np.float32).reshape(-1, layer.width), np.frombuffer(
        layer.bias, np.float32
    )


class StateError(Exception):
    """A checkpoint's arrays are not those of the method."""


def saved_array(state: Arrays, name: str, like: NDArray[Any], any_length: bool = False) -> NDArray[Any]:
    """An array of a checkpoint, which must have the type and shape of `like`."""
    array, like, first = state.get(name), np.asarray(like), int(any_length)
    if array is None or (array.dtype, array.shape[first:]) != (like.dtype, like.shape[first:]):
        raise StateError(f"its array {name} is missing, or of another type or shape")
    return array


class Adam:
    """Keras's optimizer, with a state that a checkpoint can hold."""

    def __init__(self, variables: Sequence[Any], weight_decay: float = 0.0) -> None:
        self.variables = list(variables)
        self.optimizer = keras.optimizers.Adam(weight_decay=weight_decay or None, epsilon=1e-12)
        self.optimizer.build(self.variables)

    def apply(self, gradients: Sequence[Tensor]) -> None:
        self.optimizer.apply(gradients, self.variables)

    def set_rate(self, rate: float) -> None:
        self.optimizer.learning_rate = rate

    def state(self, prefix: str) -> Arrays:
        return {f"{prefix}.{index}": item.numpy() for index, item in enumerate(self.optimizer.variables)}

    def restore(self, prefix: str, state: Arrays) -> None:
        for index, item in enumerate(self.optimizer.variables):
            item.assign(saved_array(state, f"{prefix}.{index}", item.numpy()))


class Network:
    """Reads preprocessed rows: the preprocessing is fitted, not trained."""

    def __init__(self, model: Model, weight_decay: float = 0.0) -> None:
        self.model = model
        *hidden, _ = model.layers
        self.layers = keras.Sequential(
            [
                keras.Input((len(model.inputs),)),
                *(keras.layers.Dense(layer.width, "relu") for layer in hidden),
                keras.layers.Dense(1),
            ]
        )
        self.layers.set_weights([array for layer in model.layers for array in layer_arrays(layer)])
        self.adam = Adam(self.layers.trainable_variables, weight_decay)

    def outputs(self, rows: Tensor) -> Tensor:
        return self.layers(tf.cast(rows, tf.float32))[:, 0]

    def log_probabilities(self, rows: Tensor, mask: Tensor) -> Tensor:
        """For each decision and column of `Choices`."""
        logits = tf.scatter_nd(tf.where(mask), self.outputs(rows), tf.shape(mask, tf.int64))
        return tf.nn.log_softmax(tf.where(mask, logits, _MASKED))

    def descent(self, loss: Callable[..., dict[str, Tensor]]) -> Callable[..., dict[str, Tensor]]:
        """A function that takes one step down `loss(*batch)["loss"]`, and returns all of its metrics."""

        def step(*batch: Tensor) -> dict[str, Tensor]:
            with tf.GradientTape() as tape:
                metrics = loss(*batch)
            self.adam.apply(tape.gradient(metrics["loss"], self.adam.variables))
            return metrics

        traced: Callable[..., dict[str, Tensor]] = tf.function(step, reduce_retracing=True)
        return traced

    def freeze(self) -> Model:
        weights = self.layers.get_weights()
        if not all(np.isfinite(array).all() for array in weights):
            raise RegallocError(f"the {self.model.decision} network has diverged; lower the learning rate")
        pairs = zip(weights[::2], weights[1::2], strict=True)
        return self.model._replace(
            layers=tuple(Layer(kernel.tobytes(), bias.tobytes()) for kernel, bias in pairs)
        )


def entropy(log_probabilities: Tensor) -> Tensor:
    return -tf.reduce_sum(tf.exp(log_probabilities) * log_probabilities, axis=1)
