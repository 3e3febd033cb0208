"""Spill weight: how much heavier or lighter than by LLVM's formula a new range is when evictions compare it."""

import math
from typing import Final, final

from librt.strings import BytesWriter

from regalloc_ml.decisions.advisors import AskingRangeAdvisor
from regalloc_ml.decisions.answers import Number
from regalloc_ml.decisions.asker import Asker
from regalloc_ml.decisions.kind import DecisionKind
from regalloc_ml.features.ranges import RANGE_FEATURES, write_range
from regalloc_ml.features.usage import Usage
from regalloc_ml.greedy.advisors import DecisionAdvisor, RangeAdvisor
from regalloc_ml.greedy.liveness.ranges import LiveInterval
from regalloc_ml.greedy.state import State
from regalloc_ml.greedy.weights import SIZE_PADDING

_LOG_OF_TWO: Final = 0.6931471805599453
# However little its copies and writes count, a range keeps this much of its weight.
_LEAST_SHARE: Final = 0.05


@final
class WeightRule(RangeAdvisor):
    """Without arguments, it leaves LLVM's weights as they are.

    Args:
        size: How much of LLVM's division by the range's size to undo. At 1, its uses alone count.
        piece, remat: Doublings for a range that was split from another, and for one that can be recomputed.
        copies, writes: Multiply what the copies that give it a hint count, and what its writes count.
    """

    def __init__(
        self,
        size: float = 0.0,
        piece: float = 0.0,
        remat: float = 0.0,
        copies: float = 1.0,
        writes: float = 1.0,
    ) -> None:
        super().__init__()
        self._size = size
        self._piece = piece
        self._remat = remat
        self._copies = copies
        self._writes = writes

    def fork(self) -> DecisionAdvisor:
        return WeightRule(self._size, self._piece, self._remat, self._copies, self._writes)

    def advise(self, state: State, interval: LiveInterval) -> float:
        self.decisions += 1
        doublings = self._piece if interval.original != interval.register else 0.0
        if self._size:
            padded = 1.0 + float(state.intervals.size(interval)) / SIZE_PADDING
            doublings += self._size * math.log(padded) / _LOG_OF_TWO
        if self._remat or self._copies != 1.0 or self._writes != 1.0:
            usage = Usage(state, interval)
            if usage.is_rematerializable:
                doublings += self._remat
            writes = usage.writes + usage.updates
            # LLVM counts the write of an induction variable three times.
            total = usage.reads + usage.updates + writes + 2.0 * usage.induction
            change = (self._copies - 1.0) * usage.hints + (self._writes - 1.0) * writes
            if total:
                doublings += math.log(max(1.0 + change / total, _LEAST_SHARE)) / _LOG_OF_TWO
        return doublings


def _observe(state: State, interval: LiveInterval) -> bytes:
    writer = BytesWriter()
    write_range(writer, state, interval, Usage(state, interval))
    return writer.getvalue()


def _make_advisor(asker: Asker | None) -> DecisionAdvisor:
    return WeightRule() if asker is None else AskingRangeAdvisor(asker, _observe, WeightRule())


KIND: Final = DecisionKind(
    "spill_weight",
    "spill weight",
    RANGE_FEATURES,
    Number("doublings", -8.0, 8.0),
    _make_advisor,
)
