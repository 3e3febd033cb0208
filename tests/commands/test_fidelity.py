"""The twin against the installed LLVM, on awkward code, and the command that measures it."""

import json
import struct
from pathlib import Path

import pytest

from regalloc_ml.checker import check
from regalloc_ml.cli.main import main
from regalloc_ml.commands.capture import capture
from regalloc_ml.commands.fidelity import fidelity
from regalloc_ml.commands.transcripts import DivergenceError, first_difference, replay, transcribe
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.llvm.jobs import job_from_origin
from regalloc_ml.llvm.toolchain import TARGET_FLAGS
from regalloc_ml.machine.flags import FUSION_HEAD
from regalloc_ml.search.registry import resolve_policy
from regalloc_ml.support.files import bundled
from regalloc_ml.trace.files import read_trace, write_trace

FOLDER = Path(__file__).parents[1] / "programs"
PROGRAMS = sorted(FOLDER.glob("*.c*"))
HASH = bundled("traces") / "x86-64" / "hash.trace"


def test_observations_differ_only_beyond_rounding():
    def observation(size, weight):
        return struct.pack("=qqf", size, 1, weight)

    assert first_difference(PRIORITY, observation(16, 1.00005), observation(16, 1.0)) is None
    assert first_difference(PRIORITY, observation(16, float("nan")), observation(16, float("nan"))) is None
    assert first_difference(PRIORITY, observation(16, 1.001), observation(16, 1.0)).startswith(
        "weight is 1.001"
    )
    assert first_difference(PRIORITY, observation(100001, 1), observation(100000, 1)).startswith("li_size")


@pytest.mark.llvm
@pytest.mark.parametrize("level", ["-O1", "-O2", "-Oz"])
@pytest.mark.parametrize("target", TARGET_FLAGS)
def test_awkward_code_agrees(target, level, tmp_path):
    results = capture(PROGRAMS, tmp_path, [*TARGET_FLAGS[target], level], workers=1)
    assert not [result.error for result in results if result.error]
    # A policy also answers for the vectors of these, which were allocated before the capture.
    two_runs = {
        function.name
        for result in results
        for function in read_trace(result.trace)
        if function.follows_earlier_run
    }
    agreements = list(fidelity([tmp_path], ["heuristic", "random"], workers=1))
    assert len(agreements) > 40
    compared = [item for item in agreements if item.policy == "heuristic" or item.function not in two_runs]
    assert [item for item in compared if item.difference] == []


def differences(inputs, flags, policies=("heuristic", "random")):
    agreements = list(fidelity(inputs, policies, flags, workers=1))
    assert agreements
    return [item for item in agreements if item.difference]


@pytest.mark.llvm
@pytest.mark.parametrize(
    "flags",
    [
        ["-O3", "-g", "-fPIC", "-fno-omit-frame-pointer"],
        ["-Os", "-fsanitize=address,undefined", "-fstack-protector-all", "-fprofile-generate"],
    ],
    ids=lambda flags: flags[0],
)
@pytest.mark.parametrize("target", TARGET_FLAGS)
def test_other_kinds_of_build_agree(target, flags):
    names = ("control_flow.c", "exceptions.cpp", "stack.c")
    assert differences([FOLDER / name for name in names], [*TARGET_FLAGS[target], *flags]) == []


@pytest.mark.llvm
@pytest.mark.parametrize("target", TARGET_FLAGS)
def test_ir_with_a_profile_and_odd_symbols_agrees(target):
    triple = TARGET_FLAGS[target][0].replace("--target", "-mtriple")
    assert differences(sorted(FOLDER.glob("*.ll")), [triple]) == []


@pytest.mark.llvm
@pytest.mark.parametrize(
    "target", [pytest.param(target, marks=pytest.mark.needs(f"{target} headers")) for target in TARGET_FLAGS]
)
def test_coroutines_agree(target):
    assert (
        differences([FOLDER / "extensions" / "coroutines.cpp"], [*TARGET_FLAGS[target], "-std=c++20"]) == []
    )


@pytest.mark.llvm
def test_apx_agrees():
    assert differences([FOLDER / "extensions" / "apx.c"], [*TARGET_FLAGS["x86-64"], "-mapxf"]) == []


@pytest.mark.llvm
@pytest.mark.needs("aarch64 headers")
def test_scalable_vectors_agree_under_the_heuristic_and_are_valid_under_any_policy(tmp_path):
    (result,) = capture([FOLDER / "extensions" / "scalable.c"], tmp_path, TARGET_FLAGS["aarch64"])
    assert differences([result.trace], [], ["heuristic"]) == []
    for function in read_trace(result.trace):
        check(function, run_episode(function, resolve_policy("random")).code)


