"""What a landing pad may rely on after inline assembly, and after a call of another convention."""

import platform
import subprocess
import sys
from pathlib import Path

import pytest
from hand_allocation import HandAllocation, accepted, rejected
from librt.vecs import vec
from mypy_extensions import i64

import regalloc_ml as ra
from regalloc_ml.checker import CheckError, InheritedFaultError, check
from regalloc_ml.checker.unwinder import is_restored
from regalloc_ml.greedy.allocator import allocate
from regalloc_ml.llvm.toolchain import TARGET_FLAGS
from regalloc_ml.plan.edits.slots import needed_segments
from regalloc_ml.refine import refine
from regalloc_ml.trace.builder import FunctionBuilder

SOURCE = Path(__file__).parents[1] / "programs" / "hazards" / "unwinding.cpp"
FLAGS = ["-O2", "-w", "-mno-red-zone"]
PLATFORMS = {
    **TARGET_FLAGS,
    "windows": ["--target=x86_64-w64-mingw32"],
    "macos": ["--target=arm64-apple-macos"],
    "soft float": [*TARGET_FLAGS["riscv64"], "-mabi=lp64"],
}


def throwing(*kinds):
    """`x` is loaded in row 1, and the pad needs it. Rows 2 and 3 are a call and a label, and `kinds` start at 4."""
    builder = FunctionBuilder("f")
    entry = builder.block("entry", to="near, pad")
    builder.block("near")
    pad = builder.block("pad", landing_pad=True)
    entry.load("x")
    entry.call()
    for kind in ("label", *kinds, "label"):
        getattr(entry, kind)()
    pad.store("x")
    return builder.build()


def spilled(function, *rows):
    hand = HandAllocation(function, "r3")
    slot = hand.slot()
    for row in rows:
        hand.spill(row, "r3", slot)
    hand.reload(function.row_count - 2, "r3", slot)
    return hand


def test_assembly_leaves_its_block_as_a_call_does():
    function = throwing("assembly")
    accepted(spilled(function, 4))
    hand = spilled(function, 5)
    rejected(hand, "taken from %stack.0", "inline assembly can unwind", kind=InheritedFaultError)
    # Where the value is not in place at the block's end either, the fault is not LLVM's.
    hand.spill(6, "r1", 0)
    rejected(hand, "CALL", "loses it")


@pytest.mark.parametrize("kinds", [("call", "assembly"), ("assembly", "call")])
def test_assembly_and_a_call_do_not_hide_each_other(kinds):
    function = throwing(*kinds)
    accepted(spilled(function, 4))
    kind = InheritedFaultError if kinds[0] == "assembly" else CheckError
    rejected(spilled(function, 5), "taken from %stack.0", kind=kind)


def test_a_slot_is_not_shared_before_the_assembly_has_left():
    hand = spilled(throwing("assembly"), 3, 5)
    ends = list(needed_segments(hand.function, accepted(hand).code))[2::3]
    assert 4 in [end >> 2 for end in ends]


@pytest.mark.parametrize("kind", ["call", "assembly"])
def test_the_unwinder_restores_only_the_callee_saved_registers(kind):
    function = throwing(kind)
    function.masks[0] = vec[i64]([-1] * len(function.masks[0]))
    accepted(HandAllocation(function, "r3"))
    phrases = "the unwinder loses it on the way to bb.2", "what the C convention preserves"
    rejected(HandAllocation(function, "r0"), *phrases, kind=InheritedFaultError)


@pytest.fixture(scope="module")
def traces(llvm, tmp_path_factory):
    def captured(flags):
        (result,) = ra.capture([SOURCE], tmp_path_factory.mktemp("unwinding"), [*flags, *FLAGS], workers=1)
        return ra.read_trace(result.trace)

    return {name: captured(flags) for name, flags in PLATFORMS.items()}


@pytest.mark.parametrize(
    ("name", "restored", "lost"),
    [
        ("x86-64", "rbx bl ebp r12 r15w", "rax rsi edi r10 xmm6 xmm15"),
        ("windows", "rbx rsi dil xmm6 xmm15", "rcx r8 xmm5 ymm6"),
        ("aarch64", "x19 w28 d8 s15 d8_d9 x20_x21", "x9 x18 lr q8 z8 d7 d16 d15_d16"),
        ("macos", "x19 d8", "x9 x15 q8 d16"),
        ("riscv64", "x8 x27 f8_d f27_f", "x1 x5 x10 x29 f0_d f28_d"),
        ("soft float", "x9", "f8_d f8_f"),
    ],
)
def test_what_each_unwinder_restores(traces, name, restored, lost):
    function = traces[name].function("vector_preserve_most")
    names = f"{restored} {lost}".split()
    assert [
        each for each in names if is_restored(function, function.registers.names.index(each))
    ] == restored.split()


def is_right(function, code):
    try:
        check(function, code)
    except InheritedFaultError:
        return False
    return True


@pytest.mark.parametrize("name", PLATFORMS)
def test_refining_keeps_to_what_the_pad_finds(traces, name):
    for function in traces[name]:
        code = allocate(function)
        assert is_right(function, code) or function.name.startswith(("integer_", "vector_"))
        if is_right(function, code):
            assert "rejected" not in refine(function, code, ra.WorkWeights(), 2).note


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="runs x86-64 Linux code"
)
def test_every_function_that_runs_wrongly_is_rejected(llvm, traces, tmp_path):
    def wrong_under(policy):
        command = [str(llvm.clangxx), *FLAGS, str(SOURCE), "-o", str(tmp_path / "program")]
        assert ra.launch(command, policy, note=lambda _: None) == 0
        return set(
            subprocess.run([tmp_path / "program"], capture_output=True, text=True, check=True).stdout.split()
        )

    stock = wrong_under("heuristic")
    assert set() < stock <= {each.name for each in traces["x86-64"] if not is_right(each, allocate(each))}
    for policy in ("x86-64-full", "search"):
        assert wrong_under(policy) <= stock
