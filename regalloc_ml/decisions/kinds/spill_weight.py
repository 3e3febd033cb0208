"""Spill weight: how much heavier or lighter than by LLVM's formula a new range is when evictions compare it."""

from typing import Final

from regalloc_ml.decisions.answers import Number
from regalloc_ml.decisions.kind import DecisionKind
from regalloc_ml.features.shared import RANGE_FEATURES

KIND: Final = DecisionKind(
    "spill_weight",
    "spill weight",
    RANGE_FEATURES,
    Number("doublings", -8.0, 8.0),
    "regalloc_ml.decisions.optional:spill_weight_advisor",
)
