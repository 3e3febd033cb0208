"""Advisors that show each decision to a model as an observation, in release and development mode alike.

`answer` may return None to leave a decision to the heuristic. `listener`, which development mode adds, then
hears the observation and the answer that was carried out.
"""

from collections.abc import Callable
from typing import Any, final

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
from regalloc_ml.machine.numbers import float32
from regalloc_ml.policy.runner import (
    MAX_PRIORITY,
    ModelError,
    column_number,
    illegal_column_error,
    saturate_priority,
)


@final
class LearnedEvictionAdvisor(EvictionAdvisor):
    def __init__(self, observer: EvictionObserver, extras: ExtraObserver | None = None) -> None:
        super().__init__()
        self.observer = observer
        self.extras = extras
        self.answer: Callable[[bytes], Any] | None = None
        self.listener: Callable[[bytes, int], None] | None = None
        self._heuristic = EvictionHeuristic()
        # Whether the last answer was a column. The eviction cap binds a model, but not the heuristic.
        self._is_capped = False

    def copy(self) -> "LearnedEvictionAdvisor":
        """Without the callbacks."""
        twin = LearnedEvictionAdvisor(self.observer.copy(), self.extras)
        twin.decisions = self.decisions
        twin._is_capped = self._is_capped
        return twin

    def choose(
        self, state: State, interval: LiveInterval, order: AllocationOrder, cost_limit: i64, pinned: vec[i64]
    ) -> i64:
        observer, answer, listener = self.observer, self.answer, self.listener
        if answer is None and listener is None:
            return self._choose_unobserved(state, interval, order, cost_limit, pinned)
        if not observer.find_candidates(state, interval, order, cost_limit, pinned):
            if self._is_capped and answer is not None:
                return 0
            return self._choose_unobserved(state, interval, order, cost_limit, pinned)

        observation = observer.observe(state, interval, order)
        if self.extras is not None:
            observation += self.extras.observe_eviction(state, interval, order, observer)
        try:
            given = None if answer is None else answer(observation)
            column = given if given is None or isinstance(given, int) else column_number(given)
            if column is not None and not (
                0 <= column < int(observer.columns) and observer.record_answer(column)
            ):
                raise illegal_column_error(column, list(observer.legal))
        except ModelError as error:
            raise ModelError(f"evict decision {self.decisions} of {state.function.name}: {error}") from None
        self.decisions += 1
        self._is_capped = column is not None
        if column is None:
            physical = self._heuristic.choose(state, interval, order, cost_limit, pinned)
            column = observer.column_of(order, physical)
            if not observer.record_answer(column):
                # No model could have given this answer, so it is carried out but not taught.
                return physical
        if listener is not None:
            listener(observation, column)
        return 0 if column == observer.columns - 1 else order.registers[column]

    def _choose_unobserved(
        self, state: State, interval: LiveInterval, order: AllocationOrder, cost_limit: i64, pinned: vec[i64]
    ) -> i64:
        physical = self._heuristic.choose(state, interval, order, cost_limit, pinned)
        self.decisions += 1 if self._heuristic.had_choice else 0
        return physical


@final
class LearnedPriorityAdvisor(PriorityAdvisor):
    def __init__(self, extras: ExtraObserver | None = None) -> None:
        self.extras = extras
        self.decisions: i64 = 0
        self.answer: Callable[[bytes], Any] | None = None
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
            priority = float(default_priority(state, interval)) if given is None else _saturated(given)
        except ModelError as error:
            raise ModelError(
                f"priority decision {self.decisions} of {state.function.name}: {error}"
            ) from None
        self.decisions += 1
        if listener is not None:
            listener(observation, priority)
        return int(priority)


def _saturated(given: Any) -> float:
    """As the compiler's channel would carry it."""
    if isinstance(given, float) and 1.0 <= given <= MAX_PRIORITY:
        return float32(given)
    return saturate_priority(given)
