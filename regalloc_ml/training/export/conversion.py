"""Convert a SavedModel to TFLite. As a program, it takes the folder and prints the result."""

import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Final

import numpy as np

from regalloc_ml.policy.foreign import logging_names
from regalloc_ml.policy.network.graphs import SIGNATURE, LiteGraph
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.training.framework import quiet, tf, without_variables

_TRIALS: Final = 16


def to_tflite(folder: Path) -> bytes:
    """The graph must hold constants only. With Keras's variables, it converts without an error and answers wrongly."""
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder), signature_keys=[SIGNATURE])
    with quiet():
        return bytes(converter.convert())


def function_to_tflite(function: Callable[..., dict[str, Any]], specs: Iterable[Any]) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(
            tf.Module(), folder, {SIGNATURE: tf.function(function).get_concrete_function(*specs)}
        )
        return to_tflite(Path(folder))


def _checked(folder: Path) -> bytes:
    """Only if it answers as the original does. Rounding may tip an answer now and then."""
    loaded = tf.saved_model.load(str(folder))
    key = next((key for key in (SIGNATURE, "serving_default") if key in loaded.signatures), None)
    if key is None:
        raise RegallocError(f"it has no signature {SIGNATURE!r}, but {list(loaded.signatures)}")
    original = loaded.signatures[key]
    specs, frozen = original.structured_input_signature[1], without_variables(original)
    # A port is an output's place among the sorted keys. The conversion keeps names, but not ports.
    by_port = {int(name.rpartition(":")[2]): logged for name, logged in logging_names(folder).items()}
    names = {key: by_port.get(port, key) for port, key in enumerate(sorted(original.structured_outputs))}

    def renamed(*inputs: Any) -> dict[str, Any]:
        return dict(zip(names.values(), frozen(**dict(zip(specs, inputs, strict=True))), strict=True))

    content = function_to_tflite(
        renamed, (tf.TensorSpec(each.shape, each.dtype, name) for name, each in specs.items())
    )
    graph, random, agreements = LiteGraph(content), np.random.default_rng(0), []
    for _ in range(_TRIALS):
        values = {
            name: (2 * random.random([extent or 1 for extent in port.shape])).astype(port.type)
            for name, port in graph.inputs.items()
        }
        expected = original(**{name: tf.constant(value) for name, value in values.items()})
        agreements.append(
            all(
                np.allclose(graph.run(values, names[name]), each, 1e-3, 1e-4, True)
                for name, each in expected.items()
            )
        )
    if sum(agreements) < _TRIALS - 2:
        raise RegallocError("as TFLite it gives other answers; if it draws them, save its greedy policy")
    return content


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(_checked(Path(sys.argv[1])))
    except Exception as error:  # TensorFlow has many kinds.
        sys.exit(f"cannot convert the SavedModel: {' '.join(str(error).split()):.500}")
