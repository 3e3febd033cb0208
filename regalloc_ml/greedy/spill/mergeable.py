# LLVM's counterpart: HoistSpillHelper::addToMergeableSpills in InlineSpiller.cpp.
"""The spills made so far, grouped by the input value that they store. One of a group could do for all."""

from typing import final

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.greedy.liveness.indexes import REGISTER_SLOT, identity_of
from regalloc_ml.greedy.liveness.ranges import LiveRange
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.numbers import NONE, Row, SpillSlot, Value, VirtReg


@final
class SpillGroup:
    def __init__(self, slot: SpillSlot, original: VirtReg, value: Value, rows: list[int]) -> None:
        self.slot = slot
        self.original = original
        self.value = value
        self.rows = rows


@final
class MergeableSpills:
    def __init__(self) -> None:
        # By slot: the input register's range, which is saved because spilling may clear it.
        self.original_ranges: dict[int, LiveRange] = {}
        # In the order of their first spills.
        self.groups: dict[int, SpillGroup] = {}

    def copy(self) -> "MergeableSpills":
        clone = MergeableSpills()
        clone.original_ranges = self.original_ranges.copy()
        for key, group in self.groups.items():
            clone.groups[key] = SpillGroup(group.slot, group.original, group.value, group.rows.copy())
        return clone

    def refresh(self, state: State) -> None:
        for slot, saved in self.original_ranges.items():
            self.original_ranges[slot] = LiveRange(state.indexes.refreshed(saved.segments), vec[i64]())
        for group in self.groups.values():
            if group.value != NONE:
                group.value = state.indexes.refreshed(vec[i64]([group.value]))[0]

    def add(self, state: State, row: Row, slot: SpillSlot, original: VirtReg) -> None:
        if slot not in self.original_ranges:
            self.original_ranges[slot] = LiveRange(state.intervals.get(original).segments, vec[i64]())
        self._group(state, row, slot, original).rows.append(row)

    def remove(self, state: State, row: Row, slot: SpillSlot, original: VirtReg) -> None:
        if slot in self.original_ranges:
            rows = self._group(state, row, slot, original).rows
            if row in rows:
                rows.remove(row)

    def _group(self, state: State, row: Row, slot: SpillSlot, original: VirtReg) -> SpillGroup:
        value = self.original_ranges[slot].value_at(state.indexes.base[row] | REGISTER_SLOT)
        key = slot << 24 | identity_of(value)
        if key not in self.groups:
            self.groups[key] = SpillGroup(slot, original, value, [])
        return self.groups[key]
