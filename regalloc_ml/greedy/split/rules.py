# LLVM's counterpart: RAGreedy::tryAssignCSRFirstTime and trySplitAroundHintReg in RegAllocGreedy.cpp.
"""Fixed rules for the three questions about splits. Without arguments, each answers as LLVM does."""

from typing import Final, final

from mypy_extensions import i64, u64

from regalloc_ml.greedy.advisors import Advisor, SplitAdvisor
from regalloc_ml.greedy.hints import copies_saved_by
from regalloc_ml.greedy.remat import is_wholly_rematerializable
from regalloc_ml.greedy.split.placement import scaled
from regalloc_ml.greedy.split.planner import SplitPlanner
from regalloc_ml.greedy.state import State
from regalloc_ml.liveness.ranges import STAGE_DONE, STAGE_SPILL, STAGE_SPLIT, LiveInterval
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import PhysReg, probability, scale_frequency

# The columns of the decision `callee_saved`.
OPEN: Final = 0
SPARE: Final = 1  # Split the range, so that a register that is already in use serves part of it.
AVOID: Final = 2  # Go on as if the register were taken: evict, wait, split or spill.
SPILL: Final = 3

# The columns of the decision `hint_split`.
KEEP: Final = 0
SPLIT: Final = 1

# A target states the cost of saving a register as if the entry block had this frequency.
_NOMINAL_ENTRY_FREQUENCY: Final = 1 << 14


def may_spare(interval: LiveInterval) -> bool:
    return interval.stage < STAGE_SPLIT


def may_avoid(interval: LiveInterval) -> bool:
    """A range that cannot be spilled would be left with no way out."""
    return interval.is_spillable() and interval.stage != STAGE_DONE


def hint_budget(state: State, saved: u64) -> u64:
    """What LLVM lets a split around a hint cost, if it saves copies of this frequency."""
    return scale_frequency(saved, state.options.hint_split_threshold, 100)


def _llvm_price_of_saving(function: Function) -> u64:
    cost, entry = int(function.registers.callee_saved_cost), int(function.blocks.entry_frequency)
    if cost == 0 or entry < _NOMINAL_ENTRY_FREQUENCY:
        return scale_frequency(cost, entry, _NOMINAL_ENTRY_FREQUENCY) if cost else 0
    if entry < 1 << 32:
        return u64((cost << 31) // probability(_NOMINAL_ENTRY_FREQUENCY, entry))
    return u64(cost * (entry // _NOMINAL_ENTRY_FREQUENCY))


@final
class SplitRule(SplitAdvisor):
    """Always one of the planner's `WAYS`."""

    def __init__(self, way: i64 = 0) -> None:
        super().__init__()
        self._way = way

    def fork(self) -> Advisor:
        return SplitRule(self._way)

    def choose(self, planner: SplitPlanner, physical: PhysReg) -> i64:
        self.decisions += 1
        return self._way


@final
class CalleeSavedRule(SplitAdvisor):
    def __init__(self, price: float = 0.0, early: float = 0.0, answer: i64 = AVOID, remat: float = 1.0, odd: float = 1.0, first: float = 1.0, late: float = 1.0) -> None:
        super().__init__()
        self._price = price
        self._early = early
        self._answer = answer
        self._remat = remat
        self._odd = odd
        self._first = first
        self._late = late

    def fork(self) -> Advisor:
        return CalleeSavedRule(self._price, self._early, self._answer, self._remat, self._odd, self._first, self._late)

    def choose(self, planner: SplitPlanner, physical: PhysReg) -> i64:
        self.decisions += 1
        state, interval = planner.state, planner.analysis.interval
        entry = state.blocks.entry_frequency
        if self._remat != 1.0 and is_wholly_rematerializable(state, interval):
            entry = scaled(entry, self._remat)
        if self._odd != 1.0 or self._first != 1.0:
            count = state.saved_count(interval.register)
            entry = scaled(entry, self._first if count == 0 else self._odd if count & 1 else 1.0)
        price = scaled(entry, self._price) if self._price else _llvm_price_of_saving(state.function)
        if price == 0:
            return OPEN
        if may_avoid(interval):
            cost = planner.analysis.spill_cost()
            if interval.stage == STAGE_SPILL and cost < (scaled(price, self._late) if self._price else price):
                return AVOID
        if may_spare(interval) and planner.region_sparing_callee_saved(price) is not None:
            return SPARE
        if self._early and may_avoid(interval) and planner.analysis.spill_cost() < scaled(entry, self._early):
            return self._answer
        return OPEN


def llvm_callee_saved_rule(function: Function) -> SplitAdvisor | None:
    """None where LLVM takes saving a register to be free."""
    return CalleeSavedRule() if function.registers.callee_saved_cost else None


@final
class HintSplitRule(SplitAdvisor):
    """Splits if that costs less than `share` of the copies that it saves; by default `Options.hint_split_threshold`."""

    def __init__(self, share: float | None = None) -> None:
        super().__init__()
        self._share = share

    def fork(self) -> Advisor:
        return HintSplitRule(self._share)

    def choose(self, planner: SplitPlanner, physical: PhysReg) -> i64:
        self.decisions += 1
        saved, share = copies_saved_by(planner.state, planner.analysis.interval, physical), self._share
        budget = hint_budget(planner.state, saved) if share is None else scaled(saved, share)
        return KEEP if planner.region_around(physical, budget) is None else SPLIT
