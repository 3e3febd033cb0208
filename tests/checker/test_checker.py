"""Each test allocates a small function by hand, sees it accepted, breaks it and sees it rejected.

Row 0 is the entry's boundary, and each further block has a boundary row before its instructions.
"""

import pytest
from hand_allocation import HandAllocation, accepted, rejected

from regalloc_ml.machine.flags import DEAD, IDENTITY, UNDEF
from regalloc_ml.machine.numbers import NONE
from regalloc_ml.trace.builder import BlockBuilder, FunctionBuilder


def straight() -> tuple[FunctionBuilder, BlockBuilder]:
    builder = FunctionBuilder("f", registers=4, callee_saved=1)
    return builder, builder.block("entry")


def across_a_call(register: str) -> HandAllocation:
    builder, entry = straight()
    entry.load("x")
    entry.call()
    entry.store("x")
    return HandAllocation(builder.build(), register)


def spilled_across_a_call() -> tuple[HandAllocation, int, int]:
    hand = across_a_call("r0")
    slot = hand.slot()
    spill, reload = hand.spill(2, "r0", slot), hand.reload(3, "r0", slot)
    return accepted(hand), spill, reload


def test_value_kept_across_a_call() -> None:
    accepted(across_a_call("r3"))
    rejected(across_a_call("r0"), "`STORE $r0(%0)` (row 3, bb.0) does not get %0", "`CALL", "loses it")


def test_dropped_reload() -> None:
    hand, _, reload = spilled_across_a_call()
    hand.code.erase(reload)
    rejected(hand, "STORE", "does not get %0")


def test_dropped_store() -> None:
    hand, spill, _ = spilled_across_a_call()
    hand.code.erase(spill)
    rejected(hand, "taken from %stack.0", "LOAD", "leaves it in $r0")


@pytest.mark.parametrize("is_spill", [True, False])
def test_narrowed_spill_or_reload(is_spill: bool) -> None:
    hand, spill, reload = spilled_across_a_call()
    hand.replace(spill if is_spill else reload, hand.spill_form("word", is_spill), "w0", slot=0)
    rejected(hand, "(4 bytes)", "loses it")


def test_slot_too_small() -> None:
    hand, _, _ = spilled_across_a_call()
    hand.code.slot_size[0] = 4
    rejected(hand, "accesses 8 bytes of a slot of 4")


def test_slot_overwritten_or_mistaken() -> None:
    hand, _, reload = spilled_across_a_call()
    other = hand.spill(reload, "r1", hand.slot())
    accepted(hand)
    hand.code.slot[other] = 0
    rejected(hand, "does not get %0")


def test_move_from_an_unknown_source() -> None:
    hand = accepted(across_a_call("r3"))
    hand.copy(3, "r3", "r1")
    rejected(hand, "does not get %0")


def test_narrowed_copy() -> None:
    hand = across_a_call("r0")
    copy = hand.copy(2, "r3", "r0")
    hand.set(3, 0, "r3")
    accepted(hand)
    hand.set(copy, 1, "w0")
    rejected(hand, "COPY", "share no class")
    hand.set(copy, 0, "w3")
    rejected(hand, "COPY", "loses it")


def two_values(assignment: str, **options: bool) -> HandAllocation:
    builder, entry = straight()
    entry.load("a")
    entry.load("b")
    entry.op("SUB", "a" if options.get("tied") else "c", "a, b", **options)
    entry.store("a" if options.get("tied") else "c")
    return HandAllocation(builder.build(), assignment)


def test_swapped_registers() -> None:
    hand = accepted(two_values("r0 r1 r0"))
    hand.set(3, 1, "r1")
    hand.set(3, 2, "r0")
    rejected(hand, "SUB", "does not get")


def test_shared_register() -> None:
    rejected(two_values("r0 r0 r0"), "does not get %0", "LOAD", "loses it")


