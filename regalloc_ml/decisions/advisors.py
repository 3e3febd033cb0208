"""Advisors that show each decision to an `Asker` as an observation, in release and development mode alike."""

import pkgutil
from collections.abc import Callable
from typing import Any, final

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.decisions.asker import Asker
from regalloc_ml.decisions.kind import DecisionKind
from regalloc_ml.features.eviction import EvictionObserver
from regalloc_ml.features.priority import observe_priority
from regalloc_ml.features.tensor_spec import INT64, pack
from regalloc_ml.greedy.advisors import DecisionAdvisor, EvictionAdvisor, RangeAdvisor
from regalloc_ml.greedy.eviction import DefaultEvictionAdvisor, EvictionHeuristic
from regalloc_ml.greedy.liveness.ranges import LiveInterval
from regalloc_ml.greedy.order import AllocationOrder
from regalloc_ml.greedy.priority import DefaultPriorityAdvisor
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.numbers import NO_REGISTER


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
        self, state: State, interval: LiveInterval, order: AllocationOrder, cost_limit: i64, pinned: vec[i64]
    ) -> i64:
        asker, observer = self.asker, self.observer
        is_heard = asker.is_heard()
        if not (is_heard and observer.find_candidates(state, interval, order, cost_limit, pinned)):
            if is_heard and self._is_capped:
                return 0
            physical = self._heuristic.choose(state, interval, order, cost_limit, pinned)
            self.decisions += 1 if self._heuristic.had_choice else 0
            return physical

        observation = observer.observe(state, interval, order)
        if asker.extras is not None:
            observation += asker.extras.observe_registers(state, interval, order, observer)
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


@final
class AskingRangeAdvisor(RangeAdvisor):
    def __init__(
        self, asker: Asker, observe: Callable[[State, LiveInterval], bytes], default: RangeAdvisor
    ) -> None:
        super().__init__()
        self.asker = asker
        self._observe = observe
        self.default = default
        self._is_choice = asker.layout.kind.answers.spec.type == INT64

    def fork(self) -> DecisionAdvisor:
        return AskingRangeAdvisor(self.asker, self._observe, self.default)

    def advise(self, state: State, interval: LiveInterval) -> float:
        asker = self.asker
        if not asker.is_heard():
            self.decisions += 1
            return self.default.advise(state, interval)
        observation = self._observe(state, interval)
        if asker.extras is not None:
            observation += asker.extras.observe_range(state, interval)
        answer: Any = asker.ask(state, self.decisions, observation, interval.register)
        self.decisions += 1
        if answer is None:
            answer = self.default.advise(state, interval)
            if self._is_choice:
                answer = int(answer)
        asker.tell(observation, answer)
        return float(answer)


@final
class _RuleAdvisor(RangeAdvisor):
    def __init__(self, rule: Callable[[State, LiveInterval], Any]) -> None:
        super().__init__()
        self._rule = rule

    def fork(self) -> DecisionAdvisor:
        return _RuleAdvisor(self._rule)

    def advise(self, state: State, interval: LiveInterval) -> float:
        self.decisions += 1
        return float(self._rule(state, interval))


def eviction_advisor(asker: Asker | None) -> DecisionAdvisor:
    if asker is None:
        return DefaultEvictionAdvisor()
    return AskingEvictionAdvisor(asker, EvictionObserver(asker.layout.columns))


def priority_advisor(asker: Asker | None) -> DecisionAdvisor:
    default = DefaultPriorityAdvisor()
    return default if asker is None else AskingRangeAdvisor(asker, observe_priority, default)


def advisor_factory(kind: DecisionKind) -> Callable[[Asker | None], DecisionAdvisor]:
    """It takes the episode's asker; or None if nobody answers or listens, and then makes the default's advisor."""
    if isinstance(kind.advisor, str):
        factory: Callable[[Asker | None], DecisionAdvisor] = pkgutil.resolve_name(kind.advisor)
        return factory
    rule, signature = kind.advisor, kind.signature()

    def observe(state: State, interval: LiveInterval) -> bytes:
        return pack(signature, rule.observe(state, interval))

    def make(asker: Asker | None) -> DecisionAdvisor:
        default = _RuleAdvisor(rule.default)
        return default if asker is None else AskingRangeAdvisor(asker, observe, default)

    return make
