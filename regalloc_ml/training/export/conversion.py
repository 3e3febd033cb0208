"""Convert a SavedModel to TFLite. As a program, it takes the folder and prints the result."""

import sys
from pathlib import Path
from typing import Final

import numpy as np

from regalloc_ml.network.graphs import SIGNATURE, LiteGraph
from regalloc_ml.support.errors import RegallocError

_TRIALS: Final = 16


def to_tflite(folder: Path, signature: str = SIGNATURE) -> bytes:
    from regalloc_ml.training.framework import quiet, tf

    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder), signature_keys=[signature])
    # Otherwise Keras's variables stay variables, which nothing sets.
    converter.experimental_enable_resource_variables = False
    with quiet():
        return bytes(converter.convert())


def _checked(folder: Path) -> bytes:
    """Only if it answers as the original does. Rounding may tip an answer now and then."""
    from regalloc_ml.training.framework import tf

    signatures = tf.saved_model.load(str(folder)).signatures
    key = next((key for key in (SIGNATURE, "serving_default") if key in signatures), None)
    if key is None:
        raise RegallocError(f"it has no signature {SIGNATURE!r}, but {list(signatures)}")
    content = to_tflite(folder, key)
    graph, random, agreements = LiteGraph(content), np.random.default_rng(0), []
    for _ in range(_TRIALS):
        values = {
            name: (2 * random.random([extent or 1 for extent in port.shape])).astype(port.type)
            for name, port in graph.inputs.items()
        }
        expected = signatures[key](**{name: tf.constant(value) for name, value in values.items()})
        agreements.append(
            all(
                np.allclose(graph.run(values, name), each, 1e-3, 1e-4, True)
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
