# LLVM's counterpart: InterferenceCache in InterferenceCache.cpp.
"""Where in each block a physical register is first and last taken."""

from typing import final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.greedy.liveness.indexes import LAST_INDEX, dead_slot
from regalloc_ml.greedy.liveness.ranges import END, SEGMENT, START, advance, find_near
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.numbers import NONE, Block, PhysReg, SlotIndex, filled


def _united(first: vec[i64], second: vec[i64]) -> vec[i64]:
    """The segments that either list covers. Their values mean nothing."""
    if len(first) == 0 or len(second) == 0:
        return first if len(first) else second
    united = vec[i64](capacity=len(first) + len(second))
    here: i64 = 0
    there: i64 = 0
    while here < len(first) or there < len(second):
        if there == len(second) or (here < len(first) and first[here + START] <= second[there + START]):
            start, end = first[here + START], first[here + END]
            here += SEGMENT
        else:
            start, end = second[there + START], second[there + END]
            there += SEGMENT
        last = len(united) - SEGMENT
        if last >= 0 and start < united[last + END]:
            united[last + END] = max(united[last + END], end)
        else:
            united = append(append(append(united, start), end), NONE)
    return united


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
        # The fixed ranges of all its units, and the calls that overwrite it. These seldom change.
        self._fixed = vec[i64]()
        self._fixed_version: i64 = NONE
        self._units = state.registers.covering_units[physical]
        # Blocks tend to be asked about near each other. So we keep where the last searches ended, and the stretch
        # around the last free block in which the register is known to be free.
        self._fixed_cursor: i64 = 0
        self._cursor: i64 = 0
        self._free_from: SlotIndex = 0
        self._free_to: SlotIndex = LAST_INDEX
        # During a search: the least start of a segment that ends after the block's start, and the greatest end of one
        # that starts before the block's end.
        self._earliest: SlotIndex = 0
        self._latest: SlotIndex = 0

    def revalidate(self) -> None:
        if not self.physical:
            return
        matrix = self.state.matrix
        self._free_to = NONE
        self._version = 0
        for unit in self._units:
            self._version += matrix.versions[unit]
        fixed_version: i64 = 0
        for unit in self.state.registers.units[self.physical]:
            fixed_version += matrix.fixed_versions[unit]
        if fixed_version != self._fixed_version:
            self._fixed_version = fixed_version
            self._gather_fixed()

    def _gather_fixed(self) -> None:
        state, matrix = self.state, self.state.matrix
        fixed = vec[i64](capacity=SEGMENT * len(matrix.clobber_slots))
        for call in range(len(matrix.clobber_slots)):
            if not state.function.preserves(matrix.clobber_masks[call], self.physical):
                slot = matrix.clobber_slots[call]
                if len(fixed) == 0 or fixed[len(fixed) - SEGMENT + START] != slot:
                    fixed = append(append(append(fixed, slot), dead_slot(slot)), NONE)
        for unit in state.registers.units[self.physical]:
            fixed = _united(fixed, matrix.fixed[unit])
        self._fixed = fixed

    def first_in(self, block: Block) -> SlotIndex:
        """NONE if the register is free throughout."""
        if self._computed_at[block] != self._version:
            self._compute(block)
        return self._first[block]

    def _compute(self, block: Block) -> None:
        self._computed_at[block] = self._version
        start, stop = self.state.indexes.block_start(block), self.state.indexes.block_end(block)
        if self._free_from <= start and stop <= self._free_to:
            self._first[block] = NONE
        else:
            self._search(block, start, stop)

    def _search(self, block: Block, start: SlotIndex, stop: SlotIndex) -> None:
        unions = self.state.matrix.unions
        # We see nothing beyond the chunks that the block lies in.
        self._earliest, self._latest = stop | unions.within_chunk, start & ~unions.within_chunk
        self._fixed_cursor = self._include(self._fixed, self._fixed_cursor, start, stop)
        for unit in self._units:
            for chunk in range(unions.chunk_at(unit, start), unions.chunk_at(unit, stop) + 1):
                self._cursor = self._include(unions.chunks[chunk], self._cursor, start, stop)
        if self._earliest < stop:
            self._first[block], self.last[block] = self._earliest, self._latest
        else:
            self._first[block] = NONE
            self._free_from, self._free_to = self._latest, self._earliest

    def _include(self, segments: vec[i64], cursor: i64, start: SlotIndex, stop: SlotIndex) -> i64:
        first = after = find_near(segments, cursor, start)
        if first < len(segments):
            self._earliest = min(self._earliest, segments[first + START])
            if segments[first + START] < stop:
                after = advance(segments, first, stop)
                if after < len(segments) and segments[after + START] < stop:
                    after += SEGMENT
        if after:
            self._latest = max(self._latest, segments[after - SEGMENT + END])
        return first
