# LLVM's counterpart: SplitEditor in SplitKit.cpp.
"""Mark out the pieces of a split, inserting copies where the value passes from one to another.

A comment such as `piece, complement` lists who holds the value in turn, from the top of the block to its bottom.
"""

from typing import final

from mypy_extensions import i64

from regalloc_ml.greedy.edit import RangeEdit
from regalloc_ml.greedy.liveness.indexes import base_of, dead_slot, row_of, same_instruction
from regalloc_ml.greedy.split.analysis import SplitAnalysis, UseBlock
from regalloc_ml.greedy.split.pieces import COMPLEMENT, Pieces
from regalloc_ml.machine.flags import DEF, IMPLICIT, TIED
from regalloc_ml.machine.numbers import NONE, Block, SlotIndex


@final
class SplitEditor:
    def __init__(self, edit: RangeEdit, analysis: SplitAnalysis, spills_complement: bool) -> None:
        self.edit = edit
        self.state = edit.state
        self.analysis = analysis
        self.parent = analysis.interval
        self.pieces = Pieces(edit, self.parent)
        # If so, the complement may overlap the other pieces, which saves copies back into it.
        self.spills_complement = spills_complement

    def open_piece(self) -> i64:
        if self.edit.count() == 0:
            self.edit.create_empty(self.parent.register)
        self.edit.create_empty(self.parent.register)
        return self.edit.count() - 1

    # Each of these six returns the index where the piece starts or ends.

    def enter_before(self, piece: i64, index: SlotIndex) -> SlotIndex:
        index = base_of(index)
        value = self.parent.value_at(index)
        return index if value == NONE else self.pieces.copy_from_parent(piece, value, index, row_of(index))

    def enter_after(self, piece: i64, index: SlotIndex) -> SlotIndex:
        index = dead_slot(index)
        value = self.parent.value_at(index)
        if value == NONE:
            return index
        return self.pieces.copy_from_parent(piece, value, index, self.state.code.following(row_of(index)))

    def enter_at_end(self, piece: i64, block: Block) -> SlotIndex:
        end = self.state.indexes.block_end(block)
        last = self.state.indexes.previous_slot(end)
        split_point = self.analysis.last_split_point(block)
        use = min(last, split_point)
        value = self.parent.value_at(use)
        if value == NONE or not self.parent.is_live_at(last):
            return end
        start = self.pieces.copy_from_parent(piece, value, use, row_of(split_point))
        self.pieces.cover(piece, start, end)
        return start

    def leave_before(self, index: SlotIndex) -> SlotIndex:
        index = base_of(index)
        value = self.parent.value_at(index)
        return (
            index + 1
            if value == NONE
            else self.pieces.copy_from_parent(COMPLEMENT, value, index, row_of(index))
        )

    def leave_after(self, index: SlotIndex) -> SlotIndex:
        code, row = self.state.code, row_of(index)
        value = self.parent.value_at(dead_slot(index))
        if value == NONE:
            return self.state.indexes.next_row(index)
        # A mere reader leaves the value as it is, so the piece can end at it, with the copy in front.
        if (
            self.spills_complement
            and not same_instruction(value, index)
            and code.reads(row, self.parent.register)
        ):
            self.pieces.recompute(COMPLEMENT, value)
            self.pieces.copy_from_parent(COMPLEMENT, value, index, row)
            return index
        return self.pieces.copy_from_parent(COMPLEMENT, value, dead_slot(index), code.following(row))

    def leave_at_top(self, piece: i64, block: Block) -> SlotIndex:
        start = self.state.indexes.block_start(block)
        value = self.parent.value_at(start)
        if value == NONE:
            return start
        end = self.pieces.copy_from_parent(
            COMPLEMENT, value, start, self.state.code.after_labels(row_of(start))
        )
        self.pieces.cover(piece, start, end)
        return end

    def _leave_after_uses(self, piece: i64, part: UseBlock) -> SlotIndex:
        """Leave after the block's last use or, if nothing may be inserted there, earlier and overlap up to it."""
        split_point = self.analysis.last_split_point(part.block)
        if not part.is_live_out or part.last < split_point:
            return self.leave_after(part.last)
        return self._leave_early(piece, part, split_point)

    def _leave_early(self, piece: i64, part: UseBlock, split_point: SlotIndex) -> SlotIndex:
        end = self.leave_before(split_point)
        value = self.parent.value_at(end)
        if value != NONE:
            self.pieces.recompute(COMPLEMENT, value)
        # The two halves of a tie must stay in one piece.
        code, row = self.state.code, row_of(part.last)
        for operand in range(code.first_operand[row], code.operand_end[row]):
            is_tied_definition = code.operand_flags[operand] & (DEF | TIED | IMPLICIT) == DEF | TIED
            if is_tied_definition and code.virtual[operand] == self.parent.register:
                return end
        self.pieces.cover(piece, end, part.last)
        return end

    def isolate(self, first: SlotIndex, last: SlotIndex) -> None:
        """A new piece from one instruction to another in the same block."""
        piece = self.open_piece()
        start = self.enter_before(piece, first)
        self.pieces.cover(piece, start, self.leave_after(last))

    def isolate_block(self, part: UseBlock) -> None:
        piece = self.open_piece()
        start = self.enter_before(piece, min(part.first, self.analysis.last_split_point(part.block)))
        self.pieces.cover(piece, start, self._leave_after_uses(piece, part))

    def split_through(
        self, block: Block, incoming: i64, leave_before: SlotIndex, outgoing: i64, enter_after: SlotIndex
    ) -> None:
        """The range is live at both ends. `incoming` must end before one index, `outgoing` start after the other."""
        pieces = self.pieces
        start, stop = self.state.indexes.block_start(block), self.state.indexes.block_end(block)
        is_clear = leave_before == NONE or enter_after == NONE
        if outgoing == COMPLEMENT:
            self.leave_at_top(incoming, block)  # incoming, complement
        elif incoming == COMPLEMENT:
            self.enter_at_end(outgoing, block)  # complement, outgoing
        elif incoming == outgoing and leave_before == NONE and enter_after == NONE:
            pieces.cover(outgoing, start, stop)
        elif incoming != outgoing and (is_clear or base_of(leave_before) > dead_slot(enter_after)):
            # incoming, outgoing: at some point both registers are free, so one copy does it.
            if leave_before != NONE and leave_before < self.analysis.last_split_point(block):
                switch = self.enter_before(outgoing, leave_before)
                pieces.cover(outgoing, switch, stop)
            else:
                switch = self.enter_at_end(outgoing, block)
            pieces.cover(incoming, start, switch)
        else:
            # incoming, complement, outgoing: for a while neither register is free.
            pieces.cover(outgoing, self.enter_after(outgoing, enter_after), stop)
            pieces.cover(incoming, start, self.leave_before(leave_before))

    def split_incoming(self, part: UseBlock, piece: i64, leave_before: SlotIndex) -> None:
        """The range comes in as `piece` and, if it is live out, leaves in the complement."""
        start = self.state.indexes.block_start(part.block)
        if not part.is_live_out and (leave_before == NONE or leave_before >= part.last):
            self.pieces.cover(piece, start, part.last)
        elif leave_before == NONE or leave_before > dead_slot(part.last):
            self.pieces.cover(piece, start, self._leave_after_uses(piece, part))  # piece, complement
        else:
            # piece, local, complement: the register is lost while uses remain.
            local = self.open_piece()
            end = self._leave_after_uses(local, part)
            switch = self.enter_before(local, min(end, leave_before))
            self.pieces.cover(local, switch, end)
            self.pieces.cover(piece, start, switch)

    def split_outgoing(self, part: UseBlock, piece: i64, enter_after: SlotIndex) -> None:
        """The range leaves as `piece` and, if it is live in, comes in the complement."""
        stop = self.state.indexes.block_end(part.block)
        if not part.is_live_in and (enter_after == NONE or enter_after <= part.first):
            self.pieces.cover(piece, part.first, stop)
        elif enter_after == NONE or enter_after < base_of(part.first):
            first = min(self.analysis.last_split_point(part.block), part.first)
            self.pieces.cover(piece, self.enter_before(piece, first), stop)  # complement, piece
        else:
            # complement, local, piece: the uses begin before the register is free.
            switch = self.enter_after(piece, enter_after)
            self.pieces.cover(piece, switch, stop)
            local = self.open_piece()
            self.pieces.cover(local, self.enter_before(local, min(switch, part.first)), switch)
