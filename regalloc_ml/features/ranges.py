"""What the decisions that LLVM does not ask show of their range. Frequencies are relative to the entry block's."""

from typing import Final

from librt.strings import BytesWriter, write_f32_le, write_i64_le

from regalloc_ml.features.usage import Usage
from regalloc_ml.greedy.liveness.indexes import INSTRUCTION_DISTANCE, row_of
from regalloc_ml.greedy.liveness.ranges import END, SEGMENT, START, LiveInterval
from regalloc_ml.greedy.state import State

HEAVIEST: Final = 1e9


def write_flag(writer: BytesWriter, flag: bool) -> None:
    write_i64_le(writer, 1 if flag else 0)


def write_range(writer: BytesWriter, state: State, interval: LiveInterval, usage: Usage) -> None:
    """The tensors of `RANGE_FEATURES`."""
    write_i64_le(writer, state.intervals.size(interval))
    write_i64_le(writer, interval.stage)
    write_flag(writer, not state.intervals.is_local(interval))
    write_flag(writer, interval.original != interval.register)
    write_flag(writer, usage.is_rematerializable)
    write_i64_le(writer, state.order_length(state.code.register_class[interval.register]))
    write_f32_le(writer, min(interval.weight, HEAVIEST))
    write_f32_le(writer, usage.reads + usage.updates)
    write_f32_le(writer, usage.writes + usage.updates)
    write_f32_le(writer, usage.induction)
    write_f32_le(writer, usage.hints)
    write_f32_le(writer, usage.hottest)
    write_f32_le(writer, _call_frequency(state, interval))
    write_f32_le(writer, _covered_frequency(state, interval))


def observe_spill_weight(state: State, interval: LiveInterval) -> bytes:
    """The tensors that `decisions/kinds/spill_weight.py` declares."""
    writer = BytesWriter()
    write_range(writer, state, interval, Usage(state, interval))
    return writer.getvalue()


def _call_frequency(state: State, interval: LiveInterval) -> float:
    segments, matrix = interval.segments, state.matrix
    total = 0.0
    for at in range(0, len(segments), SEGMENT):
        end = matrix.first_clobber_from(segments[at + END])
        for call in range(matrix.first_clobber_from(segments[at + START]), end):
            total += state.blocks.relative_frequency[state.code.block[row_of(matrix.clobber_slots[call])]]
    return total


def _covered_frequency(state: State, interval: LiveInterval) -> float:
    segments, indexes = interval.segments, state.indexes
    total = 0.0
    for at in range(0, len(segments), SEGMENT):
        start = segments[at + START]
        while start < segments[at + END]:
            block = indexes.block_of(start)
            stop = min(indexes.block_end(block), segments[at + END])
            total += (
                float(indexes.position(stop) - indexes.position(start))
                * state.blocks.relative_frequency[block]
            )
            start = stop
    return total / INSTRUCTION_DISTANCE
