"""Advisors that show each decision to a runner, as LLVM's release-mode advisors do."""

from collections.abc import Callable
from typing import final

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.features.eviction import EvictionObserver
from regalloc_ml.features.priority import observe_priority
from regalloc_ml.greedy.advisors import EvictionAdvisor, PriorityAdvisor
from regalloc_ml.greedy.order import AllocationOrder
from regalloc_ml.greedy.state import State
from regalloc_ml.liveness.ranges import LiveInterval
from regalloc_ml.policy.runner import ModelError


@final
class LearnedEvictionAdvisor(EvictionAdvisor):
    def __init__(self, answer: Callable[[bytes], int], observer: EvictionObserver) -> None:
        super().__init__()
        self.answer = answer
        self.observer = observer

    def choose(
        self, state: State, interval: LiveInterval, order: AllocationOrder, cost_limit: i64, pinned: vec[i64]
    ) -> i64:
        observer = self.observer
        if not observer.find_candidates(state, interval, order, cost_limit, pinned):
            return 0
        try:
            column = self.answer(observer.observe(state, interval, order))
            if not (0 <= column < observer.columns and observer.record_answer(column)):
                raise ModelError(f"the answer {column} is not a legal column")
        except ModelError as error:
            raise ModelError(f"{state.function.name}, eviction decision {self.decisions}: {error}") from None
        self.decisions += 1
        return 0 if column == observer.columns - 1 else order.registers[column]


@final
class LearnedPriorityAdvisor(PriorityAdvisor):
    def __init__(self, answer: Callable[[bytes], float]) -> None:
        self.answer = answer
        self.decisions: i64 = 0

    def priority(self, state: State, interval: LiveInterval) -> i64:
        try:
            priority = self.answer(observe_priority(state, interval))
        except ModelError as error:
            raise ModelError(f"{state.function.name}, priority decision {self.decisions}: {error}") from None
        self.decisions += 1
        return int(priority)
