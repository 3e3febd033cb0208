# LLVM's counterpart: InterferenceCache in InterferenceCache.cpp.
"""Where in each block a physical register is first and last taken."""

from typing import final

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.greedy.state import State
from regalloc_ml.liveness.indexes import dead_slot
from regalloc_ml.liveness.ranges import END, SEGMENT, START, advance, find_segment
from regalloc_ml.machine.numbers import NONE, Block, PhysReg, SlotIndex, filled


@final
class BlockInterference:
    """A cache for one register. NO_REGISTER is never taken."""

    def __init__(self, state: State, physical: PhysReg) -> None:
        self.state = state
        self.physical = physical
        count = len(state.blocks.start)
        # By block, valid after `first_in`. Either index may lie outside the block.
        self._first = filled(count, NONE)
        self.last = filled(count, NONE)
        self._computed_at = filled(count, NONE)
        self._version: i64 = 0

    def revalidate(self) -> None:
        self._version = 0
        for unit in self.state.registers.covering_units[self.physical]:
            self._version += self.state.matrix.versions[unit]

    def first_in(self, block: Block) -> SlotIndex:
        """NONE if the register is free throughout."""
        if self._computed_at[block] != self._version:
            self._computed_at[block] = self._version
            self._compute(block)
        return self._first[block]

    def _compute(self, block: Block) -> None:
        matrix = self.state.matrix
        start, stop = self.state.indexes.block_start(block), self.state.indexes.block_end(block)
        self._first[block] = NONE
        self.last[block] = NONE
        if not self.physical:
            return
        for unit in self.state.registers.units[self.physical]:
            self._include_segments(block, matrix.unions[unit], start, stop)
            self._include_segments(block, matrix.fixed[unit], start, stop)
        call = matrix.first_clobber_from(start)
        while call < len(matrix.clobber_slots) and matrix.clobber_slots[call] < stop:
            if not self.state.function.preserves(matrix.clobber_masks[call], self.physical):
                self._include(block, matrix.clobber_slots[call], dead_slot(matrix.clobber_slots[call]))
            call += 1

    def _include_segments(self, block: Block, segments: vec[i64], start: SlotIndex, stop: SlotIndex) -> None:
        if len(segments) == 0:
            return
        first = find_segment(segments, start)
        if first < len(segments) and segments[first + START] < stop:
            last = advance(segments, first, stop)
            if last == len(segments) or segments[last + START] >= stop:
                last -= SEGMENT
            self._include(block, segments[first + START], segments[last + END])

    def _include(self, block: Block, start: SlotIndex, end: SlotIndex) -> None:
        if self._first[block] == NONE or start < self._first[block]:
            self._first[block] = start
        self.last[block] = max(self.last[block], end)
