"""Guides, which say how much of a step is worth its time.

The plain guide takes every step in full. The learned one is fitted to work.
For each kind of step, a linear model estimates the logarithm of its *yield*: the share of the function's work that it
will save, for each second that it will take. `tools/fit_guide.py` fits them. The guide reads no clock, so every run
takes the same steps.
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
from regalloc_ml.episode.outcome import Outcome
from regalloc_ml.machine.function import Function
from regalloc_ml.refine.moves.refiner import Refiner
from regalloc_ml.refine.moves.sampler import PROLOGUE_FEATURES, SITE_FEATURES, LearnedSampler
from regalloc_ml.refine.passes import Refinement, explore, first_pass, last_pass, refine, refine_by
from regalloc_ml.search.strategies import FOR_WORK
from regalloc_ml.support.files import bundled

# The kinds of step.
STRATEGY: Final = "strategy"
REFINE: Final = "refine"
EXPLORE: Final = "explore"
LAST_PASS: Final = "last pass"
# The attempts within exploring.
SITE: Final = "site"
PROLOGUE: Final = "prologue"

# A step is taken if its yield, times the effort and the function's worth, is above this.
_PRICE: Final = 5.0
# A strategy's yield was measured after light refining, which leaves more of it than the search does.
_STRATEGY_DISCOUNT: Final = 1.5
# A share of a function's work is worth more if it is short of registers.
_WORTH_OF_PRESSURE: Final = 6.0
# A profile sets the effort by the heat of an instruction, so there worth also grows with length.
_TYPICAL_ROWS: Final = 300
# Without one, heat shows only in the work of an average instruction in one call. Between these, it adds worth.
_TYPICAL_LOOPS: Final = 30.0
_MOST_LOOPS: Final = 3e5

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


class LearnedGuide(Guide):
    """It tries at most `effort - 1` strategies, and refines with at most twice the effort."""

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
        # Of the allocation that is being refined: its features, and its work in one call.
        self._start: Features = {}
        self._work = 1.0
        # The best of greedy's allocations so far, and its features.
        self._described: tuple[Outcome | None, Features] = None, {}

    def strategy_count(self, effort: int) -> int:
        return effort - 1

    def refine(self, outcome: Outcome, heuristic: Outcome, effort: int, seed: int) -> Refinement:
        function = self.function
        self._set_price(heuristic, effort)
        self._start, self._work = self._describe(outcome, heuristic), self._work_of(outcome)
        # However long it is, a function that is short of registers gets its first pass.
        if self.takes(REFINE, self._start) or heuristic.decisions:
            return refine_by(function, outcome.code, self.cost, function.optimizes_for_size, self.lead, seed)
        return Refinement(outcome.code, outcome.score, outcome.score, (), 0, "the guide expects too little")

    def takes(self, step: str, features: Features) -> bool:
        weights = self._weights[step]
        least = self._least_yield * (_STRATEGY_DISCOUNT if step == STRATEGY else 1.0)
        estimate: float = sum(map(operator.mul, map(weights.__getitem__, features), features.values()))
        return estimate > math.log(least)

    def sampler(self) -> LearnedSampler:
        site = [self._weights[SITE][name] for name in SITE_FEATURES]
        prologue = [self._weights[PROLOGUE][name] for name in PROLOGUE_FEATURES]
        return LearnedSampler(site, prologue, self._work, self._least_yield)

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
        """A first pass, and then stretches of exploring, each as long as all before it."""
        sampler, spent = self.sampler(), 1
        at_first = refiner.cost()
        first_pass(refiner)
        before, after_pass, moves = at_first, refiner.cost(), 0

        def progress() -> Features:
            return self._start | {
                "spent": math.log(spent),
                "is first": float(spent == 1),
                "pass saved": _log_share(at_first - after_pass, self._work),
                "exploring saved": _log_share(after_pass - refiner.cost(), self._work),
                "lately saved": _log_share(before - refiner.cost(), self._work),
                "late moves": math.log1p(refiner.move_count() - moves),
                "prologue left": _log_share(refiner.prologue_cost(), self._work),
                "values left": _log_share(refiner.values_cost(), self._work),
            }

        while self._effort > 1 and spent <= self._effort and self.takes(EXPLORE, progress()):
            before, moves = refiner.cost(), refiner.move_count()
            explore(refiner, spent, sampler)
            spent *= 2
        if spent > 1 and self.takes(LAST_PASS, progress()):
            last_pass(refiner)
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
