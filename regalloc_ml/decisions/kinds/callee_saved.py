"""Callee-saved: a range takes a register that the prologue must then save (0), is split (1), or does without (2)."""

from typing import Final, final

from librt.strings import write_f32_le, write_i64_le
from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.cost.estimate.frame import Frame
from regalloc_ml.decisions.advisors import AskingSplitAdvisor
from regalloc_ml.decisions.answers import Choice
from regalloc_ml.decisions.asker import Asker
from regalloc_ml.decisions.kind import DecisionKind
from regalloc_ml.features.column import Column
from regalloc_ml.features.extra import shipped
from regalloc_ml.features.outlook import OUTLOOK_FEATURES, Outlook, write_outlooks
from regalloc_ml.features.ranges import HEAVIEST, RANGE_FEATURES, write_flag
from regalloc_ml.features.tensor_spec import FLOAT, INT64, Feature
from regalloc_ml.features.usage import Usage
from regalloc_ml.greedy.advisors import DecisionAdvisor, SplitAdvisor
from regalloc_ml.greedy.callee_saved import answer_within, llvm_answer, may_avoid, may_spare
from regalloc_ml.greedy.liveness.ranges import LiveInterval
from regalloc_ml.greedy.liveness.unions import overlaps
from regalloc_ml.greedy.priority import register_of
from regalloc_ml.greedy.remat import is_wholly_rematerializable
from regalloc_ml.greedy.split.placement import scaled
from regalloc_ml.greedy.split.planner import SplitPlanner
from regalloc_ml.greedy.state import State
from regalloc_ml.greedy.weights import SIZE_PADDING
from regalloc_ml.machine.numbers import MAX_FREQUENCY, NONE, Block, PhysReg, filled

# So many rematerializations cost what one reload does, since they access no memory.
_REMATS_PER_RELOAD: Final = 3.0
# Rivals are sought among so many of the queue's first entries, which keeps a question's cost bounded.
_RIVALS_SOUGHT: Final = 64
_SLOT_BYTES: Final = 8
# As under the default `WorkWeights`.
_ACCESS_PRICE: Final = 2
# Keeps an unspillable range's cost finite.
_DEAREST: Final = 1e9

_FRAME_FEATURES: Final = tuple(
    Feature(name, element, meaning, per_column=False)
    for name, element, meaning in (
        ("saved_registers", INT64, "callee-saved registers of its kind that are in use"),
        ("saves_odd", INT64, "1 if that number is odd, which decides alignment and pairing"),
        ("has_calls", INT64, "1 if the function calls another"),
        ("has_spill_slots", INT64, "1 if something has been spilled"),
        ("rivals", INT64, "ranges near the front of the queue that are live across a call"),
        ("heaviest_rival", FLOAT, "the largest spill weight among them, at most 10^9"),
    )
)


@final
class CalleeSavedRule(SplitAdvisor):
    """Does without the register where that is cheap. The limits are frequencies, relative to the entry block's.

    Without limits, it answers as LLVM does.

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
        if not (self._spare or self._avoid):
            return llvm_answer(planner)
        state, interval = planner.state, planner.analysis.interval
        factor = _REMATS_PER_RELOAD if is_wholly_rematerializable(state, interval) else 1.0
        entry = state.blocks.entry_frequency
        return answer_within(
            planner, scaled(entry, factor * self._spare), scaled(entry, factor * self._avoid)
        )


def _observe(planner: SplitPlanner, physical: PhysReg) -> bytes:
    state, interval = planner.state, planner.analysis.interval
    usage = Usage(state, interval)
    region = planner.region_sparing_callee_saved(MAX_FREQUENCY) if may_spare(interval) else None
    outlooks: list[Outlook | None] = [
        Outlook.of_assigning(physical),
        None if region is None else Outlook.of_splitting(planner, [region]),
        Outlook.of_spilling(usage) if may_avoid(interval) else None,
    ]
    writer = write_outlooks(planner, usage, outlooks)
    saved = state.saved_count(interval.register)
    write_i64_le(writer, saved)
    write_flag(writer, saved & 1 != 0)
    write_flag(writer, len(state.matrix.clobber_slots) > 0)
    write_flag(writer, len(state.code.slot_size) > 0)
    rivals, heaviest = _waiting_rivals(state), 0.0
    for rival in rivals:
        heaviest = max(heaviest, rival.weight)
    write_i64_le(writer, len(rivals))
    write_f32_le(writer, min(heaviest, HEAVIEST))
    return writer.getvalue()


def _waiting_rivals(state: State) -> list[LiveInterval]:
    """The waiting ranges that cross a call, and so would also gain from a callee-saved register."""
    rivals: list[LiveInterval] = []
    for position in range(min(len(state.heap), _RIVALS_SOUGHT)):
        rival = state.intervals.all[register_of(state.heap[position])]
        if len(state.matrix.masks_crossed(rival)):
            rivals.append(rival)
    return rivals


def _make_advisor(asker: Asker | None) -> DecisionAdvisor:
    return CalleeSavedRule() if asker is None else AskingSplitAdvisor(asker, _observe, CalleeSavedRule())


KIND: Final = DecisionKind(
    "callee_saved",
    "callee-saved register",
    (*OUTLOOK_FEATURES, *RANGE_FEATURES, *_FRAME_FEATURES),
    Choice("way_to_save", columns=3),
    _make_advisor,
    shows_only_in_finished_code=True,
)


# Its extra features: what saving a register costs, and who else would gain.
_ONLY_HERE: Final = ("callee_saved",)


@shipped("least_prologue_runs", "frequency of the prologue under any allocation", _ONLY_HERE)
def least_prologue_runs(column: Column) -> float:
    return _frame(column).frequency(vec[Block]())


@shipped("prologue_runs", "frequency of the prologue if the range alone needs it", _ONLY_HERE)
def prologue_runs(column: Column) -> float:
    block = column.state.code.block
    return _frame(column).frequency(vec[Block]([block[row] for row in column.rows(column.candidate)]))


@shipped(
    "prologue_runs_so_far",
    "frequency of the prologue under the registers and slots given out so far",
    _ONLY_HERE,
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


@shipped("saving_work", "work that one more callee-saved register adds to a run of the prologue", _ONLY_HERE)
def saving_work(column: Column) -> float:
    return _added_work(column, True)


@shipped("slot_work", "work that one more spill slot adds to a run of the prologue", _ONLY_HERE)
def slot_work(column: Column) -> float:
    return _added_work(column, False)


@shipped(
    "heirs_cost",
    "frequency of the uses of those `rivals` that could share a register with the range",
    _ONLY_HERE,
)
def heirs_cost(column: Column) -> float:
    cost = 0.0
    for rival in _waiting_rivals(column.state):
        if not overlaps(rival.segments, column.candidate.segments):
            cost += _use_frequency(column, rival)
    return cost


@shipped("rivals_cost", "frequency of the uses of the busiest of the `rivals` that could not", _ONLY_HERE)
def rivals_cost(column: Column) -> float:
    cost = 0.0
    for rival in _waiting_rivals(column.state):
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
