"""Puts each eviction to a policy, and carries its answer out."""

from typing import final

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.decisions.asker import Asker
from regalloc_ml.decisions.kinds.evict.observer import EvictionObserver
from regalloc_ml.features.column import Column, ExtraObserver, Scene
from regalloc_ml.greedy.advisors import DecisionAdvisor, EvictionAdvisor
from regalloc_ml.greedy.eviction import DefaultEvictionAdvisor, EvictionHeuristic
from regalloc_ml.greedy.liveness.ranges import LiveInterval
from regalloc_ml.greedy.order import AllocationOrder
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.numbers import NO_REGISTER, PhysReg, VirtReg


@final
class AskingEvictionAdvisor(EvictionAdvisor):
    def __init__(self, asker: Asker, observer: EvictionObserver) -> None:
        super().__init__()
        self.asker = asker
        self.observer = observer
        self._heuristic = EvictionHeuristic()
        # Whether the last answer was a column. The eviction cap binds a model, but not the heuristic.
        self._is_capped = False

    def fork(self) -> DecisionAdvisor:
        clone = AskingEvictionAdvisor(self.asker, self.observer.copy())
        clone._is_capped = self._is_capped
        return clone

    def choose(
        self,
        state: State,
        interval: LiveInterval,
        order: AllocationOrder,
        cost_limit: i64,
        pinned: vec[VirtReg],
    ) -> PhysReg:
        asker, observer = self.asker, self.observer
        is_heard = asker.is_heard()
        if not (is_heard and observer.find_candidates(state, interval, order, cost_limit, pinned)):
            if is_heard and self._is_capped:
                return NO_REGISTER
            physical = self._heuristic.choose(state, interval, order, cost_limit, pinned)
            self.decisions += 1 if self._heuristic.had_choice else 0
            return physical

        observation = observer.observe(state, interval, order)
        if asker.extras is not None:
            observation += self._extra_tensors(state, interval, order, asker.extras)
        asker.registers = order.registers
        answer = asker.ask(state, self.decisions, observation, interval.register)
        self.decisions += 1
        self._is_capped = answer is not None
        if answer is None:
            physical = self._heuristic.choose(state, interval, order, cost_limit, pinned)
            column = observer.column_of(order, physical)
        else:
            column = answer
            physical = NO_REGISTER if column == observer.columns - 1 else order.registers[column]
        # What no model could have answered is carried out, but not taught.
        if observer.record_answer(column):
            asker.tell(observation, column)
        return physical

    def _extra_tensors(
        self, state: State, interval: LiveInterval, order: AllocationOrder, extras: ExtraObserver
    ) -> bytes:
        """For the candidates that the observer has just found."""
        observer, scene = self.observer, Scene(state, interval.register, order.registers)
        columns: list[Column | None] = [None] * observer.columns
        legal: list[Column] = []
        for candidate in range(len(observer.legal)):
            ranges = [state.intervals.all[register] for register in observer.members(candidate)]
            number = observer.legal[candidate]
            physical = NO_REGISTER if number == observer.columns - 1 else order.registers[number]
            column = columns[number] = Column(state, interval, physical, ranges, extras.cache, scene, number)
            legal.append(column)
        whole = Column(
            state, interval, NO_REGISTER, [interval], extras.cache, scene, observer.columns - 1, legal
        )
        return extras.tensors(columns, whole)


def make_advisor(asker: Asker | None) -> DecisionAdvisor:
    if asker is None:
        return DefaultEvictionAdvisor()
    return AskingEvictionAdvisor(asker, EvictionObserver(asker.layout.columns))
