"""The registers to try for a range: its hints first, then the rest of its class."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from regalloc_ml.greedy.state import State
from regalloc_ml.liveness.ranges import LiveInterval
from regalloc_ml.machine.flags import (
    DEF,
    FUSION_HEAD,
    FUSION_TAIL,
    IMPLICIT,
    PARTNER_NEEDS_SUBSET,
    PARTNERS_SHIFT,
    REUSES_SHIFT,
)
from regalloc_ml.machine.numbers import NONE

# A cost limit that admits every register.
ANY_COST: Final = 255


@final
@mypyc_attr(acyclic=True)
class AllocationOrder:
    def __init__(self, state: State, interval: LiveInterval) -> None:
        order = state.class_of(interval.register).order
        self.class_order = order[: state.register_limit] if state.register_limit else order
        registers = _hints(state, interval, self.class_order)
        self.hint_count = len(registers)
        if self.hint_count:
            hints = registers
            for physical in self.class_order:
                if physical not in hints:
                    registers = append(registers, physical)
        # Each register once; the first `hint_count` are hints.
        self.registers = registers if self.hint_count else self.class_order

    def is_hint(self, physical: i64) -> bool:
        for position in range(self.hint_count):
            if self.registers[position] == physical:
                return True
        return False

    def count_below(self, state: State, cost_limit: i64) -> i64:
        """How many of the registers are worth trying: not the class's tail, if that is too expensive."""
        costs, order = state.registers.costs, self.class_order
        if cost_limit == ANY_COST or len(order) == 0:
            return len(self.registers)
        tail = len(order) - 1
        if costs[order[tail]] < cost_limit:
            return len(self.registers)
        while tail and costs[order[tail - 1]] == costs[order[tail]]:
            tail -= 1
        count = self.hint_count
        has_cheaper = False
        for position in range(tail):
            has_cheaper = has_cheaper or costs[order[position]] < cost_limit
            if not self.is_hint(order[position]):
                count += 1
        return count if has_cheaper else i64(0)


def _hints(state: State, interval: LiveInterval, order: vec[i64]) -> vec[i64]:
    hints = vec[i64]()
    for hint in interval.hints:
        physical = state.resolve_hint(hint)
        if physical and physical in order and physical not in hints:
            hints = _with(hints, physical, len(order))
    if state.forms.has_partners:
        partners = _partners(state, interval)
        if len(partners):
            for physical in order:
                if physical in partners and physical not in hints:
                    hints = _with(hints, physical, len(order))
    if state.forms.has_reuses:
        hints = _with_reused(state, interval, order, hints)
    return hints


def _with_reused(state: State, interval: LiveInterval, order: vec[i64], hints: vec[i64]) -> vec[i64]:
    """SVE's predicated instructions overwrite a source, so a result in any other register costs a move."""
    code = state.code
    operand = code.first_use[interval.register]
    while operand != NONE and code.operand_flags[operand] & DEF:
        row = code.row[operand]
        positions = (code.flags[row] >> REUSES_SHIFT) & 7
        if positions and operand == code.first_operand[row] and not code.subregister[operand]:
            sources = vec[i64]()
            for position in range(3):
                if (positions >> position) & 1:
                    sources = append(sources, state.physical_of(operand + 2 + position))
            for physical in order:
                if physical in sources and physical not in hints:
                    hints = _with(hints, physical, len(order))
        operand = code.next_use[operand]
    return hints


def _with(hints: vec[i64], physical: i64, capacity: i64) -> vec[i64]:
    return append(hints if len(hints) else vec[i64](capacity=capacity), physical)


def _partners(state: State, interval: LiveInterval) -> vec[i64]:
    """The registers that would give one of the range's instructions its shorter encoding, or let it fuse."""
    code = state.code
    partners = vec[i64]()
    operand = code.first_use[interval.register]
    while operand != NONE:
        flags = code.operand_flags[operand]
        positions = (flags >> PARTNERS_SHIFT) & 7
        if positions and (not flags & PARTNER_NEEDS_SUBSET or _others_are_favoured(state, operand)):
            first = code.first_operand[code.row[operand]]
            for position in range(3):
                if (positions >> position) & 1:
                    partners = append(partners, state.physical_of(first + position))
        row = code.row[operand]
        if code.flags[row] & FUSION_TAIL and _follows_its_head(state, row):
            first = code.first_operand[row]
            partners = append(partners, state.physical_of(first + 1 if operand == first else first))
        operand = code.next_use[operand]
    return partners


def _follows_its_head(state: State, tail: i64) -> bool:
    code = state.code
    head = code.preceding(tail)
    if not code.flags[head] & FUSION_HEAD:
        return False
    result, source = code.first_operand[head], code.first_operand[tail] + 1
    return code.virtual[result] == code.virtual[source] and code.physical[result] == code.physical[source]


def _others_are_favoured(state: State, operand: i64) -> bool:
    code = state.code
    row = code.row[operand]
    for other in range(code.first_operand[row], code.operand_end[row]):
        is_open = (
            other != operand and code.virtual[other] != NONE and not code.operand_flags[other] & IMPLICIT
        )
        if is_open and not state.rules.favours(state.physical_of(other)):
            return False
    return True
