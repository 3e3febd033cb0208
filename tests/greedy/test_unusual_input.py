"""What LLVM accepts beyond ordinary C: the twin agrees with it, or names what it cannot take."""

import collections
import subprocess
from pathlib import Path

import pytest
import unusual_programs
from hand_allocation import HandAllocation, accepted, rejected
from librt.vecs import append

from regalloc_ml import Options, allocate, capture, collect, compare, fidelity, read_trace
from regalloc_ml.checker import CheckError, check
from regalloc_ml.cli.main import main
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.episode.settings import Settings
from regalloc_ml.llvm.cpp.build import build_plugin
from regalloc_ml.llvm.toolchain import TARGET_FLAGS
from regalloc_ml.machine.flags import IN_FRAME, IN_SLOT, MEMORY_ALTERNATIVE, PLACE_SHIFT, STACK_MAP
from regalloc_ml.machine.numbers import NONE
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import bundled

pytestmark = pytest.mark.llvm

SOURCES = bundled("traces") / "src"
SVE = [*TARGET_FLAGS["aarch64"], "-ffreestanding", "-march=armv8-a+sve"]
SME = [*TARGET_FLAGS["aarch64"], "-ffreestanding", "-march=armv9-a+sme2"]
RISCV_VECTORS = ["--target=riscv64-linux-gnu", "-ffreestanding", "-march=rv64gcv"]
STATEPOINTS_IN_REGISTERS = [
    "-use-registers-for-deopt-values",
    "-max-registers-for-gc-values=8",
    "-use-registers-for-gc-values-in-landing-pad",
    # With it, llc crashes as it prints some of these.
    "-enable-patchpoint-liveness=false",
]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def captured(name, text, flags):
    Path(name).write_text(text)
    (result,) = capture([name], "traces", flags)
    assert result.error == ""
    return result.trace


def assert_agrees(trace, policies=("heuristic", "linear", "random"), decides=True):
    agreements = list(fidelity([trace], policies, workers=1))
    assert [item for item in agreements if item.difference] == []
    assert any(item.decisions or not decides for item in agreements)


def most_operands_in_slots(trace):
    counts = []
    for function in read_trace(trace):
        code = run_episode(function).code
        for first, end in zip(code.first_operand, code.operand_end, strict=True):
            counts.append(sum(bool(code.operand_flags[operand] & IN_SLOT) for operand in range(first, end)))
    return max(counts)


@pytest.mark.parametrize(
    "flags",
    [
        ["-mtriple=x86_64-linux"],
        ["-mtriple=x86_64-linux", "-restrict-statepoint-remat"],
        ["-mtriple=aarch64-linux"],
        ["-mtriple=riscv64-linux"],
    ],
    ids=" ".join,
)
def test_stack_maps_patch_points_and_statepoints_agree(flags):
    trace = captured("maps.ll", unusual_programs.stack_maps(5), [*flags, *STATEPOINTS_IN_REGISTERS])
    assert_agrees(trace)
    assert most_operands_in_slots(trace) > 1


def test_inline_assembly_takes_several_operands_from_memory():
    trace = captured("mixed.mir", unusual_programs.memory_alternatives(6), ["-mtriple=x86_64-linux"])
    assert_agrees(trace)
    assert most_operands_in_slots(trace) > 1


def test_the_checker_follows_operands_into_memory():
    flags = ["-mtriple=x86_64-linux", *STATEPOINTS_IN_REGISTERS]
    damaged = collections.Counter()
    for function in read_trace(captured("maps.ll", unusual_programs.stack_maps(4), flags)):
        code = run_episode(function).code
        check(function, code)
        for row in range(function.row_count):
            for operand in range(code.first_operand[row], code.operand_end[row]):
                own, wrong = code.operand_flags[operand], code.copy()
                if own & IN_SLOT:
                    kind = "another slot"
                    wrong.slot_size = append(wrong.slot_size, 8)
                    wrong.operand_flags[operand] += len(code.slot_size) - (own >> PLACE_SHIFT) << PLACE_SHIFT
                elif own & IN_FRAME:
                    kind = "another load"
                    wrong.operand_flags[operand] += 1 << PLACE_SHIFT
                elif (
                    code.flags[row] & STACK_MAP
                    and code.virtual[operand] != NONE
                    and not own & MEMORY_ALTERNATIVE
                ):
                    kind = "needs a register"
                    wrong.operand_flags[operand] |= IN_SLOT
                else:
                    continue
                with pytest.raises(CheckError):
                    check(function, wrong)
                damaged[kind] += 1
    assert len(damaged) == 3


