"""The extra features that several kinds of decision can have. A kind's own are in its module."""

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.features.column import Column
from regalloc_ml.features.extra import shipped
from regalloc_ml.features.usage import Usage
from regalloc_ml.greedy.liveness.indexes import row_of
from regalloc_ml.greedy.liveness.ranges import END, SEGMENT, START, LiveInterval
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.numbers import NONE, ClassId, filled


@shipped("loop_depth", "depth of the deepest loop that reads or writes one of the ranges")
def loop_depth(column: Column) -> float:
    state = column.state
    deepest: i64 = 0
    for interval in column.ranges:
        for row in column.rows(interval):
            deepest = max(deepest, state.blocks.loop_depth[state.code.block[row]])
    return float(deepest)


@shipped("calls_crossed", "calls that the ranges are live across")
def calls_crossed(column: Column) -> float:
    matrix = column.state.matrix
    calls: i64 = 0
    for interval in column.ranges:
        segments = interval.segments
        for at in range(0, len(segments), SEGMENT):
            calls += matrix.first_clobber_from(segments[at + END]) - matrix.first_clobber_from(
                segments[at + START]
            )
    return float(calls)


@shipped("register_pressure", "input ranges live at once per register, in the fullest block that uses one")
def register_pressure(column: Column) -> float:
    state = column.state
    highest = 0.0
    for interval in column.ranges:
        widest = state.class_of(interval.register).inflated
        key = ("register_pressure", widest)
        if key not in column.cache:
            if "input" not in column.cache:
                column.cache["input"] = State.initial(state.function, state.options)
            column.cache[key] = _most_live_by_block(column.cache["input"], widest)
        most_live: vec[i64] = column.cache[key]
        registers = float(max(state.order_length(widest), 1))
        for row in column.rows(interval):
            highest = max(highest, float(most_live[state.code.block[row]]) / registers)
    return highest


@shipped("spill_cost", "frequency of the ranges' reads plus that of their writes, divided by nothing")
def spill_cost(column: Column) -> float:
    cost = 0.0
    for interval in column.ranges:
        cost += spill_cost_of(column, interval)
    return cost


@shipped("copy_cost", "frequency of the copies that give the ranges a hint", ("evict", "priority"))
def copy_cost(column: Column) -> float:
    cost = 0.0
    for interval in column.ranges:
        cost += Usage(column.state, interval).hints
    return cost


def spill_cost_of(column: Column, interval: LiveInterval) -> float:
    state, code = column.state, column.state.code
    cost = 0.0
    for row in column.rows(interval):
        frequency = state.blocks.relative_frequency[code.block[row]]
        if code.reads(row, interval.register):
            cost += frequency
        if code.writes(row, interval.register):
            cost += frequency
    return cost


def _most_live_by_block(state: State, register_class: ClassId) -> vec[i64]:
    """Of the ranges in an initial state that compete with a class, the most that are live at once."""
    function = state.function
    competes = _competing_classes(state, register_class)
    changes = filled(function.row_count + 1, 0)
    for register in range(len(state.intervals.all)):
        if not state.is_unused(register) and competes[state.code.register_class[register]]:
            segments = state.intervals.get(register).segments
            for at in range(0, len(segments), SEGMENT):
                changes[row_of(segments[at + START])] += 1
                changes[row_of(segments[at + END])] -= 1
    most_live = filled(len(function.blocks.start), 0)
    live: i64 = 0
    for row in range(function.row_count):
        live += changes[row]
        block = function.code.block[row]
        if block != NONE:
            most_live[block] = max(most_live[block], live)
    return most_live


def _competing_classes(state: State, register_class: ClassId) -> vec[i64]:
    """By class: 1 if its first register overlaps one of this class."""
    registers = state.registers
    competes = filled(len(registers.classes), 0)
    for other in registers.classes:
        if len(other.order):
            for physical in registers.classes[register_class].order:
                if registers.overlap(physical, other.order[0]):
                    competes[other.number] = 1
                    break
    return competes
