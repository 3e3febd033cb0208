"""Find where the finished code needs each spill slot, by dataflow.

LLVM lets slots share memory wherever their segments leave room, and the checker's proof does not cover that. So an
edit list has these segments beside whatever the allocator recorded. A slot is needed from a write to a read that
it can reach. Sets of slots are integers with a bit for each.
"""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import ASM_GOTO_TARGET, CALL, DEF, IMPLICIT_DEF, INLINE_ASM, LANDING_PAD, TIED
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE, Block, Row, SpillSlot, filled
from regalloc_ml.plan.edits.layout import DERIVE, MAKE_SPILL
from regalloc_ml.plan.edits.recipes import find_recipe

_READS: Final = 1
_WRITES: Final = 2
_LEAVES_EARLY: Final = 4
_UNDEFINES: Final = 8
_REGISTER_SLOT: Final = 2
_DEAD_SLOT: Final = 3


def needed_segments(function: Function, code: Code) -> vec[i64]:
    """Triples, as in `Code.slot_segments`."""
    return _Slots(function, code).solve() if len(code.slot_size) else vec[i64]()


def _access(function: Function, code: Code, row: Row) -> i64:
    recipe = find_recipe(function, code, row)
    if recipe.action != DERIVE:
        return _WRITES if recipe.action == MAKE_SPILL else _READS
    source, access = function.code, i64(0)
    first = source.first_operand[recipe.source]
    for operand in range(first, min(first + 31, source.operand_end[recipe.source])):
        if (recipe.positions >> (operand - first)) & 1:
            if source.operand_reads(operand) or source.operand_flags[operand] & TIED:
                access |= _READS
            if source.operand_flags[operand] & DEF:
                access |= _WRITES
    return access


def _undefined_slot(function: Function, row: Row, slots: vec[SpillSlot]) -> SpillSlot:
    """The slot of the register that an IMPLICIT_DEF of the input defines whole, or NONE."""
    source = function.code
    if row >= function.row_count or not source.flags[row] & IMPLICIT_DEF:
        return NONE
    operand = source.first_operand[row]
    return (
        NONE
        if source.virtual[operand] == NONE or source.operand_reads(operand)
        else slots[source.virtual[operand]]
    )


def _bit(slot: SpillSlot) -> int:
    return 1 << int(slot)


@final
class _Slots:
    def __init__(self, function: Function, code: Code) -> None:
        self.blocks, self.code = function.blocks, code
        count = len(self.blocks.start)
        # By block: a row, its access and its slot, the last row first.
        self.accesses: list[list[tuple[int, int, int]]] = [[] for _ in range(count)]
        self.written = [0] * count
        self.written_before = [0] * count
        self.live_in = [0] * count
        self.segments = vec[i64]()
        # By slot: where its open segment ends, or NONE.
        self.ends = filled(len(code.slot_size), NONE)
        # By register. Greedy keeps nothing but its owner in a slot, so the slot is of no use once that is undefined.
        owned = filled(len(code.register_class), NONE)
        for slot in range(len(code.slot_owner) if len(code.live_segments) else 0):
            owned[code.slot_owner[slot]] = slot
        for block in self.blocks.layout:
            row = code.previous[self.blocks.end[block]]
            while row != self.blocks.start[block]:
                self._note(function, block, row, _undefined_slot(function, row, owned))
                row = code.previous[row]

    def _note(self, function: Function, block: Block, row: Row, undefined: SpillSlot) -> None:
        code = self.code
        if code.is_instruction(row):
            access = _LEAVES_EARLY if code.flags[row] & (CALL | INLINE_ASM) else i64(0)
            if code.slot[row] != NONE:
                access |= _access(function, code, row)
            if access & _WRITES:
                self.written[block] |= _bit(code.slot[row])
            if access:
                self.accesses[block].append((row, access, code.slot[row]))
        if undefined != NONE:
            self.accesses[block].append((row, _UNDEFINES, undefined))

    def solve(self) -> vec[i64]:
        layout = self.blocks.layout
        has_changed = True
        while has_changed:
            has_changed = False
            for block in layout:
                reaching = 0
                for before in self.blocks.predecessors[block]:
                    reaching |= self.written_before[before] | self.written[before]
                has_changed = has_changed or reaching != self.written_before[block]
                self.written_before[block] = reaching
        has_changed = True
        while has_changed:
            has_changed = False
            for position in range(len(layout) - 1, -1, -1):
                live = self._live_into(layout[position])
                has_changed = has_changed or live != self.live_in[layout[position]]
                self.live_in[layout[position]] = live
        for block in layout:
            self._add_segments(block)
        return self.segments

    def _live_after(self, block: Block, only_early: bool) -> int:
        live = 0
        for after in self.blocks.successors[block]:
            if not only_early or self.blocks.flags[after] & (LANDING_PAD | ASM_GOTO_TARGET):
                live |= self.live_in[after]
        return live & (self.written_before[block] | self.written[block])

    def _live_into(self, block: Block) -> int:
        live, early = self._live_after(block, False), self._live_after(block, True)
        for _, access, slot in self.accesses[block]:
            if access & _LEAVES_EARLY:
                live |= early
            if access & _READS:
                live |= _bit(slot)
            elif access & (_WRITES | _UNDEFINES):
                live &= ~_bit(slot)
        return live & self.written_before[block]

    def _add_segments(self, block: Block) -> None:
        ends, early = self.ends, self._live_after(block, True)
        self._open(self._live_after(block, False), 4 * self.blocks.end[block])
        for row, access, slot in self.accesses[block]:
            index = 4 * row + _REGISTER_SLOT
            if access & _UNDEFINES:
                ends[slot] = NONE
            if access & _LEAVES_EARLY:
                self._open(early, index)
            if access & _WRITES:
                self._add(slot, index, 4 * row + _DEAD_SLOT if ends[slot] == NONE else ends[slot])
                ends[slot] = NONE
            if access & _READS and ends[slot] == NONE:
                ends[slot] = index
        for other in range(len(ends)):
            if ends[other] != NONE and self.live_in[block] & _bit(other):
                self._add(other, 4 * self.blocks.start[block], ends[other])
            ends[other] = NONE

    def _open(self, slots: int, end: i64) -> None:
        while slots:
            slot: SpillSlot = slots.bit_length() - 1
            slots ^= _bit(slot)
            if self.ends[slot] == NONE:
                self.ends[slot] = end

    def _add(self, slot: SpillSlot, start: i64, end: i64) -> None:
        self.segments = append(append(append(self.segments, slot), start), end)
