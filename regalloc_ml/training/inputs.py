"""Fit a network's inputs to observations, and turn observations into the rows that the network reads."""

from collections.abc import Sequence
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.decisions.answers import Choice
from regalloc_ml.decisions.kind import DecisionKind
from regalloc_ml.features.tensor_spec import FLOAT, MASK, TensorSpec
from regalloc_ml.policy.network.arrays import Flags, Floats, Records, RowReader, legal_mask, preprocessing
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


class Choices(NamedTuple):
    """Decisions as a network sees them: one of `rows` for each true entry of `mask`, in the same order.

    Few columns are legal, so this is several times smaller than a row for every column.
    """

    rows: Floats
    mask: Flags

    def take(self, decisions: NDArray[np.intp], starts: NDArray[np.intp]) -> "Choices":
        """These decisions, given the result of `starts`."""
        counts = starts[decisions + 1] - starts[decisions]
        firsts = np.repeat(starts[decisions] - (np.cumsum(counts) - counts), counts)
        return Choices(self.rows[firsts + np.arange(len(firsts))], self.mask[decisions])

    def starts(self) -> NDArray[np.intp]:
        """The first row of each decision, and then the number of rows."""
        return np.concatenate([[0], np.cumsum(self.mask.sum(axis=1))])


def preprocess(model: RowNetwork, records: Records, mask: Flags | None = None) -> Choices:
    """The same float32 steps as a runner takes, for the columns in `mask`: by default the legal ones."""
    mask = legal_mask(records, model.is_choice) if mask is None else mask
    reader, steps = RowReader(model.inputs, model.signature, mask.shape[1]), preprocessing(np, model.inputs)
    chunks = (slice(start, start + _CHUNK) for start in range(0, len(records) or 1, _CHUNK))
    return Choices(np.concatenate([steps(reader.rows(records[each], mask[each])) for each in chunks]), mask)


def fit_inputs(
    kind: DecisionKind, features: Sequence[TensorSpec], records: Records
) -> tuple[NetworkInput, ...]:
    """Inputs for these features, clipped to the finite values in the records and standardized."""
    is_choice = isinstance(kind.answers, Choice)
    mask = legal_mask(records, is_choice)

    def raw(item: NetworkInput) -> Floats:
        return RowReader([item], features, mask.shape[1]).rows(records, mask)[:, 0]

    inputs = []
    for spec in features:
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
