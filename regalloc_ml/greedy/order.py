# LLVM's counterpart: AllocationOrder in AllocationOrder.cpp.
"""The registers to try for a range: its hints first, then the rest of its class."""

from typing import Final, final

from librt.vecs import append, extend, vec
from mypy_extensions import i64, mypyc_attr

from regalloc_ml.greedy.liveness.ranges import LiveInterval
from regalloc_ml.greedy.state import State
from regalloc_ml.greedy.target_hints import partners_of, with_reused
from regalloc_ml.greedy.tuple_hints import tuple_hints
from regalloc_ml.machine.numbers import PhysReg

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
        # The first `hint_count` are hints, and only those can repeat a register.
        self.registers = registers if self.hint_count else self.class_order

    def is_hint(self, physical: PhysReg) -> bool:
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


def _hints(state: State, interval: LiveInterval, order: vec[PhysReg]) -> vec[PhysReg]:
    hints = vec[PhysReg]()
    for hint in interval.hints:
        physical = state.resolve_hint(hint)
        if physical and physical in order and physical not in hints:
            hints = _with(hints, physical, len(order))
    if state.forms.has_partners:
        partners = partners_of(state, interval)
        if len(partners):
            for physical in order:
                if physical in partners and physical not in hints:
                    hints = _with(hints, physical, len(order))
    if state.forms.has_reuses:
        hints = with_reused(state, interval, order, hints)
    if state.forms.has_transpositions:
        hints = extend(tuple_hints(state, interval, order), hints)
    return hints


def _with(hints: vec[PhysReg], physical: PhysReg, capacity: i64) -> vec[PhysReg]:
    return append(hints if len(hints) else vec[i64](capacity=capacity), physical)
