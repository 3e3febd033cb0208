"""Hint split: whether a range keeps a free register (0), or is split so that part of it gets its hint (1)."""

from typing import Final

from regalloc_ml.decisions.answers import Choice
from regalloc_ml.decisions.kind import DecisionKind
from regalloc_ml.features.shared import OUTLOOK_FEATURES, RANGE_FEATURES

KIND: Final = DecisionKind(
    "hint_split",
    "hint split",
    (*OUTLOOK_FEATURES, *RANGE_FEATURES),
    Choice("splits_around_hint", columns=2),
    "regalloc_ml.decisions.optional:hint_split_advisor",
)
