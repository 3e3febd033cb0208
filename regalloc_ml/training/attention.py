"""The example of a model factory: attention across the candidates."""

from typing import Any


def attention(inputs: dict[str, Any], width: int = 32, heads: int = 2, blocks: int = 1) -> Any:
    """A Keras model in which each legal column looks at the others before it gets its output.

    Args:
        inputs: What `Networks` gives a factory.
        width: How many numbers describe a column.
        heads: Of each attention layer.
        blocks: How many attention layers there are.
    """
    # Late, so that gin can register this without TensorFlow's seconds.
    from regalloc_ml.training.framework import keras

    layers = keras.layers
    values = layers.Dense(width, activation="relu")(inputs["rows"])
    legal = keras.ops.expand_dims(inputs["mask"], 1)
    for _ in range(blocks):
        attend = layers.MultiHeadAttention(heads, max(width // heads, 1))
        values = values + attend(values, values, attention_mask=legal)
        values = values + layers.Dense(width, activation="relu")(values)
    return keras.Model(inputs, layers.Dense(1)(values))
