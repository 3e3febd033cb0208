# LLVM's counterpart: SplitAnalysis in SplitKit.cpp.
"""Where a range is used, block by block."""

from typing import final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr, u64

from regalloc_ml.greedy.insert_points import InsertPoints
from regalloc_ml.greedy.liveness.indexes import REGISTER_SLOT, is_block_slot, row_of, same_instruction
from regalloc_ml.greedy.liveness.ranges import (
    END,
    SEGMENT,
    START,
    LiveInterval,
    LiveRange,
    advance,
    find_segment,
)
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.flags import DEF, LOOP_LATCH, MOVE, SUBREG_TO_REG, UNDEF
from regalloc_ml.machine.numbers import NONE, Block, SlotIndex, add_frequencies, filled, sort, truncated


@final
@mypyc_attr(acyclic=True)
class UseBlock:
    """One unbroken stretch of a range in a block that uses it, from its `first` access to its `last`."""

    def __init__(self, block: Block, first: SlotIndex, last: SlotIndex, is_live_in: bool) -> None:
        self.block = block
        self.first = first
        self.last = last
        self.is_live_in = is_live_in
        self.is_live_out = False
        self.has_definition = not is_live_in


@final
class SplitAnalysis:
    def __init__(self, state: State, insert_points: InsertPoints) -> None:
        self.state = state
        self.insert_points = insert_points
        self.interval = LiveInterval(NONE, vec[i64](), vec[i64](), vec[i64]())
        # One index for each instruction that uses or defines the range, in order.
        self.uses = vec[SlotIndex]()
        self.use_blocks: list[UseBlock] = []
        self.through_count: i64 = 0
        self.live_block_count: i64 = 0
        self._through_stamp = filled(len(state.blocks.start), 0)
        self._stamp: i64 = 0

    def analyze(self, interval: LiveInterval) -> None:
        self.interval = interval
        self._stamp += 1
        self.use_blocks = []
        self.through_count = 0
        self.live_block_count = 0
        self._find_uses()
        self._find_blocks()

    def is_through(self, block: Block) -> bool:
        """Whether the range is live across the block without being used in it."""
        return self._through_stamp[block] == self._stamp

    def last_split_point(self, block: Block) -> SlotIndex:
        return self.insert_points.last(self.interval, block)

    def _find_uses(self) -> None:
        code, indexes = self.state.code, self.state.indexes
        uses = truncated(self.uses, 0)
        for value in self.interval.values:
            if not is_block_slot(value):
                uses = append(uses, value)
        operand = code.first_use[self.interval.register]
        while operand != NONE:
            if not code.operand_flags[operand] & (DEF | UNDEF):
                uses = append(uses, indexes.base[code.row[operand]] | REGISTER_SLOT)
            operand = code.next_use[operand]
        sort(uses)
        kept: i64 = 0
        for use in uses:
            if kept == 0 or not same_instruction(uses[kept - 1], use):
                uses[kept] = use
                kept += 1
        self.uses = truncated(uses, kept)

    def _find_blocks(self) -> None:
        indexes = self.state.indexes
        segments, uses = self.interval.segments, self.uses
        at: i64 = 0
        use: i64 = 0
        stop: SlotIndex = NONE
        while at < len(segments):
            block = indexes.block_of(max(segments[at + START], stop))
            stop = indexes.block_end(block)
            self.live_block_count += 1
            first_use = use
            while use < len(uses) and uses[use] < stop:
                use += 1
            if use == first_use:
                self.through_count += 1
                self._through_stamp[block] = self._stamp
            else:
                self._add_use_block(block, at, uses[first_use], uses[use - 1])
            at = advance(segments, at, stop)

    def _add_use_block(self, block: Block, at: i64, first: SlotIndex, last: SlotIndex) -> None:
        segments = self.interval.segments
        stop = self.state.indexes.block_end(block)
        part = UseBlock(block, first, last, segments[at + START] <= self.state.indexes.block_start(block))
        self.use_blocks.append(part)
        while segments[at + END] < stop:
            end = segments[at + END]
            at += SEGMENT
            if at == len(segments) or segments[at + START] >= stop:
                part.last = end
                return
            if end < segments[at + START]:
                part.last = end
                part = UseBlock(block, segments[at + START], last, False)
                self.use_blocks.append(part)
            part.has_definition = True
        part.is_live_out = True

    def count_live_blocks(self, live: LiveRange) -> i64:
        indexes = self.state.indexes
        segments = live.segments
        count: i64 = 0
        at: i64 = 0
        stop: SlotIndex = NONE
        while at < len(segments):
            count += 1
            stop = indexes.block_end(indexes.block_of(max(segments[at + START], stop)))
            at = advance(segments, at, stop)
        return count

    def looks_like_induction_variable(self) -> bool:
        if len(self.use_blocks) != 2 or not self.state.registers.llvm_option(
            "enable-split-loopiv-heuristic", 1
        ):
            return False
        for part in self.use_blocks:
            is_updated = part.is_live_in and part.is_live_out and part.has_definition
            if is_updated and self.state.blocks.flags[part.block] & LOOP_LATCH:
                return True
        return False

    def spill_cost(self) -> u64:
        """The frequency of the spill code that isolating every use block would need."""
        cost: u64 = 0
        for part in self.use_blocks:
            frequency = self.state.blocks.frequency[part.block]
            cost = add_frequencies(cost, frequency)
            if part.is_live_in and part.is_live_out and part.has_definition:
                cost = add_frequencies(cost, frequency)
        return cost

    def is_worth_isolating(self, part: UseBlock) -> bool:
        """A single instruction is worth it only if that frees the rest of the range from a narrow class."""
        state = self.state
        if not same_instruction(part.first, part.last):
            return True
        if not state.is_proper_subclass(state.code.register_class[self.interval.register]):
            return False
        if part.is_live_in and part.is_live_out:
            return True
        if state.code.flags[row_of(part.first)] & (MOVE | SUBREG_TO_REG):
            return False
        # Only where the input register itself starts or stops; otherwise splitting would feed on its own results.
        original = state.intervals.get(self.interval.original).segments
        at = find_segment(original, part.first)
        if at < len(original) and original[at + START] <= part.first:
            return original[at + START] == part.first
        return at > 0 and original[at - SEGMENT + END] == part.first
