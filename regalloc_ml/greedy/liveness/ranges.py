# LLVM's counterpart: LiveRange and LiveInterval in LiveInterval.cpp.
"""Live ranges: sorted, disjoint, half-open segments, each holding one value.

A value is named by the index that defines it, which is a block slot for a PHI value.
"""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from regalloc_ml.greedy.liveness.indexes import base_of, dead_slot, same_instruction
from regalloc_ml.machine.numbers import (
    INFINITY,
    NO_REGISTER,
    NONE,
    Hint,
    PhysReg,
    SlotIndex,
    SpillSlot,
    Value,
    VirtReg,
    move_items,
    truncated,
)

# A segment is three numbers in a flat list; "at" is the offset of the first. Accessor functions would be slower.
START: Final = 0
END: Final = 1
VALUE: Final = 2
SEGMENT: Final = 3

# How far a range has come. Each failure to assign it moves it on, which is why allocation ends.
STAGE_NEW: Final = 0
STAGE_ASSIGN: Final = 1  # It has been queued, and is deferred if it gets no register.
STAGE_SPLIT: Final = 2
STAGE_SPLIT_AGAIN: Final = 3  # Splitting it again must make it smaller.
STAGE_SPILL: Final = 4
STAGE_DONE: Final = 5  # Made by the spiller: it can neither be evicted nor spilled.


def _bisect(segments: vec[i64], index: SlotIndex, low: i64, high: i64) -> i64:
    """`find_segment`, given that the segment at offset `low` ends too early, and that at `high` does not."""
    count = (high - low) // SEGMENT
    while count > 1:
        half = count >> 1
        middle = low + half * SEGMENT
        low = middle if segments[middle + END] <= index else low
        count -= half
    return low + SEGMENT


def find_segment(segments: vec[i64], index: SlotIndex) -> i64:
    """The offset of the first segment that ends after `index`; else the list's length."""
    if len(segments) == 0 or segments[END] > index:
        return 0
    return _bisect(segments, index, 0, len(segments))


def advance(segments: vec[i64], at: i64, index: SlotIndex) -> i64:
    """Like `find_segment`, from offset `at` on, in a time that depends only on how far it has to go."""
    if at == len(segments) or segments[at + END] > index:
        return at
    stride: i64 = SEGMENT
    while at + stride < len(segments) and segments[at + stride + END] <= index:
        at += stride
        stride *= 2
    return _bisect(segments, index, at, min(at + stride, len(segments)))


def find_near(segments: vec[i64], guess: i64, index: SlotIndex) -> i64:
    """Like `find_segment`, and fast if the answer is near the offset `guess`, which may be out of date."""
    high, stride = min(guess, len(segments)), i64(SEGMENT)
    if high == 0 or segments[high - SEGMENT + END] <= index:
        return advance(segments, high, index)
    high -= SEGMENT
    while high >= stride and segments[high - stride + END] > index:
        high -= stride
        stride *= 2
    if high >= stride:
        return _bisect(segments, index, high - stride, high)
    return i64(0) if segments[END] > index else _bisect(segments, index, 0, high)


