# LLVM's counterpart: InlineSpiller::collectRegsToSpill in InlineSpiller.cpp.
"""Snippets: siblings that only carry a value between a range and one instruction.

They are spilled along with the range, which lets the instruction fold the slot.
"""

from typing import final

from mypy_extensions import i64

from regalloc_ml.greedy.liveness.indexes import row_of
from regalloc_ml.greedy.liveness.ranges import LiveInterval
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import MEMORY_ALTERNATIVE, MOVE, RELOAD, SPILL, STATEPOINT
from regalloc_ml.machine.numbers import NONE, Row, VirtReg


def copy_partner(code: Code, row: Row, register: VirtReg) -> VirtReg:
    """The virtual register on the other side of a move to or from `register`, or NONE."""
    if not code.flags[row] & MOVE:
        return NONE
    ours, theirs = code.sides_of_copy(row, register)
    is_match = code.virtual[ours] == register and code.subregister[ours] == code.subregister[theirs]
    return code.virtual[theirs] if is_match else NONE


def _is_only_recorded(code: Code, statepoint: Row, register: VirtReg) -> bool:
    for operand in range(code.first_operand[statepoint], code.operand_end[statepoint]):
        if code.virtual[operand] == register and not code.operand_flags[operand] & MEMORY_ALTERNATIVE:
            return False
    return True


@final
class SpillSet:
    """A range and its snippets. They are siblings: they have one original, and share its slot."""

    def __init__(self, state: State, interval: LiveInterval) -> None:
        self.state = state
        self.original = interval.original
        self.slot = state.intervals.all[self.original].slot
        self.members = [interval]
        # The rows that copy one member to another.
        self.copies: set[int] = set()
        if interval.register == self.original:
            return
        code = state.code
        operand = code.first_use[interval.register]
        while operand != NONE:
            row = code.row[operand]
            sibling = self.sibling_across(row, interval.register)
            if sibling is not None and self._is_snippet(sibling, interval.register):
                self.copies.add(row)
                if sibling not in self.members:
                    self.members.append(sibling)
            operand = code.next_user(operand)

    def sibling_across(self, row: Row, register: VirtReg) -> LiveInterval | None:
        partner = copy_partner(self.state.code, row, register)
        if partner == NONE or self.state.intervals.all[partner].original != self.original:
            return None
        return self.state.intervals.get(partner)

    def accesses_slot(self, row: Row, register: VirtReg, access: i64) -> bool:
        """Whether the row is a plain SPILL or RELOAD of `register` in this set's slot."""
        code = self.state.code
        return (
            code.flags[row] & access != 0
            and code.slot[row] == self.slot
            and code.virtual[code.first_operand[row]] == register
        )

    def _is_snippet(self, sibling: LiveInterval, register: VirtReg) -> bool:
        if not self.state.intervals.is_local(sibling):
            return False
        code = self.state.code
        # Statepoints do not count, since they will read and write the slot itself.
        values: i64 = 0
        for value in sibling.values:
            values += 0 if code.flags[row_of(value)] & STATEPOINT else 1
        if values > 2:
            return False
        user: Row = NONE
        for operand in code.operands_of(sibling.register):
            row = code.row[operand]
            if copy_partner(code, row, register) != NONE or self.accesses_slot(
                row, sibling.register, SPILL | RELOAD
            ):
                continue
            if code.flags[row] & STATEPOINT and _is_only_recorded(code, row, sibling.register):
                continue
            if user != NONE and user != row:
                return False
            user = row
        return True
