# LLVM's counterpart: MLPriorityAdvisor in MLRegAllocPriorityAdvisor.cpp.
"""The observation of a priority decision."""

from librt.strings import BytesWriter, write_f32_le, write_i64_le

from regalloc_ml.greedy.liveness.ranges import LiveInterval
from regalloc_ml.greedy.state import State


def observe_priority(state: State, interval: LiveInterval) -> bytes:
    """The tensors that `decisions/kinds/priority.py` declares."""
    writer = BytesWriter()
    write_i64_le(writer, state.intervals.size(interval))
    write_i64_le(writer, interval.stage)
    write_f32_le(writer, interval.weight)
    return writer.getvalue()
