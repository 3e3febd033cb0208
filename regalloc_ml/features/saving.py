"""The extra features of the decision `callee_saved`: what saving a register costs, and who else would gain."""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.cost.estimate.frame import Frame
from regalloc_ml.features.column import Column
from regalloc_ml.features.extra import shipped
from regalloc_ml.features.splits import waiting_rivals
from regalloc_ml.greedy.liveness.ranges import LiveInterval
from regalloc_ml.greedy.liveness.unions import overlaps
from regalloc_ml.greedy.weights import SIZE_PADDING
from regalloc_ml.machine.numbers import NONE, Block, filled

_KIND: Final = ("callee_saved",)
_SLOT_BYTES: Final = 8
# As under the default `WorkWeights`.
_ACCESS_PRICE: Final = 2
# Keeps an unspillable range's cost finite.
_DEAREST: Final = 1e9


@shipped("least_prologue_runs", "frequency of the prologue under any allocation", _KIND)
def least_prologue_runs(column: Column) -> float:
    return _frame(column).frequency(vec[Block]())


@shipped("prologue_runs", "frequency of the prologue if the range alone needs it", _KIND)
def prologue_runs(column: Column) -> float:
    block = column.state.code.block
    return _frame(column).frequency(vec[Block]([block[row] for row in column.rows(column.candidate)]))


@shipped(
    "prologue_runs_so_far", "frequency of the prologue under the registers and slots given out so far", _KIND
)
def prologue_runs_so_far(column: Column) -> float:
    state, code, frame = column.state, column.state.code, _frame(column)
    entry = state.blocks.layout[0]
    is_needy, needy = filled(len(state.blocks.start), 0), vec[Block]()
    for row in range(len(code.form)):
        block = code.block[row]
        if block == NONE or is_needy[block]:
            continue
        needs = code.slot[row] != NONE
        for operand in range(code.first_operand[row], code.operand_end[row]):
            needs = needs or frame.saves(state.physical_of(operand)) != 0
        if needs:
            if block == entry:
                return 1.0
            is_needy[block], needy = 1, append(needy, block)
    return frame.frequency(needy)


@shipped("saving_work", "work that one more callee-saved register adds to a run of the prologue", _KIND)
def saving_work(column: Column) -> float:
    return _added_work(column, True)


@shipped("slot_work", "work that one more spill slot adds to a run of the prologue", _KIND)
def slot_work(column: Column) -> float:
    return _added_work(column, False)


@shipped(
    "heirs_cost", "frequency of the uses of those `rivals` that could share a register with the range", _KIND
)
def heirs_cost(column: Column) -> float:
    cost = 0.0
    for rival in waiting_rivals(column.state):
        if not overlaps(rival.segments, column.candidate.segments):
            cost += _use_frequency(column, rival)
    return cost


@shipped("rivals_cost", "frequency of the uses of the busiest of the `rivals` that could not", _KIND)
def rivals_cost(column: Column) -> float:
    cost = 0.0
    for rival in waiting_rivals(column.state):
        if overlaps(rival.segments, column.candidate.segments):
            cost = max(cost, _use_frequency(column, rival))
    return cost


def _use_frequency(column: Column, interval: LiveInterval) -> float:
    """Undoes the division in its weight, which is faster than counting again."""
    return min(interval.weight * (float(column.state.intervals.size(interval)) + SIZE_PADDING), _DEAREST)


def _added_work(column: Column, saves_register: bool) -> float:
    state, frame = column.state, _frame(column)
    saved: i64 = 0
    unopened: i64 = 0
    for physical in state.registers.classes[state.class_of(column.candidate.register).inflated].order:
        if state.is_unused_callee_saved(physical):
            unopened = unopened if unopened else frame.saves(physical)
        else:
            saved |= frame.saves(physical)
    slot_bytes: i64 = 0
    for size in state.code.slot_size:
        slot_bytes += size
    before = frame.work_of_one_run(saved, slot_bytes)
    if saves_register:
        after = frame.work_of_one_run(saved | unopened, slot_bytes)
    else:
        after = frame.work_of_one_run(saved, slot_bytes + _SLOT_BYTES)
    return float(after[0] - before[0] + _ACCESS_PRICE * (after[1] + after[2] - before[1] - before[2]))


def _frame(column: Column) -> Frame:
    if "frame" not in column.cache:
        column.cache["frame"] = Frame(column.state.function)
    frame: Frame = column.cache["frame"]
    return frame
