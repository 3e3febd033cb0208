"""What each stage of the allocator does to a function that is small enough to read."""

import pytest

from regalloc_ml.checker import check
from regalloc_ml.cost.estimate.instructions import count_instructions
from regalloc_ml.cost.score import ScoreWeights
from regalloc_ml.greedy.allocator import allocate, prepare
from regalloc_ml.greedy.liveness.indexes import SlotIndexes
from regalloc_ml.greedy.liveness.ranges import STAGE_ASSIGN
from regalloc_ml.greedy.priority import default_priority
from regalloc_ml.machine.flags import COPY, IDENTITY, RELOAD, SPILL
from regalloc_ml.machine.numbers import NONE
from regalloc_ml.trace.builder import FunctionBuilder


def allocated(builder):
    function = builder.build()
    code = allocate(function)
    check(function, code)
    return function, code


def blocks_with(code, flag):
    rows = range(len(code.form))
    return sorted(
        code.block[row]
        for row in rows
        if code.flags[row] & (flag | IDENTITY) == flag and code.block[row] != NONE
    )


def test_new_instructions_are_numbered_as_llvm_numbers_them():
    builder = FunctionBuilder("f")
    entry = builder.block("entry")
    entry.load("a")
    entry.store("a")
    entry.ret()
    function = builder.build()
    indexes = SlotIndexes.initial(function.code.copy(), function.blocks)

    def insert():
        return indexes.insert(2, False, function.forms.copy, COPY, NONE, NONE)

    first, second = insert(), insert()
    assert [indexes.number[row] for row in (1, first, second, 2)] == [16, 24, 28, 32]
    # No number is left, so rows are renumbered at half the usual distance until one is out of the way.
    third = insert()
    assert [indexes.number[row] for row in (second, third, 2, 3, 4)] == [28, 36, 44, 48, 64]
    order = [indexes.base[row] for row in (1, first, second, third, 2)]
    assert order == sorted(set(order))


def test_hinted_ranges_come_before_global_ones_and_those_before_local_ones():
    builder = FunctionBuilder("f")
    entry = builder.block("entry", to="exit")
    entry.load("across")
    entry.load("local")
    entry.store("local")
    done = builder.block("exit")
    done.store("across")
    done.load("hinted")
    done.copy("$r0", "hinted")
    done.ret("$r0")
    state = prepare(builder.build())
    for interval in state.intervals.all:
        interval.stage = STAGE_ASSIGN
    across, local, hinted = (default_priority(state, interval) for interval in state.intervals.all)
    assert hinted > across > local


def test_a_hint_removes_its_copy():
    builder = FunctionBuilder("f")
    entry = builder.block("entry")
    entry.load("a")
    entry.copy("$r2", "a")
    entry.ret("$r2")
    function, code = allocated(builder)
    assert blocks_with(code, COPY) == []
    assert ScoreWeights().price(function, code).score == 4


def across_a_call(define, **use):
    builder = FunctionBuilder("f", registers=2, callee_saved=0)
    entry = builder.block("entry")
    define(entry)
    entry.call()
    entry.op("USE", "$flags", "a", **use)
    entry.branch("$flags")
    return allocated(builder)


def test_a_value_that_meets_a_call_is_spilled_and_reloaded():
    function, code = across_a_call(lambda block: block.load("a"))
    assert (blocks_with(code, SPILL), blocks_with(code, RELOAD)) == ([0], [0])
    counts = count_instructions(function, code)
    assert (counts.loads, counts.stores) == (2, 1)
    assert ScoreWeights(load=10, store=3).of_counts(counts).score == 23


def test_a_reload_is_folded_where_the_instruction_allows_it():
    function, code = across_a_call(lambda block: block.load("a"), foldable=True)
    assert blocks_with(code, RELOAD) == []
    assert count_instructions(function, code).loads == 2


def test_a_constant_is_rematerialized_and_its_first_definition_deleted():
    function, code = across_a_call(lambda block: block.constant("a"))
    assert len(code.slot_size) == 0
    assert not code.is_instruction(1)
    assert count_instructions(function, code).cheap_remats == 1


def test_a_range_is_split_so_that_its_spill_code_lies_in_the_cold_block():
    builder = FunctionBuilder("f", registers=2, callee_saved=0)
    builder.block("entry", to="loop").load("a")
    builder.block("loop", frequency=100, to="cold, latch").store("a")
    builder.block("cold", frequency=0.5, to="latch").call()
    builder.block("latch", frequency=100, to="loop, exit").store("a")
    builder.block("exit").ret()
    _, code = allocated(builder)
    assert blocks_with(code, RELOAD) == [2]
    assert blocks_with(code, SPILL) == [2]


def test_a_spill_in_a_loop_is_hoisted_to_the_colder_definition():
    builder = FunctionBuilder("f", registers=2, callee_saved=0)
    builder.block("entry", to="loop").load("a")
    builder.block("loop", frequency=100, to="warm, latch").store("a")
    builder.block("warm", frequency=10, to="latch").call()
    builder.block("latch", frequency=100, to="loop, exit").store("a")
    builder.block("exit").ret()
    _, code = allocated(builder)
    assert (blocks_with(code, SPILL), blocks_with(code, RELOAD)) == ([0], [2])


@pytest.mark.parametrize("order", [("cold", "hot"), ("hot", "cold")])
def test_the_lighter_range_gives_up_the_one_preserved_register(order):
    builder = FunctionBuilder("f", registers=3, callee_saved=1)
    entry = builder.block("entry", to="loop")
    for name in order:
        entry.load(name)
    loop = builder.block("loop", frequency=50, to="loop, exit")
    loop.call()
    loop.store("hot")
    done = builder.block("exit")
    done.store("cold")
    done.ret()
    _, code = allocated(builder)
    assert (blocks_with(code, SPILL), blocks_with(code, RELOAD)) == ([0], [2])
