# LLVM's counterpart: MachineCopyPropagation.cpp, and PostRAMachineSinking in MachineSink.cpp.
"""Predict what becomes of the copies that allocation leaves. Each pass works within one block:

1. A copy's source is computed straight into its destination, if nothing else needs either meanwhile.
2. Readers of a copy read its source instead. A copy that nobody reads then goes, and so does one that repeats another.
3. A copy that only one successor needs sinks into it. That takes callee-saved registers out of the entry block,
   and so lets the prologue follow.

The prologue is placed at that point. Then the first two run again.
"""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.cost.estimate.banks import Banks
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import CALL, COPY, DEF, EARLY_CLOBBER, IDENTITY, IMPLICIT, TIED
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE, Block, Row, filled, truncated

# An operand with any of these cannot be given another register.
_PINNED: Final = IMPLICIT | TIED | EARLY_CLOBBER


@final
class LateCode:
    """Rewritten code as those passes leave it. Registers are the bits of `Banks`."""

    def __init__(self, function: Function, code: Code, banks: Banks, clobbered: vec[i64]) -> None:
        self._code, self._blocks = code, function.blocks
        count = len(code.form)
        # By row: its block, or NONE if it is no instruction any more.
        self.block = filled(count, NONE)
        # By row: the registers that it reads and writes, and those of them that cannot be renamed.
        self.reads = filled(count, 0)
        self.writes = filled(count, 0)
        self._pinned_reads = filled(count, 0)
        self._pinned_writes = filled(count, 0)
        self._live_in = filled(len(function.blocks.start), 0)
        self._written = filled(len(function.blocks.start), 0)
        self._has_copies = filled(len(function.blocks.start), 0)
        self._sunk = vec[vec[Row]]([vec[Row]()] * len(function.blocks.start))
        self._rows = vec[Row]()
        self._available = vec[Row]()
        # When the prologue is placed: the registers that each block names, and those that any writes.
        self.named = filled(len(function.blocks.start), 0)
        self.all_written: i64 = 0
        if self._read(function, banks.bits, clobbered):
            self._find_liveness()
            for block in function.blocks.layout:
                if self._has_copies[block]:
                    self._clean(block)
        for block in function.blocks.layout:
            self.all_written |= self._written[block]

    def _read(self, function: Function, bits: vec[i64], clobbered: vec[i64]) -> bool:
        """Returns whether there is any copy."""
        code, masks = self._code, function.forms.mask
        has_copies = False
        for block in self._blocks.layout:
            live: i64 = 0
            written: i64 = 0
            named: i64 = 0
            row = code.next[self._blocks.start[block]]
            while row != self._blocks.end[block]:
                form = code.form[row]
                if form != NONE and not code.flags[row] & IDENTITY:
                    reads: i64 = 0
                    pinned_reads: i64 = 0
                    writes = i64(0) if masks[form] == NONE else clobbered[masks[form]]
                    pinned_writes = writes
                    for operand in range(code.first_operand[row], code.operand_end[row]):
                        bit, flags = bits[code.physical[operand]], code.operand_flags[operand]
                        is_pinned = (
                            flags & _PINNED != 0
                            or code.virtual[operand] == NONE
                            or (code.subregister[operand] != 0 and flags & DEF != 0)
                        )
                        if flags & DEF:
                            writes |= bit
                            pinned_writes |= bit if is_pinned else i64(0)
                        if code.operand_reads(operand):
                            reads |= bit
                            pinned_reads |= bit if is_pinned or flags & DEF else i64(0)
                    self.block[row], self.reads[row], self.writes[row] = block, reads, writes
                    self._pinned_reads[row], self._pinned_writes[row] = pinned_reads, pinned_writes
                    live |= reads & ~written
                    written |= writes
                    named |= reads | writes
                    if self._is_copy(row):
                        self._has_copies[block], has_copies = 1, True
                row = code.next[row]
            self._live_in[block], self._written[block], self.named[block] = live, written, named
        return has_copies

    def _is_copy(self, row: Row) -> bool:
        """From one whole register, or from a constant one, to another."""
        if not self._code.flags[row] & COPY:
            return False
        reads, writes = self.reads[row], self.writes[row]
        return writes != 0 and not (reads & (reads - 1) or writes & (writes - 1) or reads & writes)

    def _live_out(self, block: Block) -> i64:
        live: i64 = 0
        for successor in self._blocks.successors[block]:
            live |= self._live_in[successor]
        return live

    def _find_liveness(self) -> None:
        layout = self._blocks.layout
        has_grown = True
        while has_grown:
            has_grown = False
            for position in range(len(layout) - 1, -1, -1):
                block = layout[position]
                passing = self._live_out(block) & ~self._written[block]
                if passing & ~self._live_in[block]:
                    self._live_in[block] |= passing
                    has_grown = True

    def _clean(self, block: Block) -> None:
        self._list_rows(block, vec[Row]())
        self._propagate(block)
        sunk = self._sunk[block]
        if len(sunk):
            self._list_rows(block, sunk)
        self._sink_copies(block)
        if len(sunk):
            self._propagate(block)

    def _list_rows(self, block: Block, sunk: vec[Row]) -> None:
        """Each copy that sank went to the top of the block."""
        code, rows = self._code, truncated(self._rows, 0)
        for position in range(len(sunk) - 1, -1, -1):
            rows = append(rows, sunk[position])
        row = code.next[self._blocks.start[block]]
        while row != self._blocks.end[block]:
            if self.block[row] == block:
                rows = append(rows, row)
            row = code.next[row]
        self._rows = rows

    def _propagate(self, block: Block) -> None:
        self._propagate_backward(block)
        self._propagate_forward()
        live = self._live_out(block)
        for position in range(len(self._rows) - 1, -1, -1):
            row = self._rows[position]
            if not self.writes[row] & live and self._is_copy(row):
                self._remove(row)
            live = live & ~self.writes[row] | self.reads[row]

    def _remove(self, row: Row) -> None:
        self.block[row], self.reads[row], self.writes[row] = NONE, 0, 0

    def _propagate_backward(self, block: Block) -> None:
        live = self._live_out(block)
        for position in range(len(self._rows) - 1, -1, -1):
            row = self._rows[position]
            reads, writes = self.reads[row], self.writes[row]
            if (
                reads
                and self._is_copy(row)
                and not reads & (live | self._pinned_reads[row])
                and self._redirect(position)
            ):
                self._remove(row)
            else:
                live = live & ~writes | reads

    def _redirect(self, position: i64) -> bool:
        """Have the definition of a copy's dying source write the destination, and its other readers follow."""
        rows = self._rows
        source, destination = self.reads[rows[position]], self.writes[rows[position]]
        for earlier in range(position - 1, -1, -1):
            row = rows[earlier]
            if self.writes[row] & destination:
                return False
            if self.writes[row] & source:
                if (self._pinned_writes[row] | self._pinned_reads[row]) & source:
                    return False
                self.writes[row] ^= source | destination
                self._pinned_writes[row] |= self._pinned_writes[rows[position]]
                for between in range(earlier + 1, position):
                    if self.reads[rows[between]] & source:
                        self.reads[rows[between]] ^= source | destination
                if self._code.flags[row] & COPY and self.reads[row] == destination:
                    self._remove(row)
                return True
            if self.reads[row] & destination or self._pinned_reads[row] & source:
                return False
        return False

    def _propagate_forward(self) -> None:
        available = truncated(self._available, 0)
        for row in self._rows:
            is_copy = self._is_copy(row)
            for copy in available:
                source, destination = self.reads[copy], self.writes[copy]
                reads, writes = self.reads[row], self.writes[row]
                if is_copy and reads | writes == source | destination and source:
                    self._remove(row)
                elif reads & destination & ~self._pinned_reads[row] and source:
                    self.reads[row] = reads & ~destination | source
            kept: i64 = 0
            for copy in available:
                if not (self.reads[copy] | self.writes[copy]) & self.writes[row]:
                    available[kept] = copy
                    kept += 1
            available = truncated(available, kept)
            if self._is_copy(row):
                available = append(available, row)
        self._available = available

    def _sink_copies(self, block: Block) -> None:
        # What the instructions that stay after this one read and write. Nothing sinks across a call.
        read: i64 = 0
        written: i64 = 0
        may_sink = True
        for position in range(len(self._rows) - 1, -1, -1):
            row = self._rows[position]
            reads, writes = self.reads[row], self.writes[row]
            is_movable = may_sink and not (writes & (read | written) or reads & written)
            if is_movable and self._is_copy(row) and self._is_renamable(row) and self._sink(row, block):
                # The block's start is no instruction, and so holds the copy's place.
                self._rows[position] = self._blocks.start[block]
            else:
                may_sink = may_sink and not self._code.flags[row] & CALL
                read |= reads
                written |= writes
        self._written[block], self.named[block] = written, read | written

    def _is_renamable(self, copy: Row) -> bool:
        """Its destination is the allocator's choice. Unlike propagation, sinking may move the copy to a part."""
        return not self._pinned_writes[copy] or self._code.subregister[self._code.first_operand[copy]] != 0

    def _sink(self, row: Row, block: Block) -> bool:
        target: Block = NONE
        for successor in self._blocks.successors[block]:
            if self._live_in[successor] & self.writes[row]:
                if target != NONE or len(self._blocks.predecessors[successor]) != 1:
                    return False
                target = successor
        if target == NONE or target == block:
            return False
        self.block[row], self._has_copies[target] = target, 1
        self._sunk[target] = append(self._sunk[target], row)
        # The target may come earlier in the layout, and so be clean already.
        self._written[target] |= self.writes[row]
        self.named[target] |= self.reads[row] | self.writes[row]
        self._live_in[target] = self._live_in[target] & ~self.writes[row] | self.reads[row]
        return True
