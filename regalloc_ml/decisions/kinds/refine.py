"""Refine: after greedy, stop (0), trim the prologue (1), or reassign one of the eight dearest values (2 to 9)."""

from typing import Final

from regalloc_ml.decisions.answers import Choice
from regalloc_ml.decisions.kind import DecisionKind
from regalloc_ml.decisions.turns import COLUMNS, TURN_FEATURES, TurnAdvisor

KIND: Final = DecisionKind(
    "refine",
    "refining",
    TURN_FEATURES,
    Choice("what_to_refine", columns=COLUMNS),
    lambda asker: TurnAdvisor(asker, False),
)
