"""Callee-saved: a range takes a register that the prologue must then save (0), is split (1), or does without (2)."""

from typing import Final

from regalloc_ml.decisions.answers import Choice
from regalloc_ml.decisions.kind import DecisionKind
from regalloc_ml.features.shared import OUTLOOK_FEATURES, RANGE_FEATURES
from regalloc_ml.features.tensor_spec import FLOAT, INT64, Feature

_FRAME_FEATURES: Final = tuple(
    Feature(name, element, meaning, per_column=False)
    for name, element, meaning in (
        ("saved_registers", INT64, "callee-saved registers of its kind that are in use"),
        ("saves_odd", INT64, "1 if that number is odd, which decides alignment and pairing"),
        ("has_calls", INT64, "1 if the function calls another"),
        ("has_spill_slots", INT64, "1 if something has been spilled"),
        ("rivals", INT64, "ranges near the front of the queue that are live across a call"),
        ("heaviest_rival", FLOAT, "the largest spill weight among them, at most 10^9"),
    )
)

KIND: Final = DecisionKind(
    "callee_saved",
    "callee-saved register",
    (*OUTLOOK_FEATURES, *RANGE_FEATURES, *_FRAME_FEATURES),
    Choice("way_to_save", columns=3),
    "regalloc_ml.decisions.optional:callee_saved_advisor",
)
