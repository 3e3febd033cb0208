"""The extra features that only an eviction can have."""

from regalloc_ml.features.column import Column
from regalloc_ml.features.extra import shipped
from regalloc_ml.features.shipped import spill_cost_of
from regalloc_ml.greedy.liveness.ranges import LiveInterval
from regalloc_ml.greedy.state import State


@shipped(
    "stranded_cost", "`spill_cost` of those of the ranges that no other register is free for", ("evict",)
)
def stranded_cost(column: Column) -> float:
    cost = 0.0
    for interval in column.ranges:
        if not (column.register and _may_move(column.state, interval)):
            cost += spill_cost_of(column, interval)
    return cost


@shipped("contested_cost", "frequency of the ranges' uses where the candidate is live", ("evict",))
def contested_cost(column: Column) -> float:
    state, cost = column.state, 0.0
    for interval in column.ranges:
        for row in column.rows(interval):
            if column.candidate.is_live_at(state.indexes.base[row]):
                cost += state.blocks.relative_frequency[state.code.block[row]]
    return cost


def _may_move(state: State, interval: LiveInterval) -> bool:
    order = state.class_of(interval.register).order
    for position in range(state.order_length(state.code.register_class[interval.register])):
        if state.matrix.is_free(interval, order[position]):
            return True
    return False
