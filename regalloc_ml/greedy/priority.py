# LLVM's counterpart: DefaultPriorityAdvisor and RAGreedy::enqueue in RegAllocGreedy.cpp.
"""The queue of ranges that wait for a register, and LLVM's default priority."""

from typing import Final, final

from librt.vecs import append, pop, vec
from mypy_extensions import i64

from regalloc_ml.greedy.advisors import DecisionAdvisor, RangeAdvisor
from regalloc_ml.greedy.events import Events
from regalloc_ml.greedy.liveness.indexes import INSTRUCTION_DISTANCE, row_of
from regalloc_ml.greedy.liveness.ranges import STAGE_ASSIGN, STAGE_SPLIT, LiveInterval
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.numbers import VirtReg

_REGISTER_BITS: Final = 31
_REGISTER_MASK: Final = (1 << _REGISTER_BITS) - 1


def default_priority(state: State, interval: LiveInterval) -> i64:
    """From the top bit down: not yet deferred, hinted, global, the class's priority, then size or position."""
    size = state.intervals.size(interval)
    if interval.stage == STAGE_SPLIT:
        return size

    registers, indexes = state.registers, state.indexes
    register_class = state.class_of(interval.register)
    is_long = size // INSTRUCTION_DISTANCE > 2 * state.order_length(register_class.number)
    is_global = (
        interval.stage != STAGE_ASSIGN
        or register_class.has_global_priority
        or (is_long and not registers.reverses_local_order)
        or not state.intervals.is_local(interval)
    )
    # The longer a global range, the harder it is to fit later. A block's own ranges form an interval graph, for which
    # one sweep along the block needs the fewest registers.
    if is_global:
        rank = size
    elif registers.reverses_local_order:
        rank = indexes.number[row_of(interval.end())] >> 2
    else:
        rank = (indexes.number[indexes.last_row] - indexes.number[row_of(interval.begin())]) >> 2

    priority: i64 = 1 << 31 | min(rank, (1 << 24) - 1)
    global_bit: i64 = 1 if is_global else 0
    if registers.class_outranks_globalness:
        priority |= register_class.priority << 25 | global_bit << 24
    else:
        priority |= global_bit << 29 | register_class.priority << 24
    if len(interval.hints) and state.resolve_hint(interval.hints[0]):
        priority |= 1 << 30
    return priority


@final
class DefaultPriorityAdvisor(RangeAdvisor):
    def fork(self) -> DecisionAdvisor:
        return DefaultPriorityAdvisor()

    def advise(self, state: State, interval: LiveInterval) -> float:
        self.decisions += 1
        return float(default_priority(state, interval))


def register_of(entry: i64) -> VirtReg:
    return _REGISTER_MASK - (entry & _REGISTER_MASK)


@final
class WorkQueue:
    """A binary max-heap in `State.heap`."""

    def __init__(self, state: State, advisor: RangeAdvisor, events: Events | None) -> None:
        self.state = state
        self.advisor = advisor
        self.events = events

    def entry_for(self, interval: LiveInterval) -> i64:
        """Ask for a range's priority. Of two entries, the larger is served first."""
        self.state.set_stage_if_new(interval, STAGE_ASSIGN)
        priority = i64(int(self.advisor.advise(self.state, interval)))
        if self.events is not None:
            self.events.queued(interval, priority)
        return priority << _REGISTER_BITS | (_REGISTER_MASK - interval.register)

    def push(self, interval: LiveInterval) -> None:
        if interval.physical:
            return
        entry = self.entry_for(interval)
        heap = append(self.state.heap, entry)
        self.state.heap = heap
        hole = len(heap) - 1
        while hole and heap[(hole - 1) >> 1] < entry:
            heap[hole] = heap[(hole - 1) >> 1]
            hole = (hole - 1) >> 1
        heap[hole] = entry

    def pop(self) -> VirtReg:
        top = self.state.heap[0]
        last = self.state.heap[len(self.state.heap) - 1]
        heap: vec[i64] = pop(self.state.heap)[0]
        self.state.heap = heap
        hole: i64 = 0
        while 2 * hole + 1 < len(heap):
            child = 2 * hole + 1
            if child + 1 < len(heap) and heap[child + 1] > heap[child]:
                child += 1
            if heap[child] <= last:
                break
            heap[hole] = heap[child]
            hole = child
        if len(heap):
            heap[hole] = last
        return register_of(top)
