# LLVM's counterpart: RAGreedy::tryLastChanceRecoloring in RegAllocGreedy.cpp.
"""Last-chance recoloring: take a register by force, and look recursively for other ones for its occupants."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.greedy.events import RECOLORING
from regalloc_ml.greedy.liveness.ranges import STAGE_DONE, LiveInterval
from regalloc_ml.greedy.order import AllocationOrder
from regalloc_ml.greedy.priority import WorkQueue, register_of
from regalloc_ml.machine.flags import DEF, TIED
from regalloc_ml.machine.numbers import PhysReg, VirtReg, sort, truncated

# In place of a physical register: there is none, and nothing left to try.
FAILED: Final = -1
# The search is exponential, and LLVM would go on for hours where too many ranges cannot be spilled.
_MAX_ATTEMPTS: Final = 200_000


class Selector:
    """The allocator, as recoloring calls it back."""

    def select(self, interval: LiveInterval, created: list[LiveInterval]) -> PhysReg:
        """A register for the range, NO_REGISTER if it was deferred, split or spilled, or FAILED."""
        raise NotImplementedError


@final
class Recoloring:
    def __init__(self, queue: WorkQueue) -> None:
        self.queue = queue
        self.state = queue.state
        self.events = queue.events
        # The ranges that this search has placed, and that nothing may move until it ends.
        self.pinned = vec[VirtReg]()
        # Pairs of a range that was moved and the register that it had.
        self._undo = vec[i64]()
        self._depth: i64 = 0
        self._attempts: i64 = 0

    def recolor(
        self, selector: Selector, interval: LiveInterval, order: AllocationOrder, created: list[LiveInterval]
    ) -> PhysReg:
        self._attempts = self._attempts + 1 if self._depth else i64(0)
        if self._depth >= self.state.options.recoloring_depth or self._attempts > _MAX_ATTEMPTS:
            return FAILED
        self.pinned = append(self.pinned, interval.register)
        self._depth += 1
        result: PhysReg = FAILED
        for physical in order.registers:
            occupants = self._movable_occupants(interval, physical)
            if occupants is not None and self._try_register(selector, interval, physical, occupants, created):
                # Placing the occupants may have deleted the range itself.
                result = interval.physical
                if result:
                    self.state.matrix.unassign(interval)
                break
        self._depth -= 1
        if self._depth == 0:
            self.pinned = vec[VirtReg]()
            self._undo = vec[i64]()
        return result

    def _movable_occupants(self, interval: LiveInterval, physical: PhysReg) -> list[LiveInterval] | None:
        state = self.state
        if state.matrix.is_blocked(interval, physical):
            return None
        limit: i64 = state.options.recoloring_interferences
        found = state.matrix.interferences(interval, physical, limit, vec[i64]())
        if len(state.matrix.unit_ends) == 0:
            return None
        occupants: list[LiveInterval] = []
        start: i64 = 0
        for end in state.matrix.unit_ends:
            for position in range(end - 1, start - 1, -1):
                occupant = state.intervals.all[found[position]]
                if occupant.register in self.pinned or self._is_equally_stuck(occupant, interval, physical):
                    return None
                if occupant not in occupants:
                    occupants.append(occupant)
            start = end
        return occupants

    def _is_equally_stuck(self, occupant: LiveInterval, interval: LiveInterval, physical: PhysReg) -> bool:
        classes = self.state.code.register_class
        return (
            occupant.stage == STAGE_DONE
            and classes[occupant.register] == classes[interval.register]
            and occupant.physical == physical
            and (self._has_tied_definition(occupant) or not self._has_tied_definition(interval))
        )

    def _has_tied_definition(self, interval: LiveInterval) -> bool:
        code = self.state.code
        for operand in code.operands_of(interval.register):
            if code.operand_flags[operand] & (DEF | TIED) == DEF | TIED:
                return True
        return False

    def _try_register(
        self,
        selector: Selector,
        interval: LiveInterval,
        physical: PhysReg,
        occupants: list[LiveInterval],
        created: list[LiveInterval],
    ) -> bool:
        matrix = self.state.matrix
        pinned_count, undo_count = len(self.pinned), len(self._undo)
        entries = vec[i64]()
        for occupant in occupants:
            if self.events is not None:
                self.events.evicted(occupant, interval, RECOLORING)
            entries = append(entries, self.queue.entry_for(occupant))
            self._undo = append(append(self._undo, occupant.register), occupant.physical)
            matrix.unassign(occupant)
        matrix.assign(interval, physical)

        displaced: list[LiveInterval] = []
        if self._place_all(selector, entries, displaced):
            created += displaced
            return True

        # Splits and spills stay, but every move is taken back, the deeper ones too.
        self.pinned = truncated(self.pinned, pinned_count)
        matrix.unassign(interval)
        created += [other for other in displaced if other not in occupants]
        for at in range(undo_count, len(self._undo), 2):
            matrix.unassign(self.state.intervals.all[self._undo[at]])
        for at in range(undo_count, len(self._undo), 2):
            moved = self.state.intervals.get(self._undo[at])
            if not moved.physical and not moved.is_empty() and not self.state.is_unused(moved.register):
                self._move(moved, self._undo[at + 1])
        self._undo = truncated(self._undo, undo_count)
        return False

    def _move(self, interval: LiveInterval, physical: i64) -> None:
        self.state.matrix.assign(interval, physical)
        if self.events is not None:
            self.events.recolored(interval)

    def _place_all(self, selector: Selector, entries: vec[i64], displaced: list[LiveInterval]) -> bool:
        sort(entries)
        for position in range(len(entries) - 1, -1, -1):
            occupant = self.state.intervals.get(register_of(entries[position]))
            physical = selector.select(occupant, displaced)
            if physical == FAILED or (not physical and not occupant.is_empty()):
                return False
            if physical:
                self._move(occupant, physical)
                self.pinned = append(self.pinned, occupant.register)
        return True
