"""The shipped tables: the interference graph around a decision, its candidates' uses, and their blocks.

All of them are local, so their cost does not grow with the function, but with the ranges that they show.
"""

import zlib
from typing import Final, final

from librt.strings import BytesWriter, write_f32_le
from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.features.column import Column
from regalloc_ml.features.extra import shipped
from regalloc_ml.greedy.liveness.indexes import INSTRUCTION_DISTANCE, base_of, row_of
from regalloc_ml.greedy.liveness.ranges import END, SEGMENT, START, LiveInterval, advance
from regalloc_ml.greedy.liveness.unions import overlaps
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.flags import CALL, DEF, MOVE
from regalloc_ml.machine.numbers import NONE, Block, SlotIndex, VirtReg, filled, sort, truncated

# A use is sorted as its instruction's slot index, with these in place of the slot.
_READS: Final = 1
_WRITES: Final = 2
_OPCODE_MASK: Final = 0xFFFF
_PER_SLOT: Final = 1.0 / INSTRUCTION_DISTANCE


@final
class Neighbourhood:
    """Numbers the ranges and blocks around one decision after another, so that the tables can refer to each other.

    An episode and its forks share it. Nothing that one decision leaves here shows in the next one's tables.
    """

    def __init__(self, column: Column) -> None:
        state = column.state
        # It tells one decision from the next. A column would too, but holds the cache, which holds this.
        self.scene = column.scene
        # The range in question, then the other candidates, then its other interferences.
        self.ranges: list[LiveInterval] = []
        self.candidates: i64 = 0
        # By virtual register and by block: its row in the tables, or NONE.
        self.range_rows = vec[i64]()
        self.block_rows = filled(len(state.blocks.start), NONE)
        # First those in which the range in question is live. Empty until `number_blocks`.
        self.blocks = vec[Block]()
        self.live_blocks: i64 = 0
        # Where the range in question starts, in LLVM's numbering.
        self.origin: i64 = 0
        self._has_interferences = False
        self._opcodes = filled(len(state.forms.opcode_names), NONE)
        self.move_to(column)

    def move_to(self, column: Column) -> None:
        for interval in self.ranges:
            self.range_rows[interval.register] = NONE
        for block in self.blocks:
            self.block_rows[block] = NONE
        state, subject = column.state, column.candidate
        while len(self.range_rows) < len(state.intervals.all):
            self.range_rows = append(self.range_rows, NONE)
        self.scene, self.ranges, self.blocks = column.scene, [], vec[Block]()
        self._has_interferences = False
        self.origin = i64(0) if subject.is_empty() else state.indexes.position(subject.begin())
        self._add_range(subject)
        for answer in column.legal_columns():
            for interval in answer.ranges:
                self._add_range(interval)
        self.candidates = len(self.ranges)

    def add_interferences(self) -> None:
        """Like greedy, it looks at no more than `interference_cutoff` of the ranges in one register unit."""
        if self._has_interferences:
            return
        self._has_interferences = True
        state, subject = self.scene.state, self.ranges[0]
        order, unions = state.class_of(subject.register).order, state.matrix.unions
        met = vec[VirtReg](capacity=16)
        for position in range(state.order_length(state.code.register_class[subject.register])):
            for unit in state.registers.covering_units[order[position]]:
                met = unions.owners_met(unit, subject.segments, state.interference_cutoff, truncated(met, 0))
                for owner in met:
                    if self.range_rows[owner] == NONE:
                        self._add_range(state.intervals.all[owner])

    def number_blocks(self) -> None:
        if len(self.blocks):
            return
        state, segments = self.scene.state, self.ranges[0].segments
        code, indexes = state.code, state.indexes
        for at in range(0, len(segments), SEGMENT):
            start = segments[at + START]
            while start < segments[at + END]:
                block = indexes.block_of(start)
                self._add_block(block)
                start = indexes.block_end(block)
        self.live_blocks = len(self.blocks)
        for number in range(self.candidates):
            operand = code.first_use[self.ranges[number].register]
            while operand != NONE:
                block = code.block[code.row[operand]]
                if self.block_rows[block] == NONE:
                    self._add_block(block)
                operand = code.next_use[operand]

    def distance(self, state: State, index: SlotIndex) -> float:
        """From the start of the range in question, in instructions of the input."""
        return float(state.indexes.position(index) - self.origin) * _PER_SLOT

    def opcode(self, state: State, form: i64) -> i64:
        """A trace numbers its opcodes as it meets them, so this is a hash of the name."""
        number = state.forms.opcode[form]
        if self._opcodes[number] == NONE:
            self._opcodes[number] = zlib.crc32(state.forms.opcode_names[number].encode()) & _OPCODE_MASK
        return self._opcodes[number]

    def _add_range(self, interval: LiveInterval) -> None:
        if self.range_rows[interval.register] == NONE:
            self.range_rows[interval.register] = len(self.ranges)
            self.ranges.append(interval)

    def _add_block(self, block: Block) -> None:
        if self.block_rows[block] == NONE:
            self.block_rows[block] = len(self.blocks)
            self.blocks = append(self.blocks, block)