@mypyc_attr(acyclic=True)
class LiveRange:
    """Forks share the two lists. So only a range that the current step has made or cleared may grow in place."""

    def __init__(self, segments: vec[i64], values: vec[Value]) -> None:
        self.segments = segments
        # In LLVM's order of value numbers.
        self.values = values

    def is_empty(self) -> bool:
        return len(self.segments) == 0

    def begin(self) -> SlotIndex:
        return self.segments[0]

    def end(self) -> SlotIndex:
        return self.segments[len(self.segments) - SEGMENT + END]

    def clear(self) -> None:
        self.segments = vec[i64]()
        self.values = vec[Value]()

    def value_at(self, index: SlotIndex) -> Value:
        segments = self.segments
        at = find_segment(segments, index)
        return segments[at + VALUE] if at < len(segments) and segments[at + START] <= index else NONE

    def value_before(self, index: SlotIndex) -> Value:
        return self.value_at(index - 1)

    def is_live_at(self, index: SlotIndex) -> bool:
        return self.value_at(index) != NONE

    def value_into(self, index: SlotIndex) -> Value:
        """The value that is live into the instruction at `index`."""
        return self.value_at(base_of(index))

    def value_defined(self, index: SlotIndex) -> Value:
        """The value that the instruction at `index` defines."""
        value = self.value_at(dead_slot(index) - 1)
        return value if value != NONE and same_instruction(value, index) else NONE

    def ends_at(self, index: SlotIndex) -> bool:
        """Whether the instruction at `index` is the last to read the value that is live into it."""
        segments = self.segments
        at = find_segment(segments, base_of(index))
        return (
            at < len(segments)
            and segments[at + START] <= base_of(index)
            and same_instruction(segments[at + END], index)
        )

    def add_value(self, value: Value) -> None:
        self.values = append(self.values, value)

    def add_definition(self, index: SlotIndex) -> None:
        """A new value that nothing reads yet. An instruction defines one value, from its earliest slot."""
        other = self.value_defined(index)
        if other == NONE:
            self.add_value(index)
            self.add_segment(index, dead_slot(index), index)
        elif index < other:
            self.remove_value(other)
            self.add_definition(index)

    def add_segment(self, start: SlotIndex, end: SlotIndex, value: Value) -> None:
        """Add a segment, merging it with those of the same value that it touches."""
        segments = self.segments
        # Most segments are added at the end.
        at = len(segments) - SEGMENT
        if at < 0 or segments[at + START] >= start:
            at = find_segment(segments, start - 1)
        elif segments[at + END] < start:
            at += SEGMENT
        if at < len(segments) and segments[at + END] == start and segments[at + VALUE] != value:
            at += SEGMENT
        if at < len(segments) and segments[at + START] <= end and segments[at + VALUE] == value:
            segments[at + START] = min(segments[at + START], start)
            if segments[at + END] < end:
                self._extend(at, end)
            return
        segments = append(append(append(segments, start), end), value)
        if at < len(segments) - SEGMENT:
            move_items(segments, at, len(segments) - SEGMENT, at + SEGMENT)
            segments[at + START] = start
            segments[at + END] = end
            segments[at + VALUE] = value
        self.segments = segments

    def extend_in_block(self, block_start: SlotIndex, use: SlotIndex) -> Value:
        """Extend the last value that is live in the block before `use` up to it, and return that value."""
        segments = self.segments
        at = find_segment(segments, use - 1)
        if at < len(segments) and segments[at + START] < use:
            return segments[at + VALUE]
        at -= SEGMENT
        if at < 0 or segments[at + END] <= block_start:
            return NONE
        self._extend(at, use)
        return segments[at + VALUE]

    def _extend(self, at: i64, end: SlotIndex) -> None:
        segments = self.segments
        after = at + SEGMENT
        while (
            after < len(segments)
            and segments[after + START] <= end
            and segments[after + VALUE] == segments[at + VALUE]
        ):
            end = max(end, segments[after + END])
            after += SEGMENT
        segments[at + END] = end
        absorbed = after - at - SEGMENT
        if absorbed:
            move_items(segments, after, len(segments), at + SEGMENT)
            self.segments = truncated(segments, len(segments) - absorbed)

    def remove_value(self, value: Value) -> None:
        segments = self.segments
        kept = vec[i64](capacity=len(segments))
        for at in range(0, len(segments), SEGMENT):
            if segments[at + VALUE] != value:
                kept = append(
                    append(append(kept, segments[at + START]), segments[at + END]), segments[at + VALUE]
                )
        self.segments = kept
        self.values = vec[Value]([other for other in self.values if other != value])

    def is_dead_value(self, value: Value) -> bool:
        segments = self.segments
        at = find_segment(segments, value)
        return at == len(segments) or segments[at + START] > value or segments[at + END] == dead_slot(value)

    def renumber_values(self) -> None:
        """Drop the values without segments, and order the rest as their segments come."""
        segments = self.segments
        values = vec[Value](capacity=len(self.values))
        previous: Value = NONE
        for at in range(0, len(segments), SEGMENT):
            value = segments[at + VALUE]
            if value != previous and value not in values:
                values = append(values, value)
            previous = value
        self.values = values


@final
@mypyc_attr(acyclic=True)
class LiveInterval(LiveRange):
    """A virtual register's live range, and all that the allocator knows about the register."""

    def __init__(self, register: VirtReg, segments: vec[i64], values: vec[Value], hints: vec[Hint]) -> None:
        self.segments = segments
        self.values = values
        self.register = register
        # Like LLVM, we compute the range of a new or erased register from its operands when it is next needed.
        self.is_computed = True
        self.weight = 0.0
        # Best first. The list is replaced, never changed.
        self.hints = hints
        # The input register that it descends from, whose spill slot it shares.
        self.original = register
        self.physical: PhysReg = NO_REGISTER
        self.slot: SpillSlot = NONE
        self.stage: i64 = STAGE_NEW
        # It may evict only ranges with a lower number, and gives them its own. This stops eviction loops.
        self.cascade: i64 = 0
        self.missed_hint = False

    def copy(self) -> "LiveInterval":
        clone = LiveInterval(self.register, self.segments, self.values, self.hints)
        clone.is_computed = self.is_computed
        clone.weight = self.weight
        clone.original = self.original
        clone.physical = self.physical
        clone.slot = self.slot
        clone.stage = self.stage
        clone.cascade = self.cascade
        clone.missed_hint = self.missed_hint
        return clone

    def is_spillable(self) -> bool:
        return self.weight != INFINITY