def test_a_deoptimization_value_must_survive_its_call():
    text = (
        "declare void @poll()\n"
        'define void @stop(i64 %a) gc "statepoint-example" {\n call void @poll() ["deopt"(i64 %a)]\n ret void\n}'
    )
    (function,) = read_trace(captured("stop.ll", text, ["-mtriple=x86_64-linux", *STATEPOINTS_IN_REGISTERS]))
    hand = accepted(HandAllocation(function, run_episode(function).code))
    for operand, physical in enumerate(hand.code.physical):
        if physical == hand.number("rbx"):
            hand.code.physical[operand] = hand.number("rcx")
    rejected(hand, "STATEPOINT", "does not get")


def test_repeated_hints_push_registers_past_the_columns():
    assert_agrees(captured("sve.c", unusual_programs.predicated_vectors(36), SVE), ["heuristic", "random"])


def test_transposed_tuples_agree():
    assert_agrees(captured("sme.c", unusual_programs.transposed_tuples(6), SME))


def test_lanes_that_llvm_tracks_apart_are_named(capsys):
    Path("sme.c").write_text(unusual_programs.transposed_tuples(2))
    assert main(["capture", "sme.c", "--output", "whole", "--", *SME]) == 0
    assert "-enable-subreg-liveness" not in capsys.readouterr().err
    assert (
        main(["capture", "sme.c", "--output", "apart", "--", *SME, "-mllvm", "-enable-subreg-liveness"]) == 0
    )
    assert "-enable-subreg-liveness" in capsys.readouterr().err


def test_riscv_vectors_agree_after_the_earlier_run(capsys):
    Path("vectors.c").write_text(
        "#include <riscv_vector.h>\n"
        "vint64m2_t pass(vint64m2_t a, vint64m2_t b, long n) { return __riscv_vsub(b, a, n); }\n"
        "void blend(int *p, long n) {\n"
        "  vint32m8_t a = __riscv_vle32_v_i32m8(p, n), b = __riscv_vle32_v_i32m8(p + n, n);\n"
        "  for (long i = 0; i < n; i++) {\n"
        "    vint32m8_t sum = __riscv_vadd(a, b, n), product = __riscv_vmul(a, b, n);\n"
        "    __riscv_vse32(p + i, __riscv_vmerge(sum, product, __riscv_vmslt(sum, product, n), n), n);\n"
        "    a = __riscv_vxor(a, sum, n), b = __riscv_vor(b, product, n);\n"
        "  }\n"
        "}\n"
    )
    assert main(["capture", "vectors.c", "--output", "traces", "--", *RISCV_VECTORS]) == 0
    assert "earlier run" in capsys.readouterr().err
    assert_agrees(Path("traces/vectors.trace"))


def test_code_that_is_vectorized_for_riscv_agrees():
    (result,) = capture([SOURCES / "hash.c"], "traces", RISCV_VECTORS)
    assert any(function.follows_earlier_run for function in read_trace(result.trace))
    assert_agrees(result.trace, ["heuristic", "random"])


