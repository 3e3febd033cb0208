"""The checker on real C: damage that only a real target allows, and its verdicts against running the code."""

import platform
import subprocess
import sys
from pathlib import Path

import pytest
from hand_allocation import HandAllocation, accepted, rejected
from leaving_programs import KINDS, leaving_program

from regalloc_ml.checker import InheritedFaultError, check
from regalloc_ml.commands.capture import capture
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.greedy.allocator import allocate
from regalloc_ml.llvm.channel import run_compiler
from regalloc_ml.llvm.toolchain import TARGET_FLAGS, Toolchain
from regalloc_ml.machine.numbers import NONE
from regalloc_ml.search.registry import resolve_policy
from regalloc_ml.trace.files import read_trace
from regalloc_ml.trace.module import Trace

HAZARDS = Path(__file__).parents[1] / "programs" / "hazards"


def captured(source: Path, folder: Path, target: str, *flags: str) -> Trace:
    (result,) = capture([source], folder, [*TARGET_FLAGS[target], "-O2", "-w", *flags], workers=1)
    assert result.trace, result.error
    return read_trace(result.trace)


@pytest.fixture(scope="module")
def x86(llvm: Toolchain, tmp_path_factory: pytest.TempPathFactory) -> Trace:
    return captured(HAZARDS / "x86.c", tmp_path_factory.mktemp("hazards"), "x86-64")


def allocated(trace: Trace, name: str) -> HandAllocation:
    function = trace.function(name)
    return accepted(HandAllocation(function, allocate(function)))


def last_row(hand: HandAllocation, opcode: str) -> int:
    code, forms = hand.code, hand.function.forms
    return max(
        row
        for row in range(len(code.form))
        if code.block[row] != NONE and code.form[row] != NONE and forms.name(code.form[row]) == opcode
    )


def rename(hand: HandAllocation, old: str, new: str, first_row: int = 0) -> HandAllocation:
    """Changes the input's rows only."""
    code = hand.code
    for row in range(first_row, hand.function.row_count):
        for operand in range(code.first_operand[row], code.operand_end[row]):
            if code.physical[operand] == hand.number(old):
                code.physical[operand] = hand.number(new)
    return hand


def spill_form(hand: HandAllocation, class_name: str, is_spill: bool) -> int:
    table, classes = list(hand.function.forms.spill_code), hand.function.registers.classes
    at = next(at for at in range(0, len(table), 3) if classes[table[at]].name == class_name)
    return table[at + (1 if is_spill else 2)]


def test_no_value_is_given_a_high_byte(x86: Trace) -> None:
    accepted(rename(allocated(x86, "bump"), "al", "cl"))
    rejected(rename(allocated(x86, "bump"), "al", "ah"), "in $ah, which cannot hold it")


def test_a_high_byte_beside_a_rex_prefix(x86: Trace) -> None:
    hand = allocated(x86, "high_byte")
    copy = hand.copy(last_row(hand, "RET"), "cl", "ah")
    accepted(hand)
    for name in ("sil", "r9b"):
        hand.set(copy, 0, name)
        rejected(hand, f"cannot encode $ah beside ${name}")


def test_a_reload_has_the_format_of_its_spill(x86: Trace) -> None:
    hand = allocated(x86, "two_formats")
    spill = last_row(hand, "ST_Fp64m")
    hand.code.slot_size[hand.code.slot[spill]] = 10
    accepted(hand)
    hand.code.form[spill] = spill_form(hand, "RFP80", True)
    rejected(hand, "ST_FpP80m", "loses it")


def test_the_builtin_longjmp_keeps_its_frame(x86: Trace) -> None:
    hand = allocated(x86, "abandon")
    jump, reload = last_row(hand, "JMP64r"), spill_form(hand, "GR64", False)
    hand.add(jump - 1, reload, NONE, 0, "rcx")
    accepted(hand)
    hand.add(jump, reload, NONE, 0, "rcx")
    rejected(hand, "has left the frame")
    rejected(rename(allocated(x86, "abandon"), "rax", "rbp", jump - 2), "uses $rbp, which the jump needs")


def test_only_caution_rejects_a_slot_that_changes_after_setjmp(x86: Trace) -> None:
    hand = allocated(x86, "first_of_many")
    with pytest.raises(InheritedFaultError, match="if a longjmp comes back"):
        check(hand.function, hand.code, cautious=True)


@pytest.mark.llvm
def test_no_spill_stands_between_an_exclusive_load_and_its_store(tmp_path: Path) -> None:
    hand = allocated(captured(HAZARDS / "exclusive.c", tmp_path, "aarch64", "-mno-outline-atomics"), "update")
    spill, slot = spill_form(hand, "GPR64", True), hand.slot()
    hand.add(last_row(hand, "LDAXRX"), spill, NONE, slot, "x0")
    accepted(hand)
    hand.add(last_row(hand, "STLXRX"), spill, NONE, slot, "x0")
    rejected(hand, "between an exclusive load and its store", "LLVM's", kind=InheritedFaultError)


def generated(kind: str, count: int, folder: Path, pressure: int = 14) -> Path:
    extension, text = leaving_program(kind, 1, count, pressure)
    source = folder / f"program.{extension}"
    source.write_text(text)
    return source


def is_valid(trace: Trace, number: int, policy: str) -> bool:
    """Any rejection but for a known fault of LLVM's is raised."""
    function = trace.function(f"f{number}")
    try:
        check(function, run_episode(function, resolve_policy(policy)).code)
    except InheritedFaultError:
        return False
    return True


@pytest.mark.llvm
@pytest.mark.parametrize("target", ["aarch64", "riscv64"])
@pytest.mark.parametrize("kind", ["exceptions", "setjmp"])
def test_right_programs_pass_on_the_other_targets(kind: str, target: str, tmp_path: Path) -> None:
    trace = captured(generated(kind, 3, tmp_path, pressure=24), tmp_path / "traces", target)
    assert all(is_valid(trace, number, "random:1") for number in range(3))


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="runs x86-64 Linux code"
)
@pytest.mark.parametrize("kind", KINDS)
def test_every_function_that_runs_wrongly_is_rejected(kind: str, llvm: Toolchain, tmp_path: Path) -> None:
    count, program = 10, tmp_path / "program"
    source = generated(kind, count, tmp_path)
    command = [
        str(llvm.clangxx if source.suffix == ".cpp" else llvm.clang),
        "-w",
        str(source),
        "-o",
        str(program),
    ]

    def results() -> list[bytes]:
        runs = [
            subprocess.run([program, str(number)], capture_output=True, check=False)
            for number in range(count)
        ]
        return [run.stdout for run in runs]

    subprocess.run([*command, "-O0"], check=True)
    expected, trace = results(), captured(source, tmp_path / "traces", "x86-64")
    assert all(expected)
    verdicts = set()
    for policy in ("heuristic", "x86-64", "random:1"):
        assert run_compiler([*command, "-O2"], resolve_policy(policy)).status == 0
        for number, result in enumerate(results()):
            verdicts.add((is_valid(trace, number, policy), result == expected[number]))
    assert verdicts == {(True, True), *([(False, False)] if kind == "asm goto" else [])}
