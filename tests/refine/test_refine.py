"""What refining finds in small functions whose best allocation is plain to see."""

import pytest
from virtual_code import require_sound_virtual_code

import regalloc_ml as ra
from regalloc_ml.cost.score import ScoreWeights
from regalloc_ml.cost.work import WorkWeights
from regalloc_ml.greedy.allocator import allocate
from regalloc_ml.machine.flags import COPY, IDENTITY
from regalloc_ml.machine.numbers import NONE, filled
from regalloc_ml.plan.edits import write_edits
from regalloc_ml.refine import refine
from regalloc_ml.refine.move import DISPLACED, SHARED_SAVE, VACATED
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.trace.builder import FunctionBuilder


def assigned(function, names):
    """One register for each virtual register, in their order."""
    code = function.code.copy()
    code.assignment, code.original = filled(len(code.register_class), 0), filled(len(code.register_class), 0)
    for register, name in zip(range(len(code.register_class)), names.split(), strict=True):
        code.assignment[register], code.original[register] = function.registers.names.index(name), register
    code.substitute(function.registers)
    return code


def refined(function, code, weights, effort=1, **options):
    refinement = refine(function, code, weights, effort, **options)
    assert refinement.note == ""
    write_edits(function, refinement.code)
    require_sound_virtual_code(function, refinement.code)
    return refinement


def rows_of(code):
    return [row for row in range(len(code.form)) if code.form[row] != NONE and code.block[row] != NONE]


def blocks_with_copies(code):
    return [code.block[row] for row in rows_of(code) if code.flags[row] & (COPY | IDENTITY) == COPY]


def blocks_with_slots(code):
    return [code.block[row] for row in rows_of(code) if code.slot[row] != NONE]


def cold_call(define):
    """A value lives across a call that is seldom made. The entry's own call keeps the prologue there."""
    builder = FunctionBuilder("cold_call", registers=4, callee_saved=1)
    entry = builder.block("entry", to="cold, done")
    entry.call()
    define(entry, "x")
    entry.branch("x")
    builder.block("cold", frequency=0.01, to="done").call()
    done = builder.block("done")
    done.store("x")
    done.ret()
    return builder.build()


def test_a_callee_saved_register_gives_way_to_a_spill_around_a_cold_call():
    function = cold_call(lambda block, name: block.load(name))
    refinement = refined(function, assigned(function, "r3"), WorkWeights())
    assert blocks_with_slots(refinement.code) == [1, 1]
    assert refinement.before - refinement.after == pytest.approx(6 - 0.01 * 6)
    ((kind, values, register, saved),) = refinement.moves
    assert (kind, values, register) == (VACATED, (0,), "r3")
    assert saved == pytest.approx(6 - 0.01 * 6, rel=1e-4)


def test_a_constant_is_made_again_instead():
    function = cold_call(lambda block, name: block.constant(name))
    refinement = refined(function, assigned(function, "r3"), WorkWeights())
    assert blocks_with_slots(refinement.code) == []
    assert refinement.before - refinement.after == pytest.approx(6 - 0.01)


def test_the_score_has_no_price_for_a_callee_saved_register():
    function = cold_call(lambda block, name: block.load(name))
    code = assigned(function, "r3")
    assert refined(function, code, ScoreWeights(), 8).code is code


def test_the_code_does_not_grow_where_size_counts():
    builder = FunctionBuilder("cold_calls", registers=4, callee_saved=1)
    entry = builder.block("test0", to="call0, test1")
    entry.call()
    entry.load("x")
    for number in range(3):
        builder.block(f"call{number}", frequency=0.01, to=f"test{number + 1}").call()
        following = f"call{number + 1}, test{number + 2}" if number < 2 else ""
        builder.block(f"test{number + 1}", to=following).store("x")
    function = builder.build()
    code = assigned(function, "r3")
    assert len(blocks_with_slots(refined(function, code, WorkWeights(), 8).code)) > 2
    assert refined(function, code, WorkWeights(), 8, keep_size=True).code is code
    function.optimizes_for_size = True
    assert refined(function, code, WorkWeights(), 8).code is code


