"""Eviction: which register's occupants make way for a range that found none free."""

from typing import Any, Final

from regalloc_ml.decisions.answers import Choice
from regalloc_ml.decisions.kind import Channel, DecisionKind
from regalloc_ml.features.specs import EVICT as EVICT
from regalloc_ml.features.specs import LLVM_FEATURES


def _make_advisor(asker: Any) -> Any:
    # Late, since it loads the allocator, which most calls of `cc` do without.
    import regalloc_ml.decisions.kinds.evict.advisor as advisor

    return advisor.make_advisor(asker)


KIND: Final = DecisionKind(
    EVICT,
    "eviction",
    LLVM_FEATURES[EVICT],
    Choice("index_to_evict"),
    _make_advisor,
    channel=Channel("-regalloc-enable-advisor=release", "-regalloc-evict-interactive-channel-base"),
)
