"""The function as a line of steps, and what the registers are taken for along it, whatever the placements.

A step is a block boundary, an input instruction, or one that the allocator added for a pinned value. Step t has two
points: 2t, where it reads, and 2t + 1, where it has written. A boundary's are one block's exit and the next one's
entry. Gap t lies before step t, and is where a placement's own instructions go.
"""

from typing import TypeAlias, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.checker.exits import early_exits
from regalloc_ml.checker.unwinder import is_restored
from regalloc_ml.machine.flags import BOUNDARY, COPY, DEF, IDENTITY, LABEL, LANDING_PAD, TERMINATOR
from regalloc_ml.machine.numbers import NONE, Block, ClassId, Row, filled
from regalloc_ml.refine.model.colors import ColorSet, only
from regalloc_ml.refine.model.pinning import Pinning

Step: TypeAlias = i64
Point: TypeAlias = i64


@final
class Timeline:
    def __init__(self, pinning: Pinning) -> None:
        self.function, self.code, self.colors = pinning.function, pinning.code, pinning.colors
        rows, blocks = len(self.code.form), len(self.function.blocks.start)
        # By step. A boundary counts to the block that it ends, as its gap does.
        self.row = vec[Row](capacity=rows)
        self.block = vec[Block](capacity=rows)
        # By row: its step, or its gap if it is none; and its rank in the code.
        self.step_of = filled(rows, NONE)
        self.rank_of = filled(rows, NONE)
        self.ranked_rows = vec[Row](capacity=rows)
        # By block: its boundaries; the gaps between its labels and its terminators; and the first step that may throw.
        self.start = filled(blocks, NONE)
        self.end = filled(blocks, NONE)
        self.first_gap = filled(blocks, NONE)
        self.last_gap = filled(blocks, NONE)
        self.first_throw = filled(blocks, NONE)
        # The entries of the landing pads.
        self._landings = vec[Point]()
        # By point: the colors of the input's physical registers and of the pinned values.
        self.fixed = vec[ColorSet]()
        # By step of a copy to a physical register: the last point up to which that holds the copy, or NONE.
        self.copy_lasts = vec[Point]()
        # The colors that are written whatever the placements.
        self.always_written: ColorSet = 0
        self._blocked_by_class: dict[int, vec[ColorSet]] = {}
        self._blocked_by_losses: dict[tuple[int, ...], vec[ColorSet]] = {}
        self._lay_out(pinning)
        self._mark_physical()

    def is_step(self, row: Row) -> bool:
        return self.row[self.step_of[row]] == row

    def _lay_out(self, pinning: Pinning) -> None:
        function, code = self.function, self.code
        row: Row = 0
        block: Block = function.blocks.layout[0]
        while row != NONE:
            self.step_of[row], self.rank_of[row] = len(self.row), len(self.ranked_rows)
            self.ranked_rows = append(self.ranked_rows, row)
            if row < function.row_count:
                is_step = function.code.form[row] != NONE or code.flags[row] & BOUNDARY != 0
            else:
                value = pinning.value_of_row[row]
                is_step = code.form[row] != NONE and (value == NONE or pinning.is_pinned[value] != 0)
            if is_step:
                self.row, self.block = append(self.row, row), append(self.block, block)
                block = code.block[row]
            row = code.next[row]
        for block in function.blocks.layout:
            self._find_gaps(block)

    def _find_gaps(self, block: Block) -> None:
        blocks, flags = self.function.blocks, self.code.flags
        start, end = self.step_of[blocks.start[block]], self.step_of[blocks.end[block]]
        first = start + 1
        while flags[self.row[first]] & LABEL:
            first += 1
        last = first
        while last < end and not flags[self.row[last]] & TERMINATOR:
            last += 1
        self.start[block], self.end[block] = start, end
        self.first_gap[block], self.last_gap[block] = first, last
        for row in early_exits(self.function, block):
            self.first_throw[block] = self.step_of[row]
        if blocks.flags[block] & LANDING_PAD:
            self._landings = append(self._landings, 2 * start + 1)

    def _mark_physical(self) -> None:
        code, liveness = self.code, self.function.liveness
        self.fixed, self.copy_lasts = filled(2 * len(self.row), 0), filled(len(self.row), NONE)
        for number in range(len(liveness.fixed_units)):
            color = self.colors.of_unit[liveness.fixed_units[number]]
            segments = liveness.fixed_segments[number]
            for at in range(0, 0 if color == NONE else len(segments), 3):
                start, end = segments[at], segments[at + 1]
                step, last = self.step_of[start >> 2], 2 * self.step_of[end >> 2] + i64(end & 3 == 3)
                is_late = start & 3 >= 2 or code.flags[start >> 2] & BOUNDARY != 0
                self.fix(2 * step + i64(is_late), last, only(color))
                if self.function.code.flags[start >> 2] & COPY:
                    known = self.copy_lasts[step]
                    self.copy_lasts[step] = last if known == NONE else min(known, last)
        for row in self.row:
            if code.flags[row] & IDENTITY:
                continue
            for operand in range(code.first_operand[row], code.operand_end[row]):
                if code.virtual[operand] == NONE and code.operand_flags[operand] & DEF:
                    self.always_written |= self.colors.overlapped[code.physical[operand]]

    def fix(self, first: Point, last: Point, colors: ColorSet) -> None:
        fixed = self.fixed
        for point in range(first, last + 1):
            fixed[point] |= colors

    def blocked_for(self, register_class: ClassId) -> vec[ColorSet]:
        """By point: `fixed`, and what calls and the unwinder destroy. They keep D8 but not Q8, so the class matters."""
        if register_class in self._blocked_by_class:
            return self._blocked_by_class[register_class]
        function, losses = self.function, filled(len(self.function.masks), 0)
        for mask in range(len(losses)):
            for register in function.registers.classes[register_class].order:
                if not function.preserves(mask, register):
                    losses[mask] |= self.colors.overlapped[register]
        unrestored: ColorSet = 0
        if len(self._landings):
            for register in function.registers.classes[register_class].order:
                if not is_restored(function, register):
                    unrestored |= self.colors.overlapped[register]
        key = tuple([int(lost) for lost in append(losses[:], unrestored)])
        if key not in self._blocked_by_losses:
            blocked, clobbers = self.fixed[:], function.liveness.clobbers
            for at in range(0, len(clobbers), 2):
                blocked[2 * self.step_of[clobbers[at] >> 2] + 1] |= losses[clobbers[at + 1]]
            for point in self._landings:
                blocked[point] |= unrestored
            self._blocked_by_losses[key] = blocked
        self._blocked_by_class[register_class] = self._blocked_by_losses[key]
        return self._blocked_by_losses[key]
