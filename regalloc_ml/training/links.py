"""Move values along the references between tables, in a Keras model."""

from regalloc_ml.decisions.extra_features import table_fields
from regalloc_ml.features.tensor_spec import MASK
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.training.framework import Tensor, keras, tf

# With a table's name, these name a factory's further inputs for it.
OFFSETS = "{}_offsets"
DECISIONS = "{}_decisions"


class Link:
    """Leads from each row of a table to its target: a row of another table, a column, or its decision.

    A row number counts within its own decision. A link finds the row among those of the whole batch.

    Args:
        inputs: What `Networks` gives a factory.
        table: Its name.
        field: The name of the one that holds the target's number. Without one, the target is the decision.
        target: The table whose rows that field numbers. Without one, it numbers columns.
    """

    def __init__(
        self, inputs: dict[str, Tensor], table: str, field: str | None = None, target: str | None = None
    ) -> None:
        for name in filter(None, (table, target)):
            if OFFSETS.format(name) not in inputs:
                raise RegallocError(f"there is no table {name!r}; switch it on in Settings.features")
        fields = table_fields(table)
        if (field or target) and field not in fields:
            raise RegallocError(f"the table {table!r} has the fields {', '.join(fields)}, and not {field!r}")
        self._places = decisions = inputs[DECISIONS.format(table)]
        # It has an entry for each target, or for each decision where the targets are columns.
        self._like = inputs[target or MASK]
        self._columns = inputs[MASK].shape[1] if field and not target else None
        if field:
            ops = keras.ops
            firsts = _take(inputs[OFFSETS.format(target)], decisions) if target else decisions * self._columns
            self._places = firsts + ops.cast(inputs[table][:, fields.index(field)], "int32")

    def gather(self, values: Tensor) -> Tensor:
        """From a vector for each target, that of each row's target."""
        return _take(
            keras.ops.reshape(values, (-1, values.shape[-1])) if self._columns else values, self._places
        )

    def sum(self, values: Tensor) -> Tensor:
        """From a vector for each row, the sum for each target, or zeros. Columns have (batch, columns, width)."""
        each, width = self._columns or 1, values.shape[-1]

        def add_up(parts: list[Tensor]) -> Tensor:
            return tf.math.unsorted_segment_sum(parts[0], parts[1], tf.shape(parts[2])[0] * each)

        sums = keras.layers.Lambda(add_up, (width,))([values, self._places, self._like])
        return keras.ops.reshape(sums, (-1, each, width)) if self._columns else sums

    def mean(self, values: Tensor) -> Tensor:
        """Likewise, the mean."""
        return self.sum(values) / keras.ops.maximum(self.sum(keras.ops.ones_like(values[:, :1])), 1.0)


def _take(values: Tensor, places: Tensor) -> Tensor:
    take = keras.layers.Lambda(lambda parts: tf.gather(*parts), values.shape[1:], dtype=values.dtype)
    return take([values, places])
