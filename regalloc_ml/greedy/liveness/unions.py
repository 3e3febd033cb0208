# LLVM's counterpart: LiveIntervalUnion in LiveIntervalUnion.cpp.
"""For each register unit, the segments of the virtual registers that are assigned to it.

A unit's segments are cut into chunks by their place in the code, so that inserting one takes no longer in a large
function than in a small one. Each chunk is a sorted list. A segment stands whole in every chunk that it reaches.
"""

from typing import Final, final

from librt.vecs import append, extend, vec
from mypy_extensions import i64

from regalloc_ml.greedy.liveness.indexes import INDEX_BITS, LAST_INDEX, SlotIndexes
from regalloc_ml.greedy.liveness.ranges import END, SEGMENT, START, advance, find_segment
from regalloc_ml.machine.numbers import SlotIndex, VirtReg, truncated

# Here a segment's third field is the virtual register that it belongs to.
OWNER: Final = 2
_ROWS_PER_CHUNK: Final = 1024


def overlaps(first: vec[i64], second: vec[i64]) -> bool:
    if len(first) == 0:
        return False
    here: i64 = 0
    there = find_segment(second, first[0])
    while there < len(second):
        here = advance(first, here, second[there + START])
        if here == len(first):
            return False
        if first[here + START] < second[there + END]:
            return True
        there = advance(second, there, first[here + START])
    return False


@final
class Unions:
    def __init__(self, units: i64, rows: i64) -> None:
        self._units, self._rows = units, rows
        self._bits: i64 = 0
        while _ROWS_PER_CHUNK << self._bits < rows:
            self._bits += 1
        # The bits in which the indexes of one chunk differ.
        self.within_chunk = LAST_INDEX >> self._bits
        # Empty lists are shared, which is safe because they have no room to append in.
        self.chunks = vec[vec[i64]]([vec[i64]()] * (units << self._bits))

    def copy(self) -> "Unions":
        clone = Unions(self._units, self._rows)
        for chunk in range(len(self.chunks)):
            if len(self.chunks[chunk]):
                clone.chunks[chunk] = self.chunks[chunk][:]
        return clone

    def refreshed(self, indexes: SlotIndexes) -> "Unions":
        """For after `respace`, which moves segments to other chunks."""
        clone = Unions(self._units, self._rows)
        for unit in range(self._units):
            last_start: SlotIndex = -1
            for chunk in range(unit << self._bits, (unit + 1) << self._bits):
                union = self.chunks[chunk]
                for at in range(0, len(union), SEGMENT):
                    if union[at + START] > last_start:
                        last_start = union[at + START]
                        segment = append(indexes.refreshed(union[at : at + OWNER]), 0)
                        clone.add(unit, segment, union[at + OWNER])
        return clone

    def chunk_at(self, unit: i64, index: SlotIndex) -> i64:
        return (unit << self._bits) + (index >> (INDEX_BITS - self._bits))

    def is_used(self, unit: i64) -> bool:
        for chunk in range(unit << self._bits, (unit + 1) << self._bits):
            if len(self.chunks[chunk]):
                return True
        return False

    def add(self, unit: i64, segments: vec[i64], owner: VirtReg) -> None:
        if self._bits == 0:
            self._merge(unit, segments, owner)
            return
        first: i64 = 0
        chunk: i64 = 0
        while first < len(segments):
            chunk = max(chunk, self.chunk_at(unit, segments[first + START]))
            end = first + SEGMENT
            while end < len(segments) and self.chunk_at(unit, segments[end + START]) == chunk:
                end += SEGMENT
            self._merge(chunk, segments[first:end], owner)
            goes_on = self.chunk_at(unit, segments[end - SEGMENT + END]) > chunk
            first, chunk = end - SEGMENT if goes_on else end, chunk + 1

    def _merge(self, chunk: i64, segments: vec[i64], owner: VirtReg) -> None:
        """From the back, into the room that appending makes."""
        union = self.chunks[chunk]
        old = len(union) - SEGMENT
        union = extend(union, segments)
        self.chunks[chunk] = union
        free = len(union) - SEGMENT
        for at in range(len(segments) - SEGMENT, -1, -3):
            start = segments[at + START]
            while old >= 0 and union[old + START] > start:
                union[free + START] = union[old + START]
                union[free + END] = union[old + END]
                union[free + OWNER] = union[old + OWNER]
                old -= SEGMENT
                free -= SEGMENT
            union[free + START] = start
            union[free + END] = segments[at + END]
            union[free + OWNER] = owner
            free -= SEGMENT

    def remove(self, unit: i64, segments: vec[i64], owner: VirtReg) -> None:
        """A range is taken out before it shrinks, so its segments reach the chunks that they were added to."""
        if len(segments) == 0:
            return
        for chunk in range(self.chunk_at(unit, segments[START]), self._last_chunk(unit, segments) + 1):
            union, kept = self.chunks[chunk], i64(0)
            while kept < len(union) and union[kept + OWNER] != owner:
                kept += SEGMENT
            for at in range(kept, len(union), SEGMENT):
                if union[at + OWNER] != owner:
                    union[kept + START] = union[at + START]
                    union[kept + END] = union[at + END]
                    union[kept + OWNER] = union[at + OWNER]
                    kept += SEGMENT
            self.chunks[chunk] = truncated(union, kept)

    def overlaps(self, unit: i64, segments: vec[i64]) -> bool:
        if len(segments) == 0:
            return False
        for chunk in range(self.chunk_at(unit, segments[START]), self._last_chunk(unit, segments) + 1):
            if overlaps(segments, self.chunks[chunk]):
                return True
        return False

    def owners_met(self, unit: i64, segments: vec[i64], limit: i64, met: vec[VirtReg]) -> vec[VirtReg]:
        """Append those that overlap the segments, each once and in order, until there are `limit`."""
        if len(segments) == 0:
            return met
        for chunk in range(self.chunk_at(unit, segments[START]), self._last_chunk(unit, segments) + 1):
            union, here = self.chunks[chunk], i64(0)
            there = find_segment(union, segments[START])
            while there < len(union):
                here = advance(segments, here, union[there + START])
                if here == len(segments):
                    break
                if segments[here + START] >= union[there + END]:
                    there = advance(union, there, segments[here + START])
                    continue
                if union[there + OWNER] not in met:
                    met = append(met, union[there + OWNER])
                    if len(met) >= limit:
                        return met
                there += SEGMENT
        return met

    def _last_chunk(self, unit: i64, segments: vec[i64]) -> i64:
        return self.chunk_at(unit, segments[len(segments) - SEGMENT + END])