def test_broken_tie() -> None:
    hand = accepted(two_values("r0 r1", tied=True))
    hand.set(3, 0, "r2")
    hand.set(4, 0, "r2")
    rejected(hand, "tied operands")


def test_early_clobber() -> None:
    accepted(two_values("r0 r1 r2", early_clobber=True))
    accepted(two_values("r0 r1", early_clobber=True, tied=True))
    rejected(two_values("r0 r1 r1", early_clobber=True), "early-clobber result")


def test_dead_result_over_a_live_one() -> None:
    builder, entry = straight()
    entry.op("DIVIDE", "quotient, remainder")
    entry.store("quotient")
    accepted(HandAllocation(builder.build(), "r0 r1"))
    rejected(HandAllocation(builder.build(), "r0 r0"), "two results")


def test_constraints_and_reserved_registers() -> None:
    builder, entry = straight()
    entry.copy("x", "$r0")
    entry.store("x:low")
    function = builder.build()
    accepted(HandAllocation(function, "r1"))
    rejected(HandAllocation(function, "r2"), "needs a low, not $r2")
    rejected(HandAllocation(function, "sp"), "has %0 in $sp")
    rejected(HandAllocation(function, "noreg"), "without a register")
    hand = HandAllocation(function, "r1")
    hand.copy(2, "sp", "r1")
    rejected(hand, "writes the reserved $sp")


def test_parts_of_registers() -> None:
    builder, entry = straight()
    entry.load("undef p.lo")
    entry.load("x:word")
    entry.load("p.hi")
    entry.store("p.lo, p.hi, x")
    function = builder.build()
    hand = accepted(HandAllocation(function, "r0_r1 w2"))
    rejected(HandAllocation(function, "r0_r1 w0"), "does not get")
    hand.set(4, 0, "r1")
    rejected(hand, "has %0 in $r1")

    # The second definition keeps the first half, so the pair cannot just start anew elsewhere.
    hand = HandAllocation(function, "r2_r3 w0")
    hand.set(1, 0, "r0")
    rejected(hand, "does not get %0")
    hand.copy(2, "r2_r3", "r0_r1")
    accepted(hand)


def test_physical_values() -> None:
    builder, entry = straight()
    entry.copy("x", "$r0")
    entry.copy("y", "$r1")
    entry.copy("$r0", "y")
    entry.store("x")
    entry.ret("$r0")
    function = builder.build()
    rejected(HandAllocation(function, "r1 r2"), "overwrites $r1")
    rejected(HandAllocation(function, "r0 r1"), "does not get %0")
    hand = accepted(HandAllocation(function, "r2 r1"))
    hand.copy(5, "r0", "r2")
    rejected(hand, "overwrites $r0", "RET")
    hand = HandAllocation(function, "r2 r1")
    hand.code.erase(3)
    rejected(hand, "no longer defines $r0")
    hand = HandAllocation(function, "r2 r1")
    hand.set(5, 0, "r1")
    rejected(hand, "$r1 in place of $r0")


def test_identity_copies() -> None:
    builder, entry = straight()
    entry.load("x")
    entry.copy("$r0", "x")
    entry.store("x")
    entry.ret("$r0")
    hand = HandAllocation(builder.build(), "r0")
    hand.code.flags[2] |= IDENTITY
    accepted(hand)
    hand = accepted(HandAllocation(builder.build(), "r1"))
    hand.code.flags[2] |= IDENTITY
    rejected(hand, "identity copy, but is none")


def test_input_instructions_stay_in_order() -> None:
    hand = across_a_call("r3")
    hand.code.erase(2)
    rejected(hand, "CALL", "was erased, but has side effects")
    hand = across_a_call("r3")
    hand.code.erase(1)
    rejected(hand, "does not get %0", "was erased")
    hand = across_a_call("r3")
    hand.code.next[1] = 3
    rejected(hand, "CALL", "missing or out of order")
    hand.code.next[3], hand.code.next[2] = 2, 4
    rejected(hand, "missing or out of order")
    hand = across_a_call("r3")
    hand.rematerialize(3, 2, "")
    rejected(hand, "repeats row 2, which cannot be rematerialized")
    hand = across_a_call("r3")
    hand.replace(2, 3, "r3")
    rejected(hand, "not the instruction that the input has")
    hand = across_a_call("r3")
    loop = hand.copy(2, "r0", "r1")
    hand.code.next[loop] = loop
    rejected(hand, "missing or out of order")


