"""Guides, which say how much of a step is worth its time.

The plain guide takes every step in full. The learned one is fitted to work. For a strategy and for refining, a linear
model estimates the logarithm of the *yield*: the share of the function's work that it will save, for each second that
it will take. `tools/fit_guide.py` fits them. Within refining, the networks of the target's full model choose each
turn. The guide reads no clock, so every run takes the same steps.
"""

import functools
import json
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Final

from regalloc_ml.cost.counts import Counts
from regalloc_ml.cost.estimate.instructions import count_instructions
from regalloc_ml.cost.model import CostModel
from regalloc_ml.decisions.registry import REFINING, find_kind
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.decisions.turns import PROLOGUE, Agenda
from regalloc_ml.episode.outcome import Outcome
from regalloc_ml.machine.function import Function
from regalloc_ml.policy.binding import runner_of
from regalloc_ml.policy.registry import find_policy, shipped_models
from regalloc_ml.refine.moves.refiner import Refiner
from regalloc_ml.refine.passes import DEFAULT_EFFORT, Refinement, anneal, first_pass, refine, refine_by
from regalloc_ml.search.strategies import FOR_WORK
from regalloc_ml.support.files import bundled

# The kinds of step.
STRATEGY: Final = "strategy"
REFINE: Final = "refine"

# A step is taken if its yield, times the effort and the function's worth, is above this.
_PRICE: Final = 5.0
# A strategy's yield was measured after light refining, which leaves more of it than the search does.
_STRATEGY_DISCOUNT: Final = 1.2
# A share of a function's work is worth more if it is short of registers.
_WORTH_OF_PRESSURE: Final = 6.0
# A profile sets the effort by the heat of an instruction, so there worth also grows with length.
_TYPICAL_ROWS: Final = 300
# Without one, heat shows only in the work of an average instruction in one call. Between these, it adds worth.
_TYPICAL_LOOPS: Final = 30.0
_MOST_LOOPS: Final = 3e5

# With this effort, the search explores about as long as the full model does by itself.
_EFFORT_OF_MODEL: Final = 3.0

# Smaller shares of a function's work look alike.
_LEAST_SHARE: Final = 1e-4

# By a strategy's place in its list, the features that tell it from the others.
_WHICH: Final = [
    {f"is {each}": float(each == own) for each in range(len(FOR_WORK))} for own in range(len(FOR_WORK))
]

Features = dict[str, float]
# By kind of step, and then by feature.
GuideWeights = Mapping[str, Mapping[str, float]]


class Guide:
    """For one function under one cost model."""

    def __init__(self, function: Function, cost: CostModel) -> None:
        self.function, self.cost = function, cost

    def strategy_count(self, effort: int) -> int:
        return effort // 2

    def tries(self, number: int, outcomes: Sequence[Outcome], effort: int) -> bool:
        """Whether to run the strategy at this place in its list, after the heuristic's and others' outcomes."""
        return True

    def refine(self, outcome: Outcome, heuristic: Outcome, effort: int, seed: int) -> Refinement:
        return refine(self.function, outcome.code, self.cost, effort, seed=seed)


def guide_for(function: Function, cost: CostModel) -> Guide:
    return LearnedGuide(function, cost, shipped_weights()) if cost.name == "work" else Guide(function, cost)


@functools.cache
def shipped_weights() -> GuideWeights:
    weights: GuideWeights = json.loads((bundled("models") / "guide" / "guide.json").read_bytes())
    return weights


@functools.cache
def _runners(target: str) -> list[Runner]:
    """Of the first pass, and of exploring."""
    policy = find_policy(f"{target}-full" if f"{target}-full" in shipped_models() else "x86-64-full")
    return [runner_of(policy.models[kind], find_kind(kind).signature()) for kind in REFINING]


