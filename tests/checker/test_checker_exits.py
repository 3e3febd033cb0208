"""Control that leaves a block early or comes back to it, in functions that are allocated by hand."""

import pytest
from hand_allocation import HandAllocation, accepted, rejected
from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.checker import InheritedFaultError, check
from regalloc_ml.trace.builder import BlockBuilder, FunctionBuilder


def with_exit(kind: str) -> tuple[FunctionBuilder, BlockBuilder, BlockBuilder, BlockBuilder]:
    """The entry, where it falls through to, and where it leaves for."""
    builder = FunctionBuilder("f")
    entry, near = builder.block("entry", to="near, far"), builder.block("near")
    return (
        builder,
        entry,
        near,
        builder.block("far", landing_pad=kind == "call", asm_goto_target=kind != "call"),
    )


def spilled(
    builder: FunctionBuilder, assignment: str, spill_before: int, reload_before: int
) -> HandAllocation:
    hand = HandAllocation(builder.build(), assignment)
    hand.spill(spill_before, "r3", hand.slot())
    hand.reload(reload_before, "r3", 0)
    return hand


@pytest.mark.parametrize("kind", ["call", "asm_goto"])
def test_an_exit_skips_the_rest_of_its_block(kind: str) -> None:
    builder, entry, _, far = with_exit(kind)
    entry.load("x")
    getattr(entry, kind)()
    far.store("x")
    accepted(spilled(builder, "r3", 2, 5))
    rejected(spilled(builder, "r3", 3, 5), "taken from %stack.0")


@pytest.mark.parametrize("kind", ["call", "asm_goto"])
def test_an_output_that_is_spilled_too_late_is_llvms_fault(kind: str) -> None:
    builder, entry, _, far = with_exit(kind)
    getattr(entry, kind)("x")
    far.store("x")
    accepted(HandAllocation(builder.build(), "r3"))
    accepted(spilled(builder, "r3", 4, 4))
    hand = spilled(builder, "r3", 2, 4)
    rejected(hand, "taken from %stack.0", "The fault is LLVM's", kind=InheritedFaultError)
    # Where the fall-through would not get it either, the fault is not that one.
    hand.spill(2, "r1", 0)
    rejected(hand, "taken from $r1")


def test_an_output_that_only_the_fall_through_needs() -> None:
    builder, entry, near, far = with_exit("asm_goto")
    entry.asm_goto("x")
    near.store("x")
    far.ret()
    accepted(spilled(builder, "r3", 2, 3))


@pytest.mark.parametrize("kind", ["call", "asm_goto"])
def test_a_value_from_after_the_exit_is_undefined_at_its_target(kind: str) -> None:
    builder, entry, _, far = with_exit(kind)
    getattr(entry, kind)()
    entry.load("x")
    far.store("x")
    accepted(spilled(builder, "r3", 3, 5))


def test_a_fall_through_that_is_also_the_target() -> None:
    builder = FunctionBuilder("f")
    builder.block("entry", to="next").asm_goto("x")
    builder.block("next", asm_goto_target=True).store("x")
    accepted(HandAllocation(builder.build(), "r3"))
    rejected(spilled(builder, "r3", 2, 3), kind=InheritedFaultError)


def test_a_fall_through_that_is_the_target_of_another_jump() -> None:
    builder = FunctionBuilder("f")
    entry = builder.block("entry", to="second, join")
    entry.load("x")
    entry.asm_goto()
    builder.block("second", to="join, far").asm_goto("x")
    builder.block("join", asm_goto_target=True).store("x")
    builder.block("far", asm_goto_target=True).ret()
    hand = spilled(builder, "r3", 2, 6)
    hand.spill(5, "r3", 0)
    accepted(hand)


