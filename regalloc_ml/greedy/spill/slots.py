# LLVM's counterpart: the intervals of LiveStacks, as InlineSpiller.cpp fills them.
"""Record where a spill slot is live. Allocation never reads it, but LLVM's slot coloring does."""

from typing import Final

from regalloc_ml.greedy.liveness.indexes import identity_of
from regalloc_ml.greedy.liveness.ranges import END, SEGMENT, START, VALUE, LiveRange
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.numbers import SpillSlot, Value

EVERY_VALUE: Final[Value] = -2


def occupy_slot(code: Code, slot: SpillSlot, live: LiveRange, value: Value) -> None:
    segments = live.segments
    for at in range(0, len(segments), SEGMENT):
        if value == EVERY_VALUE or segments[at + VALUE] == value:
            code.add_slot_segment(slot, identity_of(segments[at + START]), identity_of(segments[at + END]))
