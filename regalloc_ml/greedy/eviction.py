# LLVM's counterpart: DefaultEvictionAdvisor in RegAllocEvictionAdvisor.cpp.
"""Which evictions are legal, and LLVM's default choice among them."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.greedy.advisors import DecisionAdvisor, EvictionAdvisor
from regalloc_ml.greedy.liveness.ranges import STAGE_DONE, STAGE_SPILL, LiveInterval
from regalloc_ml.greedy.order import ANY_COST, AllocationOrder
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.numbers import NO_REGISTER, PhysReg, VirtReg, truncated

UNLIMITED: Final = 1 << 32
# Only an urgent eviction can go against the order of the cascades, and that counts as so many broken hints.
_CASCADE_PENALTY: Final = 10


def is_affordable(state: State, physical: PhysReg, cost_limit: i64) -> bool:
    """A limit of 1 also rules out a register that the prologue does not save yet."""
    if state.registers.costs[physical] >= cost_limit:
        return False
    return cost_limit != 1 or not state.is_unused_callee_saved(physical)


def cascade_of(state: State, interval: LiveInterval) -> i64:
    """The cascade that the range would evict with."""
    return interval.cascade if interval.cascade else state.next_cascade


def is_urgent(state: State, interval: LiveInterval, victim: LiveInterval) -> bool:
    """An unspillable range may evict any that has another way out: the stack, or a larger class."""
    if interval.is_spillable():
        return False
    classes = state.code.register_class
    own_choice = state.order_length(classes[interval.register])
    return victim.is_spillable() or own_choice < state.order_length(classes[victim.register])


def is_trapped_local(state: State, victim: LiveInterval, physical: PhysReg) -> bool:
    """Whether the victim lies in one block and has no free register to move to."""
    if not state.intervals.is_local(victim):
        return False
    if state.registers.reassigns_locally:
        order = state.class_of(victim.register).order
        for position in range(state.order_length(state.code.register_class[victim.register])):
            if order[position] != physical and not state.matrix.is_occupied(victim.segments, order[position]):
                return False
    return True


@final
class Victims:
    """The ranges that would have to leave a register: unit by unit, so one in several units recurs."""

    def __init__(self) -> None:
        self.registers = vec[VirtReg]()

    def collect(self, state: State, interval: LiveInterval, physical: PhysReg, pinned: vec[VirtReg]) -> bool:
        """False if evicting them is illegal, whoever advises it."""
        self.registers = truncated(self.registers, 0)
        if state.matrix.is_blocked(interval, physical):
            return False
        self.registers = state.matrix.interferences(
            interval, physical, state.interference_cutoff, self.registers
        )
        if len(state.matrix.unit_ends) == 0:
            return False
        cascade = cascade_of(state, interval)
        for register in self.registers:
            victim = state.intervals.all[register]
            if victim.stage == STAGE_DONE or register in pinned:
                return False
            if victim.cascade >= cascade and not is_urgent(state, interval, victim):
                return False
        return True


@final
class EvictionHeuristic:
    """Prefers to break few hints, then to evict a light range."""

    def __init__(self) -> None:
        self.victims = Victims()
        # Whether the last `choose` had a legal register to choose from.
        self.had_choice = False
        # By register: weights to judge by in place of the true ones.
        self.assumed_weights: dict[int, float] | None = None
        # The cost to beat.
        self._broken_hints: i64 = 0
        self._weight = 0.0

    def choose(
        self,
        state: State,
        interval: LiveInterval,
        order: AllocationOrder,
        cost_limit: i64,
        pinned: vec[VirtReg],
    ) -> PhysReg:
        # Under a cost limit the range can do without, so the cost to beat is that of evicting the range itself.
        self._broken_hints = UNLIMITED if cost_limit == ANY_COST else 0
        self._weight = 0.0 if cost_limit == ANY_COST else self.weight_of(interval)
        self.had_choice = False
        best: PhysReg = NO_REGISTER
        for position in range(order.count_below(state, cost_limit)):
            physical = order.registers[position]
            if is_affordable(state, physical, cost_limit) and self.victims.collect(
                state, interval, physical, pinned
            ):
                self.had_choice = True
                if self._beats_best(state, interval, physical, False):
                    best = physical
                    if position < order.hint_count:
                        break
        return best

    def may_claim_hint(
        self, state: State, interval: LiveInterval, physical: PhysReg, pinned: vec[VirtReg]
    ) -> bool:
        """Whether to evict for the sake of a hint. No advisor is asked this."""
        self._broken_hints = state.class_of(interval.register).copy_cost
        self._weight = 0.0
        return self.victims.collect(state, interval, physical, pinned) and self._beats_best(
            state, interval, physical, True
        )

    def weight_of(self, interval: LiveInterval) -> float:
        assumed = self.assumed_weights
        return interval.weight if assumed is None else assumed.get(interval.register, interval.weight)

    def _beats_best(self, state: State, interval: LiveInterval, physical: PhysReg, is_hint: bool) -> bool:
        cascade = cascade_of(state, interval)
        broken_hints: i64 = 0
        weight = 0.0
        for register in self.victims.registers:
            victim = state.intervals.all[register]
            if victim.cascade == cascade:
                return False
            breaks_hint = state.is_at_hint(victim)
            penalty = (_CASCADE_PENALTY if victim.cascade > cascade else 0) + (1 if breaks_hint else 0)
            broken_hints += penalty * state.class_of(register).copy_cost
            weight = max(weight, self.weight_of(victim))
            if broken_hints > self._broken_hints or (
                broken_hints == self._broken_hints and weight >= self._weight
            ):
                return False
            is_heavier = self.weight_of(interval) > self.weight_of(victim)
            yields_to_hint = is_hint and not breaks_hint and victim.stage < STAGE_SPILL
            if not (is_heavier or yields_to_hint or is_urgent(state, interval, victim)):
                return False

        # A trapped local victim would inherit this local range's problem, which pays only if there is no other way.
        if self._broken_hints != UNLIMITED and (interval.is_empty() or state.intervals.is_local(interval)):
            for register in self.victims.registers:
                victim = state.intervals.all[register]
                if not is_urgent(state, interval, victim) and is_trapped_local(state, victim, physical):
                    return False
        self._broken_hints, self._weight = broken_hints, weight
        return True


@final
class DefaultEvictionAdvisor(EvictionAdvisor):
    def __init__(self) -> None:
        super().__init__()
        self._heuristic = EvictionHeuristic()

    def fork(self) -> DecisionAdvisor:
        return DefaultEvictionAdvisor()

    def choose(
        self,
        state: State,
        interval: LiveInterval,
        order: AllocationOrder,
        cost_limit: i64,
        pinned: vec[VirtReg],
    ) -> PhysReg:
        physical = self._heuristic.choose(state, interval, order, cost_limit, pinned)
        if self._heuristic.had_choice:
            self.decisions += 1
        return physical
