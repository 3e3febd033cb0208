# LLVM's counterpart: SplitEditor::finish in SplitKit.cpp.
"""Complete a split: give the pieces their live ranges, their operands and their weights."""

from typing import final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.greedy.liveness.extension import RangeExtender
from regalloc_ml.greedy.liveness.indexes import (
    EARLY_CLOBBER_SLOT,
    REGISTER_SLOT,
    dead_slot,
    is_block_slot,
    row_of,
)
from regalloc_ml.greedy.liveness.ranges import END, SEGMENT, START, VALUE, LiveInterval, advance
from regalloc_ml.greedy.split.back_copies import hoist_back_copies
from regalloc_ml.greedy.split.editor import SplitEditor
from regalloc_ml.greedy.split.pieces import COMPLEMENT, MERGED, RECOMPUTED, Pieces
from regalloc_ml.greedy.weights import Weigher
from regalloc_ml.machine.flags import DEF, EARLY_CLOBBER, UNDEF
from regalloc_ml.machine.numbers import NONE, SlotIndex, Value


@final
class SplitFinisher:
    def __init__(self, weigher: Weigher) -> None:
        self.state = weigher.state
        self.weigher = weigher
        # A complement that may overlap the other pieces needs an extender of its own.
        self._complement_extender = RangeExtender(self.state.indexes)
        self._shared_extender = RangeExtender(self.state.indexes)
        self._is_complement_apart = False

    def finish(self, editor: SplitEditor, hoists_only_if_colder: bool = True) -> vec[i64]:
        """Returns, for each register that the edit made, the piece that it comes from."""
        pieces, edit, parent = editor.pieces, editor.edit, editor.parent
        self._is_complement_apart = editor.spills_complement
        self._complement_extender.reset()
        self._shared_extender.reset()

        for value in parent.values:
            pieces.define(pieces.piece_at(value), value, value)
            if value in pieces.rematerialized:
                self._recompute_everywhere(pieces, value)
        if editor.spills_complement:
            hoist_back_copies(pieces, editor.analysis, hoists_only_if_colder)

        is_incomplete = self._transfer_segments(pieces)
        self._rewrite_operands(pieces, is_incomplete)
        if is_incomplete:
            self._extend_to_phis(pieces)
            self._delete_dead_definitions(pieces)

        count = edit.count()
        sources = vec[i64]([piece for piece in range(count)])
        for piece in range(count):
            interval = edit.get(piece)
            interval.renumber_values()
            for component in self.state.intervals.separate_components(interval):
                component.original = interval.original
                edit.created.append(component)
                sources = append(sources, piece)
        edit.weigh_created(self.weigher)
        return sources

    def _extender(self, piece: i64) -> RangeExtender:
        is_apart = piece == COMPLEMENT and self._is_complement_apart
        return self._complement_extender if is_apart else self._shared_extender

    def _recompute_everywhere(self, pieces: Pieces, value: Value) -> None:
        """A rematerialized value, and all that flow into it, may now be live in fewer places."""
        indexes = self.state.indexes
        values = vec[Value]([value])
        visited: i64 = 0
        while visited < len(values):
            value = values[visited]
            visited += 1
            for piece in range(pieces.edit.count()):
                pieces.recompute(piece, value)
            if is_block_slot(value):
                for predecessor in self.state.blocks.predecessors[indexes.block_of(value)]:
                    incoming = pieces.parent.value_before(indexes.block_end(predecessor))
                    if incoming != NONE and incoming not in values:
                        values = append(values, incoming)

    def _transfer_segments(self, pieces: Pieces) -> bool:
        """Deal the parent's segments out. True if some were left to be recomputed."""
        segments, coverage = pieces.parent.segments, pieces.coverage.segments
        is_incomplete = False
        covering: i64 = 0
        for at in range(0, len(segments), SEGMENT):
            start, value = segments[at + START], segments[at + VALUE]
            while start < segments[at + END]:
                covering = advance(coverage, covering, start)
                piece: i64 = COMPLEMENT
                end = segments[at + END]
                if covering < len(coverage) and coverage[covering + START] <= start:
                    piece, end = coverage[covering + VALUE], min(end, coverage[covering + END])
                elif covering < len(coverage):
                    end = min(end, coverage[covering + START])

                mapping = pieces.mapping(piece, value)
                if mapping == RECOMPUTED:
                    is_incomplete = True
                elif mapping == MERGED:
                    self._transfer_merged(self._extender(piece), pieces.edit.get(piece), start, end, value)
                else:
                    pieces.edit.get(piece).add_segment(start, end, mapping)
                start = end
        self._complement_extender.resolve()
        self._shared_extender.resolve()
        return is_incomplete

    def _transfer_merged(
        self, extender: RangeExtender, piece: LiveInterval, start: SlotIndex, end: SlotIndex, value: Value
    ) -> None:
        indexes = self.state.indexes
        while start < end:
            block = indexes.block_of(start)
            block_start, block_end = indexes.block_start(block), indexes.block_end(block)
            leaving: Value = NONE
            if start != block_start or start == value:
                leaving = piece.extend_in_block(block_start, min(block_end, end))
            else:
                extender.add_live_in(piece, block, end if end < block_end else NONE)
            if end >= block_end:
                extender.set_live_out(block, leaving)
            start = block_end

    def _rewrite_operands(self, pieces: Pieces, extends: bool) -> None:
        code, indexes = self.state.code, self.state.indexes
        for operand in code.operands_of(pieces.parent.register):
            flags = code.operand_flags[operand]
            index = indexes.base[code.row[operand]]
            if flags & (DEF | UNDEF):
                index |= EARLY_CLOBBER_SLOT if flags & EARLY_CLOBBER else REGISTER_SLOT
            piece = pieces.piece_at(index)
            interval = pieces.edit.get(piece)
            code.set_register(operand, interval.register)

            if extends and not flags & UNDEF:
                may_continue = code.subregister[operand] != 0 or flags & EARLY_CLOBBER != 0
                if not flags & DEF or (may_continue and pieces.parent.is_live_at(index - 1)):
                    self._extender(piece).extend(interval, self.state.intervals.operand_index(operand))

    def _extend_to_phis(self, pieces: Pieces) -> None:
        """A PHI value is used at the end of each predecessor, where no operand says so."""
        indexes = self.state.indexes
        for value in pieces.parent.values:
            if not is_block_slot(value):
                continue
            piece = pieces.piece_at(value)
            interval = pieces.edit.get(piece)
            if interval.is_dead_value(value):
                interval.remove_value(value)
                continue
            for predecessor in self.state.blocks.predecessors[indexes.block_of(value)]:
                end = indexes.block_end(predecessor)
                if pieces.parent.is_live_at(end - 1):
                    self._extender(piece).extend(interval, end)

    def _delete_dead_definitions(self, pieces: Pieces) -> None:
        code = self.state.code
        dead_rows: list[int] = []
        for piece in range(pieces.edit.count()):
            interval = pieces.edit.get(piece)
            segments = interval.segments
            for at in range(0, len(segments), SEGMENT):
                value = segments[at + VALUE]
                is_unread = segments[at + END] == dead_slot(value) and not is_block_slot(value)
                if is_unread and code.mark_dead(row_of(value), interval.register):
                    dead_rows.append(row_of(value))
        pieces.edit.eliminate_dead(dead_rows, [])
