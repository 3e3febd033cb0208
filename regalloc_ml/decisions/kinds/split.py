"""Split: how to cut up a range that spans blocks and found no room. The columns are the planner's `WAYS`."""

from typing import Final

from regalloc_ml.decisions.answers import Choice
from regalloc_ml.decisions.kind import DecisionKind
from regalloc_ml.features.shared import OUTLOOK_FEATURES, RANGE_FEATURES

KIND: Final = DecisionKind(
    "split",
    "split",
    (*OUTLOOK_FEATURES, *RANGE_FEATURES),
    Choice("way_to_split", columns=8),
    "regalloc_ml.decisions.optional:split_advisor",
)
