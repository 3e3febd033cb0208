"""The example of a model factory that reads tables: messages pass along the interference graph."""

from typing import Any, Final

from regalloc_ml.decisions.extra_features import table_fields

# The fields that measure something. The others number rows, registers or opcodes.
_MEASURES: Final = {
    "live_ranges": ("weight", "is_spillable", "stage", "is_at_hint", "is_piece", "segments", "start", "end"),
    "range_uses": ("position", "reads", "writes", "is_copy", "is_call", "frequency", "is_contested"),
}


def graph_network(inputs: dict[str, Any], width: int = 16, steps: int = 1) -> Any:
    """A Keras model in which each range sums up its uses and hears its neighbours, and each column its ranges.

    It needs the tables `live_ranges`, `range_uses`, `interference_edges` and `column_ranges`.

    Args:
        inputs: What `Networks` gives a factory.
        width: How many numbers describe a use or a range.
        steps: How often messages pass along the edges.
    """
    # Late, so that gin can register this without TensorFlow's seconds.
    from regalloc_ml.training.framework import keras
    from regalloc_ml.training.links import Link

    ops = keras.ops

    def layer(*parts: Any, size: int = width) -> Any:
        return keras.layers.Dense(size, activation="relu")(ops.concatenate(parts, axis=-1))

    def measures(table: str) -> Any:
        """Frequencies and distances span many powers of ten, and roots act as a logarithm."""
        values = ops.take(inputs[table], list(map(table_fields(table).index, _MEASURES[table])), axis=1)
        return ops.sign(values) * ops.log(1 + ops.sqrt(ops.abs(values)))

    owner = Link(inputs, "range_uses", "range", "live_ranges")
    ends = [Link(inputs, "interference_edges", end, "live_ranges") for end in ("first", "second")]
    member, column = (
        Link(inputs, "column_ranges", "range", "live_ranges"),
        Link(inputs, "column_ranges", "column"),
    )

    ranges = layer(measures("live_ranges"), ops.log(1 + owner.sum(layer(measures("range_uses")))))
    for _ in range(steps):
        heard = ends[0].sum(ends[1].gather(ranges)) + ends[1].sum(ends[0].gather(ranges))
        ranges = layer(ranges, ops.log(1 + heard))

    members = member.gather(ranges)
    # What all candidates share is also all that the graph tells the columns of a kind other than eviction.
    shared = keras.layers.Dense(width)(Link(inputs, "column_ranges").mean(members))
    hidden = layer(inputs["rows"], column.sum(members) + ops.expand_dims(shared, 1), size=4 * width)
    return keras.Model(inputs, keras.layers.Dense(1)(layer(hidden, size=2 * width)))
