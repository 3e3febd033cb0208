"""A fixed rule for spill weights, which needs no observation."""

import math
from typing import final

from regalloc_ml.features.usage import Usage
from regalloc_ml.greedy.advisors import Advisor, RangeAdvisor
from regalloc_ml.greedy.state import State
from regalloc_ml.liveness.ranges import LiveInterval


@final
class WeightRule(RangeAdvisor):
    def __init__(self, size: float = 0.0, calls: float = 0.0, piece: float = 0.0, local: float = 0.0, remat: float = 0.0, writes: float = 1.0, copies: float = 1.0, induction: float = 2.0) -> None:
        super().__init__()
        self._size = size
        self._calls = calls
        self._piece = piece
        self._local = local
        self._remat = remat
        self._writes = writes
        self._copies = copies
        self._induction = induction

    def fork(self) -> Advisor:
        return WeightRule(self._size, self._calls, self._piece, self._local, self._remat, self._writes, self._copies, self._induction)

    def advise(self, state: State, interval: LiveInterval) -> float:
        self.decisions += 1
        doublings = 0.0
        if self._size:
            doublings += self._size * math.log(1.0 + float(state.intervals.size(interval)) / 400.0) / math.log(2.0)
        if self._calls:
            state.matrix.forget_masks()
            doublings += self._calls if len(state.matrix.masks_crossed(interval)) else 0.0
        if interval.original != interval.register:
            doublings += self._piece
        if self._local and state.intervals.is_local(interval):
            doublings += self._local
        if self._remat or self._writes != 1.0 or self._copies != 1.0 or self._induction != 2.0:
            usage = Usage(state, interval)
            if usage.is_rematerializable:
                doublings += self._remat
            old = usage.reads + usage.writes + 2.0 * usage.updates + 2.0 * usage.induction
            new = usage.reads + usage.updates + self._writes * (usage.writes + usage.updates) + self._induction * usage.induction + (self._copies - 1.0) * usage.hints
            if old > 0.0:
                doublings += math.log(max(new / old, 0.05)) / math.log(2.0)
        return max(-8.0, min(doublings, 8.0))
