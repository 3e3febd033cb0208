"""Fit a network's inputs to observations, and turn observations into the rows that the network reads."""

import functools
import math
from collections.abc import Sequence
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.features.tensor_spec import FLOAT, TensorSpec
from regalloc_ml.network.model import CANDIDATE, DIFFERENCE, FLOAT32_MAX, IS_CANDIDATE, OWN, Input

Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]
Records = NDArray[np.void]

# An integer with no more values than this is a category, such as a stage.
_CATEGORIES: Final = 8
# However rare a value is, it stays within this many units of the others.
_WIDEST_SPREAD: Final = 6.0
_NARROWEST_DEVIATION: Final = 1e-6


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


def numpy_type(spec: TensorSpec) -> str:
    return "float32" if spec.type == FLOAT else spec.type.removesuffix("_t")


def as_records(observations: bytes, signature: Sequence[TensorSpec]) -> Records:
    """Consecutive observations, with a field for each tensor, as in a log."""
    return np.frombuffer(observations, [(spec.name, numpy_type(spec), spec.shape) for spec in signature])


def legal_mask(decision: str, records: Records) -> Flags:
    """A priority decision has one column."""
    if decision != EVICT:
        return np.ones((len(records), 1), np.bool_)
    mask: Flags = records["mask"].reshape(len(records), -1) != 0
    return mask


def preprocess(inputs: Sequence[Input], records: Records, mask: Flags) -> Choices:
    """The same float32 steps as a runner takes."""
    rows = np.empty((len(inputs), int(mask.sum())), np.float32)
    places = np.nonzero(mask)
    raw = functools.cache(lambda *view: _raw(Input(*view), records, places, mask.shape[1]))
    for row, item in zip(rows, inputs, strict=True):
        values = _compress(item, raw(item.feature, item.view))
        row[:] = (values - np.float32(item.shift)) * np.float32(item.scale)
    return Choices(np.ascontiguousarray(rows.T), mask)


def fit_inputs(decision: str, features: Sequence[TensorSpec], records: Records) -> tuple[Input, ...]:
    """Inputs for these features, clipped to the finite values in the records and standardized."""
    mask = legal_mask(decision, records)
    places = np.nonzero(mask)
    inputs = []
    for spec in features:
        own = _raw(Input(spec.name), records, places, mask.shape[1])
        # In place of the mask, which is 1 in every row, a network learns which row is the candidate's.
        wanted = [Input(IS_CANDIDATE)] if spec.name == "mask" else _views(spec, own)
        fitted = [_fit(item, _raw(item, records, places, mask.shape[1])) for item in wanted]
        inputs += [item for item in fitted if item.low < item.high] or fitted[:1]
    return tuple(inputs)


def _views(spec: TensorSpec, own: Floats) -> list[Input]:
    """Weights span many powers of ten, and the small ones decide: four roots act as a logarithm."""
    name = spec.name
    is_category = spec.type != FLOAT and own.max() - own.min() <= _CATEGORIES
    if math.prod(spec.shape) > 1:
        if is_category:
            return [Input(name), Input(name, CANDIDATE)]
        plain = [Input(name, view, roots=roots) for view in (OWN, CANDIDATE) for roots in (1, 4)]
        return [*plain, Input(name, DIFFERENCE, roots=3)]
    if is_category:
        steps = range(int(own.min()), int(own.max()))
        return [Input(name, low=step, high=step + 1) for step in steps] or [Input(name)]
    return [Input(name, roots=roots) for roots in ((0, 2) if own.max() <= 2 else (2, 4))]


def _fit(item: Input, raw: Floats) -> Input:
    finite = np.clip(raw[np.isfinite(raw)], item.low, item.high)
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
    # LLVM's NaN is infinity divided by itself: the largest value of its decision.
    item = item._replace(low=low, high=high, nan=0.0 if item.view == DIFFERENCE else high)
    values = _compress(item, raw).astype(np.float64)
    deviation = max(float(values.std()), float(np.ptp(values)) / _WIDEST_SPREAD)
    scale = 1 / deviation if _NARROWEST_DEVIATION < deviation < FLOAT32_MAX else 1.0
    return item._replace(shift=float(np.float32(values.mean())), scale=float(np.float32(scale)))


def _raw(item: Input, records: Records, places: tuple[NDArray[np.intp], ...], columns: int) -> Floats:
    decisions, own = places
    if item.feature == IS_CANDIDATE:
        return np.asarray(own == columns - 1, np.float32)
    table = records[item.feature].reshape(len(records), -1)
    values: Floats = table[decisions, own if table.shape[1] > 1 else 0].astype(np.float32)
    if item.view == OWN:
        return values
    candidate: Floats = table[decisions, -1].astype(np.float32)
    with np.errstate(all="ignore"):
        return candidate if item.view == CANDIDATE else values - candidate


def _compress(item: Input, raw: Floats) -> Floats:
    values = np.where(np.isnan(raw), np.float32(item.nan), raw)
    values = np.clip(values, np.float32(item.low), np.float32(item.high))
    sizes = np.abs(values)
    for _ in range(item.roots):
        sizes = np.sqrt(sizes)
    result: Floats = np.copysign(sizes, values)
    return result
