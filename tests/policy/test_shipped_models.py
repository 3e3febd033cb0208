"""The trained models that come with the package. None has seen the bundled traces."""

import re
import subprocess

import pytest

import regalloc_ml as ra
from regalloc_ml.decisions.registry import REFINING
from regalloc_ml.llvm.toolchain import find_toolchain
from regalloc_ml.support.files import bundled

WORK = ra.Settings(weights=ra.WorkWeights())
FULL = ["x86-64", "aarch64", "riscv64"]
PARSER = bundled("traces") / "x86-64" / "parser.trace"


@pytest.mark.parametrize(("target", "share"), [("x86-64", 0.7), ("aarch64", 0.65), ("riscv64", 0.7)])
def test_a_full_model_gains_most_of_what_the_search_does_and_never_loses(target, share):
    name = f"{target}-full"
    assert set(ra.resolve_policy(name).decisions) == set(REFINING)
    traces = [bundled("traces") / target]
    comparison = ra.compare(traces, [name, "search:1", "search"], settings=WORK, workers=1)
    full, lightest, search = map(comparison.figures, (name, "search:1", "search"))
    assert full.losses == 0 and full.geomean < min(lightest.geomean, share * search.geomean)


def test_a_full_model_lowers_work_unless_another_cost_is_chosen():
    function, policy = ra.read_trace(PARSER).function("main"), ra.resolve_policy("x86-64-full")
    unchosen, work, score = (
        ra.run_episode(function, ra.Agent(policy, ra.Settings(cost=cost))) for cost in (None, "work", "score")
    )
    assert unchosen.moves == work.moves != score.moves
    assert unchosen.score == ra.ScoreWeights().price(function, work.code).score


@pytest.mark.llvm
@pytest.mark.parametrize("level", ["-Os", "-Oz"])
def test_a_full_model_makes_no_more_code_where_size_counts(tmp_path, level):
    ra.capture([bundled("traces") / "src" / name for name in ("parser.c", "hash.c")], tmp_path, [level])
    policy = ra.resolve_policy("x86-64-full")
    for path in ra.find_traces([tmp_path]):
        assert all(ra.Allocator(policy).needs_trial(function) for function in ra.read_trace(path))
    assert not ra.Allocator(policy).needs_trial(ra.read_trace(PARSER).function("main"))
    command = [str(find_toolchain().clang), level, "-c", str(bundled("traces") / "src" / "parser.c"), "-o"]
    sizes = []
    for name in ("heuristic", "x86-64-full"):
        assert ra.launch([*command, str(tmp_path / name)], name) == 0
        listing = subprocess.run(["size", tmp_path / name, "-A"], capture_output=True, text=True, check=True)
        sizes.append(int(re.search(r"\.text\s+(\d+)", listing.stdout)[1]))
    assert sizes[1] < sizes[0]


@pytest.mark.parametrize("name", [*(f"{target}-full" for target in FULL), "x86-64-rule"])
def test_every_allocation_of_a_model_for_work_passes_the_checker(name):
    agent, target = ra.Agent(ra.resolve_policy(name), WORK), name.rpartition("-")[0]
    assert agent.policy.trained_for == target
    functions = [
        each for path in (bundled("traces") / target).glob("*.trace") for each in ra.read_trace(path)
    ]
    assert functions
    for function in functions:
        ra.check(function, ra.run_episode(function, agent).code)


@pytest.mark.llvm
def test_a_full_model_lowers_final_work_in_a_compiler(tmp_path):
    ra.capture([bundled("traces") / "src" / "parser.c"], tmp_path, ["-O2"])
    comparison = ra.compare([tmp_path], ["x86-64-full"], backend="llvm", settings=WORK, workers=1)
    figures = comparison.figures("x86-64-full")
    assert figures.geomean < 0 and figures.wins > figures.losses
