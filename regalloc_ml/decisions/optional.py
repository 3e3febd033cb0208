"""The advisors of the shipped decisions that LLVM does not ask."""

from collections.abc import Callable
from typing import Any, final

from mypy_extensions import i64

from regalloc_ml.decisions.advisors import AskingRangeAdvisor
from regalloc_ml.decisions.asker import Asker
from regalloc_ml.decisions.weight_rule import WeightRule
from regalloc_ml.features.ranges import observe_spill_weight
from regalloc_ml.features.splits import observe_callee_saved, observe_hint_split, observe_split
from regalloc_ml.greedy.advisors import DecisionAdvisor, RefiningAdvisor, SplitAdvisor
from regalloc_ml.greedy.allocator import prepare
from regalloc_ml.greedy.split.planner import SplitPlanner
from regalloc_ml.greedy.split.rules import CalleeSavedRule, HintSplitRule, SplitRule
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.numbers import NONE, PhysReg
from regalloc_ml.refine.agenda import STOP, Agenda
from regalloc_ml.refine.moves.refiner import Refiner
from regalloc_ml.refine.passes import refine_by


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
class AskingRefiningAdvisor(RefiningAdvisor):
    """The default is to stop at once, which leaves greedy's allocation."""

    def __init__(self, asker: Asker | None) -> None:
        super().__init__()
        self.asker = asker

    def fork(self) -> DecisionAdvisor:
        return AskingRefiningAdvisor(self.asker)

    def improve(self, state: State, weights: Any) -> Code:
        asker, function = self.asker, state.function
        if asker is None or not asker.is_heard():
            return state.code
        keeps_size = function.optimizes_for_size
        refinement = refine_by(
            function, state.code, weights, keeps_size, lambda search: self._lead(state, search)
        )
        self.moves = refinement.moves
        return refinement.code

    def _lead(self, state: State, search: Refiner) -> bool:
        asker, agenda = self.asker, Agenda(search)
        assert asker is not None
        extras = asker.extras
        # Extra features describe the dearest value as the input has it.
        start = state if extras is None else prepare(state.function, state.options)
        while agenda.is_open():
            observation = agenda.observe()
            if extras is not None and agenda.waiting:
                observation += extras.observe_range(start, start.intervals.get(agenda.waiting[0].number))
            elif extras is not None:
                observation += extras.observe_nothing()
            dearest: i64 = agenda.waiting[0].number if agenda.waiting else NONE
            answer = asker.ask(state, self.decisions, observation, dearest)
            self.decisions += 1
            column: i64 = STOP if answer is None else answer
            asker.tell(observation, column)
            if column == STOP:
                break
            agenda.carry_out(column)
        return agenda.turns > 0


def refining_advisor(asker: Asker | None) -> DecisionAdvisor:
    return AskingRefiningAdvisor(asker)


def spill_weight_advisor(asker: Asker | None) -> DecisionAdvisor:
    return WeightRule() if asker is None else AskingRangeAdvisor(asker, observe_spill_weight, WeightRule())


def split_advisor(asker: Asker | None) -> DecisionAdvisor:
    return SplitRule() if asker is None else AskingSplitAdvisor(asker, observe_split, SplitRule())


def callee_saved_advisor(asker: Asker | None) -> DecisionAdvisor:
    default = CalleeSavedRule()
    return default if asker is None else AskingSplitAdvisor(asker, observe_callee_saved, default)


def hint_split_advisor(asker: Asker | None) -> DecisionAdvisor:
    return (
        HintSplitRule() if asker is None else AskingSplitAdvisor(asker, observe_hint_split, HintSplitRule())
    )
