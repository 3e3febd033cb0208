# LLVM's counterpart: LiveIntervals in LiveIntervals.cpp, and ConnectedVNInfoEqClasses in LiveInterval.cpp.
"""The live intervals of all virtual registers, and the ways to recompute one from the code."""

from typing import final

from librt.vecs import append, pop, vec
from mypy_extensions import i64

from regalloc_ml.greedy.liveness.extension import RangeExtender
from regalloc_ml.greedy.liveness.indexes import (
    EARLY_CLOBBER_SLOT,
    REGISTER_SLOT,
    SlotIndexes,
    dead_slot,
    is_block_slot,
    row_of,
)
from regalloc_ml.greedy.liveness.ranges import END, SEGMENT, START, VALUE, LiveInterval, LiveRange
from regalloc_ml.machine.flags import DEF, EARLY_CLOBBER, TIED_TO_EARLY_CLOBBER
from regalloc_ml.machine.function import Liveness
from regalloc_ml.machine.numbers import INFINITY, NONE, Operand, Partition, SlotIndex, VirtReg, filled, sort


@final
class LiveIntervals:
    def __init__(self, indexes: SlotIndexes, intervals: list[LiveInterval]) -> None:
        self.indexes = indexes
        self.code = indexes.code
        # By register. Use `get` where the segments matter: here they may not be computed yet.
        self.all = intervals
        self._extender = RangeExtender(indexes)
        self._live_out_stamp = filled(len(indexes.blocks.start), 0)
        self._stamp: i64 = 0

    @staticmethod
    def inherit(indexes: SlotIndexes, liveness: Liveness) -> "LiveIntervals":
        intervals: list[LiveInterval] = []
        for register in range(len(liveness.segments)):
            segments = indexes.refreshed(liveness.segments[register])
            values = indexes.refreshed(liveness.values[register])
            interval = LiveInterval(register, segments, values, liveness.hints[register])
            interval.is_computed = len(segments) > 0
            if liveness.unspillable[register]:
                interval.weight = INFINITY
            intervals.append(interval)
        return LiveIntervals(indexes, intervals)

    def copy(self, indexes: SlotIndexes) -> "LiveIntervals":
        return LiveIntervals(indexes, [interval.copy() for interval in self.all])

    def refresh(self) -> None:
        for interval in self.all:
            interval.segments = self.indexes.refreshed(interval.segments)
            interval.values = self.indexes.refreshed(interval.values)

    def get(self, register: VirtReg) -> LiveInterval:
        interval = self.all[register]
        if not interval.is_computed:
            self._compute(interval)
        return interval

    def clone_register(self, register: VirtReg) -> LiveInterval:
        """A new register of the same class, with an empty range."""
        clone = self.code.add_register(self.code.register_class[register])
        interval = LiveInterval(clone, vec[i64](), vec[i64](), vec[i64]())
        self.all.append(interval)
        return interval

    def forget(self, interval: LiveInterval) -> None:
        interval.clear()
        interval.weight = 0.0
        interval.is_computed = False

    def size(self, live: LiveRange) -> i64:
        segments = live.segments
        total: i64 = 0
        for at in range(0, len(segments), SEGMENT):
            total += self.indexes.position(segments[at + END]) - self.indexes.position(segments[at + START])
        return total

    def is_local(self, live: LiveRange) -> bool:
        """Whether the range lies inside one block and touches neither of its ends."""
        if live.is_empty():
            return False
        start, end = live.begin(), live.end()
        if is_block_slot(start) or is_block_slot(end):
            return False
        return self.indexes.block_of(start) == self.indexes.block_of(end)

    def operand_index(self, operand: Operand) -> SlotIndex:
        """The slot where an operand is written, or up to which it must be live."""
        is_early = self.code.operand_flags[operand] & (EARLY_CLOBBER | TIED_TO_EARLY_CLOBBER)
        return self.indexes.base[self.code.row[operand]] | (EARLY_CLOBBER_SLOT if is_early else REGISTER_SLOT)

    def _compute(self, interval: LiveInterval) -> None:
        code = self.code
        interval.is_computed = True
        operands = code.operands_of(interval.register)
        for operand in operands:
            if code.operand_flags[operand] & DEF:
                interval.add_definition(self.operand_index(operand))
        self._extender.reset()
        for operand in operands:
            if code.operand_reads(operand):
                self._extender.extend(interval, self.operand_index(operand))
        self._sweep_dead_values(interval, [])

    def shrink_to_uses(self, interval: LiveInterval, dead_rows: list[int]) -> bool:
        """Cut the range down to what its remaining uses need. True if it may have fallen into pieces."""
        code = self.code
        # Pairs of an index and the value that must be live up to it.
        needs = vec[i64]()
        operand = code.first_use[interval.register]
        while operand != NONE:
            row = code.row[operand]
            index = self.indexes.base[row]
            value = interval.value_into(index)
            if value != NONE and code.reads(row, interval.register):
                redefined = interval.value_defined(index)
                needs = append(
                    append(needs, index | REGISTER_SLOT if redefined == NONE else redefined), value
                )
            operand = code.next_user(operand)

        definitions = interval.values[:]
        sort(definitions)
        shrunk = LiveRange(vec[i64](capacity=len(interval.segments)), definitions)
        for value in definitions:
            shrunk.add_segment(value, dead_slot(value), value)
        self._cover(shrunk, interval, needs)
        interval.segments = shrunk.segments
        return self._sweep_dead_values(interval, dead_rows)

    def _cover(self, shrunk: LiveRange, old: LiveRange, needs: vec[i64]) -> None:
        indexes = self.indexes
        self._stamp += 1
        while len(needs):
            index, value = needs[len(needs) - 2], needs[len(needs) - 1]
            needs = pop(pop(needs)[0])[0]
            block = indexes.block_of(indexes.previous_slot(index))
            start = indexes.block_start(block)
            if shrunk.extend_in_block(start, index) == NONE:
                shrunk.add_segment(start, index, value)
            elif value != start:
                continue
            # The value comes from the predecessors, as itself or through its PHI.
            for predecessor in indexes.blocks.predecessors[block]:
                if self._live_out_stamp[predecessor] != self._stamp:
                    self._live_out_stamp[predecessor] = self._stamp
                    end = indexes.block_end(predecessor)
                    incoming = old.value_before(end)
                    if incoming != NONE:
                        needs = append(append(needs, end), incoming)

    def _sweep_dead_values(self, interval: LiveInterval, dead_rows: list[int]) -> bool:
        found = False
        for value in interval.values:
            if not interval.is_dead_value(value):
                continue
            found = True
            if is_block_slot(value):
                interval.remove_value(value)
            elif self.code.mark_dead(row_of(value), interval.register):
                dead_rows.append(row_of(value))
        return found

    def separate_components(self, interval: LiveInterval) -> list[LiveInterval]:
        """Give each unconnected piece but the first a register of its own. The values must be renumbered."""
        values = interval.values
        if len(values) < 2:
            return []
        numbers = {row_of(values[number]): number for number in range(len(values))}
        pieces = Partition(len(values))
        for number in range(len(values)):
            value = values[number]
            if is_block_slot(value):
                for predecessor in self.indexes.blocks.predecessors[self.indexes.block_of(value)]:
                    incoming = interval.value_before(self.indexes.block_end(predecessor))
                    if incoming != NONE:
                        pieces.join(number, numbers[row_of(incoming)])
            elif interval.value_before(value) != NONE:
                pieces.join(number, numbers[row_of(interval.value_before(value))])
        count = pieces.number()
        if count == 1:
            return []
        owners = [interval] + [self.clone_register(interval.register) for _ in range(count - 1)]

        code = self.code
        for operand in code.operands_of(interval.register):
            index = self.indexes.base[code.row[operand]]
            value = (
                interval.value_into(index) if code.operand_reads(operand) else interval.value_defined(index)
            )
            if value != NONE:
                code.set_register(operand, owners[pieces.classes[numbers[row_of(value)]]].register)

        segments = interval.segments
        interval.clear()
        for at in range(0, len(segments), SEGMENT):
            owner = owners[pieces.classes[numbers[row_of(segments[at + VALUE])]]]
            owner.add_segment(segments[at + START], segments[at + END], segments[at + VALUE])
        for number in range(len(values)):
            owners[pieces.classes[number]].add_value(values[number])
        return owners[1:]
