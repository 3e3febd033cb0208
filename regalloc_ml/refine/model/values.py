"""Find each value's uses and live blocks. What only `Placer` needs is worked out when a value is first placed."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.machine.flags import COPY, DEF, EARLY_CLOBBER, IMPLICIT_DEF, LANDING_PAD, SUBREG_TO_REG, TIED
from regalloc_ml.machine.numbers import NONE, Block, Operand, Row, VirtReg, filled, sort
from regalloc_ml.refine.model.colors import MAX_COLORS
from regalloc_ml.refine.model.folds import find_folds
from regalloc_ml.refine.model.liveness import LIVE_IN, LIVE_OUT, LivenessSolver
from regalloc_ml.refine.model.pinning import Pinning, is_repeatable
from regalloc_ml.refine.model.prices import Prices
from regalloc_ml.refine.model.ranges import (
    NO_LIVE_BLOCK,
    READS,
    UPDATES,
    WRITES,
    LiveBlock,
    Segment,
    Use,
    Value,
)
from regalloc_ml.refine.model.timeline import Step, Timeline

# The other side of a copy is in a register that has no color.
ELSEWHERE: Final[i64] = MAX_COLORS
_UNREACHED: Final[Row] = -2


@final
class Values:
    """A value that turns out to be unsupported is pinned on the way."""

    def __init__(self, pinning: Pinning, timeline: Timeline, prices: Prices) -> None:
        self.function, self.pinning, self.timeline, self.prices = pinning.function, pinning, timeline, prices
        self.liveness = LivenessSolver(timeline)
        self.all: list[Value] = []
        self.live_blocks: list[LiveBlock] = []
        self.uses: list[Use] = []
        # By input operand.
        self.use_of = filled(len(self.function.code.row), NONE)
        self.unsupported = vec[VirtReg]()
        # By block: a live block of the value that `focus` was last given, where it has one.
        self._live_block_at = [NO_LIVE_BLOCK] * len(timeline.start)
        self._focused: VirtReg = NONE

    def describe(self) -> None:
        pinning, source = self.pinning, self.function.code
        for number in range(len(pinning.is_pinned)):
            widest = pinning.widest_class[number]
            colors = pinning.colors.of_class(widest)
            value = Value(number, widest, colors, pinning.spill_form[widest], pinning.reload_form[widest])
            self.all.append(value)
            if pinning.is_pinned[number]:
                continue
            first_use = len(self.uses)
            if self._add_uses(value) and self._add_live_blocks(value, first_use):
                value.uses = self.uses[first_use:]
            else:
                self._withdraw(value, first_use)
        for row in range(self.function.row_count):
            first = source.first_operand[row]
            if source.flags[row] & (COPY | SUBREG_TO_REG) and first + 1 < source.operand_end[row]:
                self._pair(row, first, first + 1)
                self._pair(row, first + 1, first)

    def _withdraw(self, value: Value, first_use: i64) -> None:
        for operand in self.function.code.operands_of(value.number):
            self.use_of[operand] = NONE
        del self.uses[first_use:]
        self.pinning.is_pinned[value.number] = 1
        self.unsupported = append(self.unsupported, value.number)

    def _add_uses(self, value: Value) -> bool:
        source = self.function.code
        operands = source.operands_of(value.number)
        # The input's operands are numbered in the order of the code.
        sort(operands)
        self.liveness.clear()
        last_row: Row = NONE
        for operand in operands:
            row = source.row[operand]
            if row != last_row and not self._add_uses_in(value, row):
                return False
            last_row = row
        return True

    def _add_uses_in(self, value: Value, row: Row) -> bool:
        source, colors = self.function.code, self.pinning.colors
        first, end = source.first_operand[row], source.operand_end[row]
        reading = writing = value.colors
        reads = writes = is_joined = is_early = False
        for operand in range(first, end):
            if source.virtual[operand] != value.number:
                continue
            flags, constraint = source.operand_flags[operand], source.constraint[operand]
            allowed = colors.meeting(value.register_class, constraint, source.subregister[operand])
            # Only its class says what such an operand bears.
            if constraint == NONE and not source.flags[row] & COPY:
                allowed &= colors.of_class(source.register_class[value.number])
            if flags & DEF:
                writes, writing = True, writing & allowed
                is_early = is_early or flags & EARLY_CLOBBER != 0
                is_joined = is_joined or flags & TIED != 0 or source.subregister[operand] != 0
            elif source.operand_reads(operand):
                reads, reading = True, reading & allowed
            else:
                # A use of no value goes along with the result, or else with the other uses.
                reading, writing, is_joined = reading & allowed, writing & allowed, True
        reads = reads or (is_joined and source.reads(row, value.number))
        step = self.timeline.step_of[row]
        self.liveness.note(source.block[row], reads, writes)
        if reads and writes and (is_joined or is_early):
            self._add_use(value, step, UPDATES, reading & writing)
        else:
            if reads:
                self._add_use(value, step, READS, reading)
            if writes:
                self._add_use(value, step, WRITES, writing)
        if not reads and not writes:
            return False
        number = len(self.uses) - 1
        self.uses[number].is_early_clobber = is_early
        is_apart = reads and self.uses[number].kind == WRITES
        for operand in range(first, end):
            if source.virtual[operand] == value.number:
                self.use_of[operand] = number - i64(is_apart and not source.operand_flags[operand] & DEF)
        return True

    def _add_use(self, value: Value, step: Step, kind: i64, allowed: i64) -> None:
        self.uses.append(Use(len(self.uses), value.number, step, kind, allowed))

    def _add_live_blocks(self, value: Value, first_use: i64) -> bool:
        liveness, timeline, uses = self.liveness, self.timeline, self.uses
        if not liveness.solve():
            return False
        first_live_block, number = len(self.live_blocks), first_use
        for block in liveness.blocks:
            flags = liveness.flags[block]
            live_block = LiveBlock(
                len(self.live_blocks), value.number, block, flags & LIVE_IN != 0, flags & LIVE_OUT != 0
            )
            self.live_blocks.append(live_block)
            live_block.first_use = number
            while number < len(uses) and timeline.block[uses[number].step] == block:
                number += 1
            live_block.use_end = live_block.first_late = number
            is_live = live_block.is_live_out
            for at in range(number - 1, live_block.first_use - 1, -1):
                uses[at].is_live_after = is_live
                is_live = uses[at].kind != WRITES
                is_after_throw = NONE < timeline.first_throw[block] <= uses[at].step
                if is_after_throw and uses[at].kind != READS and self._is_caught(block):
                    del self.live_blocks[first_live_block:]
                    return False
        value.live_blocks = self.live_blocks[first_live_block:]
        return True

    def _is_caught(self, block: Block) -> bool:
        blocks = self.function.blocks
        for successor in blocks.successors[block]:
            if blocks.flags[successor] & LANDING_PAD and self.liveness.flags[successor] & LIVE_IN:
                return True
        return False

    def _pair(self, row: Row, own: Operand, other: Operand) -> None:
        code = self.timeline.code
        if self.use_of[own] == NONE:
            return
        use = self.uses[self.use_of[own]]
        use.copy_price = self.prices.of_missed_copy(row)
        use.partner = self.use_of[other]
        if use.partner == NONE:
            register = self.function.code.physical[other]
            if not register and code.form[row] == row:
                register = code.physical[
                    code.first_operand[row] + other - self.function.code.first_operand[row]
                ]
            color = self.pinning.colors.of_register[register]
            use.fixed_partner = ELSEWHERE if color == NONE else color

    # For `Placer`.

    def focus(self, value: Value) -> None:
        if self._focused != value.number:
            self._focused = value.number
            for live_block in value.live_blocks:
                self._live_block_at[live_block.block] = live_block

    def live_block_in(self, value: Value, block: Block) -> LiveBlock:
        """Of the value in focus. NO_LIVE_BLOCK if it is not live there."""
        found = self._live_block_at[block]
        return found if found.value == value.number else NO_LIVE_BLOCK

    def detail(self, value: Value) -> None:
        """The value must be in focus."""
        if value.is_detailed:
            return
        value.is_detailed = value.is_constant = True
        self._find_sources(value)
        for live_block in value.live_blocks:
            live_block.source = max(live_block.source, NONE)
            self._add_segments(value, live_block)

    def _source_after(self, live_block: LiveBlock) -> Row:
        for number in range(live_block.use_end - 1, live_block.first_use - 1, -1):
            use = self.uses[number]
            if use.kind != READS:
                return self.timeline.row[use.step] if use.is_erasable else NONE
        return live_block.source

    def _find_sources(self, value: Value) -> None:
        """Reaching definitions, which need propagating only if there are several and one can be repeated."""
        writes: i64 = 0
        source: Row = NONE
        for use in value.uses:
            if use.kind != READS:
                writes += 1
                row = self.timeline.row[use.step]
                use.is_erasable = use.kind == WRITES and is_repeatable(self.function, row)
                use.is_undefined = use.is_erasable and self.function.code.flags[row] & IMPLICIT_DEF != 0
                source = row if use.is_erasable else source
        is_known = writes == 1 or source == NONE
        for live_block in value.live_blocks:
            live_block.source = source if is_known else _UNREACHED
        waiting = [] if is_known else value.live_blocks[:]
        for live_block in waiting:
            leaving = self._source_after(live_block)
            for block in self.function.blocks.successors[live_block.block]:
                after = self.live_block_in(value, block)
                if leaving != _UNREACHED and after.is_live_in:
                    merged = leaving if after.source == _UNREACHED or after.source == leaving else NONE
                    if merged != after.source:
                        after.source = merged
                        waiting.append(after)

    def _add_segments(self, value: Value, live_block: LiveBlock) -> None:
        timeline, block, source = self.timeline, live_block.block, live_block.source
        last_gap = timeline.last_gap[block]
        # A handler sees the value where it is at the throw.
        if timeline.first_throw[block] != NONE:
            for successor in self.function.blocks.successors[block]:
                is_handler = self.function.blocks.flags[successor] & LANDING_PAD != 0
                if is_handler and self.live_block_in(value, successor).is_live_in:
                    last_gap = min(last_gap, timeline.first_throw[block])
        before = timeline.start[block]
        for number in range(live_block.first_use, live_block.use_end):
            use = self.uses[number]
            if use.kind != WRITES:
                use.segment = self._segment(value, block, before, use.step, last_gap, source)
            find_folds(self.pinning, value, use, timeline.row[use.step], source)
            if use.kind != READS:
                source = timeline.row[use.step] if use.is_erasable else NONE
            if live_block.is_live_out and use.step >= last_gap:
                live_block.first_late = min(live_block.first_late, number)
            before = use.step
        if live_block.is_live_out:
            live_block.segment = self._segment(value, block, before, timeline.end[block], last_gap, source)

    def _segment(
        self, value: Value, block: Block, before: Step, step: Step, last_gap: Step, source: Row
    ) -> Segment:
        first_gap = max(before + 1, self.timeline.first_gap[block])
        segment = Segment(2 * before + 1, 2 * step, first_gap, min(step, last_gap))
        segment.source = source
        value.is_constant = value.is_constant and source != NONE
        return segment
