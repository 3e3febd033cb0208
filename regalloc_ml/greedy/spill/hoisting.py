# LLVM's counterpart: HoistSpillHelper::hoistAllSpills in InlineSpiller.cpp.
"""After allocation, drop the spills that another makes redundant, and move the rest to colder dominators."""

from typing import final

from mypy_extensions import i64, u64

from regalloc_ml.greedy.edit import RangeEdit
from regalloc_ml.greedy.emit import insert_slot_access, turn_into_kill
from regalloc_ml.greedy.insert_points import InsertPoints
from regalloc_ml.greedy.liveness.indexes import row_of
from regalloc_ml.greedy.liveness.ranges import LiveRange
from regalloc_ml.greedy.priority import WorkQueue
from regalloc_ml.greedy.spill.mergeable import SpillGroup
from regalloc_ml.greedy.spill.slots import occupy_slot
from regalloc_ml.machine.flags import DEF
from regalloc_ml.machine.numbers import NONE, Block, VirtReg, add_frequencies, scale_frequency


@final
class _Subtree:
    """The spills at or below one block of the dominator tree."""

    def __init__(self) -> None:
        self.blocks: list[int] = []
        self.cost: u64 = 0
        self.waiting_children: i64 = 0


@final
class SpillHoister:
    def __init__(self, queue: WorkQueue, insert_points: InsertPoints) -> None:
        self.state = queue.state
        self.insert_points = insert_points
        self.edit = RangeEdit(queue, None, [])
        # By input register: its descendants that are still defined somewhere.
        self._siblings: dict[int, list[int]] = {}
        code = self.state.code
        for interval in self.state.intervals.all:
            first = code.first_use[interval.register]
            if interval.original != interval.register and first != NONE and code.operand_flags[first] & DEF:
                self._siblings.setdefault(interval.original, []).append(interval.register)

    def hoist(self, group: SpillGroup, original: LiveRange) -> None:
        if group.value == NONE:
            return
        state = self.state
        redundant: list[int] = []
        spills = self._first_spill_by_block(group, redundant)
        hoisted = self._choose_blocks(group, original, spills, redundant)
        if hoisted or redundant:
            occupy_slot(state.code, group.slot, original, group.value)
        for block, register in hoisted.items():
            insert_slot_access(
                state, register, group.slot, row_of(self.insert_points.last(original, block)), True
            )
        for row in redundant:
            turn_into_kill(state, row)
        self.edit.eliminate_dead(redundant, [])

    def _first_spill_by_block(self, group: SpillGroup, redundant: list[int]) -> dict[int, int]:
        """The spills that no other one dominates."""
        code, blocks, base = self.state.code, self.state.blocks, self.state.indexes.base
        first: dict[int, int] = {}
        for row in group.rows:
            block = code.block[row]
            if not code.is_instruction(row):
                continue
            if block not in first:
                first[block] = row
            elif base[row] > base[first[block]]:
                redundant.append(row)
            else:
                redundant.append(first[block])
                first[block] = row

        root = self.state.indexes.block_of(group.value)
        undominated: dict[int, int] = {}
        for spill_block, row in first.items():
            above: Block = spill_block
            while above != root and above != NONE:
                above = blocks.immediate_dominator[above]
                if above in first:
                    redundant.append(row)
                    break
            else:
                undominated[spill_block] = row
        return undominated

    def _choose_blocks(
        self, group: SpillGroup, original: LiveRange, spills: dict[int, int], redundant: list[int]
    ) -> dict[int, int]:
        """The blocks to spill in instead, with the register to store. Each is judged after those it dominates."""
        blocks = self.state.blocks
        root = self.state.indexes.block_of(group.value)
        subtrees: dict[int, _Subtree] = {}
        for spill_block in spills:
            block: Block = spill_block
            subtrees[block] = _Subtree()
            subtrees[block].blocks.append(block)
            subtrees[block].cost = blocks.frequency[block]
            while block != root and blocks.immediate_dominator[block] != NONE:
                block = blocks.immediate_dominator[block]
                is_known = block in subtrees
                if not is_known:
                    subtrees[block] = _Subtree()
                subtrees[block].waiting_children += 1
                if is_known:
                    break

        hoisted: dict[int, int] = {}
        ready = list(spills)
        while ready:
            block = ready.pop()
            subtree = subtrees[block]
            register = NONE if block in spills else self._register_to_store(group, original, block, subtree)
            if register != NONE:
                for below in subtree.blocks:
                    if below in hoisted:
                        del hoisted[below]
                    else:
                        redundant.append(spills[below])
                hoisted[block] = register
                subtree.blocks = [block]
                subtree.cost = blocks.frequency[block]
            if block != root and blocks.immediate_dominator[block] != NONE:
                parent = subtrees[blocks.immediate_dominator[block]]
                parent.blocks += subtree.blocks
                parent.cost = add_frequencies(parent.cost, subtree.cost)
                parent.waiting_children -= 1
                if parent.waiting_children == 0:
                    ready.append(blocks.immediate_dominator[block])
        return hoisted

    def _register_to_store(
        self, group: SpillGroup, original: LiveRange, block: Block, subtree: _Subtree
    ) -> VirtReg:
        """A sibling that holds the value at the end of the block, if one spill there is the better deal."""
        frequency = self.state.blocks.frequency[block]
        # Merging several spills also saves space, which is worth a tenth.
        if subtree.cost <= (scale_frequency(frequency, 9, 10) if len(subtree.blocks) > 1 else frequency):
            return NONE
        index = self.insert_points.last(original, block)
        if index >= group.value:
            for register in self._siblings.get(group.original, []):
                if self.state.intervals.get(register).is_live_at(index):
                    return register
        return NONE