def _around(column: Column) -> Neighbourhood:
    known: Neighbourhood | None = column.cache.get(Neighbourhood)
    if known is None:
        known = column.cache[Neighbourhood] = Neighbourhood(column)
    elif known.scene is not column.scene:
        known.move_to(column)
    return known


@shipped(
    "live_ranges",
    "the range in question, the other candidates, and its other interferences",
    fields=(
        "weight",
        "is_spillable",
        "stage",
        "register",
        "is_at_hint",
        "is_piece",
        "class_size",
        "segments",
        "start",
        "end",
    ),
)
def live_ranges(column: Column) -> bytes:
    around, state, writer = _around(column), column.state, BytesWriter()
    around.add_interferences()
    for interval in around.ranges:
        is_spillable, is_empty = interval.is_spillable(), interval.is_empty()
        write_f32_le(writer, interval.weight if is_spillable else 0.0)
        write_f32_le(writer, 1.0 if is_spillable else 0.0)
        write_f32_le(writer, float(interval.stage))
        write_f32_le(writer, float(interval.physical))
        write_f32_le(writer, 1.0 if interval.physical and state.is_at_hint(interval) else 0.0)
        write_f32_le(writer, 1.0 if interval.original != interval.register else 0.0)
        write_f32_le(writer, float(state.order_length(state.code.register_class[interval.register])))
        write_f32_le(writer, float(len(interval.segments) // SEGMENT))
        write_f32_le(writer, 0.0 if is_empty else around.distance(state, interval.begin()))
        write_f32_le(writer, 0.0 if is_empty else around.distance(state, interval.end()))
    return writer.getvalue()


@shipped("column_ranges", "the ranges that each legal column stands for", fields=("column", "range"))
def column_ranges(column: Column) -> bytes:
    around, writer = _around(column), BytesWriter()
    for answer in column.legal_columns():
        for interval in answer.ranges:
            write_f32_le(writer, float(answer.number))
            write_f32_le(writer, float(around.range_rows[interval.register]))
    return writer.getvalue()


@shipped("interference_edges", "each two of the ranges that are live at once", fields=("first", "second"))
def interference_edges(column: Column) -> bytes:
    around, writer = _around(column), BytesWriter()
    around.add_interferences()
    count: i64 = len(around.ranges)
    if count < 2:
        return b""
    # Most pairs are settled by where they begin and end.
    begins, ends, gaps = vec[i64](capacity=count), vec[i64](capacity=count), vec[i64](capacity=count)
    numbers = vec[float](capacity=count)
    for interval in around.ranges:
        begins = append(begins, i64(0) if interval.is_empty() else interval.begin())
        ends = append(ends, i64(0) if interval.is_empty() else interval.end())
        gaps = append(gaps, _gaps(interval.segments))
        numbers = append(numbers, float(len(numbers)))
    near = begins[:]
    for first in range(count):
        begin, end, own, found = begins[first], ends[first], around.ranges[first].segments, i64(0)
        # About half of the pairs overlap, so a branch would often be mispredicted. Both differences are then negative.
        for second in range(first + 1, count):
            near[found] = second
            found -= ((begins[second] - end) & (begin - ends[second])) >> 63
        number, own_gaps = numbers[first], gaps[first]
        for at in range(found):
            second = near[at]
            if own_gaps + gaps[second] == 0 or _meet(own, around.ranges[second].segments):
                write_f32_le(writer, number)
                write_f32_le(writer, numbers[second])
    return writer.getvalue()


def _gaps(segments: vec[i64]) -> i64:
    """A two-address instruction begins a new segment, but leaves no gap."""
    count: i64 = 0
    for at in range(SEGMENT, len(segments), SEGMENT):
        if segments[at + START] != segments[at - SEGMENT + END]:
            count += 1
    return count


def _meet(first: vec[i64], second: vec[i64]) -> bool:
    return overlaps(first, second) if len(first) <= len(second) else overlaps(second, first)


@shipped(
    "range_uses",
    "the instructions that name each candidate, in the order of the code",
    fields=(
        "range",
        "block",
        "position",
        "opcode",
        "reads",
        "writes",
        "is_copy",
        "is_call",
        "frequency",
        "is_contested",
    ),
)
def range_uses(column: Column) -> bytes:
    around, state, writer = _around(column), column.state, BytesWriter()
    around.number_blocks()
    code, contested, frequencies = state.code, column.candidate.segments, state.blocks.relative_frequency
    for number in range(around.candidates):
        uses = _sorted_uses(state, around.ranges[number].register)
        access: i64 = 0
        at: i64 = 0
        for place in range(len(uses)):
            access |= uses[place] & (_READS | _WRITES)
            index = base_of(uses[place])
            if place + 1 < len(uses) and base_of(uses[place + 1]) == index:
                continue
            row = row_of(index)
            block, flags = code.block[row], code.flags[row]
            at = advance(contested, at, index)
            write_f32_le(writer, float(number))
            write_f32_le(writer, float(around.block_rows[block]))
            write_f32_le(writer, around.distance(state, index))
            write_f32_le(writer, float(around.opcode(state, code.form[row])))
            write_f32_le(writer, 1.0 if access & _READS else 0.0)
            write_f32_le(writer, 1.0 if access & _WRITES else 0.0)
            write_f32_le(writer, 1.0 if flags & MOVE else 0.0)
            write_f32_le(writer, 1.0 if flags & CALL else 0.0)
            write_f32_le(writer, frequencies[block])
            write_f32_le(writer, 1.0 if at < len(contested) and contested[at + START] <= index else 0.0)
            access = 0
    return writer.getvalue()


def _sorted_uses(state: State, register: VirtReg) -> vec[i64]:
    code, base, uses = state.code, state.indexes.base, vec[i64](capacity=16)
    operand = code.first_use[register]
    while operand != NONE:
        use = base[code.row[operand]]
        if code.operand_reads(operand):
            use |= _READS
        if code.operand_flags[operand] & DEF:
            use |= _WRITES
        uses = append(uses, use)
        operand = code.next_use[operand]
    sort(uses)
    return uses


@shipped(
    "basic_blocks",
    "the blocks in which the range in question is live, and then the others that name a candidate",
    fields=("frequency", "loop_depth", "is_live", "start", "end"),
)
def basic_blocks(column: Column) -> bytes:
    around, state, writer = _around(column), column.state, BytesWriter()
    around.number_blocks()
    blocks, numbers = state.blocks, state.indexes.number
    for number in range(len(around.blocks)):
        block = around.blocks[number]
        write_f32_le(writer, blocks.relative_frequency[block])
        write_f32_le(writer, float(blocks.loop_depth[block]))
        write_f32_le(writer, 1.0 if number < around.live_blocks else 0.0)
        write_f32_le(writer, float(numbers[blocks.start[block]] - around.origin) * _PER_SLOT)
        write_f32_le(writer, float(numbers[blocks.end[block]] - around.origin) * _PER_SLOT)
    return writer.getvalue()


@shipped("block_edges", "the control flow between those blocks", fields=("source", "target"))
def block_edges(column: Column) -> bytes:
    around, successors, writer = _around(column), column.state.blocks.successors, BytesWriter()
    around.number_blocks()
    rows = around.block_rows
    for number in range(len(around.blocks)):
        for successor in successors[around.blocks[number]]:
            if rows[successor] != NONE:
                write_f32_le(writer, float(number))
                write_f32_le(writer, float(rows[successor]))
    return writer.getvalue()
