"""Fit a network's inputs to observations, and turn observations into the rows that the network reads."""

from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.decisions.answers import Choice
from regalloc_ml.decisions.kind import DecisionKind
from regalloc_ml.features.observation import made_finite
from regalloc_ml.features.records import Ragged, Records, offsets_of
from regalloc_ml.features.tensor_spec import FLOAT, MASK, TensorSpec, fixed_tensors
from regalloc_ml.policy.network.arrays import Flags, Floats, RowReader, legal_mask, preprocessing
from regalloc_ml.policy.network.layers import (
    CANDIDATE,
    COLUMN,
    DIFFERENCE,
    IS_CANDIDATE,
    OWN,
    NetworkInput,
    elements,
)
from regalloc_ml.policy.network.model import FLOAT32_MAX
from regalloc_ml.policy.network.rows import RowNetwork

# An integer with no more values than this is a category, such as a stage.
_CATEGORIES: Final = 8
# However rare a value is, it stays within this many units of the others.
_WIDEST_SPREAD: Final = 6.0
_NARROWEST_DEVIATION: Final = 1e-6
# So many decisions stay in the processor's cache.
_CHUNK: Final = 128


class RowsWithTables(NamedTuple):
    """Takes the place of `Choices.rows` for a network that reads tables, so that a loss passes both on as one."""

    rows: Floats
    tables: tuple[Ragged, ...]


class Choices(NamedTuple):
    """Decisions as a network sees them: one of `rows` for each true entry of `mask`, in the same order.

    Few columns are legal, so this is several times smaller than a row for every column.
    """

    rows: Floats | RowsWithTables
    mask: Flags

    @classmethod
    def of(cls, rows: Floats, tables: Sequence[Ragged], mask: Flags) -> "Choices":
        return cls(RowsWithTables(rows, tuple(tables)) if tables else rows, mask)

    @classmethod
    def empty(cls, model: RowNetwork, columns: int) -> "Choices":
        tables = [Ragged.of([], spec.shape[1]) for spec in model.tables]
        return cls.of(np.zeros((0, len(model.inputs)), np.float32), tables, np.zeros((0, columns), bool))

    @property
    def _parts(self) -> RowsWithTables:
        return self.rows if isinstance(self.rows, RowsWithTables) else RowsWithTables(self.rows, ())

    def take(self, decisions: NDArray[np.intp], starts: NDArray[np.intp]) -> "Choices":
        """These decisions, given the result of `starts`."""
        rows, tables = self._parts
        # Where numbers are compared as the columns of one choice, each is an observation with tables of its own.
        each = (len(tables[0].offsets) - 1) // len(self.mask) if tables else 1
        observations = (decisions[:, None] * each + np.arange(each)).ravel()
        taken = [table.take(observations) for table in tables]
        return Choices.of(Ragged(rows, starts).take(decisions).values, taken, self.mask[decisions])

    def starts(self) -> NDArray[np.intp]:
        """The first row of each decision, and then the number of rows."""
        return offsets_of(self.mask.sum(axis=1))

    def after(self, first: int) -> "Choices":
        """Without the decisions before `first`."""
        (rows, tables), first = self._parts, min(first, len(self.mask))
        kept = [table.after(first) for table in tables]
        return Choices.of(rows[int(self.mask[:first].sum()) :], kept, self.mask[first:])

    def followed_by(self, other: "Choices") -> "Choices":
        own, new = self._parts, other._parts
        tables = list(map(Ragged.followed_by, own.tables, new.tables))
        return Choices.of(
            np.concatenate([own.rows, new.rows]), tables, np.concatenate([self.mask, other.mask])
        )

    def arrays(self) -> dict[str, NDArray[Any]]:
        """For a checkpoint."""
        rows, tables = self._parts
        arrays: dict[str, NDArray[Any]] = {"rows": rows, "mask": self.mask}
        for number, table in enumerate(tables):
            arrays |= {f"values.{number}": table.values, f"offsets.{number}": table.offsets}
        return arrays

    def with_arrays(self, arrays: Mapping[str, NDArray[Any]]) -> "Choices | None":
        """The inverse of `arrays`, for the same network; None if their lengths do not agree."""
        rows, mask = arrays["rows"], arrays["mask"]
        numbers = range(len(self._parts.tables))
        tables = [Ragged(arrays[f"values.{number}"], arrays[f"offsets.{number}"]) for number in numbers]
        agree = len(rows) == mask.sum() and all(
            len(offsets) == len(mask) + 1 and offsets[-1] == len(values) for values, offsets in tables
        )
        return Choices.of(rows, tables, mask) if agree else None


