# LLVM's counterpart: LiveRangeCalc in LiveRangeCalc.cpp.
"""Extend live ranges to their uses across blocks, adding PHI values where different values meet."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.greedy.liveness.indexes import SlotIndexes
from regalloc_ml.greedy.liveness.ranges import LiveRange
from regalloc_ml.machine.numbers import NONE, Block, SlotIndex, Value, filled, sort, truncated

# The fields of a block whose live-in value is still open.
_BLOCK: Final = 0  # NONE once it has a PHI value of its own.
_KILL: Final = 1  # Where the value ends, or NONE if it is live through.
_VALUE: Final = 2
_FIELDS: Final = 3


@final
class RangeExtender:
    """Remembers each block's live-out value until `reset`, so ranges that share one must not overlap."""

    def __init__(self, indexes: SlotIndexes) -> None:
        self.indexes = indexes
        self.blocks = indexes.blocks
        self._epoch: i64 = 1
        self._seen = filled(len(self.blocks.start), 0)
        self._live_out = filled(len(self.blocks.start), NONE)
        self._open = vec[i64]()
        self._open_ranges: list[LiveRange] = []
        self._work = vec[Block]()

    def reset(self) -> None:
        self._epoch += 1

    def set_live_out(self, block: Block, value: Value) -> None:
        """NONE means that the block is live through with a value that is not known yet."""
        self._seen[block] = self._epoch
        self._live_out[block] = value

    def add_live_in(self, live: LiveRange, block: Block, kill: SlotIndex) -> None:
        self._open = append(append(append(self._open, block), kill), NONE)
        self._open_ranges.append(live)

    def _out_of(self, block: Block) -> Value:
        return self._live_out[block] if self._seen[block] == self._epoch else NONE

    def extend(self, live: LiveRange, use: SlotIndex) -> None:
        indexes = self.indexes
        use_block = indexes.block_of(indexes.previous_slot(use))
        if live.extend_in_block(indexes.block_start(use_block), use) != NONE:
            return

        # Search backwards for the values that reach the use.
        work = append(truncated(self._work, 0), use_block)
        reaching: Value = NONE
        is_unique = True
        visited: i64 = 0
        while visited < len(work):
            for predecessor in self.blocks.predecessors[work[visited]]:
                if self._seen[predecessor] == self._epoch:
                    value = self._live_out[predecessor]
                else:
                    value = live.extend_in_block(
                        indexes.block_start(predecessor), indexes.block_end(predecessor)
                    )
                    self.set_live_out(predecessor, value)
                    if value == NONE and predecessor == use_block:
                        use = NONE
                    elif value == NONE:
                        work = append(work, predecessor)
                if value != NONE:
                    is_unique = is_unique and (reaching == NONE or reaching == value)
                    reaching = value
            visited += 1
        self._work = work
        # The order decides how PHI values are numbered, and LLVM sorts only longer lists.
        if len(work) > 4:
            sort(work)

        for block in work:
            kill = use if block == use_block else NONE
            if not is_unique:
                self.add_live_in(live, block, kill)
            elif reaching != NONE:
                self._make_live_in(live, block, kill, reaching)
        if not is_unique:
            self.resolve()

    def _make_live_in(self, live: LiveRange, block: Block, kill: SlotIndex, value: Value) -> None:
        if kill == NONE:
            kill = self.indexes.block_end(block)
            self.set_live_out(block, value)
        live.add_segment(self.indexes.block_start(block), kill, value)

    def resolve(self) -> None:
        """Find the value of every open block: its dominator's, unless it needs a PHI value."""
        while self._propagate():
            pass
        entries = self._open
        for number in range(len(self._open_ranges)):
            at = number * _FIELDS
            if entries[at + _BLOCK] != NONE and entries[at + _VALUE] != NONE:
                live = self._open_ranges[number]
                self._make_live_in(live, entries[at + _BLOCK], entries[at + _KILL], entries[at + _VALUE])
        self._open = truncated(entries, 0)
        self._open_ranges.clear()

    def _propagate(self) -> bool:
        entries = self._open
        changed = False
        for at in range(0, len(entries), _FIELDS):
            block = entries[at + _BLOCK]
            if block == NONE:
                continue
            dominator = self.blocks.immediate_dominator[block]
            if self._needs_phi(block, dominator):
                live = self._open_ranges[at // _FIELDS]
                value = self.indexes.block_start(block)
                live.add_value(value)
                self._make_live_in(live, block, entries[at + _KILL], value)
                entries[at + _BLOCK] = NONE
                changed = True
            elif self._live_out[dominator] != NONE:
                value = self._live_out[dominator]
                entries[at + _VALUE] = value
                if entries[at + _KILL] == NONE and self._out_of(block) != value:
                    self.set_live_out(block, value)
                    changed = True
        return changed

    def _needs_phi(self, block: Block, dominator: Block) -> bool:
        """Whether a value other than the dominator's, defined below the dominator, flows into the block."""
        if dominator == NONE or self._seen[dominator] != self._epoch:
            return True
        inherited = self._live_out[dominator]
        for predecessor in self.blocks.predecessors[block]:
            value = self._out_of(predecessor)
            if (
                value != NONE
                and value != inherited
                and self.blocks.dominates(dominator, self.indexes.block_of(value))
            ):
                return True
        return False
