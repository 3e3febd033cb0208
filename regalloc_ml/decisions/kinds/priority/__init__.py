"""Priority: where a range goes in the queue. The highest leaves first."""

from typing import Any, Final

from regalloc_ml.decisions.answers import Number
from regalloc_ml.decisions.kind import Channel, DecisionKind
from regalloc_ml.features.specs import LLVM_FEATURES
from regalloc_ml.features.specs import PRIORITY as PRIORITY

# The largest float32 below 2**32. LLVM's conversion to unsigned is undefined above it, and gives 0 on x86.
MAX_PRIORITY: Final = 2.0**32 - 256


def _make_advisor(asker: Any) -> Any:
    # Late, since it loads the allocator, which most calls of `cc` do without.
    import regalloc_ml.decisions.kinds.priority.advisor as advisor

    return advisor.make_advisor(asker)


KIND: Final = DecisionKind(
    PRIORITY,
    "priority",
    LLVM_FEATURES[PRIORITY],
    # LLVM drops a priority's fraction, so a model's outputs near 0 must be spread out. With these, outputs between
    # -128 and 128 that differ by 2**-16 get different priorities, each of which a float32 holds exactly.
    Number("priority", 0.0, MAX_PRIORITY, scale=2.0**16, offset=2.0**23),
    _make_advisor,
    channel=Channel(
        "-regalloc-enable-priority-advisor=release", "-regalloc-priority-interactive-channel-base"
    ),
)
