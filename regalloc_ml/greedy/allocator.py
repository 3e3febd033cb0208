# LLVM's counterpart: RAGreedy in RegAllocGreedy.cpp, and RegAllocBase.cpp.
"""The greedy allocator's main loop.

Ranges leave a priority queue one at a time. Each tries, in turn, to

1. take a free register, preferably a hinted one;
2. evict the occupants of a register, which go back into the queue;
3. wait until all ranges of the first round have had their turn, and then split into pieces, which are queued;
4. be spilled, which leaves tiny ranges that can be neither spilled nor evicted;
5. recolor its neighbours.

Advisors rank the ranges and choose the evictions. Where there are advisors for them, they also scale each new
range's weight, choose how to split, say whether a free register is worth a missed hint or a save in the prologue, and
refine the result.

Nearly any answers lead to an end. A range only moves on through the stages; a piece is either smaller than
its parent or at a later stage; and a range evicts only ranges of a lower cascade, which then take its own. The
one exception, an urgent eviction, goes from an unspillable range to a spillable one or one of a larger class.
Around inline assembly that needs every register, such evictions can go in a circle, as they do in LLVM; a limit on
the steps ends that.
"""

from collections.abc import Callable
from typing import Final, final

from librt.vecs import append, pop, vec
from mypy_extensions import i64

from regalloc_ml.greedy.advisors import Advisors, DecisionAdvisor, SplitAdvisor
from regalloc_ml.greedy.callee_saved import AVOID, SPARE, DefaultCalleeSavedAdvisor
from regalloc_ml.greedy.edit import RangeEdit
from regalloc_ml.greedy.events import CALLEE_SAVED, HINT, NO_ROOM, RECOLORING, Events
from regalloc_ml.greedy.eviction import UNLIMITED, DefaultEvictionAdvisor, EvictionHeuristic
from regalloc_ml.greedy.failure import AllocationError as AllocationError
from regalloc_ml.greedy.failure import out_of_registers
from regalloc_ml.greedy.hints import copies_saved_by, hint_budget, recolor_missed_hints
from regalloc_ml.greedy.insert_points import InsertPoints
from regalloc_ml.greedy.liveness.ranges import (
    STAGE_DONE,
    STAGE_SPILL,
    STAGE_SPLIT,
    STAGE_SPLIT_AGAIN,
    LiveInterval,
)
from regalloc_ml.greedy.options import Options
from regalloc_ml.greedy.order import ANY_COST, AllocationOrder
from regalloc_ml.greedy.priority import DefaultPriorityAdvisor, WorkQueue
from regalloc_ml.greedy.recoloring import FAILED, Recoloring, Selector
from regalloc_ml.greedy.rewriter import rewrite
from regalloc_ml.greedy.spill.hoisting import SpillHoister
from regalloc_ml.greedy.spill.mergeable import MergeableSpills
from regalloc_ml.greedy.spill.spiller import Spiller
from regalloc_ml.greedy.split.planner import WAYS, SplitPlanner
from regalloc_ml.greedy.split.splitter import Splitter
from regalloc_ml.greedy.state import State
from regalloc_ml.greedy.weights import Weigher, next_unadvised, reweigh
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import MAX_FREQUENCY, NO_REGISTER, NONE, PhysReg, hinted_physical
from regalloc_ml.support.signals import check_signals

_LLVM_OPTIONS: Final = Options()
# Real functions take a few, even under a random policy. The argument above holds only for true live ranges.
_STEPS_PER_OPERAND: Final = 1000
_STEPS_PER_SIGNAL_CHECK: Final = 8
# The cost limit that rules out a callee-saved register that is not in use yet.
_COST_OF_SAVING: Final = 1


def _hinted_register(interval: LiveInterval) -> PhysReg:
    """The physical register that its best hint names, or NO_REGISTER."""
    return hinted_physical(interval.hints[0]) if len(interval.hints) else NO_REGISTER


