# LLVM's counterpart: RAGreedy::tryAssignCSRFirstTime in RegAllocGreedy.cpp.
"""What a range may do when its free register is a callee-saved one that is not in use yet, and what LLVM does."""

from typing import Final, final

from mypy_extensions import i64, u64

from regalloc_ml.greedy.advisors import DecisionAdvisor, SplitAdvisor
from regalloc_ml.greedy.liveness.ranges import STAGE_DONE, STAGE_SPILL, STAGE_SPLIT, LiveInterval
from regalloc_ml.greedy.split.planner import SplitPlanner
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import MAX_FREQUENCY, PhysReg, probability, scale_frequency

# The columns of the decision `callee_saved`.
OPEN: Final = 0
SPARE: Final = 1  # Split the range, so that a register that is already in use serves part of it.
AVOID: Final = 2  # Go on as if the register were taken: evict, wait, split or spill.

# A target states the cost of saving a register as if the entry block had this frequency.
_NOMINAL_ENTRY_FREQUENCY: Final = 1 << 14


def may_spare(interval: LiveInterval) -> bool:
    return interval.stage < STAGE_SPLIT


def may_avoid(interval: LiveInterval) -> bool:
    """A range that cannot be spilled would be left with no way out."""
    return interval.is_spillable() and interval.stage != STAGE_DONE


def answer_within(planner: SplitPlanner, spare: u64, avoid: u64) -> i64:
    """Split if the copies cost less than `spare`; else do without if spill code costs less than `avoid`."""
    interval = planner.analysis.interval
    if spare and may_spare(interval) and planner.region_sparing_callee_saved(spare) is not None:
        return SPARE
    if avoid and may_avoid(interval) and planner.analysis.spill_cost() < avoid:
        return AVOID
    return OPEN


def llvm_answer(planner: SplitPlanner) -> i64:
    price = _llvm_price_of_saving(planner.state.function)
    avoid: u64 = 0
    if planner.analysis.interval.stage == STAGE_SPILL:
        avoid = price
    return answer_within(planner, price, avoid)


def _llvm_price_of_saving(function: Function) -> u64:
    cost = u64(function.registers.callee_saved_cost & 0xFFFF_FFFF)  # Unsigned in LLVM, signed in a trace.
    entry = u64(function.blocks.entry_frequency)
    if entry < _NOMINAL_ENTRY_FREQUENCY:
        return scale_frequency(cost, entry, _NOMINAL_ENTRY_FREQUENCY)
    if entry < 1 << 32:
        return (cost << 31) // probability(_NOMINAL_ENTRY_FREQUENCY, entry)
    return cost * (entry // _NOMINAL_ENTRY_FREQUENCY) & MAX_FREQUENCY


@final
class DefaultCalleeSavedAdvisor(SplitAdvisor):
    def fork(self) -> DecisionAdvisor:
        return DefaultCalleeSavedAdvisor()

    def choose(self, planner: SplitPlanner, physical: PhysReg) -> i64:
        self.decisions += 1
        return llvm_answer(planner)