def test_every_call_that_throws_to_a_pad_counts() -> None:
    builder = FunctionBuilder("f")
    for name, successors in [("entry", "second, pad"), ("second", "done, pad")]:
        block = builder.block(name, to=successors)
        block.load("x")
        block.call()
    builder.block("done").ret()
    builder.block("pad", landing_pad=True).store("x")
    for before in (5, 6):
        hand = spilled(builder, "r3", 2, 9)
        hand.spill(before, "r3", 0)
        accepted(hand) if before == 5 else rejected(hand, "taken from %stack.0")


def test_the_call_that_throws_is_the_one_before_the_label() -> None:
    builder, entry, _, far = with_exit("call")
    entry.load("x")
    entry.call()
    entry.label()
    entry.call()
    far.label()
    far.store("x")
    accepted(spilled(builder, "r3", 2, 8))
    rejected(spilled(builder, "r3", 4, 8), "taken from %stack.0")
    rejected(spilled(builder, "r3", 2, 7), "before the label of a landing pad")


def test_a_funclets_return_destroys_registers() -> None:
    builder = FunctionBuilder("f")
    entry = builder.block("entry", to="next")
    entry.load("x")
    entry.branch()
    builder.block("next").store("x")
    function = builder.build()
    accepted(HandAllocation(function, "r0"))
    function.liveness.clobbers = vec[i64]([4 * 2 + 2, 0])
    accepted(HandAllocation(function, "r3"))
    rejected(HandAllocation(function, "r0"), "BRANCH", "loses it")


def after_setjmp(returns_twice: bool = True) -> HandAllocation:
    """`x` waits in slot 0 for the second return, and `y` in slot 1 during the call that may jump."""
    builder = FunctionBuilder("f")
    entry = builder.block("entry", to="first, second")
    entry.load("x")
    entry.call(returns_twice=returns_twice)
    first = builder.block("first")
    first.load("y")
    first.call()
    first.store("y")
    builder.block("second").store("x")
    hand = spilled(builder, "r3 r0", 2, 8)
    hand.spill(5, "r0", hand.slot())
    hand.reload(6, "r0", 1)
    return hand


def share_one_slot(hand: HandAllocation) -> HandAllocation:
    for row in range(len(hand.code.slot)):
        hand.code.slot[row] = min(hand.code.slot[row], 0)
    return hand


def test_a_slot_that_a_longjmp_needs_is_not_reused() -> None:
    hand = accepted(after_setjmp())
    check(hand.function, hand.code, cautious=True)
    accepted(share_one_slot(after_setjmp(returns_twice=False)))
    rejected(share_one_slot(hand), "CALL", "does not get %0", "if a longjmp comes back")


def test_such_a_slot_may_get_its_value_again_or_another_before() -> None:
    hand = after_setjmp()
    hand.spill(1, "r1", 0)
    hand.spill(4, "r3", 0)
    accepted(hand)
    hand.spill(4, "r1", 0)
    rejected(hand, "if a longjmp comes back")


def test_a_longjmp_restores_preserved_registers() -> None:
    builder = FunctionBuilder("f")
    entry = builder.block("entry")
    entry.load("x")
    entry.call(returns_twice=True)
    entry.store("x")
    entry.load("y")
    entry.call()
    entry.store("y")
    accepted(HandAllocation(builder.build(), "r3 r3"))


def test_a_variable_that_changes_after_setjmp() -> None:
    builder = FunctionBuilder("f")
    builder.block("entry", to="loop").load("x")
    loop = builder.block("loop", to="loop, done")
    loop.call(returns_twice=True)
    loop.op("STEP", "x", "x", tied=True, foldable=True)
    loop.call()
    builder.block("done").ret()
    hand = HandAllocation(builder.build(), "r3")
    check(hand.function, hand.code, cautious=True)
    hand.spill(2, "r3", hand.slot())
    hand.fold(4, 0, "", slot=0)
    accepted(hand)
    with pytest.raises(InheritedFaultError, match=r"needs %0 from %stack.0 .*STEP.* may change it"):
        check(hand.function, hand.code, cautious=True)
