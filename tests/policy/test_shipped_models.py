"""The trained models that come with the package. None has seen the bundled traces."""

import pytest

import regalloc_ml as ra
from regalloc_ml.decisions.registry import BUILT_IN
from regalloc_ml.support.files import bundled

WORK = ra.Settings(weights=ra.WorkWeights())
FULL = ["x86-64", "aarch64"]


@pytest.mark.parametrize("target", FULL)
def test_a_full_model_answers_all_of_greedys_decisions(target):
    policy = ra.resolve_policy(f"{target}-full")
    assert set(policy.decisions) == {*BUILT_IN, "callee_saved", "hint_split", "spill_weight", "split"}
    assert policy.trained_for == target and policy.models
    asked = set()
    for function in ra.read_trace(bundled("traces") / target / "parser.trace"):
        ra.run_episode(function, policy, lambda kind, *_: asked.add(kind))
    assert asked == set(policy.decisions)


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
