"""Hint split: whether a range keeps a free register (0), or is split so that part of it gets its hint (1)."""

from typing import Final, final

from mypy_extensions import i64

from regalloc_ml.decisions.advisors import AskingSplitAdvisor
from regalloc_ml.decisions.answers import Choice
from regalloc_ml.decisions.asker import Asker
from regalloc_ml.decisions.kind import DecisionKind
from regalloc_ml.features.outlook import OUTLOOK_FEATURES, Outlook, write_outlooks
from regalloc_ml.features.ranges import RANGE_FEATURES
from regalloc_ml.features.usage import Usage
from regalloc_ml.greedy.advisors import DecisionAdvisor, SplitAdvisor
from regalloc_ml.greedy.hints import copies_saved_by, hint_budget
from regalloc_ml.greedy.split.placement import scaled
from regalloc_ml.greedy.split.planner import SplitPlanner
from regalloc_ml.machine.numbers import MAX_FREQUENCY, NO_REGISTER, PhysReg

KEEP: Final = 0
SPLIT: Final = 1


@final
class HintSplitRule(SplitAdvisor):
    """Splits if that costs less than `share` of the copies that it saves; by default `Options.hint_split_threshold`."""

    def __init__(self, share: float | None = None) -> None:
        super().__init__()
        self._share = share

    def fork(self) -> DecisionAdvisor:
        return HintSplitRule(self._share)

    def choose(self, planner: SplitPlanner, physical: PhysReg) -> i64:
        self.decisions += 1
        saved, share = copies_saved_by(planner.state, planner.analysis.interval, physical), self._share
        budget = hint_budget(planner.state, saved) if share is None else scaled(saved, share)
        return KEEP if planner.region_around(physical, budget) is None else SPLIT


def _observe(planner: SplitPlanner, hint: PhysReg) -> bytes:
    state, interval = planner.state, planner.analysis.interval
    region = planner.region_around(hint, MAX_FREQUENCY)
    assert region is not None
    kept = Outlook.of_assigning(NO_REGISTER)
    for physical in planner.order.registers:
        if not kept.physical and state.matrix.is_free(interval, physical):
            kept.physical = physical
    entry = float(state.blocks.entry_frequency)
    kept.copies = float(copies_saved_by(state, interval, hint)) / entry
    # A register is free for all of the range, so the other pieces need not go to the stack.
    split = Outlook.of_splitting(planner, [region])
    split.reloads, split.spills, split.copies = 0.0, 0.0, float(region.cost) / entry
    return write_outlooks(planner, Usage(state, interval), [kept, split]).getvalue()


def _make_advisor(asker: Asker | None) -> DecisionAdvisor:
    return HintSplitRule() if asker is None else AskingSplitAdvisor(asker, _observe, HintSplitRule())


KIND: Final = DecisionKind(
    "hint_split",
    "hint split",
    (*OUTLOOK_FEATURES, *RANGE_FEATURES),
    Choice("splits_around_hint", columns=2),
    _make_advisor,
)
