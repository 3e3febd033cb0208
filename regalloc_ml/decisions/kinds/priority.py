"""Priority: where a range goes in the queue. The highest leaves first."""

from typing import Final

from regalloc_ml.decisions.answers import Number
from regalloc_ml.decisions.kind import Channel, DecisionKind
from regalloc_ml.features.tensor_spec import FLOAT, INT64, Feature

PRIORITY: Final = "priority"
# The largest float32 below 2**32. LLVM's conversion to unsigned is undefined above it, and gives 0 on x86.
MAX_PRIORITY: Final = 2.0**32 - 256

_FEATURES: Final = (
    Feature("li_size", INT64, "slots that the range covers", per_column=False),
    Feature("stage", INT64, "the range's stage", per_column=False),
    Feature("weight", FLOAT, "the range's spill weight; infinite if it is unspillable", per_column=False),
)


KIND: Final = DecisionKind(
    PRIORITY,
    "priority",
    _FEATURES,
    # LLVM drops a priority's fraction, so a model's outputs near 0 must be spread out. With these, outputs between
    # -128 and 128 that differ by 2**-16 get different priorities, each of which a float32 holds exactly.
    Number("priority", 0.0, MAX_PRIORITY, scale=2.0**16, offset=2.0**23),
    "regalloc_ml.decisions.advisors:priority_advisor",
    channel=Channel(
        "-regalloc-enable-priority-advisor=release", "-regalloc-priority-interactive-channel-base"
    ),
)
