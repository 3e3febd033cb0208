"""A model as a SavedModel for LLVM's release mode, and as TFLite for its development mode."""

import json
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Final

import numpy as np

from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.features.records import Records
from regalloc_ml.features.spec_json import spec_to_json
from regalloc_ml.features.tensor_spec import MASK
from regalloc_ml.policy.foreign import OUTPUT_SPEC, TFLITE_FILE
from regalloc_ml.policy.network.arrays import RowReader, forward, layer_arrays, preprocessing
from regalloc_ml.policy.network.dense import DenseNetwork
from regalloc_ml.policy.network.graphs import SIGNATURE
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.extras import require
from regalloc_ml.training.export.conversion import to_tflite
from regalloc_ml.training.framework import Tensor, quiet, tf

# NumPy's functions, in operators that both TFLite and XLA have.
_TENSORS: Final = SimpleNamespace(
    **{name: getattr(tf, name) for name in ("abs", "maximum", "minimum", "sqrt", "where")},
    isnan=tf.math.is_nan,
    copysign=lambda sizes, signs: tf.where(signs < 0, -sizes, sizes),
)


def write_saved_model(model: DenseNetwork, folder: Path) -> None:
    specs = {spec.name: tf.TensorSpec(spec.shape, spec.numpy_type, spec.name) for spec in model.signature}
    action = tf.function(
        lambda tensors: {find_kind(model.decision).answers.spec.name: _answer(model, tensors)},
        autograph=False,
    )
    tf.saved_model.save(tf.Module(), str(folder), signatures={SIGNATURE: action.get_concrete_function(specs)})


def write_tflite(model: DenseNetwork, folder: Path) -> None:
    """Convert the SavedModel in the folder."""
    (folder / TFLITE_FILE).write_bytes(to_tflite(folder))
    # LLVM silently takes output 0 for a name that it cannot find, so the name comes from the file itself.
    (output,) = _interpreter(folder).get_output_details()
    name, _, port = output["name"].rpartition(":")
    answer = find_kind(model.decision).answers.spec
    entry = {
        "logging_name": answer.name,
        "tensor_spec": spec_to_json(answer._replace(name=name, port=int(port))),
    }
    (folder / OUTPUT_SPEC).write_text(json.dumps([entry], indent=1) + "\n")


def run_saved_model(model: DenseNetwork, folder: Path, records: Records) -> list[float]:
    action = tf.saved_model.load(str(folder), tags=["serve"]).signatures[SIGNATURE]
    answer = find_kind(model.decision).answers.spec.name
    return [
        action(**{spec.name: tf.constant(record[spec.name]) for spec in model.signature})[answer]
        .numpy()
        .item()
        for record in records
    ]


def run_tflite(model: DenseNetwork, folder: Path, records: Records) -> list[float]:
    """Finds the tensors by the names that LLVM looks for."""
    interpreter = _interpreter(folder)
    features = {f"{SIGNATURE}_{spec.name}:0": spec.name for spec in model.signature}
    inputs = {detail["name"]: detail["index"] for detail in interpreter.get_input_details()}
    outputs = {detail["name"]: detail["index"] for detail in interpreter.get_output_details()}
    output = "{name}:{port}".format(**json.loads((folder / OUTPUT_SPEC).read_bytes())[0]["tensor_spec"])
    if strangers := sorted(inputs.keys() - features.keys()) + sorted({output} - outputs.keys()):
        raise RegallocError(f"{TFLITE_FILE}: LLVM would not find the tensor {strangers[0]}")
    answers = []
    for record in records:
        for name, index in inputs.items():
            interpreter.set_tensor(index, np.ascontiguousarray(record[features[name]]))
        interpreter.invoke()
        answers.append(interpreter.get_tensor(outputs[output]).item())
    return answers


def _interpreter(folder: Path) -> Any:
    require("ai_edge_litert", "train", "checking an export")
    from ai_edge_litert.interpreter import Interpreter

    with quiet():
        interpreter = Interpreter(model_path=str(folder / TFLITE_FILE), num_threads=1)
        interpreter.allocate_tensors()
    return interpreter


def _answer(model: DenseNetwork, tensors: Mapping[str, Tensor]) -> Tensor:
    columns = model.bind(model.signature).columns

    reader = RowReader(model.inputs, model.signature, columns)
    parts = [tf.cast(tf.reshape(tensors[spec.name], [-1]), tf.float32) for spec in reader.tensors]
    table = tf.concat([reader.constants, *parts], 0)
    # TensorFlow aligns constants to four bytes, and LiteRT would warn of wider ones in every compile.
    places, subtracted = (np.asarray(each, np.int32) for each in (reader.places, reader.subtracted))
    rows = tf.gather(table, places) - tf.gather(table, subtracted)
    layers = list(map(layer_arrays, model.layers))
    outputs = forward(preprocessing(_TENSORS, model.inputs)(rows), layers, _affine, tf.nn.relu)
    if not model.is_choice:
        scale, offset, low, high = model.ending
        return tf.clip_by_value(outputs * scale + offset, low, high)
    # `argmax` does not promise the lowest of equal columns.
    is_legal = tf.cast(tf.reshape(tensors[MASK], [columns]), tf.float32) != 0
    is_best = is_legal & (outputs >= tf.reduce_max(tf.where(is_legal, outputs, -np.inf)))
    return tf.cast(tf.reduce_min(tf.where(is_best, tf.range(columns), columns - 1), keepdims=True), tf.int64)


def _affine(rows: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    if len(bias) > 1:
        return tf.matmul(rows, kernel) + bias
    # A product of a matrix and a vector may round equal rows differently, which would break ties.
    return tf.reduce_sum(rows * kernel[:, 0], axis=1, keepdims=True) + bias
