"""Refine: after greedy, stop (0), trim the prologue (1), or reroute one of the eight dearest values (2 to 9)."""

from typing import Final

from regalloc_ml.decisions.answers import Choice
from regalloc_ml.decisions.kind import DecisionKind
from regalloc_ml.features.tensor_spec import FLOAT, INT64, Feature

REFINE: Final = "refine"

_FEATURES: Final = (
    Feature("mask", INT64, "1 if the column may be chosen"),
    Feature("is_prologue", INT64, "1 if the column trims the prologue"),
    Feature("live_blocks", INT64, "blocks in which the value is live"),
    Feature("mentions", INT64, "instructions that name it"),
    Feature("class_size", INT64, "registers that can hold it"),
    Feature("is_rematerializable", INT64, "1 if it can be recomputed wherever it is live"),
    Feature("leaves_registers", INT64, "1 if it is spilled, reloaded, folded or recomputed somewhere"),
    Feature("was_moved", INT64, "1 if an earlier move has touched it"),
    Feature("cost_share", FLOAT, "what it costs, over all that the allocation cost at first"),
    Feature("saved_share", FLOAT, "what the moves so far have saved, over the same", per_column=False),
    Feature("waiting", INT64, "values that cost something and have not had their turn", per_column=False),
    Feature("failures", INT64, "turns since the last one that gained", per_column=False),
)

KIND: Final = DecisionKind(
    REFINE,
    "refining",
    _FEATURES,
    Choice("what_to_refine", columns=10),
    "regalloc_ml.decisions.optional:refining_advisor",
)