def test_wrong_rematerialization() -> None:
    builder, entry = straight()
    entry.constant("one")
    entry.constant("two")
    entry.load("x")
    entry.store("one")
    for origin, phrase in [(1, ""), (2, "a repetition of row 2"), (3, "cannot be rematerialized")]:
        hand = HandAllocation(builder.build(), "r0 r0 r0")
        hand.code.erase(1)
        hand.rematerialize(4, origin, "r0")
        rejected(hand, phrase) if phrase else accepted(hand)


@pytest.mark.parametrize("base_changes", [False, True])
def test_rematerialization_that_reads_a_register(base_changes: bool) -> None:
    builder, entry = straight()
    entry.load("base")
    entry.op("OFFSET", "address", "base", rematerializable=True)
    entry.op("STEP", "base" if base_changes else "$r2", "base")
    entry.store("address, base")
    hand = HandAllocation(builder.build(), "r0 r1")
    hand.code.erase(2)
    clone = hand.rematerialize(4, 2, "r1 r0")
    if not base_changes:
        accepted(hand)
        hand.set(clone, 1, "r2")
    rejected(hand, "does not get")


def test_rematerialization_that_clobbers_flags() -> None:
    builder, entry = straight()
    entry.op("ZERO", "zero, $flags", rematerializable=True)
    entry.op("COMPARE", "$flags")
    entry.op("SELECT", "x", "zero, $flags")
    hand = HandAllocation(builder.build(), "r0 r1")
    hand.rematerialize(2, 1, "r0 flags")
    accepted(hand)
    hand.rematerialize(3, 1, "r0 flags")
    rejected(hand, "overwrites $flags", "SELECT")


def test_folded_slots() -> None:
    hand = two_values("r0 r1", tied=True, foldable=True)
    slot, other = hand.slot(), hand.slot()
    hand.spill(2, "r0", slot)
    hand.fold(3, 0, "r1", slot=slot)
    rejected(hand, "taken from $r0", "leaves it in %stack.0")
    hand.reload(4, "r0", slot)
    accepted(hand)
    hand.code.slot[3] = other
    rejected(hand, "does not get %0")
    hand.code.slot[3] = slot
    hand.replace(4, hand.code.form[3], "r0", slot=slot)
    rejected(hand, "not a fold that the target offers")


def test_folded_load() -> None:
    builder, entry = straight()
    entry.load("table")
    entry.load("x", "table", invariant=True)
    entry.load("y", "table", invariant=True)
    entry.op("TEST", "", "x, table", foldable=True)
    hand = HandAllocation(builder.build(), "r0 r1 r1")
    hand.code.erase(2)
    hand.fold(4, 0, "r0 r0", load=2)
    accepted(hand)
    hand.code.folded_load[4] = 3
    rejected(hand, "not a fold that the target offers")
    hand.code.folded_load[4] = 2
    hand.set(4, 1, "r1")
    rejected(hand, "does not get %0")


def test_copy_that_became_a_spill() -> None:
    builder, entry = straight()
    entry.copy("x", "$r0")
    entry.call()
    entry.copy("$r0", "x")
    entry.ret("$r0")
    hand = HandAllocation(builder.build(), "r1")
    hand.replace(1, hand.spill_form("gpr", True), "r0", slot=hand.slot())
    hand.replace(3, hand.spill_form("gpr", False), "r0", slot=0)
    accepted(hand)
    hand.replace(1, hand.spill_form("word", True), "w0", slot=0)
    rejected(hand, "too narrow for %0")