@pytest.mark.llvm
def test_debug_information_changes_no_score(tmp_path):
    scores = []
    for flags in (["-O2"], ["-O2", "-g"]):
        (result,) = capture([bundled("traces") / "src" / "parser.c"], tmp_path, flags)
        scores.append([run_episode(function).score for function in read_trace(result.trace)])
    assert scores[0] == scores[1]


@pytest.mark.llvm
def test_riscv_hints_the_two_halves_of_an_address_to_one_register(tmp_path):
    source = tmp_path / "address.c"
    source.write_text(
        "static void f(void) {}\nvoid g(long, long, void *);\nvoid h(long a, long b) { g(a, b, f); }\n"
    )
    (result,) = capture([source], tmp_path, [*TARGET_FLAGS["riscv64"], "-fPIC"])
    assert any(flags & FUSION_HEAD for flags in read_trace(result.trace).function("h").code.flags)
    agreements = fidelity([result.trace], [f"random:{seed}" for seed in range(6)], workers=1)
    assert [item.difference for item in agreements] == [None] * 12


@pytest.mark.llvm
def test_tiles_from_the_earlier_run_keep_their_registers(tmp_path):
    source = tmp_path / "tiles.c"
    source.write_text(
        "#include <immintrin.h>\n"
        "void multiply(char *a, char *b, char *c, short rows, long count) {\n"
        "  __tile1024i x = {rows, 64}, y = {rows, 64}, sum = {rows, 64};\n"
        "  __tile_zero(&sum);\n"
        "  for (long i = 0; i < count; i++) {\n"
        "    __tile_loadd(&x, a + 64 * i, 64), __tile_loadd(&y, b + 64 * i, 64), __tile_dpbssd(&sum, x, y);\n"
        "  }\n"
        "  __tile_stored(c, 64, sum);\n"
        "}\n"
    )
    (result,) = capture([source], tmp_path, [*TARGET_FLAGS["x86-64"], "-mamx-int8", "-mavx512f"])
    (function,) = read_trace(result.trace)
    assert function.follows_earlier_run
    assert any(function.liveness.assigned)
    assert [item.difference for item in fidelity([result.trace], ["heuristic"], workers=1)] == [None]


@pytest.mark.llvm
def test_a_replay_names_the_decision_and_feature_that_differ():
    trace = read_trace(HASH)
    function = trace.function("permute")
    transcripts = dict(transcribe(job_from_origin(trace.origin, HASH), resolve_policy("linear")))
    exchanges = transcripts["permute"].runs[0]
    assert replay(function, exchanges, [EVICT]).decisions == len(exchanges)

    changed = exchanges[3]._replace(observation=exchanges[3].observation[:-4] + struct.pack("=f", 7))
    with pytest.raises(DivergenceError, match=r"evict decision 3: progress is .* in the twin and 7 in LLVM"):
        replay(function, [*exchanges[:3], changed, *exchanges[4:]], [EVICT])
    with pytest.raises(DivergenceError, match="evict decision 3: LLVM has finished"):
        replay(function, exchanges[:3], [EVICT])
    with pytest.raises(DivergenceError, match="the twin has finished"):
        replay(function, [*exchanges, exchanges[0]], [EVICT])


@pytest.mark.llvm
def test_the_command_reports_shares_and_can_fail(tmp_path, capsys):
    assert main(["fidelity", str(HASH), "--policy=linear", "--min_share=100", "--workers=1"]) == 0
    assert "(100.0%)" in capsys.readouterr().out

    # LLVM now gets fewer registers than the trace says.
    (result,) = capture([bundled("traces") / "src" / "hash.c"], tmp_path, TARGET_FLAGS["x86-64"])
    trace = read_trace(result.trace)
    trace.origin["flags"] += ["-fno-omit-frame-pointer"]
    write_trace(trace, result.trace)
    assert main(["fidelity", str(result.trace), "--policy=linear", "--min_share=95", "--json"]) == 1
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert any(not row["agrees"] and row["difference"].startswith("evict decision") for row in rows)


@pytest.mark.parametrize("policy", ["x86-64-full", "search"])
def test_a_policy_that_no_channel_carries_is_pointed_to_compare(capsys, policy):
    assert main(["fidelity", f"--policy={policy}"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert f"cannot run {policy}" in line and "`compare --backend llvm`" in line
