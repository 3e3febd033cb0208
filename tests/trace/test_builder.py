"""The builder's functions are what a trace of them would hold, and misuse is explained."""

import re
from collections.abc import Callable
from pathlib import Path

import pytest
from random_functions import random_function

from regalloc_ml.machine.flags import (
    ASM_GOTO,
    ASM_GOTO_TARGET,
    LABEL,
    LOOP_EXITING,
    LOOP_LATCH,
    RETURNS_TWICE,
)
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE
from regalloc_ml.machine.printer import format_function, format_instruction
from regalloc_ml.trace.builder import BlockBuilder, FunctionBuilder
from regalloc_ml.trace.files import read_trace, write_trace
from regalloc_ml.trace.module import Trace
from regalloc_ml.trace.toy import BuildError


def graph(**successors: str) -> Function:
    builder = FunctionBuilder("f")
    for name, targets in successors.items():
        builder.block(name, to=targets)
    return builder.build()


def test_nested_loops() -> None:
    blocks = graph(entry="outer", outer="inner", inner="inner, latch", latch="outer, end", end="").blocks
    assert list(blocks.immediate_dominator) == [NONE, 0, 1, 2, 3]
    assert list(blocks.loop) == [NONE, 1, 2, 1, NONE]
    assert list(blocks.loop_depth) == [0, 1, 2, 1, 0]
    assert list(blocks.flags) == [0, 0, LOOP_EXITING | LOOP_LATCH, LOOP_EXITING | LOOP_LATCH, 0]


def test_an_irreducible_cycle_is_no_loop() -> None:
    blocks = graph(entry="left, right", left="right", right="left, end", end="").blocks
    assert list(blocks.immediate_dominator) == [NONE, 0, 0, 2]
    assert list(blocks.loop_depth) == [0, 0, 0, 0]


@pytest.mark.parametrize("seed", range(10))
def test_dominators_meet_their_definition(seed: int) -> None:
    blocks = random_function(seed, block_count=14, block_size=0).blocks
    for removed in range(1, 14):
        reached, waiting = set(), [0]
        while waiting:
            block = waiting.pop()
            if block != removed and block not in reached:
                reached.add(block)
                waiting += blocks.successors[block]
        assert {block for block in range(14) if not blocks.dominates(removed, block)} == reached


def test_fixed_ranges_and_calls() -> None:
    builder = FunctionBuilder("f", registers=3, callee_saved=1)
    entry = builder.block("entry")
    entry.copy("x", "$r1")
    entry.copy("$r0", "x")
    entry.call("$r0", "$r0")
    function = builder.build()
    liveness, names = function.liveness, function.registers.names
    assert list(liveness.fixed_units) == [0, 1]
    assert [list(segments) for segments in liveness.fixed_segments] == [[10, 14, 10, 14, 15, 14], [0, 6, 0]]
    assert list(liveness.clobbers) == [14, 0]
    assert [name for number, name in enumerate(names) if function.preserves(0, number)] == ["r2", "w2", "sp"]
    assert [names[register] for register in function.blocks.live_in_registers[0]] == ["r1"]
    assert (
        format_instruction(function, function.code, 3) == "CALL implicit-def dead $r0, implicit $r0, <mask 0>"
    )


def test_classes_and_unrelated_values() -> None:
    builder = FunctionBuilder("f")
    entry = builder.block("entry")
    entry.load("x")
    entry.op("SHIFT", "x", "x:low", tied=True)
    entry.load("x")
    entry.op("PACK", "undef p.lo", "x.w", early_clobber=True)
    assert format_function(builder.build()).splitlines() == [
        "function f (toy)",
        "bb.0 (frequency 1):",
        "    1  %0:low = LOAD",
        "    2  %0:low = SHIFT %0(tied-def 0)",
        "    3  %1:gpr = LOAD",
        "    4  undef early-clobber %2.lo:pair = PACK %1.w",
    ]


def test_a_built_function_can_be_saved(tmp_path: Path) -> None:
    builder = FunctionBuilder("f")
    builder.block("entry", frequency=2, to="next").constant("x")
    builder.block("next", frequency=5).ret("x")
    write_trace(Trace("by hand", {}, [builder.store()]), tmp_path / "f.trace")
    trace = read_trace(tmp_path / "f.trace")
    assert trace.target == "toy"
    assert list(trace.function("f").blocks.relative_frequency) == [1.0, 2.5]
    assert format_function(trace.function("f")) == format_function(builder.build())


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda block: block.store("y"), "y is read on a path that does not define it"),
        (lambda block: block.load("y.w"), "y is read on a path that does not define it"),
        (lambda block: block.store("x y"), "malformed operand 'x y'"),
        (lambda block: block.store("$r9"), "the physical registers are r0, r1"),
        (lambda block: block.store("x:float"), "the classes are gpr, low"),
        (lambda block: block.store("x.top"), "the subregisters are w, lo, hi"),
        (lambda block: block.store("x:low, x.hi"), "takes x for a pair, but it is a gpr"),
        (lambda block: block.copy("y:word", "x"), "two registers of one size"),
        (lambda block: block.op("ADD", "y", "x", tied=True), "copy first"),
        (lambda block: block.op("ADD", "x", "x", early_clobber=True), "writes x before it reads it"),
        (lambda block: block.store("$r0"), "STORE (row 3, block next) reads $r0, which its block does not"),
        (lambda block: (block.copy("$r0", "x"), block.call(), block.ret("$r0")), "a call has destroyed"),
        (lambda block: (block.ret(), block.store("x")), "STORE in block next of f follows the end"),
    ],
)
def test_misused_instructions(misuse: Callable[[BlockBuilder], object], message: str) -> None:
    builder = FunctionBuilder("f")
    builder.block("entry", to="next").load("x")
    with pytest.raises(BuildError, match=re.escape(message)):
        misuse(builder.block("next"))
        builder.build()


@pytest.mark.parametrize(
    ("successors", "message"),
    [
        ({}, "no block"),
        ({"entry": "nowhere"}, "leads to nowhere, which does not exist"),
        ({"entry": "entry"}, "which is the entry"),
        ({"entry": "", "island": ""}, "nothing leads from the entry to block island"),
    ],
)
def test_misused_blocks(successors: dict[str, str], message: str) -> None:
    with pytest.raises(BuildError, match=message):
        graph(**successors)


def test_exits_and_second_returns_are_marked() -> None:
    builder = FunctionBuilder("f")
    entry = builder.block("entry", to="near, far")
    entry.call(returns_twice=True)
    entry.label()
    entry.asm_goto("x")
    builder.block("near").ret()
    builder.block("far", asm_goto_target=True).store("x")
    function = builder.build()
    marks = [flags & (RETURNS_TWICE | LABEL | ASM_GOTO) for flags in function.code.flags]
    assert marks[1:4] == [RETURNS_TWICE, LABEL, ASM_GOTO]
    assert [flags & ASM_GOTO_TARGET for flags in function.blocks.flags] == [0, 0, ASM_GOTO_TARGET]
