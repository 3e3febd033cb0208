# LLVM's counterpart: LiveRegMatrix in LiveRegMatrix.cpp.
"""What occupies each register unit: assigned virtual registers, fixed ranges and the masks of calls."""

from typing import final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.greedy.liveness.indexes import is_block_slot, row_of
from regalloc_ml.greedy.liveness.intervals import LiveIntervals
from regalloc_ml.greedy.liveness.ranges import (
    END,
    SEGMENT,
    START,
    LiveInterval,
    LiveRange,
    advance,
    find_segment,
)
from regalloc_ml.greedy.liveness.unions import Unions
from regalloc_ml.machine.flags import COPY, LIVE_THROUGH
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import (
    NO_REGISTER,
    NONE,
    PhysReg,
    SlotIndex,
    Value,
    VirtReg,
    filled,
    truncated,
)


@final
class LiveRegisterMatrix:
    """Only covering units have unions, and a fixed range that equals its cover's is left out."""

    def __init__(self, function: Function, intervals: LiveIntervals, unions: Unions) -> None:
        self.function = function
        self.registers = function.registers
        self.indexes = intervals.indexes
        self.intervals = intervals.all
        count = self.registers.unit_count
        self.unions = unions
        # By unit, as segments.
        self.fixed = vec[vec[i64]]([vec[i64]()] * count)
        # By unit: grows with every change, so that caches can tell when they are stale.
        self.versions = filled(count, 0)
        self.fixed_versions = filled(count, 0)
        self.clobber_slots = vec[SlotIndex]()
        self.clobber_masks = vec[i64]()
        self.unit_ends = vec[i64]()
        self._met = vec[VirtReg]()
        self._masks_owner: VirtReg = NONE
        self._masks_crossed = vec[i64]()

    @staticmethod
    def initial(function: Function, intervals: LiveIntervals) -> "LiveRegisterMatrix":
        matrix = LiveRegisterMatrix(
            function, intervals, Unions(function.registers.unit_count, function.row_count)
        )
        liveness, indexes = function.liveness, intervals.indexes
        for number in range(len(liveness.fixed_units)):
            matrix.fixed[liveness.fixed_units[number]] = indexes.refreshed(liveness.fixed_segments[number])
        for unit in liveness.fixed_units:
            cover = function.registers.cover[unit]
            if cover != unit and matrix.fixed[unit] == matrix.fixed[cover]:
                matrix.fixed[unit] = vec[i64]()
        for at in range(0, len(liveness.clobbers), 2):
            matrix.clobber_slots = append(matrix.clobber_slots, liveness.clobbers[at])
            matrix.clobber_masks = append(matrix.clobber_masks, liveness.clobbers[at + 1])
        matrix.clobber_slots = indexes.refreshed(matrix.clobber_slots)
        return matrix

    def copy(self, intervals: LiveIntervals) -> "LiveRegisterMatrix":
        clone = LiveRegisterMatrix(self.function, intervals, self.unions.copy())
        # These are replaced, never changed in place.
        clone.fixed = self.fixed[:]
        clone.clobber_slots = self.clobber_slots
        clone.clobber_masks = self.clobber_masks
        return clone

    def refresh(self) -> None:
        self.unions = self.unions.refreshed(self.indexes)
        for unit in range(len(self.fixed)):
            self.fixed[unit] = self.indexes.refreshed(self.fixed[unit])
            self.versions[unit] += 1
            self.fixed_versions[unit] += 1
        self.clobber_slots = self.indexes.refreshed(self.clobber_slots)

    def assign(self, interval: LiveInterval, physical: PhysReg) -> None:
        interval.physical = physical
        for unit in self.registers.covering_units[physical]:
            self.versions[unit] += 1
            self.unions.add(unit, interval.segments, interval.register)

    def unassign(self, interval: LiveInterval) -> None:
        for unit in self.registers.covering_units[interval.physical]:
            self.versions[unit] += 1
            self.unions.remove(unit, interval.segments, interval.register)
        interval.physical = NO_REGISTER

    def remove_fixed_definition(self, physical: PhysReg, index: SlotIndex) -> None:
        for unit in self.registers.units[physical]:
            fixed = LiveRange(self.fixed[unit], vec[Value]())
            if fixed.is_live_at(index):
                fixed.remove_value(fixed.value_at(index))
                self.fixed[unit] = fixed.segments
                self.fixed_versions[unit] += 1

    def is_used(self, physical: PhysReg) -> bool:
        for unit in self.registers.covering_units[physical]:
            if self.unions.is_used(unit):
                return True
        return False

    def is_free(self, interval: LiveInterval, physical: PhysReg) -> bool:
        return not (
            self.is_clobbered(interval, physical)
            or self.is_occupied(interval.segments, physical)
            or self._meets_fixed(interval, physical)
        )

    def is_blocked(self, interval: LiveInterval, physical: PhysReg) -> bool:
        """Whether something is in the way that no eviction can remove."""
        return self.is_clobbered(interval, physical) or self._meets_fixed(interval, physical)

    def is_occupied(self, segments: vec[i64], physical: PhysReg) -> bool:
        """Whether an assigned virtual register is in the way."""
        for unit in self.registers.covering_units[physical]:
            if self.unions.overlaps(unit, segments):
                return True
        return False

    def interferences(
        self, interval: LiveInterval, physical: PhysReg, limit: i64, found: vec[VirtReg]
    ) -> vec[VirtReg]:
        """Append the virtual registers in the way, unit by unit as LLVM meets them, so that most recur.

        `unit_ends` then tells where each unit's end. If one unit has `limit` or more, it stops and is empty.
        """
        self.unit_ends = truncated(self.unit_ends, 0)
        scanned: i64 = NONE
        for unit in self.registers.units[physical]:
            cover = self.registers.cover[unit]
            if cover != scanned:
                scanned = cover
                self._met = self.unions.owners_met(cover, interval.segments, limit, truncated(self._met, 0))
                if len(self._met) >= limit:
                    self.unit_ends = truncated(self.unit_ends, 0)
                    break
            for owner in self._met:
                if unit == cover or unit in self.registers.units[self.intervals[owner].physical]:
                    found = append(found, owner)
            self.unit_ends = append(self.unit_ends, len(found))
        return found

    def first_clobber_from(self, index: SlotIndex) -> i64:
        slots = self.clobber_slots
        low: i64 = 0
        high = len(slots)
        while low < high:
            middle = (low + high) >> 1
            if slots[middle] < index:
                low = middle + 1
            else:
                high = middle
        return low

    def forget_masks(self) -> None:
        """Call after live ranges have changed."""
        self._masks_owner = NONE

    def masks_crossed(self, interval: LiveInterval) -> vec[i64]:
        """The distinct masks of the calls that the interval is live across."""
        if self._masks_owner != interval.register:
            self._find_masks(interval)
        return self._masks_crossed

    def _find_masks(self, interval: LiveInterval) -> None:
        self._masks_owner = interval.register
        crossed = truncated(self._masks_crossed, 0)
        segments, slots = interval.segments, self.clobber_slots
        for at in range(0, len(segments), SEGMENT):
            if len(crossed) == len(self.function.masks):
                break
            call = self.first_clobber_from(segments[at + START])
            end = segments[at + END]
            while call < len(slots) and (
                slots[call] < end or (slots[call] == end and self._outlives_call(interval, end))
            ):
                if self.clobber_masks[call] not in crossed:
                    crossed = append(crossed, self.clobber_masks[call])
                call += 1
        self._masks_crossed = crossed

    def _outlives_call(self, interval: LiveInterval, call: SlotIndex) -> bool:
        return self.indexes.code.has_operand(row_of(call), interval.register, LIVE_THROUGH)

    def is_clobbered(self, interval: LiveInterval, physical: PhysReg) -> bool:
        for mask in self.masks_crossed(interval):
            if not self.function.preserves(mask, physical):
                return True
        return False

    def _meets_fixed(self, interval: LiveInterval, physical: PhysReg) -> bool:
        segments = interval.segments
        if len(segments) == 0:
            return False
        for unit in self.registers.units[physical]:
            fixed = self.fixed[unit]
            if len(fixed) == 0:
                continue
            here: i64 = 0
            there = find_segment(fixed, segments[0])
            while there < len(fixed):
                here = advance(segments, here, fixed[there + START])
                if here == len(segments):
                    break
                if segments[here + START] >= fixed[there + END]:
                    there = advance(fixed, there, segments[here + START])
                    continue
                overlap_start = max(segments[here + START], fixed[there + START])
                if not self._copies_between(overlap_start, interval.register, physical):
                    return True
                if segments[here + END] < fixed[there + END]:
                    here += SEGMENT
                else:
                    there += SEGMENT
        return False

    def _copies_between(self, index: SlotIndex, register: VirtReg, physical: PhysReg) -> bool:
        """An overlap that starts at a copy between the two registers is harmless: both hold the same value."""
        code = self.indexes.code
        row = row_of(index)
        if is_block_slot(index) or not code.flags[row] & COPY:
            return False
        ours, theirs = code.sides_of_copy(row, register)
        return (
            code.virtual[ours] == register
            and code.virtual[theirs] == NONE
            and code.physical[theirs] == self.registers.subregister(physical, code.subregister[ours])
        )
