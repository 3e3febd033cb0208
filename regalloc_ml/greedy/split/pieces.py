# LLVM's counterpart: SplitEditor::defValue and defFromParent in SplitKit.cpp.
"""The pieces of one split: which covers what, and which of their values stand for each of the parent's.

Piece 0, the complement, takes whatever is not given to another.
"""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.greedy.edit import RangeEdit
from regalloc_ml.greedy.emit import insert_copy
from regalloc_ml.greedy.liveness.indexes import REGISTER_SLOT, dead_slot, identity_of, row_of
from regalloc_ml.greedy.liveness.ranges import LiveInterval, LiveRange
from regalloc_ml.greedy.remat import remat_source, rematerialize
from regalloc_ml.machine.flags import CHEAP
from regalloc_ml.machine.numbers import NONE, Row, SlotIndex, Value

COMPLEMENT: Final[i64] = 0

# How a piece gets its liveness for a parent value. With a single definition, which is stored instead of these,
# it takes the parent's segments as they are.
MERGED: Final = -1  # It has several definitions: the parent's segments, but with PHI values between them.
RECOMPUTED: Final = -2  # It may be shorter than the parent's: extend it from its definitions to its uses.


@final
class Pieces:
    def __init__(self, edit: RangeEdit, parent: LiveInterval) -> None:
        self.edit = edit
        self.state = edit.state
        self.parent = parent
        # Segments whose value is the number of the piece that covers them.
        self.coverage = LiveRange(vec[i64](), vec[i64]())
        self.rematerialized = vec[Value]()
        self._mapping: dict[int, int] = {}

    def cover(self, piece: i64, start: SlotIndex, end: SlotIndex) -> None:
        if start < end:
            self.coverage.add_segment(start, end, piece)

    def piece_at(self, index: SlotIndex) -> i64:
        return max(self.coverage.value_at(index), COMPLEMENT)

    def mapping(self, piece: i64, parent_value: Value) -> i64:
        return self._mapping.get(_key(piece, parent_value), MERGED)

    def define(self, piece: i64, parent_value: Value, index: SlotIndex) -> None:
        interval = self.edit.get(piece)
        interval.add_value(index)
        if _key(piece, parent_value) not in self._mapping:
            self._mapping[_key(piece, parent_value)] = index
            return
        if self.mapping(piece, parent_value) != RECOMPUTED:
            self._give_up_single(piece, parent_value, MERGED)
        interval.add_segment(index, dead_slot(index), index)

    def recompute(self, piece: i64, parent_value: Value) -> None:
        self._give_up_single(piece, parent_value, RECOMPUTED)

    def _give_up_single(self, piece: i64, parent_value: Value, mapping: i64) -> None:
        single = self.mapping(piece, parent_value)
        if single >= 0:
            self.edit.get(piece).add_segment(single, dead_slot(single), single)
        self._mapping[_key(piece, parent_value)] = mapping

    def copy_from_parent(self, piece: i64, parent_value: Value, use: SlotIndex, before: Row) -> SlotIndex:
        """Define a piece in front of row `before` with the value that index `use` sees. Returns the definition."""
        state = self.state
        register = self.edit.get(piece).register
        # Erased rows in front of `before` may still bound another range: only the complement is to span them.
        is_late = piece != COMPLEMENT
        source = remat_source(state, self.parent.original, use)
        if source != NONE and state.code.flags[source] & CHEAP and not self._remat_narrows(source, use):
            index = rematerialize(state, source, register, before, is_late)
            if parent_value not in self.rematerialized:
                self.rematerialized = append(self.rematerialized, parent_value)
        else:
            row = insert_copy(state, register, self.parent.register, before, is_late)
            index = state.indexes.base[row] | REGISTER_SLOT
        self.define(piece, parent_value, index)
        return index

    def _remat_narrows(self, source: Row, use: SlotIndex) -> bool:
        """Whether rematerializing would hold the piece in a smaller class than a copy would."""
        state, code = self.state, self.state.code
        definition = code.first_operand[source]
        constraint = code.constraint[definition]
        if constraint == NONE or not code.is_instruction(row_of(use)):
            return False
        inflated = state.class_of(self.parent.register).inflated
        allowed = state.class_under(row_of(use), code.virtual[definition], inflated)
        return (
            allowed != NONE
            and allowed != constraint
            and constraint in state.registers.classes[allowed].subclasses
        )


def _key(piece: i64, parent_value: Value) -> int:
    return piece << 24 | identity_of(parent_value)
