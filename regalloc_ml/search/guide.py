"""The search's learned guide, which says whether a step is worth its time, and the search that it leads.

For each kind of step, a linear model estimates the logarithm of its *yield*: the share of the function's work that it
will save, for each second that it will take. `scripts/fit_guide.py` fits them. The guide reads no clock, so every run
takes the same steps.
"""

import functools
import json
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Final

from regalloc_ml.episode.episode import Outcome
from regalloc_ml.episode.settings import Settings
from regalloc_ml.greedy.allocator import prepare
from regalloc_ml.greedy.options import Options
from regalloc_ml.machine.function import Function
from regalloc_ml.refine.odds import PROLOGUE_FEATURES, SITE_FEATURES, LearnedOdds
from regalloc_ml.refine.refiner import Refinement, explore, first_pass, last_pass, refine_by
from regalloc_ml.refine.search import Search
from regalloc_ml.scoring.score import Counts, count_instructions
from regalloc_ml.scoring.work import WorkWeights
from regalloc_ml.search.portfolio import FOR_WORK, best_of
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

Features = dict[str, float]
# The weights by kind of step, and then by feature.
Guide = Mapping[str, Mapping[str, float]]


@functools.cache
def shipped_guide() -> Guide:
    guide: Guide = json.loads((bundled("models") / "guide" / "guide.json").read_bytes())
    return guide


class GuidedSearch:
    """One function's search. It tries at most `effort - 1` strategies, and refines with at most twice the effort."""

    def __init__(
        self, function: Function, options: Options, weights: WorkWeights, effort: int, guide: Guide
    ) -> None:
        self.function, self._options, self._weights = function, options, weights
        self._effort, self._guide = effort, guide
        self._least_yield = math.inf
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

    def run(self) -> tuple[Outcome, Outcome, Refinement]:
        """The heuristic's allocation, the best of greedy's, and what refining made of that."""
        function, settings = self.function, Settings(self._options, self._weights)
        # The strategies know nothing of size.
        strategies = 0 if function.optimizes_for_size else self._effort - 1
        heuristic, best = best_of(prepare(function, settings.options), settings, strategies, self.tries)
        self._set_price(heuristic)
        self._start, self._work = self._describe(best, heuristic), self._work_of(best)
        # However long it is, a function that is short of registers gets its first pass.
        if self.takes(REFINE, self._start) or heuristic.decisions:
            refined = refine_by(function, best.code, self._weights, function.optimizes_for_size, self.lead)
        else:
            refined = Refinement(best.code, best.score, best.score, (), 0, "the guide expects too little")
        return heuristic, best, refined

    def takes(self, step: str, features: Features) -> bool:
        weights = self._guide[step]
        least = self._least_yield * (_STRATEGY_DISCOUNT if step == STRATEGY else 1.0)
        return sum(weights[name] * value for name, value in features.items()) > math.log(least)

    def odds(self) -> LearnedOdds:
        site = [self._guide[SITE][name] for name in SITE_FEATURES]
        prologue = [self._guide[PROLOGUE][name] for name in PROLOGUE_FEATURES]
        return LearnedOdds(site, prologue, self._work, self._least_yield)

    def tries(self, number: int, outcomes: Sequence[Outcome]) -> bool:
        self._set_price(outcomes[0])
        best = min(outcomes, key=operator.attrgetter("score"))
        features = self._describe(best, outcomes[0]) | {
            "runs": math.log(len(outcomes)),
            "spread": _log_share(max(each.score for each in outcomes) - best.score, best.score),
        }
        which = {f"is {other}": float(other == number) for other in range(len(FOR_WORK))}
        return self.takes(STRATEGY, features | which)

    def lead(self, search: Search) -> bool:
        """A first pass, and then stretches of exploring, each as long as all before it."""
        keeper, odds, spent = search.keeper, self.odds(), 1
        at_first = keeper.total
        first_pass(search)
        before, after_pass, moves = at_first, keeper.total, 0

        def progress() -> Features:
            prologue = search.ledger.prologue.cost()
            return self._start | {
                "spent": math.log(spent),
                "is first": float(spent == 1),
                "pass saved": _log_share(at_first - after_pass, self._work),
                "exploring saved": _log_share(after_pass - keeper.total, self._work),
                "lately saved": _log_share(before - keeper.total, self._work),
                "late moves": math.log1p(len(keeper.moves) - moves),
                "prologue left": _log_share(prologue, self._work),
                "routes left": _log_share(sum(search.sites.cost_by_value()), self._work),
            }

        while self._effort > 1 and spent <= self._effort and self.takes(EXPLORE, progress()):
            before, moves = keeper.total, len(keeper.moves)
            explore(search, spent, odds)
            spent *= 2
        if spent > 1 and self.takes(LAST_PASS, progress()):
            last_pass(search)
        return True

    def _set_price(self, heuristic: Outcome) -> None:
        worth = _WORTH_OF_PRESSURE if heuristic.decisions else 1.0
        if self.function.entry_count is not None:
            worth *= self.function.row_count / _TYPICAL_ROWS
        else:
            loops = min(heuristic.score / float(self.function.row_count), _MOST_LOOPS)
            worth *= math.sqrt(max(1.0, loops / _TYPICAL_LOOPS))
        self._least_yield = _PRICE / (self._effort * worth)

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
        price = self._weights.write
        return outcome.parts[2] / price / (self.function.entry_count or 1) if price else 0.0


def _accesses(counts: Counts) -> float:
    return counts.loads + counts.stores + 2 * counts.load_stores


def _log_share(part: float, whole: float) -> float:
    return math.log(_LEAST_SHARE + max(part, 0.0) / max(whole, _LEAST_SHARE))