@pytest.mark.parametrize(
    "option",
    [
        "-regalloc-csr-first-time-cost=100000",
        "-greedy-reverse-local-assignment",
        "-regalloc-eviction-max-interference-cutoff=2",
        "-grow-region-complexity-budget=3",
        "-split-threshold-for-reg-with-hint=0",
        "-split-spill-mode=default",
        "-split-spill-mode=size",
        "-mlregalloc-max-eviction-count=2",
        "-enable-split-loopiv-heuristic=false",
        "-stress-regalloc=9",
    ],
)
def test_the_twin_follows_an_option_that_changes_llvms_result(option):
    sources = [SOURCES / "parser.c", SOURCES / "compressor.c"]
    policies = ["heuristic", "random"]
    plain = [
        row.score
        for policy in policies
        for row in allocate(
            [bundled("traces") / "x86-64" / f"{source.stem}.trace" for source in sources], policy, workers=1
        )
    ]
    capture(sources, "traces", [*TARGET_FLAGS["x86-64"], "-mllvm", option])
    agreements = list(fidelity(["traces"], policies, workers=1))
    assert [item for item in agreements if item.difference] == []
    assert sorted(item.score for item in agreements) != sorted(plain)


def test_a_setting_outranks_the_captured_option():
    (result,) = capture(
        [SOURCES / "parser.c"],
        "traces",
        [*TARGET_FLAGS["x86-64"], "-mllvm", "-grow-region-complexity-budget=3"],
    )
    generous = Agent(settings=Settings(Options(region_budget=10_001)))
    stock = read_trace(bundled("traces") / "x86-64" / "parser.trace")
    assert [run_episode(function, generous).score for function in read_trace(result.trace)] == [
        run_episode(function).score for function in stock
    ]


@pytest.mark.parametrize(
    "option", ["-optimize-regalloc=false", "-regalloc-eviction-max-interference-cutoff=0"]
)
def test_an_option_that_the_twin_cannot_follow_is_refused_by_name(option):
    (result,) = capture([SOURCES / "hash.c"], "traces", ["-mllvm", option])
    assert result.trace is None and option in result.error


def machine_function(name, *lines):
    body = "".join(f"    {line}\n" for line in lines)
    return f"---\nname: {name}\nbody: |\n  bb.0:\n    liveins: $rdi\n{body}...\n"


GOOD = ["%0:gr64 = COPY $rdi", "%0:gr64 = NOT64r %0", "$rax = COPY %0", "RET 0, $rax"]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (
            ["%0:gr64 = COPY $rdi", "%1:gr64 = NOT64r %0", "$rax = COPY %1", "RET 0, $rax"],
            "malformed: Two-address",
        ),
        (["$rax = MOV64rr $r9", "RET 0, $rax"], r"malformed: \$r9 is read, but neither live in"),
        (["%0:gr64 = NOT64r %0", "$rax = COPY %0", "RET 0, $rax"], "malformed: %0 is read"),
        (
            ["BUNDLE implicit-def $rax, implicit $rdi {", "  $rax = MOV64rr $rdi", "}", "RET 0, $rax"],
            "bundles",
        ),
    ],
    ids=["untied", "not live in", "never defined", "bundle"],
)
def test_a_function_that_cannot_be_captured_does_not_lose_its_module(lines, cause):
    parts = [
        machine_function("before", *GOOD),
        machine_function("odd", *lines),
        machine_function("after", *GOOD),
    ]
    Path("three.mir").write_text("".join(parts))
    (result,) = capture(["three.mir"], "traces", ["-mtriple=x86_64-linux", "-disable-verify"])
    trace = read_trace(result.trace)
    assert "cannot capture odd" in result.error
    assert [function.name for function in trace] == ["before", "after"]
    with pytest.raises(RegallocError, match=cause):
        trace.function("odd")

    errors = []
    agreements = fidelity([result.trace], ["random"], workers=1, on_error=errors.append)
    assert [(item.function, item.difference) for item in agreements] == [("before", None), ("after", None)]
    assert len(errors) == 1 and "odd" in errors[0]
    assert (
        len(
            compare([result.trace], ["heuristic", "random"], backend="llvm", workers=1)
            .dataframe()["function"]
            .unique()
        )
        == 2
    )
    assert [
        module.functions for module in collect([result.trace], "logs", "linear", backend="llvm", workers=1)
    ] == [2]


def test_the_plugin_needs_nothing_that_a_static_llvm_leaves_out(llvm):
    symbols = subprocess.run(
        ["nm", "-D", build_plugin(llvm)], capture_output=True, text=True, check=True
    ).stdout
    assert "MachineFunction" in symbols and "RegAllocScore" not in symbols
