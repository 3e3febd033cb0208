"""The advisors that kinds share. Each shows a decision to an `Asker`, and falls back on a default advisor."""

from collections.abc import Callable, Sequence
from typing import Any, final

from mypy_extensions import i64

from regalloc_ml.decisions.asker import Asker
from regalloc_ml.decisions.kind import DecisionKind, RangeRule
from regalloc_ml.features.tensor_spec import INT64, TensorSpec, pack
from regalloc_ml.greedy.advisors import DecisionAdvisor, RangeAdvisor, SplitAdvisor
from regalloc_ml.greedy.liveness.ranges import LiveInterval
from regalloc_ml.greedy.split.planner import SplitPlanner
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.numbers import PhysReg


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
class AskingSplitAdvisor(SplitAdvisor):
    def __init__(
        self, asker: Asker, observe: Callable[[SplitPlanner, PhysReg], bytes], default: SplitAdvisor
    ) -> None:
        super().__init__()
        self.asker = asker
        self._observe = observe
        self.default = default

    def fork(self) -> DecisionAdvisor:
        return AskingSplitAdvisor(self.asker, self._observe, self.default)

    def choose(self, planner: SplitPlanner, physical: PhysReg) -> i64:
        asker = self.asker
        if not asker.is_heard():
            self.decisions += 1
            return self.default.choose(planner, physical)
        observation = self._observe(planner, physical)
        if asker.extras is not None:
            observation += asker.extras.observe_range(planner.state, planner.analysis.interval)
        answer = asker.ask(planner.state, self.decisions, observation, planner.analysis.interval.register)
        self.decisions += 1
        column: i64 = self.default.choose(planner, physical) if answer is None else answer
        asker.tell(observation, column)
        return column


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


def _observer(rule: RangeRule, signature: Sequence[TensorSpec]) -> Callable[[State, LiveInterval], bytes]:
    def observe(state: State, interval: LiveInterval) -> bytes:
        return pack(signature, rule.observe(state, interval))

    return observe


def advisor_factory(kind: DecisionKind) -> Callable[[Asker | None], DecisionAdvisor]:
    """It takes the episode's asker; or None if nobody answers or listens, and then makes the default's advisor."""
    if not isinstance(kind.advisor, RangeRule):
        return kind.advisor
    rule = kind.advisor

    def make(asker: Asker | None) -> DecisionAdvisor:
        default = _RuleAdvisor(rule.default)
        if asker is None:
            return default
        return AskingRangeAdvisor(
            asker, _observer(rule, asker.layout.signature[: len(kind.features)]), default
        )

    return make