class LearnedGuide(Guide):
    """It tries at most `effort - 1` strategies."""

    def __init__(self, function: Function, cost: CostModel, weights: GuideWeights) -> None:
        super().__init__(function, cost)
        self._weights = weights
        self._effort, self._least_yield = 1, math.inf
        self._own = count_instructions(function, function.code)
        self._shape = {
            "1": 1.0,
            "rows": math.log(function.row_count),
            "blocks": math.log(len(function.blocks.layout)),
            "aarch64": float(function.target == "aarch64"),
            "riscv64": float(function.target == "riscv64"),
        }
        # The best of greedy's allocations so far, and its features.
        self._described: tuple[Outcome | None, Features] = None, {}

    def strategy_count(self, effort: int) -> int:
        return effort - 1

    def refine(self, outcome: Outcome, heuristic: Outcome, effort: int, seed: int) -> Refinement:
        function = self.function
        self._set_price(heuristic, effort)
        # However long it is, a function that is short of registers gets its first pass.
        if self.takes(REFINE, self._describe(outcome, heuristic)) or heuristic.decisions:
            return refine_by(function, outcome.code, self.cost, function.optimizes_for_size, self.lead, seed)
        return Refinement(outcome.code, outcome.score, outcome.score, (), 0, "the guide expects too little")

    def takes(self, step: str, features: Features) -> bool:
        weights = self._weights[step]
        least = self._least_yield * (_STRATEGY_DISCOUNT if step == STRATEGY else 1.0)
        estimate: float = sum(map(operator.mul, map(weights.__getitem__, features), features.values()))
        return estimate > math.log(least)

    def tries(self, number: int, outcomes: Sequence[Outcome], effort: int) -> bool:
        self._set_price(outcomes[0], effort)
        best = min(outcomes, key=operator.attrgetter("score"))
        if best is not self._described[0]:
            self._described = best, self._describe(best, outcomes[0])
        features = self._described[1] | {
            "runs": math.log(len(outcomes)),
            "spread": _log_share(max(each.score for each in outcomes) - best.score, best.score),
        }
        return self.takes(STRATEGY, features | _WHICH[number])

    def lead(self, refiner: Refiner) -> bool:
        """The turns that are worth their time at this effort, and annealing with any effort above 8."""
        if self._effort == 1:
            first_pass(refiner)
            return True
        # A logit is the logarithm of a yield.
        bonus = math.log(min(self._effort, DEFAULT_EFFORT) / _EFFORT_OF_MODEL)
        for is_exploring, runner in zip((False, True), _runners(self.function.target), strict=True):
            agenda = Agenda(refiner, is_exploring)
            while agenda.is_open():
                stop, *turns = runner.outputs(agenda.observe())
                if (best := max(turns)) + bonus <= stop:
                    break
                agenda.carry_out(PROLOGUE + turns.index(best))
        if self._effort > DEFAULT_EFFORT:
            anneal(refiner, self._effort - DEFAULT_EFFORT)
        return True

    def _set_price(self, heuristic: Outcome, effort: int) -> None:
        worth = _WORTH_OF_PRESSURE if heuristic.decisions else 1.0
        if self.function.entry_count is not None:
            worth *= self.function.row_count / _TYPICAL_ROWS
        else:
            loops = min(heuristic.score / float(self.function.row_count), _MOST_LOOPS)
            worth *= math.sqrt(max(1.0, loops / _TYPICAL_LOOPS))
        self._effort, self._least_yield = effort, _PRICE / (effort * worth)

    def _work_of(self, outcome: Outcome) -> float:
        return max(outcome.score / (self.function.entry_count or 1), _LEAST_SHARE)

    def _describe(self, outcome: Outcome, heuristic: Outcome) -> Features:
        """What the allocation has added to the input, as shares of its work."""
        counts, own, work = outcome.counts, self._own, self._work_of(outcome)
        spill_code = _accesses(counts) - _accesses(own)
        saves = self._writes(outcome) - counts.stores - counts.load_stores
        return self._shape | {
            "loops": _log_share(work, float(self.function.row_count)),
            "evictions": math.log1p(heuristic.decisions),
            "spill code": _log_share(spill_code, work),
            "copies": _log_share(counts.copies, work),
            "saves": _log_share(saves, work),
            "all added": _log_share(3 * spill_code + counts.copies + 6 * saves, work),
            "strategies saved": _log_share(heuristic.score - outcome.score, heuristic.score),
        }

    def _writes(self, outcome: Outcome) -> float:
        price = self.cost.by_name()["write"]
        return outcome.parts[2] / price / (self.function.entry_count or 1) if price else 0.0


def _accesses(counts: Counts) -> float:
    return counts.loads + counts.stores + 2 * counts.load_stores


def _log_share(part: float, whole: float) -> float:
    return math.log(_LEAST_SHARE + max(part, 0.0) / max(whole, _LEAST_SHARE))
