"""Build a user's Keras model on a network's inputs, and freeze it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.features.records import Records, as_bytes
from regalloc_ml.features.tensor_spec import MASK, TensorSpec, fixed_tensors
from regalloc_ml.policy.network.keras_network import ROWS, TABLE, WEIGHTS, Factory, KerasNetwork
from regalloc_ml.policy.network.layers import NetworkInput, elements
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.training.export.conversion import function_to_tflite
from regalloc_ml.training.framework import Tensor, keras, tf
from regalloc_ml.training.inputs import fit_inputs, preprocess
from regalloc_ml.training.links import DECISIONS, OFFSETS

# A table's rows, its offsets, and each row's decision.
BatchedTable = tuple[Tensor, Tensor, Tensor]


class KerasBody:
    """What the factory makes, with the network's weights if it has any."""

    def __init__(self, network: KerasNetwork) -> None:
        self._network, self.columns = network, network.bind(network.signature).columns
        self._shaped = {
            spec.name: spec.inner_shape for spec in fixed_tensors(network.signature) if spec.inner_shape
        }
        # The elements of the features with shapes are the last inputs.
        self._plain = len(network.inputs) - sum(map(math.prod, self._shaped.values()))
        self._model = self._build()
        self.variables = self._model.trainable_variables
        if not self.variables:
            raise self._error("has no trainable weight")
        if network.weights:
            if len(network.weights) != 4 * sum(math.prod(each.shape) for each in self.variables):
                raise self._error("has other weights than the policy that training goes on from")
            weights = self.split(np.frombuffer(network.weights, np.float32))
            for variable, values in zip(self.variables, weights, strict=True):
                variable.assign(values)

    def _build(self) -> Any:
        network, columns = self._network, self.columns
        if network.factory is None:
            raise RegallocError(
                f"the {network.decision} network is a Keras model; give its factory in Networks"
            )
        shapes = {ROWS: (self._plain,), **self._shaped}
        inputs = {name: keras.Input((columns, *shape), name=name) for name, shape in shapes.items()}
        inputs[MASK] = keras.Input((columns,), dtype="bool", name=MASK)
        for spec in network.tables:
            for name, (shape, kind) in zip(
                _input_names(spec), [(spec.shape[1:], "float32"), ((), "int32"), ((), "int32")], strict=True
            ):
                if name in inputs:
                    raise self._error(f"would have two inputs named {name!r}; rename a feature")
                inputs[name] = keras.Input(shape, dtype=kind, name=name)
        keras.utils.set_random_seed(network.seed)
        try:
            made = network.factory(dict(inputs))
            if isinstance(made, keras.Model):
                # It need not take every input.
                taken = getattr(made, "input", inputs)
                made = made(taken)
            model = keras.Model(inputs, made)
        except Exception as error:  # The user's code may raise anything.
            raise self._error(f"cannot be built: {type(error).__name__}: {error}") from error
        if model.output_shape not in ((None, columns), (None, columns, 1)):
            raise self._error(f"must give the shape (None, {columns}), and not {model.output_shape}")
        return model

    def _error(self, cause: str) -> RegallocError:
        return RegallocError(f"the Keras model for {self._network.decision} {cause}")

    def split(self, weights: Tensor) -> list[Tensor]:
        parts = tf.split(weights, [math.prod(each.shape) for each in self.variables])
        return [tf.reshape(part, each.shape) for part, each in zip(parts, self.variables, strict=True)]

    def outputs(self, rows: Tensor, mask: Tensor) -> Tensor:
        """One for each of the rows of `Choices`."""
        mask = tf.reshape(mask, (-1, self.columns))
        places, tables = tf.where(mask), []
        rows, flat_tables = rows if self._network.tables else (rows, ())
        for values, offsets in flat_tables:
            values, offsets = tf.convert_to_tensor(values), tf.cast(offsets, tf.int32)
            tables.append((values, offsets, tf.ragged.row_splits_to_segment_ids(offsets, out_type=tf.int32)))
        shape = tf.concat([tf.shape(mask, tf.int64), [len(self._network.inputs)]], 0)
        return tf.gather_nd(self.call(tf.scatter_nd(places, rows, shape), mask, tables), places)

    def call(
        self,
        padded: Tensor,
        mask: Tensor,
        tables: Sequence[BatchedTable],
        weights: Sequence[Tensor] | None = None,
    ) -> Tensor:
        """For each decision and column. Never in Keras's training mode: the workers must run the same function."""
        padded = tf.reshape(padded, (-1, self.columns, len(self._network.inputs)))
        plain, *others = tf.split(padded, [self._plain, *map(math.prod, self._shaped.values())], axis=2)
        inputs = {ROWS: plain, MASK: mask} | {
            name: tf.reshape(part, (-1, self.columns, *shape))
            for (name, shape), part in zip(self._shaped.items(), others, strict=True)
        }
        for spec, table in zip(self._network.tables, tables, strict=True):
            inputs.update(zip(_input_names(spec), table, strict=True))
        if weights is None:
            result = self._model(inputs, training=False)
        else:
            fixed = [tf.constant(each) for each in self._fixed]
            result, _ = self._model.stateless_call(weights, fixed, inputs, training=False)
        return tf.reshape(result, (-1, self.columns))

    def frozen(self) -> KerasNetwork:
        """With its graph and its present weights."""
        self._fixed = [each.numpy() for each in self._model.non_trainable_variables]
        weights = np.concatenate([each.numpy().ravel() for each in self.variables]).astype(np.float32)

        def function(rows: Tensor, mask: Tensor, flat: Tensor, *tables: Tensor) -> dict[str, Tensor]:
            return {"outputs": self.call(rows, mask, list(map(_alone, tables)), self.split(flat))}

        specs = (
            tf.TensorSpec((1, self.columns, len(self._network.inputs)), tf.float32, ROWS),
            tf.TensorSpec((1, self.columns), tf.bool, MASK),
            tf.TensorSpec(weights.shape, tf.float32, WEIGHTS),
            *(
                tf.TensorSpec((None, spec.shape[1]), tf.float32, TABLE.format(number))
                for number, spec in enumerate(self._network.tables)
            ),
        )
        try:
            graph = function_to_tflite(function, specs)
        except Exception as error:  # TensorFlow has many kinds.
            raise self._error(
                f"cannot be converted to TFLite: {' '.join(str(error).split()):.500}"
            ) from error
        return replace(self._network, graph=graph, trained=weights.tobytes())

    def check(self, network: KerasNetwork, records: Records) -> None:
        """What is trained must be what runs."""
        runner, choices = network.runner(network.signature), preprocess(network, records)
        expected = self.outputs(*choices).numpy()
        if not network.is_choice:
            scale, offset, low, high = network.ending
            expected = np.clip(expected * scale + offset, low, high)
        frozen = np.array([runner.outputs(as_bytes(one)) for one in records[:, None]])[choices.mask]
        if not np.allclose(frozen, expected, 1e-3, 1e-3 * abs(network.scale)):
            raise self._error("does not compute what its frozen graph does; has the factory changed?")


def _input_names(table: TensorSpec) -> tuple[str, str, str]:
    return table.name, OFFSETS.format(table.name), DECISIONS.format(table.name)


def _alone(rows: Tensor) -> BatchedTable:
    """A batch of one decision."""
    count = tf.shape(rows)[0]
    return rows, tf.stack([0, count]), tf.zeros([count], tf.int32)


def new_keras_network(
    decision: str, signature: tuple[TensorSpec, ...], records: Records, factory: Factory, seed: int
) -> KerasNetwork:
    """A feature with a shape is not standardized, and nor is a table, since they may hold tokens."""
    inputs = fit_inputs(find_kind(decision), [spec for spec in signature if not spec.inner_shape], records)
    shaped = tuple(
        NetworkInput(name, nan=1.0)
        for spec in fixed_tensors(signature)
        if spec.inner_shape
        for name in elements(spec)
    )
    return KerasBody(KerasNetwork(decision, signature, inputs + shaped, b"", b"", seed, (), factory)).frozen()
