"""A trace that contradicts itself is refused before the allocator can fail on it, or never end."""

import pytest

from regalloc_ml.episode.episode import run_episode
from regalloc_ml.greedy.allocator import AllocationError, prepare
from regalloc_ml.machine.flags import COPY, DEF, TIED, TIED_SHIFT
from regalloc_ml.machine.function import FOLD_LOAD, FOLD_POSITIONS, FOLD_TEMPLATE
from regalloc_ml.machine.numbers import NONE
from regalloc_ml.policy.policy import RandomPolicy
from regalloc_ml.support.files import bundled
from regalloc_ml.trace.columns import TraceError
from regalloc_ml.trace.consistency import require_consistent
from regalloc_ml.trace.files import read_trace

TRACE = read_trace(bundled("traces") / "x86-64" / "parser.trace")


def first_with(flag, column):
    return next(at for at, flags in enumerate(column) if flags & flag)


def first_template_operand(function):
    return function.code.first_operand[function.forms.spill_code[1]]


# Each gives a column, a position in it and the number to put there.
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda f: (f.blocks.successors[0], 0, 0), "predecessors and successors disagree"),
        (lambda f: (f.blocks.immediate_dominator, f.blocks.layout[1], NONE), "a dominator is wrong"),
        (lambda f: (f.blocks.loop, 0, f.blocks.layout[1]), "header does not dominate"),
        (
            lambda f: (f.code.operand_flags, f.code.first_operand[first_with(COPY, f.code.flags)], 0),
            "a move has no",
        ),
        (lambda f: (f.code.operand_flags, 0, DEF | TIED | 99 << TIED_SHIFT), "partner is missing"),
        (lambda f: (f.forms.fold_lists[0], FOLD_POSITIONS, 1 << 30), "a fold does not fit"),
        (lambda f: (f.forms.fold_lists[0], FOLD_LOAD, 0), "a fold does not fit"),
        (lambda f: (f.forms.fold_lists[0], FOLD_TEMPLATE, 1 << 20), "a template is missing"),
        (lambda f: (f.forms.spill_code, 0, 1 << 20), "an unknown class"),
        (lambda f: (f.forms.spill_code, 1, f.forms.spill_code[2]), "a spill or a reload lacks"),
        (lambda f: (f.code.virtual, first_template_operand(f), 7), "names an operand that is missing"),
        (lambda f: (f.liveness.values[0], 0, 2), "a live range does not fit"),
        (
            lambda f: (f.liveness.segments[0], len(f.liveness.segments[0]) - 2, 4 * f.row_count - 2),
            "a live range",
        ),
    ],
)
def test_a_contradiction_is_named(damage, cause):
    function = TRACE.function("main")
    column, position, number = damage(function)
    column[position] = number
    with pytest.raises(TraceError, match=cause):
        require_consistent(function)


def test_an_allocation_that_does_not_end_is_stopped():
    state = prepare(TRACE.function("main"))
    state.steps = 10**12
    with pytest.raises(AllocationError, match="main: allocation does not end"):
        run_episode(state)


def test_recoloring_gives_up_where_nothing_can_be_spilled():
    function = read_trace(bundled("traces") / "aarch64" / "hash.trace").function("absorb_blocks")
    for register in range(len(function.register_numbers)):
        function.liveness.unspillable[register] = 1
    with pytest.raises(AllocationError, match="ran out of GPR32 registers"):
        run_episode(function, RandomPolicy())
