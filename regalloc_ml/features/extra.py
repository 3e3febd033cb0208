"""Features that LLVM lacks. `@feature` declares one, and `Settings.features` switches it on.

Each is a float32, or an array of them, that follows LLVM's tensors in the observation, and is not normalized.
One with `fields` is a table, which has any number of rows.
"""

import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from regalloc_ml.features.tensor_spec import FLOAT, VARYING, Feature, TensorSpec, flattened
from regalloc_ml.support.errors import RegallocError

if TYPE_CHECKING:
    from regalloc_ml.features.column import Column

Computation = Callable[["Column"], Any]

# The features that come with the package, as far as their modules have been imported.
SHIPPED: dict[str, "ExtraFeature"] = {}


@dataclass(frozen=True)
class ExtraFeature:
    """A declared feature. `feature` describes its fields."""

    name: str
    meaning: str
    compute: Computation = field(repr=False)
    # None for every kind.
    decisions: tuple[str, ...] | None = None
    shape: tuple[int, ...] = ()
    # Of a table: the names of the numbers in a row that `compute` gives.
    fields: tuple[str, ...] = ()
    # Whether a table is computed for each legal column, and not once for the decision.
    per_column: bool = True

    @property
    def is_table(self) -> bool:
        return bool(self.fields)

    @property
    def table_fields(self) -> tuple[str, ...]:
        """As a policy sees them."""
        return ("column", *self.fields) if self.is_table and self.per_column else self.fields

    def spec(self, has_register_columns: bool, columns: int) -> TensorSpec:
        if self.is_table:
            return TensorSpec(self.name, FLOAT, (VARYING, len(self.table_fields)))
        return Feature(self.name, FLOAT, self.meaning, has_register_columns, self.shape).spec(columns)

    def computation(self) -> tuple[Computation, int, bool]:
        """As `ExtraObserver` takes it."""
        if self.is_table:
            # A shipped table gives its bytes itself.
            compute = self.compute if SHIPPED.get(self.name) is self else self._table_bytes
            return compute, len(self.table_fields), True
        return (self._compute_bytes, math.prod(self.shape), False) if self.shape else (self.compute, 0, False)

    def _table_bytes(self, column: "Column") -> bytes:
        import numpy as np

        if not self.per_column:
            return bytes(self._rows(column).tobytes())
        parts = []
        for each in column.legal_columns():
            rows = self._rows(each)
            numbered = np.empty((len(rows), 1 + len(self.fields)), np.float32)
            numbered[:, 0], numbered[:, 1:] = each.number, rows
            parts.append(numbered.tobytes())
        return b"".join(parts)

    def _rows(self, column: "Column") -> Any:
        import numpy as np

        given, width = self.compute(column), len(self.fields)
        subject = f"the feature {self.name!r} must give a list of rows of {', '.join(self.fields)}"
        try:
            with np.errstate(over="ignore"):
                rows = np.asarray(given, np.float32)
        except (TypeError, ValueError) as error:
            raise RegallocError(f"{subject}: {error}") from None
        # With one field, a row may be a plain number.
        if rows.shape[1:] != (width,) and not (rows.ndim == 1 and (width == 1 or not len(rows))):
            raise RegallocError(f"{subject}, but its value has the shape {rows.shape}")
        return rows.reshape(-1, width)

    def _compute_bytes(self, column: "Column") -> bytes:
        return bytes(flattened(self.name, self.compute(column), self.shape).astype("float32"))

    def is_for(self, decision: str) -> bool:
        return self.decisions is None or decision in self.decisions

    def __reduce__(self) -> tuple[Any, ...]:
        # Compiled functions cannot be pickled, but every worker has the shipped ones.
        if SHIPPED.get(self.name) is self:
            return _load_shipped, (self.compute.__module__, self.name)
        return ExtraFeature, tuple(getattr(self, each.name) for each in fields(self))


def shipped(
    name: str, meaning: str, decisions: tuple[str, ...] | None = None, fields: tuple[str, ...] = ()
) -> Callable[[Computation], ExtraFeature]:
    """Like `feature`, for those that come with the package."""

    def declare(compute: Computation) -> ExtraFeature:
        SHIPPED[name] = ExtraFeature(name, meaning, compute, decisions, (), fields, not fields)
        return SHIPPED[name]

    return declare


def _load_shipped(module: str, name: str) -> ExtraFeature:
    importlib.import_module(module)
    return SHIPPED[name]
