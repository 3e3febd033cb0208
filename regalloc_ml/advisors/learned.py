"""Advisors that show each decision to a model as an observation, in release and development mode alike.

`answer` may return None to leave a decision to the heuristic. `listener`, which development mode adds, then hears
the observation and the answer that was carried out.
"""

from collections.abc import Callable
from typing import final

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.features.column import ExtraObserver
from regalloc_ml.features.eviction import EvictionObserver
from regalloc_ml.features.priority import observe_priority
from regalloc_ml.greedy.advisors import EvictionAdvisor, PriorityAdvisor
from regalloc_ml.greedy.eviction import EvictionHeuristic
from regalloc_ml.greedy.order import AllocationOrder
from regalloc_ml.greedy.priority import default_priority
from regalloc_ml.greedy.state import State
from regalloc_ml.liveness.ranges import LiveInterval
from regalloc_ml.policy.runner import ModelError


@final
class LearnedEvictionAdvisor(EvictionAdvisor):
    def __init__(self, observer: EvictionObserver, extras: ExtraObserver | None = None) -> None:
        super().__init__()
        self.observer = observer
        self.extras = extras
        self.answer: Callable[[bytes], int | None] | None = None
        self.listener: Callable[[bytes, int], None] | None = None
        self._heuristic = EvictionHeuristic()

    def copy(self) -> "LearnedEvictionAdvisor":
        """Without the callbacks."""
        twin = LearnedEvictionAdvisor(self.observer.copy(), self.extras)
        twin.decisions = self.decisions
        return twin

    def choose(
        self, state: State, interval: LiveInterval, order: AllocationOrder, cost_limit: i64, pinned: vec[i64]
    ) -> i64:
        observer, answer, listener = self.observer, self.answer, self.listener
        if answer is None and listener is None:
            physical = self._heuristic.choose(state, interval, order, cost_limit, pinned)
            self.decisions += 1 if self._heuristic.had_choice else 0
            return physical
        if not observer.find_candidates(state, interval, order, cost_limit, pinned):
            # The cap binds only a model, so the heuristic may still have a choice.
            return self._heuristic.choose(state, interval, order, cost_limit, pinned) if answer is None else 0

        observation = observer.observe(state, interval, order)
        if self.extras is not None:
            observation += self.extras.observe_eviction(state, interval, order, observer)
        try:
            column = None if answer is None else answer(observation)
            if column is not None and not (0 <= column < observer.columns and observer.record_answer(column)):
                legal = list(observer.legal)
                raise ModelError(f"column {column} is masked or out of range; the legal ones are {legal}")
        except ModelError as error:
            raise ModelError(f"evict decision {self.decisions} of {state.function.name}: {error}") from None
        self.decisions += 1
        if column is None:
            physical = self._heuristic.choose(state, interval, order, cost_limit, pinned)
            column = observer.column_of(order, physical)
            if not observer.record_answer(column):
                # No model could have given this answer, so it is carried out but not taught.
                return physical
        if listener is not None:
            listener(observation, column)
        return 0 if column == observer.columns - 1 else order.registers[column]


@final
class LearnedPriorityAdvisor(PriorityAdvisor):
    def __init__(self, extras: ExtraObserver | None = None) -> None:
        self.extras = extras
        self.decisions: i64 = 0
        self.answer: Callable[[bytes], float | None] | None = None
        self.listener: Callable[[bytes, float], None] | None = None

    def copy(self) -> "LearnedPriorityAdvisor":
        """Without the callbacks."""
        twin = LearnedPriorityAdvisor(self.extras)
        twin.decisions = self.decisions
        return twin

    def priority(self, state: State, interval: LiveInterval) -> i64:
        answer, listener = self.answer, self.listener
        if answer is None and listener is None:
            self.decisions += 1
            return default_priority(state, interval)
        observation = observe_priority(state, interval)
        if self.extras is not None:
            observation += self.extras.observe_priority(state, interval)
        try:
            given = None if answer is None else answer(observation)
        except ModelError as error:
            raise ModelError(
                f"priority decision {self.decisions} of {state.function.name}: {error}"
            ) from None
        priority = float(default_priority(state, interval)) if given is None else given
        self.decisions += 1
        if listener is not None:
            listener(observation, priority)
        return int(priority)
