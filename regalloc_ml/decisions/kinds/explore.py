"""Explore: after `refine`, stop (0), or let the prologue (1) or a dear value (2 to 9) push other values aside."""

from typing import Final

from regalloc_ml.decisions.answers import Choice
from regalloc_ml.decisions.kind import DecisionKind
from regalloc_ml.decisions.turns import COLUMNS, TURN_FEATURES, TurnAdvisor

KIND: Final = DecisionKind(
    "explore",
    "exploring",
    TURN_FEATURES,
    Choice("what_to_explore", columns=COLUMNS),
    lambda asker: TurnAdvisor(asker, True),
)
