# LLVM's counterpart: RAGreedy::tryAssignCSRFirstTime and trySplitAroundHintReg in RegAllocGreedy.cpp.
"""Fixed rules for the three questions about splits. Without arguments, each answers as LLVM does."""

from typing import Final, final

from mypy_extensions import i64, u64

from regalloc_ml.greedy.advisors import DecisionAdvisor, SplitAdvisor
from regalloc_ml.greedy.hints import copies_saved_by
from regalloc_ml.greedy.liveness.ranges import STAGE_DONE, STAGE_SPILL, STAGE_SPLIT, LiveInterval
from regalloc_ml.greedy.remat import is_wholly_rematerializable
from regalloc_ml.greedy.split.placement import scaled
from regalloc_ml.greedy.split.planner import SplitPlanner
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import MAX_FREQUENCY, PhysReg, probability, scale_frequency

# The columns of the decision `callee_saved`.
OPEN: Final = 0
SPARE: Final = 1  # Split the range, so that a register that is already in use serves part of it.
AVOID: Final = 2  # Go on as if the register were taken: evict, wait, split or spill.

# The columns of the decision `hint_split`.
KEEP: Final = 0
SPLIT: Final = 1

# A target states the cost of saving a register as if the entry block had this frequency.
_NOMINAL_ENTRY_FREQUENCY: Final = 1 << 14
# So many rematerializations cost what one reload does, since they access no memory.
_REMATS_PER_RELOAD: Final = 3.0


def may_spare(interval: LiveInterval) -> bool:
    return interval.stage < STAGE_SPLIT


def may_avoid(interval: LiveInterval) -> bool:
    """A range that cannot be spilled would be left with no way out."""
    return interval.is_spillable() and interval.stage != STAGE_DONE


def hint_budget(state: State, saved: u64) -> u64:
    """What LLVM lets a split around a hint cost, if it saves copies of this frequency."""
    return scale_frequency(saved, u64(state.options.hint_split_threshold), 100)


def _llvm_price_of_saving(function: Function) -> u64:
    cost = u64(function.registers.callee_saved_cost & 0xFFFF_FFFF)  # Unsigned in LLVM, signed in a trace.
    entry = u64(function.blocks.entry_frequency)
    if entry < _NOMINAL_ENTRY_FREQUENCY:
        return scale_frequency(cost, entry, _NOMINAL_ENTRY_FREQUENCY)
    if entry < 1 << 32:
        return (cost << 31) // probability(_NOMINAL_ENTRY_FREQUENCY, entry)
    return cost * (entry // _NOMINAL_ENTRY_FREQUENCY) & MAX_FREQUENCY


@final
class SplitRule(SplitAdvisor):
    """Always one of the planner's `WAYS`."""

    def __init__(self, way: i64 = 0) -> None:
        super().__init__()
        self._way = way

    def fork(self) -> DecisionAdvisor:
        return SplitRule(self._way)

    def choose(self, planner: SplitPlanner, physical: PhysReg) -> i64:
        self.decisions += 1
        return self._way


@final
class CalleeSavedRule(SplitAdvisor):
    """Does without the register where that is cheap. The limits are frequencies, relative to the entry block's.

    Args:
        spare: Split if the copies cost less than this.
        avoid: Else do without it if spill code would cost less than this.
    """

    def __init__(self, spare: float = 0.0, avoid: float = 0.0) -> None:
        super().__init__()
        self._spare = spare
        self._avoid = avoid

    def fork(self) -> DecisionAdvisor:
        return CalleeSavedRule(self._spare, self._avoid)

    def choose(self, planner: SplitPlanner, physical: PhysReg) -> i64:
        self.decisions += 1
        state, interval = planner.state, planner.analysis.interval
        spare: u64 = 0
        avoid: u64 = 0
        if self._spare or self._avoid:
            factor = _REMATS_PER_RELOAD if is_wholly_rematerializable(state, interval) else 1.0
            spare = scaled(state.blocks.entry_frequency, factor * self._spare)
            avoid = scaled(state.blocks.entry_frequency, factor * self._avoid)
        else:
            spare = _llvm_price_of_saving(state.function)
            if interval.stage == STAGE_SPILL:
                avoid = spare
        if spare and may_spare(interval) and planner.region_sparing_callee_saved(spare) is not None:
            return SPARE
        if avoid and may_avoid(interval) and planner.analysis.spill_cost() < avoid:
            return AVOID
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

    def fork(self) -> DecisionAdvisor:
        return HintSplitRule(self._share)

    def choose(self, planner: SplitPlanner, physical: PhysReg) -> i64:
        self.decisions += 1
        saved, share = copies_saved_by(planner.state, planner.analysis.interval, physical), self._share
        budget = hint_budget(planner.state, saved) if share is None else scaled(saved, share)
        return KEEP if planner.region_around(physical, budget) is None else SPLIT
