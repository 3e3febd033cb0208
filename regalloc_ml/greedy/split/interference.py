# LLVM's counterpart: InterferenceCache in InterferenceCache.cpp.
"""Where in each block a physical register is first and last taken."""

from typing import final

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.greedy.liveness.indexes import dead_slot
from regalloc_ml.greedy.liveness.ranges import END, SEGMENT, START, advance, find_near, find_segment
from regalloc_ml.greedy.state import State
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
        # The same for fixed ranges and calls alone, which seldom change.
        self._first_fixed = filled(count, NONE)
        self._last_fixed = filled(count, NONE)
        self._fixed_at = filled(count, NONE)
        self._units = state.registers.covering_units[physical]
        # Where the last search of a union ended. Blocks tend to be asked about in order.
        self._cursor: i64 = 0

    def revalidate(self) -> None:
        self._version = 0
        for unit in self._units:
            self._version += self.state.matrix.versions[unit]

    def first_in(self, block: Block) -> SlotIndex:
        """NONE if the register is free throughout."""
        if self._computed_at[block] != self._version:
            self._compute(block)
        return self._first[block]

    def _compute(self, block: Block) -> None:
        self._computed_at[block] = self._version
        if not self.physical:
            return
        matrix, indexes = self.state.matrix, self.state.indexes
        start, stop = indexes.block_start(block), indexes.block_end(block)
        if self._fixed_at[block] != matrix.fixed_version:
            self._fixed_at[block] = matrix.fixed_version
            self._compute_fixed(block, start, stop)
        self._first[block], self.last[block] = self._first_fixed[block], self._last_fixed[block]
        for unit in self._units:
            for chunk in range(matrix.unions.chunk_at(unit, start), matrix.unions.chunk_at(unit, stop) + 1):
                union = matrix.unions.chunks[chunk]
                self._cursor = find_near(union, self._cursor, start)
                self._include_segments(block, union, self._cursor, stop)

    def _compute_fixed(self, block: Block, start: SlotIndex, stop: SlotIndex) -> None:
        state, matrix = self.state, self.state.matrix
        self._first[block] = self.last[block] = NONE
        for unit in state.registers.units[self.physical]:
            fixed = matrix.fixed[unit]
            if len(fixed):
                self._include_segments(block, fixed, find_segment(fixed, start), stop)
        call = matrix.first_clobber_in(block)
        while call < len(matrix.clobber_slots) and matrix.clobber_slots[call] < stop:
            if not state.function.preserves(matrix.clobber_masks[call], self.physical):
                self._include(block, matrix.clobber_slots[call], dead_slot(matrix.clobber_slots[call]))
            call += 1
        self._first_fixed[block], self._last_fixed[block] = self._first[block], self.last[block]

    def _include_segments(self, block: Block, segments: vec[i64], first: i64, stop: SlotIndex) -> None:
        if first < len(segments) and segments[first + START] < stop:
            last = advance(segments, first, stop)
            if last == len(segments) or segments[last + START] >= stop:
                last -= SEGMENT
            self._include(block, segments[first + START], segments[last + END])

    def _include(self, block: Block, start: SlotIndex, end: SlotIndex) -> None:
        if self._first[block] == NONE or start < self._first[block]:
            self._first[block] = start
        self.last[block] = max(self.last[block], end)
