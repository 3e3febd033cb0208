"""Where one thing is live: a value, a virtual register of the allocation, or a slot."""

from typing import Final, final

from librt.vecs import append, pop, vec
from mypy_extensions import i64

from regalloc_ml.machine.flags import DEF, EARLY_CLOBBER
from regalloc_ml.machine.numbers import NONE, Block, VirtReg, filled, sort, truncated
from regalloc_ml.refine.model.timeline import Point, Timeline

LIVE_IN: Final = 1
LIVE_OUT: Final = 2
ACCESSED: Final = 4
_WRITTEN: Final = 8


@final
class LivenessSolver:
    """Call `clear`, then `note` for each access in the order of the code, then `solve`."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.predecessors = timeline.function.blocks.predecessors
        # The blocks in which it is accessed or live, and by block, the flags above.
        self.blocks = vec[Block](capacity=16)
        self.flags = filled(len(self.predecessors), 0)
        self._waiting = vec[Block](capacity=16)

    def clear(self) -> None:
        for block in self.blocks:
            self.flags[block] = 0
        self.blocks = truncated(self.blocks, 0)

    def note(self, block: Block, reads: bool, writes: bool) -> None:
        flags = self.flags[block]
        if not flags:
            self.blocks = append(self.blocks, block)
        if reads and not flags & (_WRITTEN | LIVE_IN):
            flags |= LIVE_IN
            self._waiting = append(self._waiting, block)
        self.flags[block] = flags | (ACCESSED | _WRITTEN if writes else ACCESSED)

    def solve(self) -> bool:
        """False if some path reaches a read without a write."""
        flags, is_defined = self.flags, True
        while len(self._waiting):
            self._waiting, block = pop(self._waiting)
            predecessors = self.predecessors[block]
            is_defined = is_defined and len(predecessors) != 0
            for before in predecessors:
                if not flags[before]:
                    self.blocks = append(self.blocks, before)
                if not flags[before] & (_WRITTEN | LIVE_IN):
                    flags[before] |= LIVE_IN
                    self._waiting = append(self._waiting, before)
                flags[before] |= LIVE_OUT
        return is_defined

    def ranges_of(self, register: VirtReg) -> vec[Point]:
        """Solve for a virtual register of the allocation. Gives pairs of a first and a last point."""
        timeline, code = self.timeline, self.timeline.code
        ranks = code.operands_of(register)
        for at in range(len(ranks)):
            ranks[at] = timeline.rank_of[code.row[ranks[at]]]
        sort(ranks)
        self.clear()
        for rank in ranks:
            row = timeline.ranked_rows[rank]
            self.note(code.block[row], code.reads(row, register), code.writes(row, register))
        self.solve()
        ranges = vec[Point]()
        at = 0
        for block in self.blocks:
            first, last = 2 * timeline.start[block] + 1, NONE
            while at < len(ranks) and code.block[timeline.ranked_rows[ranks[at]]] == block:
                row = timeline.ranked_rows[ranks[at]]
                point, is_step = 2 * timeline.step_of[row], timeline.is_step(row)
                reads = code.reads(row, register)
                if reads:
                    last = point if is_step else point - 1
                if code.has_operand(row, register, DEF):
                    if not reads:
                        ranges = _with_range(ranges, first, last)
                        first = point + i64(is_step and not code.has_operand(row, register, EARLY_CLOBBER))
                    last = point + 1 if is_step else point - 1
                while at < len(ranks) and ranks[at] == timeline.rank_of[row]:
                    at += 1
            ranges = _with_range(
                ranges, first, 2 * timeline.end[block] if self.flags[block] & LIVE_OUT else last
            )
        return ranges


def _with_range(ranges: vec[Point], first: Point, last: Point) -> vec[Point]:
    return append(append(ranges, first), last) if first <= last else ranges
