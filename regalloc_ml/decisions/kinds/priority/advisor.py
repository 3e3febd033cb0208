# LLVM's counterpart: MLPriorityAdvisor in MLRegAllocPriorityAdvisor.cpp.
"""How a priority decision is observed and asked, and the extra features that only it can have."""

from librt.strings import BytesWriter, write_f32_le, write_i64_le

from regalloc_ml.decisions.advisors import AskingRangeAdvisor
from regalloc_ml.decisions.asker import Asker
from regalloc_ml.features.column import Column
from regalloc_ml.features.extra import shipped
from regalloc_ml.greedy.advisors import DecisionAdvisor
from regalloc_ml.greedy.liveness.ranges import LiveInterval
from regalloc_ml.greedy.priority import DefaultPriorityAdvisor
from regalloc_ml.greedy.state import State


def observe_priority(state: State, interval: LiveInterval) -> bytes:
    """The tensors of `LLVM_FEATURES[PRIORITY]`."""
    writer = BytesWriter()
    write_i64_le(writer, state.intervals.size(interval))
    write_i64_le(writer, interval.stage)
    write_f32_le(writer, interval.weight)
    return writer.getvalue()


def make_advisor(asker: Asker | None) -> DecisionAdvisor:
    default = DefaultPriorityAdvisor()
    return default if asker is None else AskingRangeAdvisor(asker, observe_priority, default)


@shipped("hint_is_placed", "1 if the range's best hint stands for a register by now", ("priority",))
def hint_is_placed(column: Column) -> float:
    hints = column.candidate.hints
    return 1.0 if len(hints) and column.state.resolve_hint(hints[0]) else 0.0


@shipped("within_block", "1 if the range lies within one block", ("priority",))
def within_block(column: Column) -> float:
    return 1.0 if column.state.intervals.is_local(column.candidate) else 0.0


@shipped("slots_to_end", "slots from the range's start to the function's end", ("priority",))
def slots_to_end(column: Column) -> float:
    indexes, interval = column.state.indexes, column.candidate
    if interval.is_empty():
        return 0.0
    return float(indexes.position(indexes.last()) - indexes.position(interval.begin()))