def test_a_copy_sinks_to_where_it_is_needed():
    builder = FunctionBuilder("early_return", registers=4, callee_saved=1)
    entry = builder.block("entry", to="slow, fast")
    entry.copy("x", "$r0")
    entry.branch("x")
    slow = builder.block("slow", frequency=0.1)
    slow.call()
    slow.store("x")
    slow.ret()
    fast = builder.block("fast", frequency=0.9)
    fast.store("x")
    fast.ret()
    function = builder.build()
    assert blocks_with_copies(refined(function, assigned(function, "r3"), ScoreWeights()).code) == [1]


def test_a_value_stays_in_the_register_that_it_is_passed_in():
    builder = FunctionBuilder("passed", registers=4)
    entry = builder.block("entry")
    entry.load("x")
    entry.copy("$r0", "x")
    entry.store("x")
    entry.call(uses="$r0")
    entry.ret()
    function = builder.build()
    assert blocks_with_copies(refined(function, assigned(function, "r1"), ScoreWeights()).code) == []


def test_only_the_search_moves_a_value_that_costs_nothing():
    builder = FunctionBuilder("in_the_way", registers=3, callee_saved=0)
    entry = builder.block("entry")
    entry.copy("x", "$r0")
    entry.load("y")
    entry.store("x, y")
    entry.ret()
    function = builder.build()
    code = assigned(function, "r1 r0")
    assert refined(function, code, ScoreWeights(), 1).code is code
    refinement = refined(function, code, ScoreWeights(), 2)
    assert blocks_with_copies(refinement.code) == []
    assert [(move.kind, move.values, move.register) for move in refinement.moves] == [
        (DISPLACED, (0, 1), "r0")
    ]


def test_two_values_share_a_save_that_neither_pays_for_alone():
    builder = FunctionBuilder("taking_turns", registers=4, callee_saved=1)
    builder.block("entry", to="first, between").call()
    for name, following in (("first", "between"), ("second", "done")):
        block = builder.block(name, frequency=0.75, to=following)
        block.load(name)
        block.call()
        block.store(name)
        if name == "first":
            builder.block("between", to="second, done").branch()
    builder.block("done").ret()
    function = builder.build()
    spilled = ra.run_episode(function, ra.Agent(ra.Advisor(callee_saved=lambda seen: 2))).code
    assert len(blocks_with_slots(spilled)) == 4
    assert refined(function, spilled, WorkWeights(), 1).code is spilled
    refinement = refined(function, spilled, WorkWeights(), 8)
    assert blocks_with_slots(refinement.code) == []
    assert [(move.kind, sorted(move.values), move.register) for move in refinement.moves] == [
        (SHARED_SAVE, [0, 1], "r3")
    ]


def test_an_argument_that_is_passed_on_and_kept_is_copied_once():
    builder = FunctionBuilder("passed_on", registers=4, callee_saved=1)
    entry = builder.block("entry")
    entry.copy("x", "$r0")
    entry.copy("$r0", "x")
    entry.call(uses="$r0")
    entry.store("x")
    entry.ret()
    function = builder.build()
    code = assigned(function, "r3")
    assert blocks_with_copies(code) == [0, 0]
    assert blocks_with_copies(refined(function, code, ScoreWeights()).code) == [0]


def test_a_handler_finds_its_value_where_it_was_during_the_call():
    builder = FunctionBuilder("catching", registers=4, callee_saved=1)
    entry = builder.block("entry", to="risky, done")
    entry.call()
    entry.load("x")
    entry.branch("x")
    risky = builder.block("risky", frequency=0.01, to="done, handler")
    risky.call()
    risky.label()
    done = builder.block("done")
    done.ret()
    handler = builder.block("handler", frequency=0.001, landing_pad=True)
    handler.label()
    handler.store("x")
    handler.ret()
    function = builder.build()
    assert blocks_with_slots(refined(function, assigned(function, "r3"), WorkWeights()).code) == [1, 3]


def test_a_function_that_calls_setjmp_is_left_alone():
    builder = FunctionBuilder("jumping", registers=4)
    entry = builder.block("entry")
    entry.load("x")
    entry.call(returns_twice=True)
    entry.store("x")
    entry.ret()
    function = builder.build()
    code = allocate(function)
    refinement = refine(function, code, WorkWeights())
    assert refinement.code is code and "returns twice" in refinement.note


def test_bad_arguments_are_refused():
    function = cold_call(lambda block, name: block.load(name))
    with pytest.raises(RegallocError, match="must be from 1"):
        refine(function, allocate(function), WorkWeights(), 0)
    with pytest.raises(RegallocError, match="is not allocated"):
        refine(function, function.code, WorkWeights())
