"""What the decisions that LLVM does not ask show of their range. Frequencies are relative to the entry block's."""

from typing import Final

from librt.strings import BytesWriter, write_f32_le, write_i64_le

from regalloc_ml.features.tensor_spec import FLOAT, INT64, Feature
from regalloc_ml.features.usage import Usage
from regalloc_ml.greedy.liveness.indexes import INSTRUCTION_DISTANCE, row_of
from regalloc_ml.greedy.liveness.ranges import END, SEGMENT, START, LiveInterval
from regalloc_ml.greedy.state import State

# Shown in place of an infinite weight. observation.py knows it by its value.
HEAVIEST: Final = 1e9

RANGE_FEATURES: Final = tuple(
    Feature(name, element, meaning, per_column=False)
    for name, element, meaning in (
        ("li_size", INT64, "slots that the range covers"),
        ("stage", INT64, "the range's stage"),
        ("spans_blocks", INT64, "1 if it does not lie within one block"),
        ("is_piece", INT64, "1 if it was split from another"),
        ("is_rematerializable", INT64, "1 if it can be recomputed instead of reloaded"),
        ("class_size", INT64, "registers in its allocation order"),
        ("use_density", FLOAT, "its spill weight, at most 10^9"),
        ("read_frequency", FLOAT, "frequency of the instructions that read it"),
        ("write_frequency", FLOAT, "frequency of the instructions that write it"),
        ("induction_frequency", FLOAT, "frequency of the writes that are live out of a loop-exiting block"),
        ("copy_frequency", FLOAT, "frequency of the copies that give it a hint"),
        ("hottest_frequency", FLOAT, "frequency of the hottest block that uses it"),
        ("call_frequency", FLOAT, "frequency of the calls that it is live across"),
        ("covered_frequency", FLOAT, "frequency of all the instructions that it is live at"),
    )
)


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
