"""A third kind of decision, whole in one file: after allocation, move a range to a register that is free."""

import regalloc_ml as ra

HOMES = 4


def homes(state, interval):
    """The range's own register, then the first others of its class."""
    order = state.class_of(interval.register).order
    return [interval.physical, *(physical for physical in order if physical != interval.physical)][:HOMES]


def observe(state, interval):
    state.matrix.forget_masks()
    own, *others = homes(state, interval)
    hinted = {state.resolve_hint(hint) for hint in interval.hints}
    padding = [0] * (HOMES - 1 - len(others))
    return {
        "mask": [1, *(state.matrix.is_free(interval, physical) for physical in others), *padding],
        "is_hinted": [*(physical in hinted for physical in (own, *others)), *padding],
        "weight": min(interval.weight, 1e6),
    }


def rehome(allocator):
    state = allocator.state
    for interval in state.intervals.all:
        if interval.physical and len(interval.hints) and not state.is_unused(interval.register):
            physical = homes(state, interval)[int(allocator.advisors.advise("rehome", state, interval))]
            state.matrix.unassign(interval)
            state.matrix.assign(interval, physical)


REHOME = ra.declare_decision(
    ra.DecisionKind(
        name="rehome",
        noun="rehoming",
        features=(
            ra.Feature("mask", "int64_t", "1 if the register is free"),
            ra.Feature("is_hinted", "int64_t", "1 if a copy would vanish"),
            ra.Feature("weight", "float", "the range's spill weight", per_column=False),
        ),
        answers=ra.Choice("home", columns=HOMES),
        advisor=ra.RangeRule(observe, default=lambda state, interval: 0),
        finishing_pass=rehome,
    )
)