@final
class Greedy(Selector):
    """One allocation in progress. Between two steps, `state`, `mergeable` and the advisors hold all of it."""

    def __init__(
        self,
        state: State,
        advisors: Advisors,
        passes: "list[FinishingPass]",
        events: Events | None = None,
        mergeable: MergeableSpills | None = None,
    ) -> None:
        self.state = state
        self.advisors = advisors
        # They run in order once the queue is empty, a step each, before the rewrite.
        self.passes = passes
        self.events = events
        self.mergeable = MergeableSpills() if mergeable is None else mergeable
        self.queue = WorkQueue(state, advisors.priority, events)
        self._weigher = Weigher(state)
        self._heuristic = EvictionHeuristic()
        self._recoloring = Recoloring(self.queue)
        self._insert_points = InsertPoints(state)
        # None where LLVM takes saving a register to be free.
        self._llvm_callee_saved = DefaultCalleeSavedAdvisor() if state.registers.callee_saved_cost else None
        # The last step in which an advisor of evictions or splits answered.
        self._answered_at: i64 = NONE
        # Whether spill weights can have had a say since this allocator was made.
        self.has_compared_weights = False
        self._splitter: Splitter | None = None
        self._step_limit: i64 = _STEPS_PER_OPERAND * (len(state.function.code.row) + 100)

    def fork(self) -> "Greedy":
        """An independent allocation from this step on, which nobody listens to."""
        return Greedy(self.state.copy(), self.advisors.fork(), self.passes, None, self.mergeable.copy())

    def step(self) -> bool:
        """Queue an arriving range, else place the next in the queue, else run a pass or refine. False at the end."""
        state = self.state
        if len(state.arrivals):
            self._receive()
        elif state.current != NONE or len(state.heap):
            self._make_room()
            if state.current == NONE:
                state.current = self.queue.pop()
            self._place(state.intervals.get(state.current))
            state.current = NONE
        elif state.finished_passes < len(self.passes):
            self.passes[state.finished_passes](self)
            if self.events is not None:
                self.events.pass_ran(state.finished_passes)
            state.finished_passes += 1
        elif self.advisors.refining and state.refined is None:
            rewrite(state)
            state.refined = self.advisors.refine(state)
        else:
            return False
        state.steps += 1
        if state.steps > self._step_limit:
            raise AllocationError(
                f"{state.function.name}: allocation does not end: "
                "the answers make ranges evict each other for ever, or its trace is damaged"
            )
        return True

    def can_repeat_step(self, asked: DecisionAdvisor) -> bool:
        """Whether a step that its first question broke off has changed nothing yet, and may simply run again."""
        if asked is self.advisors.priority or asked is self.advisors.spill_weight:
            return self.state.current == NONE and len(self.state.arrivals) > 0
        is_selecting = asked is self.advisors.eviction or isinstance(asked, SplitAdvisor)
        return is_selecting and len(self._recoloring.pinned) == 0 and self._answered_at != self.state.steps

    def _receive(self) -> None:
        """Ask for the weight of a new range or, once all have theirs, queue the next arrival."""
        state, advisor = self.state, self.advisors.spill_weight
        if advisor is not None and (new := next_unadvised(state)) is not None:
            if self.events is not None:
                self.events.considered(new)
            reweigh(state, new, advisor.advise(state, new))
            return
        interval = state.intervals.all[state.arrivals[len(state.arrivals) - 1]]
        if state.is_unused(interval.register):
            state.intervals.forget(interval)
        else:
            self.queue.push(state.intervals.get(interval.register))
        state.arrivals = pop(state.arrivals)[0]

    def _place(self, interval: LiveInterval) -> None:
        state = self.state
        if state.is_unused(interval.register):
            state.intervals.forget(interval)
        elif not interval.physical:
            if self.events is not None:
                self.events.dequeued(interval)
            created: list[LiveInterval] = []
            physical = self.select(interval, created)
            if physical == FAILED:
                raise out_of_registers(state, interval)
            if physical:
                state.matrix.assign(interval, physical)
                if self.events is not None:
                    self.events.assigned(interval)
            while created:
                state.arrivals = append(state.arrivals, created.pop().register)

    def run(self) -> None:
        """Step to the end. No advisor is asked after that."""
        while self.step():
            if self.state.steps % _STEPS_PER_SIGNAL_CHECK == 0:
                check_signals()

    def finish(self) -> Code:
        """Run to the end, and return the rewritten code."""
        self.run()
        if self.state.refined is not None:
            return self.state.refined
        rewrite(self.state)
        return self.state.code

    def hoist_spills(self) -> None:
        if self.mergeable.groups:
            hoister = SpillHoister(self.queue, self._insert_points)
            for group in self.mergeable.groups.values():
                self._make_room()
                hoister.hoist(group, self.mergeable.original_ranges[group.slot])
                if self.events is not None:
                    self.events.hoisted(group.rows)

    def select(self, interval: LiveInterval, created: list[LiveInterval]) -> PhysReg:
        state = self.state
        state.matrix.forget_masks()
        order = AllocationOrder(state, interval)
        cost_limit: i64 = ANY_COST
        physical = self._assign(interval, order, created)
        if physical:
            advisor = self.advisors.about_split("callee_saved")
            # Recoloring fails if a range turns down a free register, so no policy is given that chance.
            if advisor is None or len(self._recoloring.pinned):
                advisor = self._llvm_callee_saved
            if created or advisor is None or not state.is_unused_callee_saved(physical):
                return physical
            answer = self._ask(advisor, self._plan(interval, order), physical)
            if answer == SPARE and self._split_to_spare_callee_saved(interval, created):
                return NO_REGISTER
            if answer != AVOID:
                return physical
            cost_limit = _COST_OF_SAVING
        if created:
            return NO_REGISTER

        # The advisor refused a deferred range in the first round, so only its pieces are put to it again.
        if interval.stage != STAGE_SPLIT:
            physical = self._try_evict(interval, order, cost_limit, created)
            if physical:
                if len(interval.hints) and _hinted_register(interval) != physical:
                    state.note_missed_hint(interval)
                return physical
        if interval.stage < STAGE_SPLIT:
            interval.stage = STAGE_SPLIT
            created.append(interval)
            return NO_REGISTER
        reason = NO_ROOM if cost_limit == ANY_COST else CALLEE_SAVED
        if (
            interval.stage < STAGE_SPILL
            and not interval.is_empty()
            and self._split(interval, order, reason, created)
        ):
            self._tell_split(interval, created, 0, reason)
            return NO_REGISTER
        if interval.stage == STAGE_DONE or not interval.is_spillable():
            return self._recoloring.recolor(self, interval, order, created)

        edit = RangeEdit(self.queue, interval, created)
        Spiller(edit, interval, self.mergeable).spill(order)
        edit.weigh_created(self._weigher)
        for other in created:
            state.set_stage_if_new(other, STAGE_DONE)
        if self.events is not None:
            self.events.spilled(interval, created.copy(), self._unless_recoloring(reason))
        return NO_REGISTER

    def _tell_split(
        self, interval: LiveInterval, created: list[LiveInterval], first: i64, reason: str
    ) -> None:
        if self.events is not None:
            self.events.split(interval, created[first:], self._unless_recoloring(reason))

    def _unless_recoloring(self, reason: str) -> str:
        return RECOLORING if len(self._recoloring.pinned) else reason

    def splitter(self) -> Splitter:
        """Made on first use, because most functions split nothing."""
        splitter = self._splitter
        if splitter is None:
            splitter = self._splitter = Splitter(self.queue, self._weigher, self._insert_points)
        return splitter

    def _plan(self, interval: LiveInterval, order: AllocationOrder) -> SplitPlanner:
        planner = self.splitter().planner
        planner.look_at(interval, order)
        return planner

    def _ask(self, advisor: SplitAdvisor, planner: SplitPlanner, physical: PhysReg) -> i64:
        if self.events is not None:
            self.events.considered(planner.analysis.interval)
        answer = advisor.choose(planner, physical)
        self._answered_at = self.state.steps
        return answer

    def _split(
        self, interval: LiveInterval, order: AllocationOrder, reason: str, created: list[LiveInterval]
    ) -> bool:
        planner, advisor = self._plan(interval, order), self.advisors.about_split("split")
        planner.spares_callee_saved = reason == CALLEE_SAVED
        self.has_compared_weights = True
        way: i64 = 0
        if (
            advisor is not None
            and interval.stage < STAGE_SPLIT_AGAIN
            and not self.state.intervals.is_local(interval)
        ):
            way = self._ask(advisor, planner, NO_REGISTER)
        return self.splitter().split(WAYS[way], created)

    def _assign(self, interval: LiveInterval, order: AllocationOrder, created: list[LiveInterval]) -> PhysReg:
        """The first free register, unless a hinted or a cheaper one can be had for little. NO_REGISTER if it split."""
        state = self.state
        position: i64 = 0
        while position < len(order.registers) and not state.matrix.is_free(
            interval, order.registers[position]
        ):
            position += 1
        if position == len(order.registers):
            return NO_REGISTER
        physical = order.registers[position]
        if position < order.hint_count:
            return physical

        hint = _hinted_register(interval)
        if hint and order.is_hint(hint):
            may_claim = self._heuristic.may_claim_hint(state, interval, hint, self._recoloring.pinned)
            if len(self._heuristic.victims.registers):
                self.has_compared_weights = True
            if may_claim:
                self._evict(interval, hint, created, HINT)
                return hint
            if self._split_around_hint(interval, order, hint, created):
                return NO_REGISTER
            state.note_missed_hint(interval)
        cost = state.registers.costs[physical]
        cheaper = self._try_evict(interval, order, cost, created) if cost else NO_REGISTER
        return cheaper if cheaper else physical

    def _try_evict(
        self, interval: LiveInterval, order: AllocationOrder, cost_limit: i64, created: list[LiveInterval]
    ) -> PhysReg:
        physical = self.advisors.eviction.choose(
            self.state, interval, order, cost_limit, self._recoloring.pinned
        )
        self._answered_at, self.has_compared_weights = self.state.steps, True
        if self.events is not None:
            self.events.advised(interval, order, physical)
        if physical:
            self._evict(interval, physical, created, NO_ROOM)
        return physical

    def _evict(
        self, interval: LiveInterval, physical: PhysReg, evicted: list[LiveInterval], reason: str
    ) -> None:
        state = self.state
        if not interval.cascade:
            interval.cascade = state.next_cascade
            state.next_cascade += 1
        for register in state.matrix.interferences(interval, physical, UNLIMITED, vec[i64]()):
            victim = state.intervals.all[register]
            if victim.physical:
                if self.events is not None:
                    self.events.evicted(victim, interval, reason)
                state.matrix.unassign(victim)
                victim.cascade = interval.cascade
                evicted.append(victim)

    def _split_around_hint(
        self, interval: LiveInterval, order: AllocationOrder, hint: PhysReg, created: list[LiveInterval]
    ) -> bool:
        """Trade the copies that the missed hint leaves for colder ones."""
        state, advisor = self.state, self.advisors.about_split("hint_split")
        if (
            state.function.optimizes_for_size
            or interval.stage >= STAGE_SPLIT_AGAIN
            or state.intervals.is_local(interval)
        ):
            return False
        saved = copies_saved_by(state, interval, hint)
        if saved == 0:
            return False
        planner = self._plan(interval, order)
        region = planner.region_around(hint, hint_budget(state, saved) if advisor is None else MAX_FREQUENCY)
        if region is None or (advisor is not None and not self._ask(advisor, planner, hint)):
            return False
        first = len(created)
        self.splitter().split_along(region, created)
        self._tell_split(interval, created, first, HINT)
        return True

    def _split_to_spare_callee_saved(self, interval: LiveInterval, created: list[LiveInterval]) -> bool:
        region = self.splitter().planner.region_sparing_callee_saved(MAX_FREQUENCY)
        if region is None:
            return False
        self.splitter().split_along(region, created)
        self._tell_split(interval, created, 0, CALLEE_SAVED)
        return True

    def _make_room(self) -> None:
        state = self.state
        if state.indexes.is_crowded:
            state.indexes.respace()
            state.intervals.refresh()
            state.matrix.refresh()
            self.mergeable.refresh(state)


FinishingPass = Callable[[Greedy], None]


def _recolor_missed_hints(allocator: Greedy) -> None:
    recolor_missed_hints(allocator.state)


def _hoist_spills(allocator: Greedy) -> None:
    allocator.hoist_spills()


LLVM_PASSES: Final[list[FinishingPass]] = [_recolor_missed_hints, _hoist_spills]


def default_advisors() -> Advisors:
    return Advisors({"evict": DefaultEvictionAdvisor(), "priority": DefaultPriorityAdvisor()})


def prepare(function: Function, options: Options = _LLVM_OPTIONS) -> State:
    """The state before any advisor is asked. Copies of it can start any number of allocations."""
    state = State.initial(function, options)
    weigher = Weigher(state)
    count = len(state.intervals.all)
    for register in range(count):
        if not state.is_unused(register):
            weigher.weigh(state.intervals.get(register))
        if not state.is_unused(count - 1 - register):
            state.arrivals = append(state.arrivals, count - 1 - register)
    return state


def allocate(function: Function, options: Options = _LLVM_OPTIONS) -> Code:
    """Allocate under LLVM's default heuristics."""
    return Greedy(prepare(function, options), default_advisors(), LLVM_PASSES).finish()
