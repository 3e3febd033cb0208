"""A few fixed strategies for greedy, to run one after the other and keep the cheapest.

No strategy is good for all functions, but for most functions one of a few is. `tools/choose_strategies.py` chose
each for what it adds to those before it, so every prefix of a list is a good portfolio. They are compiled rules, which
make no observations.
"""

from typing import Final, NamedTuple

from regalloc_ml.cost.model import CostModel
from regalloc_ml.decisions.kinds.callee_saved import CalleeSavedRule
from regalloc_ml.decisions.kinds.hint_split import HintSplitRule
from regalloc_ml.decisions.kinds.spill_weight import WeightRule
from regalloc_ml.decisions.kinds.split import SplitRule
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.episode import Episode
from regalloc_ml.episode.outcome import Outcome
from regalloc_ml.greedy.advisors import DecisionAdvisor
from regalloc_ml.greedy.state import State
from regalloc_ml.search.race.steered import BY_HEURISTIC, SteeredPriorityAdvisor, Steering


class Strategy(NamedTuple):
    """The arguments of a rule for each kind of decision. The defaults are LLVM's heuristic.

    Attributes:
        spare, avoid: Of `CalleeSavedRule`.
        hint: Of `HintSplitRule`.
        way: Of `SplitRule`.
        size, piece, remat, copies, writes: Of `WeightRule`.
        first_round, deferred: The formulas for priorities, as in `Steering`.
    """

    spare: float = 0.0
    avoid: float = 0.0
    hint: float | None = None
    way: int = 0
    size: float = 0.0
    piece: float = 0.0
    remat: float = 0.0
    copies: float = 1.0
    writes: float = 1.0
    first_round: int = 0
    deferred: int = 0

    def arguments(self) -> dict[str, tuple[float | None, ...]]:
        """By kind of decision."""
        return {
            "callee_saved": (self.spare, self.avoid),
            "hint_split": (self.hint,),
            "split": (self.way,),
            "spill_weight": (self.size, self.piece, self.remat, self.copies, self.writes),
            "priority": (self.first_round, self.deferred),
        }

    def advisors(self) -> dict[str, DecisionAdvisor]:
        """Those for splits are there even with LLVM's answers, to tell whether their questions came up."""
        advisors: dict[str, DecisionAdvisor] = {
            "callee_saved": CalleeSavedRule(self.spare, self.avoid),
            "hint_split": HintSplitRule(self.hint),
            "split": SplitRule(self.way),
        }
        if self.arguments()["spill_weight"] != HEURISTIC.arguments()["spill_weight"]:
            advisors["spill_weight"] = WeightRule(self.size, self.piece, self.remat, self.copies, self.writes)
        if self.first_round or self.deferred:
            steering = Steering(BY_HEURISTIC, self.first_round, self.deferred, {})
            advisors["priority"] = SteeredPriorityAdvisor(steering, None)
        return advisors


HEURISTIC: Final = Strategy()

FOR_WORK: Final = (
    Strategy(spare=1.5, avoid=3.125, way=1, size=0.5, first_round=2, deferred=3),
    Strategy(spare=2.125, avoid=2.125, hint=1.5, way=1, copies=0.25, writes=0.25, deferred=1),
    Strategy(spare=1.5, avoid=8.0, way=3, size=1.0, first_round=5, deferred=1),
    Strategy(spare=0.5, hint=6.0, way=2, size=1.0, piece=1.0, remat=-1.5, copies=0.25, writes=0.25),
    Strategy(avoid=1.625, way=1, size=1.0, copies=2.0, first_round=3, deferred=3),
    Strategy(spare=5.0, way=3, size=0.5, writes=0.25, first_round=2, deferred=3),
    Strategy(avoid=3.125, way=1, size=1.0, remat=-1.5),
    Strategy(
        spare=2.125, avoid=1.625, hint=3.0, way=1, size=1.0, piece=-1.0, remat=-1.5, copies=0.25, deferred=1
    ),
)
FOR_SCORE: Final = (
    Strategy(spare=5.0, way=2, size=0.5, copies=2.0, writes=0.25, first_round=2, deferred=3),
    Strategy(avoid=1.125, hint=1.5, way=4, size=1.0, remat=-1.5, copies=2.0, writes=0.25, first_round=3),
    Strategy(
        spare=0.5, hint=6.0, way=2, size=1.0, piece=1.0, remat=-1.5, copies=0.25, writes=0.25, deferred=3
    ),
    Strategy(spare=1.5, way=4, size=1.0, copies=2.0, first_round=2, deferred=1),
    Strategy(spare=1.5, size=0.5, remat=-1.5, first_round=2, deferred=3),
    Strategy(way=1, remat=-1.5, copies=2.0, first_round=3, deferred=3),
    Strategy(spare=1.5, avoid=3.125, way=1, size=0.5, piece=1.0, writes=0.25, first_round=2, deferred=3),
    Strategy(hint=6.0, way=2, size=1.0, piece=1.0, remat=-1.5, writes=0.25, first_round=3),
)


class StrategyRun(NamedTuple):
    """`in_effect` holds the strategy's arguments for the kinds of decision that had a say in the outcome."""

    outcome: Outcome
    in_effect: dict[str, tuple[float | None, ...]]

    def stands_for(self, strategy: Strategy) -> bool:
        """Whether that one would retrace this run step by step, or has nothing left to gain."""
        return self.in_effect.items() <= strategy.arguments().items()


def run_strategy(start: State, agent: Agent, strategy: Strategy) -> StrategyRun:
    episode = Episode(start, agent, (), advisors=strategy.advisors())
    outcome = episode.finish()
    kinds = [kind for kind in ("callee_saved", "hint_split", "split") if episode.asked(kind)]
    if episode.greedy.has_compared_weights:
        kinds.append("spill_weight")
    # With no contest, no saved register and no copy, the allocation has added nothing that another order could spare.
    if kinds or outcome.counts.copies:
        kinds.append("priority")
    arguments = strategy.arguments()
    return StrategyRun(outcome, {kind: arguments[kind] for kind in kinds})


def strategies_for(cost: CostModel) -> tuple[Strategy, ...]:
    return FOR_WORK if cost.sees_finished_code else FOR_SCORE
