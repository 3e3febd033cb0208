# LLVM's counterpart: SlotIndexes in SlotIndexes.cpp.
"""Slot indexes: positions in the code that stay comparable while instructions are inserted.

An index is one integer:

    | order (40 bits) | row (21 bits) | slot (2 bits) |

so comparing two is comparing integers, and an index leads straight to its instruction. A new row takes the order
halfway between its neighbours'. Sizes and distances use LLVM's own numbering, which is kept beside it, because
priorities and weights depend on its gaps and its local renumbering.

`index - 1` lies between an index and the one before it: good for searching, but it names no row.
"""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.machine.blocks import Blocks
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.numbers import NONE, Block, Form, Row, SlotIndex, SpillSlot, filled
from regalloc_ml.support.errors import RegallocError

BLOCK_SLOT: Final = 0
EARLY_CLOBBER_SLOT: Final = 1
REGISTER_SLOT: Final = 2
DEAD_SLOT: Final = 3
INSTRUCTION_DISTANCE: Final = 16

INDEX_BITS: Final = 63
LAST_INDEX: Final[SlotIndex] = 0x7FFF_FFFF_FFFF_FFFF
_ORDER_SHIFT: Final = 23
_ROW_MASK: Final = (1 << 21) - 1
# One step of the allocator inserts only a few rows into one gap, so it cannot use up a gap of this size.
_ROOMY_GAP: Final = 1 << 14


def row_of(index: SlotIndex) -> Row:
    return (index >> 2) & _ROW_MASK


def identity_of(index: SlotIndex) -> i64:
    """A small number for an index that `SlotIndexes.respace` does not change."""
    return index & ((1 << _ORDER_SHIFT) - 1)


def base_of(index: SlotIndex) -> SlotIndex:
    return index & ~3


def dead_slot(index: SlotIndex) -> SlotIndex:
    return index | DEAD_SLOT


def is_block_slot(index: SlotIndex) -> bool:
    """True for the definition of a PHI value."""
    return index & 3 == BLOCK_SLOT


def same_instruction(first: SlotIndex, second: SlotIndex) -> bool:
    return first >> 2 == second >> 2


@final
class SlotIndexes:
    def __init__(self, code: Code, blocks: Blocks, base: vec[SlotIndex], number: vec[i64]) -> None:
        self.code = code
        self.blocks = blocks
        # By row: the index of its block slot, and LLVM's number for it.
        self.base = base
        self.number = number
        self.last_row = blocks.end[blocks.layout[len(blocks.layout) - 1]]
        # Set when a gap has become small: `respace` is due before the next step.
        self.is_crowded = False

    @staticmethod
    def initial(code: Code, blocks: Blocks) -> "SlotIndexes":
        rows = len(code.form)
        indexes = SlotIndexes(
            code, blocks, filled(rows, 0), vec[i64]([INSTRUCTION_DISTANCE * row for row in range(rows)])
        )
        indexes.respace()
        return indexes

    def copy(self, code: Code) -> "SlotIndexes":
        clone = SlotIndexes(code, self.blocks, self.base[:], self.number[:])
        clone.is_crowded = self.is_crowded
        return clone

    def respace(self) -> None:
        """Spread the orders evenly. Every index held elsewhere must then go through `refreshed`."""
        gap: i64 = (1 << 40) // len(self.base)
        order: i64 = 0
        row: Row = 0
        while row != NONE:
            self.base[row] = order << _ORDER_SHIFT | row << 2
            order += gap
            row = self.code.next[row]
        self.is_crowded = False

    def refreshed(self, indexes: vec[SlotIndex]) -> vec[SlotIndex]:
        """An up-to-date copy. A trace's slots are indexes without an order, so it reads those too."""
        base = self.base
        return vec[i64]([base[row_of(index)] | index & 3 for index in indexes])

    def block_start(self, block: Block) -> SlotIndex:
        return self.base[self.blocks.start[block]]

    def block_end(self, block: Block) -> SlotIndex:
        return self.base[self.blocks.end[block]]

    def last(self) -> SlotIndex:
        return self.base[self.last_row]

    def block_of(self, index: SlotIndex) -> Block:
        return self.code.block[row_of(index)]

    def previous_slot(self, index: SlotIndex) -> SlotIndex:
        return index - 1 if index & 3 else self.base[self.code.previous[row_of(index)]] | DEAD_SLOT

    def next_row(self, index: SlotIndex) -> SlotIndex:
        return self.base[self.code.next[row_of(index)]]

    def position(self, index: SlotIndex) -> i64:
        """The index in LLVM's numbering."""
        return self.number[row_of(index)] + (index & 3)

    def insert(self, before: Row, is_late: bool, form: Form, flags: i64, origin: Row, slot: SpillSlot) -> Row:
        """Add an instruction in front of row `before`: after any deleted rows there if late, else before them."""
        code = self.code
        previous = code.previous[before] if is_late else code.preceding(before)
        following = code.next[previous]
        low = self.base[previous] >> _ORDER_SHIFT
        gap = (self.base[following] >> _ORDER_SHIFT) - low
        if gap < 2 or len(self.base) > _ROW_MASK:
            raise RegallocError("the function has grown too large for its slot indexes")
        if gap < _ROOMY_GAP:
            self.is_crowded = True
        row = code.add_row(previous, form, flags, origin, slot)
        self.base = append(self.base, (low + (gap >> 1)) << _ORDER_SHIFT | row << 2)
        step = ((self.number[following] - self.number[previous]) >> 1) & ~3
        self.number = append(self.number, self.number[previous] + step)
        if step == 0:
            self._renumber_from(row)
        return row

    def _renumber_from(self, row: Row) -> None:
        """Push the following rows up, 8 apart, as far as the first whose number is already higher."""
        number = self.number[row]
        while row != NONE and self.number[row] <= number:
            number += INSTRUCTION_DISTANCE // 2
            self.number[row] = number
            row = self.code.next[row]