def test_every_path_counts() -> None:
    builder = FunctionBuilder("f")
    builder.block("entry", to="loop").load("x")
    loop = builder.block("loop", to="rare, latch")
    loop.store("x")
    builder.block("rare", to="latch").call()
    builder.block("latch", to="loop, exit").branch()
    builder.block("exit").ret()
    hand = HandAllocation(builder.build(), "r0")
    rejected(hand, "STORE", "CALL", "loses it")
    hand.spill(2, "r0", hand.slot())
    reload = hand.reload(6, "r0", 0)
    accepted(hand)
    hand.code.erase(reload)
    hand.reload(8, "r0", 0)
    rejected(hand, "after a terminator")


def test_undefined_values() -> None:
    builder = FunctionBuilder("f")
    builder.block("entry", to="with, without")
    builder.block("with", to="join").load("x")
    without = builder.block("without", to="join")
    without.undefined("x")
    without.call()
    builder.block("join").store("x")
    hand = accepted(HandAllocation(builder.build(), "r0"))
    hand.code.operand_flags[hand.code.first_operand[7]] |= UNDEF
    rejected(hand, "does not get %0")


def test_a_wider_spill_is_another_format() -> None:
    builder, entry = straight()
    entry.load("x:word")
    entry.call()
    entry.store("x")
    hand = HandAllocation(builder.build(), "w0")
    spill, _ = hand.spill(2, "w0", hand.slot(), "word"), hand.reload(3, "w0", 0, "word")
    accepted(hand)
    hand.replace(spill, hand.spill_form("gpr", True), "r0", slot=0)
    rejected(hand, "loses it")


def test_moves_that_nobody_reads_must_still_exist() -> None:
    hand = across_a_call("r3")
    copy = hand.copy(2, "r0", "r1")
    accepted(hand)
    hand.set(copy, 1, "flags")
    rejected(hand, "share no class")
    hand.set(copy, 0, "flags")
    hand.set(copy, 1, "r1")
    rejected(hand, "writes the unallocatable $flags")


def test_a_write_to_a_reserved_register_stays() -> None:
    builder, entry = straight()
    entry.load("x")
    entry.op("RESTORE", "$sp", "x")
    hand = accepted(HandAllocation(builder.build(), "r0"))
    hand.code.erase(2)
    rejected(hand, "sets the reserved $sp")


@pytest.mark.parametrize(
    ("name", "position", "flag"),
    [
        ("load", 0, DEAD),
        ("spill", 0, UNDEF),
        ("reload", 0, DEAD),
        ("copy", 0, DEAD),
        ("copy", 1, UNDEF),
        ("repetition", 0, DEAD),
        ("result", 0, DEAD),
    ],
)
def test_a_needed_value_is_neither_dead_nor_undefined(name: str, position: int, flag: int) -> None:
    builder, entry = straight()
    entry.load("x")
    entry.constant("one")
    entry.call()
    entry.op("ADD", "$r0", "x, one")
    entry.ret("$r0")
    hand = HandAllocation(builder.build(), "r0 r1")
    rows = {
        "load": 1,
        "result": 4,
        "spill": hand.spill(2, "r0", hand.slot()),
        "reload": hand.reload(4, "r2", 0),
    }
    rows |= {"copy": hand.copy(4, "r0", "r2"), "repetition": hand.rematerialize(4, 2, "r1")}
    accepted(hand)
    hand.code.operand_flags[hand.code.first_operand[rows[name]] + position] |= flag
    rejected(hand, "no longer defines $r0" if name == "result" else "does not get")


def test_the_allocators_own_claims_are_ignored() -> None:
    hand = accepted(two_values("r0 r1 r0"))
    for operand in range(len(hand.code.row)):
        hand.code.virtual[operand] = hand.code.operand_origin[operand] = hand.code.constraint[operand] = NONE
    accepted(hand)
    hand.set(4, 0, "r1")
    rejected(hand, "does not get %2")