def preprocess(model: RowNetwork, records: Records, mask: Flags | None = None) -> Choices:
    """The same float32 steps as a runner takes, for the columns in `mask`: by default the legal ones."""
    mask = legal_mask(records, model.is_choice) if mask is None else mask
    reader, steps = RowReader(model.inputs, model.signature, mask.shape[1]), preprocessing(np, model.inputs)
    chunks = (slice(start, start + _CHUNK) for start in range(0, len(records) or 1, _CHUNK))
    rows = np.concatenate([steps(reader.rows(records[each], mask[each])) for each in chunks])
    tables = []
    for spec in model.tables:
        values, offsets = Ragged.of(records[spec.name], spec.shape[1])
        tables.append(Ragged(made_finite(spec.name, values), offsets))
    return Choices.of(rows, tables, mask)


def fit_inputs(
    kind: DecisionKind, features: Sequence[TensorSpec], records: Records
) -> tuple[NetworkInput, ...]:
    """Inputs for these features, clipped to the finite values in the records and standardized. A table has none."""
    is_choice = isinstance(kind.answers, Choice)
    mask = legal_mask(records, is_choice)

    def raw(item: NetworkInput) -> Floats:
        return RowReader([item], features, mask.shape[1]).rows(records, mask)[:, 0]

    inputs = []
    for spec in fixed_tensors(features):
        if spec.inner_shape:
            wanted = list(map(NetworkInput, elements(spec)))
        elif spec.name != MASK or not is_choice:
            wanted = _views(spec, raw(NetworkInput(spec.name)), kind.has_register_columns)
        # In place of the mask, which is 1 in every row, a network learns which row is which.
        elif kind.has_register_columns:
            wanted = [NetworkInput(IS_CANDIDATE)]
        else:
            wanted = _views(TensorSpec(COLUMN, spec.type, (1,)), raw(NetworkInput(COLUMN)), False)
        fitted = [_fit(item, raw(item)) for item in wanted]
        inputs += [item for item in fitted if item.low < item.high] or fitted[:1]
    return tuple(inputs)


def _views(spec: TensorSpec, own: Floats, has_candidate: bool) -> list[NetworkInput]:
    """Weights span many powers of ten, and the small ones decide: four roots act as a logarithm."""
    name = spec.name
    is_category = spec.type != FLOAT and own.max() - own.min() <= _CATEGORIES
    if has_candidate and spec.columns > 1:
        if is_category:
            return [NetworkInput(name), NetworkInput(name, CANDIDATE)]
        plain = [NetworkInput(name, view, roots=roots) for view in (OWN, CANDIDATE) for roots in (1, 4)]
        return [*plain, NetworkInput(name, DIFFERENCE, roots=3)]
    if is_category:
        steps = range(int(own.min()), int(own.max()))
        return [NetworkInput(name, low=step, high=step + 1) for step in steps] or [NetworkInput(name)]
    return [NetworkInput(name, roots=roots) for roots in ((0, 2) if own.max() <= 2 else (2, 4))]


def _fit(item: NetworkInput, raw: Floats) -> NetworkInput:
    finite = np.clip(raw[np.isfinite(raw)], item.low, item.high)
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
    # LLVM's NaN is infinity divided by itself: the largest value of its decision.
    item = item._replace(low=low, high=high, nan=0.0 if item.view == DIFFERENCE else high)
    values = preprocessing(np, [item])(raw).astype(np.float64)
    deviation = max(float(values.std()), float(np.ptp(values)) / _WIDEST_SPREAD)
    scale = 1 / deviation if _NARROWEST_DEVIATION < deviation < FLOAT32_MAX else 1.0
    return item._replace(shift=float(np.float32(values.mean())), scale=float(np.float32(scale)))
