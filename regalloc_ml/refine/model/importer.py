"""Turn the allocation that we are given into the first solution.

A value that has one register throughout gets its placement at once. Any other may be in two registers at a time, or
order the instructions of one gap in a way of its own, which no placement can express. It gets a placeholder, which
occupies and costs what the allocation does, until `Refiner` places it anew.
"""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.machine.flags import DEF
from regalloc_ml.machine.numbers import NONE, Row, VirtReg
from regalloc_ml.refine.model.colors import Color, only
from regalloc_ml.refine.model.liveness import LIVE_IN, LIVE_OUT
from regalloc_ml.refine.model.ranges import (
    COPY_TO,
    ERASED,
    FOLDS_SLOT,
    FOLDS_SOURCE,
    NOWHERE,
    OCCUPY,
    READS,
    RELOAD,
    REMATERIALIZE,
    SERVE,
    SPILL,
    STORED,
    WRITES,
    BlockPlacement,
    Use,
    Value,
    in_color,
)
from regalloc_ml.refine.model.solution import Solution

_LIVE_BLOCKS_PER_STEP: Final = 12


@final
class Importer:
    def __init__(self, solution: Solution) -> None:
        self.solution, self.values, self.timeline = solution, solution.values, solution.timeline
        self.pinning, self.code, self.colors = self.values.pinning, self.timeline.code, self.timeline.colors
        count = len(self.values.all)
        # By value: the allocation's virtual registers, and in the order of the code, the rows that move or fold it.
        self.registers = vec[vec[VirtReg]]([vec[VirtReg]()] * count)
        self.rows = vec[vec[Row]]([vec[Row]()] * count)
        # The values that have placeholders, and those that must be pinned after all.
        self.placeholders: list[Value] = []
        self._to_pin = vec[VirtReg]()

    def run(self) -> vec[VirtReg]:
        """Returns the values that must be pinned before starting over."""
        pinning, code = self.pinning, self.code
        for register in range(len(code.register_class)):
            if code.first_use[register] != NONE:
                number = pinning.value_of_register[register]
                self.registers[number] = append(self.registers[number], register)
        for row in self.timeline.ranked_rows:
            number = pinning.value_of_row[row]
            if number != NONE:
                self.rows[number] = append(self.rows[number], row)
        for number in self.values.unsupported:
            if not self._is_undisturbed(number):
                self._to_pin = append(self._to_pin, number)
        self._limit_placeholders()
        if len(self._to_pin):
            return self._to_pin
        for value in self.values.all:
            if pinning.is_pinned[value.number]:
                self._fix(value)
            elif self._is_plain(value):
                self._import_plain(value)
            else:
                self._add_placeholder(value)
        return self._to_pin

    def _limit_placeholders(self) -> None:
        """Each must be placed whole, and live blocks can grow with the square of the function. Pin the longest."""
        pinned = self.pinning.is_pinned
        split = [value for value in self.values.all if not pinned[value.number] and not self._is_plain(value)]
        room = _LIVE_BLOCKS_PER_STEP * len(self.timeline.row)
        for value in sorted(split, key=lambda value: len(value.live_blocks)):
            room -= len(value.live_blocks)
            if room < 0:
                self._to_pin = append(self._to_pin, value.number)

    def _is_undisturbed(self, value: VirtReg) -> bool:
        """Whether the allocation has added nothing for the value, and changed the form of none of its instructions."""
        source = self.timeline.function.code
        for operand in source.operands_of(value):
            if self.code.form[source.row[operand]] != source.row[operand]:
                return False
        return len(self.rows[value]) == 0

    def _fix(self, value: Value) -> None:
        timeline, code, prologue = self.timeline, self.code, self.solution.prologue
        for register in self.registers[value.number]:
            physical = code.assignment[register]
            ranges = self.values.liveness.ranges_of(register)
            for at in range(0, len(ranges), 2):
                timeline.fix(ranges[at], ranges[at + 1], self.colors.overlapped[physical])
            color = self.colors.of_register[physical]
            if len(ranges) and color != NONE:
                prologue.always_saved |= only(color) & self.colors.callee_saved
                for operand in code.operands_of(register):
                    prologue.count_color(code.block[code.row[operand]], color, 1)
        for row in self.rows[value.number]:
            if code.slot[row] != NONE:
                prologue.count_slot(code.block[row], value.number, 1)

    def _is_plain(self, value: Value) -> bool:
        if len(self.registers[value.number]) > 1 or len(self.rows[value.number]):
            return False
        for use in value.uses:
            if self.code.form[self.timeline.row[use.step]] == NONE:
                return False
        return True

    def _import_plain(self, value: Value) -> None:
        if not value.live_blocks:
            return
        timeline, uses = self.timeline, self.values.uses
        color = self._color_of(self.registers[value.number][0])
        for use in value.uses:
            if color == NONE or not use.allowed & only(color):
                self._to_pin = append(self._to_pin, value.number)
                return
        for live_block in value.live_blocks:
            placement = BlockPlacement(
                in_color(color) if live_block.is_live_in else NOWHERE,
                in_color(color) if live_block.is_live_out else NOWHERE,
            )
            first = 2 * timeline.start[live_block.block] + 1
            for at in range(live_block.first_use, live_block.use_end):
                use = uses[at]
                placement.add(SERVE, color, at, 0)
                if use.kind == WRITES:
                    first = 2 * use.step + i64(not use.is_early_clobber)
                if not use.is_live_after:
                    placement.add(OCCUPY, color, first, 2 * use.step + i64(use.kind != READS))
            if live_block.is_live_out:
                placement.add(OCCUPY, color, first, 2 * timeline.end[live_block.block])
            self.solution.assign(live_block, placement)

    def _add_placeholder(self, value: Value) -> None:
        """Each live block gets its entry and exit, as a guide to the placer. The first gets all the records."""
        values, liveness = self.values, self.values.liveness
        values.focus(value)
        values.detail(value)
        placements = [BlockPlacement(NOWHERE, NOWHERE) for _ in value.live_blocks]
        if not placements or not self._serve_all(value, placements[0]):
            self._to_pin = append(self._to_pin, value.number)
            return
        for register in self.registers[value.number]:
            color, ranges = self._color_of(register), liveness.ranges_of(register)
            for at in range(0, len(ranges), 2):
                placements[0].add(OCCUPY, color, ranges[at], ranges[at + 1])
            self._mark_ends(value, placements, in_color(color))
        liveness.clear()
        for row in self.rows[value.number]:
            self._add_row(value, placements[0], row)
        liveness.solve()
        self._mark_ends(value, placements, STORED)
        for position in range(len(placements)):
            self.solution.assign(value.live_blocks[position], placements[position])
        self.placeholders.append(value)

    def _color_of(self, register: VirtReg) -> Color:
        return self.colors.of_register[self.code.assignment[register]]

    def _mark_ends(self, value: Value, placements: list[BlockPlacement], location: i64) -> None:
        liveness = self.values.liveness
        for block in liveness.blocks:
            number = self.values.live_block_in(value, block).number
            if number != NONE:
                placement = placements[number - value.live_blocks[0].number]
                if liveness.flags[block] & LIVE_IN and (location == STORED or placement.entry == NOWHERE):
                    placement.entry |= location
                if liveness.flags[block] & LIVE_OUT and (location == STORED or placement.exit == NOWHERE):
                    placement.exit |= location

    def _serve_all(self, value: Value, placement: BlockPlacement) -> bool:
        for register in self.registers[value.number]:
            if self._color_of(register) == NONE:
                return False
        for use in value.uses:
            service = self._service(use)
            fold = use.slot_fold if service == FOLDS_SLOT else use.source_fold
            if (service == FOLDS_SLOT or service == FOLDS_SOURCE) and fold == NONE:
                return False
            placement.add(SERVE, service, use.number, 0)
        return True

    def _service(self, use: Use) -> i64:
        code, row = self.code, self.timeline.row[use.step]
        if code.form[row] == NONE:
            return ERASED
        for operand in range(code.first_operand[row], code.operand_end[row]):
            register, is_result = code.virtual[operand], code.operand_flags[operand] & DEF != 0
            is_own = register != NONE and self.pinning.value_of_register[register] == use.value
            if is_own and is_result == (use.kind != READS):
                return self._color_of(register)
        return FOLDS_SLOT if code.slot[row] != NONE else FOLDS_SOURCE

    def _add_row(self, value: Value, placement: BlockPlacement, row: Row) -> None:
        """Record an added instruction, and note any access to the slot."""
        code, gap, liveness = self.code, self.timeline.step_of[row], self.values.liveness
        if row < self.timeline.function.row_count:
            if code.slot[row] != NONE:
                source = self.timeline.function.code
                liveness.note(
                    code.block[row], source.reads(row, value.number), source.writes(row, value.number)
                )
            return
        if code.slot[row] != NONE and code.origin[row] != NONE:
            # A rematerialization that is folded into its spill stores a constant, and has no register.
            liveness.note(code.block[row], False, True)
            placement.add(SPILL, NONE, gap, 0)
            return
        first = code.first_operand[row]
        color = self._color_of(code.virtual[first])
        if code.slot[row] != NONE:
            is_reload = code.operand_flags[first] & DEF != 0
            liveness.note(code.block[row], is_reload, not is_reload)
            placement.add(RELOAD if is_reload else SPILL, color, gap, 0)
        elif code.origin[row] != NONE:
            placement.add(REMATERIALIZE, color, gap, code.origin[row])
        elif self._color_of(code.virtual[first + 1]) != color:
            placement.add(COPY_TO, color, gap, self._color_of(code.virtual[first + 1]))
