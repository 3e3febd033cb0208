"""The advisors of the shipped decisions that LLVM does not ask."""

from collections.abc import Callable
from typing import final

from mypy_extensions import i64

from regalloc_ml.decisions.advisors import AskingRangeAdvisor
from regalloc_ml.decisions.asker import Asker
from regalloc_ml.decisions.weight_rule import WeightRule
from regalloc_ml.features.ranges import observe_spill_weight
from regalloc_ml.features.splits import observe_callee_saved, observe_hint_split, observe_split
from regalloc_ml.greedy.advisors import Advisor, SplitAdvisor
from regalloc_ml.greedy.split.planner import SplitPlanner
from regalloc_ml.greedy.split.rules import CalleeSavedRule, HintSplitRule, SplitRule
from regalloc_ml.machine.numbers import PhysReg


@final
class AskingSplitAdvisor(SplitAdvisor):
    def __init__(
        self, asker: Asker, observe: Callable[[SplitPlanner, PhysReg], bytes], default: SplitAdvisor
    ) -> None:
        super().__init__()
        self.asker = asker
        self._observe = observe
        self._default = default

    def fork(self) -> Advisor:
        return AskingSplitAdvisor(self.asker, self._observe, self._default)

    def choose(self, planner: SplitPlanner, physical: PhysReg) -> i64:
        asker = self.asker
        if not asker.is_heard():
            self.decisions += 1
            return self._default.choose(planner, physical)
        observation = self._observe(planner, physical)
        if asker.extras is not None:
            observation += asker.extras.observe_range(planner.state, planner.analysis.interval)
        answer = asker.ask(planner.state, self.decisions, observation)
        self.decisions += 1
        column: i64 = self._default.choose(planner, physical) if answer is None else answer
        asker.tell(observation, column)
        return column


def spill_weight_advisor(asker: Asker | None) -> Advisor:
    return WeightRule() if asker is None else AskingRangeAdvisor(asker, observe_spill_weight, WeightRule())


def split_advisor(asker: Asker | None) -> Advisor:
    return SplitRule() if asker is None else AskingSplitAdvisor(asker, observe_split, SplitRule())


def callee_saved_advisor(asker: Asker | None) -> Advisor:
    default = CalleeSavedRule()
    return default if asker is None else AskingSplitAdvisor(asker, observe_callee_saved, default)


def hint_split_advisor(asker: Asker | None) -> Advisor:
    return (
        HintSplitRule() if asker is None else AskingSplitAdvisor(asker, observe_hint_split, HintSplitRule())
    )
