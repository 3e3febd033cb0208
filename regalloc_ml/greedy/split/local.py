# LLVM's counterpart: RAGreedy::tryLocalSplit in RegAllocGreedy.cpp.
"""Find the run of uses in one block that, as a range of its own, would outweigh what is in its way."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.greedy.liveness.indexes import (
    INSTRUCTION_DISTANCE,
    REGISTER_SLOT,
    base_of,
    dead_slot,
    same_instruction,
)
from regalloc_ml.greedy.liveness.ranges import END, SEGMENT, STAGE_SPLIT_AGAIN, START, find_segment
from regalloc_ml.greedy.liveness.unions import OWNER
from regalloc_ml.greedy.order import AllocationOrder
from regalloc_ml.greedy.split.analysis import SplitAnalysis
from regalloc_ml.greedy.weights import normalize_weight
from regalloc_ml.machine.numbers import INFINITY, NONE, filled, float32

# A later candidate must be better by this margin, which keeps rounding from deciding.
_HYSTERESIS: Final = 2007 / 2048


@final
class LocalSearch:
    """Gap n lies between uses n and n + 1. The result is the run from use `first` to use `last`."""

    def __init__(self, analysis: SplitAnalysis) -> None:
        self.state = analysis.state
        self.interval = analysis.interval
        self.part = analysis.use_blocks[0]
        self.uses = analysis.uses
        self.gap_count = len(self.uses) - 1
        self.first: i64 = NONE
        self.last: i64 = NONE
        self._best_margin = 0.0
        # The heaviest range that occupies the register in each gap.
        self._weights = vec[float]([0.0] * self.gap_count)
        blocks = self.state.blocks
        per_entry = float32(1.0 / float32(float(blocks.entry_frequency)))
        self._frequency = float32(float32(float(blocks.frequency[self.part.block])) * per_entry)

    def search(self, order: AllocationOrder) -> bool:
        has_call, unions = self._gaps_with_calls(), self.state.matrix.unions
        for physical in order.registers:
            is_clobbered = self.state.matrix.is_clobbered(self.interval, physical)
            for gap in range(self.gap_count):
                self._weights[gap] = INFINITY if is_clobbered and has_call[gap] else 0.0
            for unit in self.state.registers.units[physical]:
                if unions.overlaps(unit, self.interval.segments):
                    first, last = (
                        unions.chunk_at(unit, base_of(self.interval.begin())),
                        unions.chunk_at(unit, dead_slot(self.interval.end())),
                    )
                    for chunk in range(first, last + 1):
                        self._raise_gaps(unions.chunks[chunk], False)
                self._raise_gaps(self.state.matrix.fixed[unit], True)
            self._slide_window()
        return self.first != NONE

    def gaps_after_split(self, first: i64, last: i64) -> i64:
        return last - first + self._copies(first, last)

    def _copies(self, first: i64, last: i64) -> i64:
        before: i64 = 1 if first != 0 or self.part.is_live_in else 0
        return before + (1 if last != self.gap_count or self.part.is_live_out else 0)

    def _gaps_with_calls(self) -> vec[i64]:
        """By gap: whether a call lies in it or at either bounding use, the range's very last use excepted."""
        uses, slots = self.uses, self.state.matrix.clobber_slots
        has_call = filled(self.gap_count, 0)
        call = self.state.matrix.first_clobber_from(base_of(uses[0]) | REGISTER_SLOT)
        for gap in range(self.gap_count):
            if call == len(slots) or (
                gap + 1 == self.gap_count and same_instruction(slots[call], uses[gap + 1])
            ):
                break
            if base_of(slots[call]) <= uses[gap + 1]:
                has_call[gap] = 1
                while call < len(slots) and slots[call] < base_of(uses[gap + 1]):
                    call += 1
        return has_call

    def _raise_gaps(self, segments: vec[i64], is_fixed: bool) -> None:
        """Raise each gap that a segment touches, its two bounding uses included, to that segment's weight."""
        part, uses, weights = self.part, self.uses, self._weights
        stop = dead_slot(part.last) if part.is_live_out else part.last
        at = find_segment(segments, base_of(part.first) if part.is_live_in else part.first)
        gap: i64 = 0
        while at < len(segments) and segments[at + START] < stop:
            weight = INFINITY if is_fixed else self.state.intervals.all[segments[at + OWNER]].weight
            while gap < self.gap_count and dead_slot(uses[gap + 1]) < segments[at + START]:
                gap += 1
            while gap < self.gap_count:
                weights[gap] = max(weights[gap], weight)
                if base_of(uses[gap + 1]) >= segments[at + END]:
                    break
                gap += 1
            at += SEGMENT

    def _slide_window(self) -> None:
        """Grow the window while the run would win its register, and drop its first use when not."""
        weights = self._weights
        first: i64 = 0
        last: i64 = 1
        heaviest = weights[0]
        while self._copies(first, last):
            if not self._would_win(first, last, heaviest):
                first += 1
                if weights[first - 1] >= heaviest:
                    heaviest = 0.0
                    for gap in range(first, last):
                        heaviest = max(heaviest, weights[gap])
                if first < last:
                    continue
            if last == self.gap_count:
                return
            heaviest = max(heaviest, weights[last])
            last += 1

    def _would_win(self, first: i64, last: i64, heaviest: float) -> bool:
        gaps = self.gaps_after_split(first, last)
        # A range may be split once without getting fewer uses, but not twice.
        if heaviest == INFINITY or (self.interval.stage >= STAGE_SPLIT_AGAIN and gaps >= self.gap_count):
            return False
        indexes = self.state.indexes
        size = indexes.position(self.uses[last]) - indexes.position(self.uses[first])
        size += self._copies(first, last) * INSTRUCTION_DISTANCE
        estimate = normalize_weight(float32(self._frequency * float(gaps + 1)), size)
        if float32(estimate * _HYSTERESIS) < heaviest:
            return False
        margin = float32(estimate - heaviest)
        if margin > self._best_margin:
            self._best_margin = float32(_HYSTERESIS * margin)
            self.first, self.last = first, last
        return True
