# LLVM's counterpart: InsertPointAnalysis in SplitKit.cpp.
"""The last place in a block where code for a range may be inserted."""

from typing import final

from mypy_extensions import i64

from regalloc_ml.greedy.liveness.indexes import base_of, row_of
from regalloc_ml.greedy.liveness.ranges import LiveRange
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.flags import ASM_GOTO, ASM_GOTO_TARGET, CALL, LANDING_PAD, STATEPOINT, TERMINATOR
from regalloc_ml.machine.numbers import NONE, Block, SlotIndex, filled


@final
class InsertPoints:
    def __init__(self, state: State) -> None:
        self.state = state
        # By block, found on first use: the first terminator or the end, and the row that may leave early.
        self._terminator = filled(len(state.blocks.start), NONE)
        self._early_exit = filled(len(state.blocks.start), NONE)

    def last(self, live: LiveRange, block: Block) -> SlotIndex:
        """The index before which to insert: the terminators', or a throwing call's if a handler needs the value."""
        indexes = self.state.indexes
        if self._terminator[block] == NONE:
            self._scan(block)
        if self._early_exit[block] != NONE:
            early_exit = indexes.base[self._early_exit[block]]
            leaving = live.value_before(indexes.block_end(block))
            # The handler cannot see what is written once the call has returned.
            is_late = base_of(leaving) >= early_exit and leaving < indexes.block_end(block)
            # A statepoint's own results are the exception: the handler needs them too.
            if base_of(leaving) == early_exit and self.state.code.flags[row_of(early_exit)] & STATEPOINT:
                is_late = False
            if leaving != NONE and not is_late and self._is_live_in_handler(live, block):
                return early_exit
        return indexes.base[self._terminator[block]]

    def _is_live_in_handler(self, live: LiveRange, block: Block) -> bool:
        for successor in self.state.blocks.successors[block]:
            is_handler = self.state.blocks.flags[successor] & (LANDING_PAD | ASM_GOTO_TARGET)
            if is_handler and live.is_live_at(self.state.indexes.block_start(successor)):
                return True
        return False

    def _scan(self, block: Block) -> None:
        code, blocks = self.state.code, self.state.blocks
        row = blocks.end[block]
        while code.flags[code.preceding(row)] & TERMINATOR:
            row = code.preceding(row)
        self._terminator[block] = row

        exits: i64 = 0
        for successor in blocks.successors[block]:
            if blocks.flags[successor] & LANDING_PAD:
                exits |= CALL | ASM_GOTO
            elif blocks.flags[successor] & ASM_GOTO_TARGET:
                exits |= ASM_GOTO
        row = code.preceding(blocks.end[block])
        while exits and code.is_instruction(row):
            if code.flags[row] & exits:
                self._early_exit[block] = row
                return
            row = code.preceding(row)
