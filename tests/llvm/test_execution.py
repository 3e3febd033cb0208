"""Generated programs compute the same under a policy. `scripts/check_execution.py` makes longer runs."""

import pytest
from check_execution import BROKEN, SAME, UNGUARDED, Platform, check_program, missing_part, policies_for
from episode_samples import ROOT
from generated_programs import GENERATORS

from regalloc_ml.llvm.toolchain import TARGET_FLAGS

GUARDED = ("asm-goto", "setjmp")
REFINING = f"{ROOT / 'tests/helpers/refining.py'}:POLICY"


def platform_for(llvm, target, kind):
    where = Platform(str(llvm.clang), target)
    if missing := missing_part(where, kind):
        pytest.skip(missing)
    return where


@pytest.mark.parametrize("kind", GENERATORS)
@pytest.mark.parametrize("target", TARGET_FLAGS)
def test_a_program_computes_the_same(llvm, target, kind):
    where, seed = platform_for(llvm, target, kind), 5
    results = check_program(where, kind, seed, [f"random:{seed}", target])
    assert [result.verdict for result in results] == [SAME, SAME]
    # The random policy's allocations are checked one by one, and the model's plugin avoids whole kinds of function.
    assert results[1].fell_back == (kind in GUARDED)
    assert kind in GUARDED or (results[0].served > 0 and not results[0].fell_back)


@pytest.mark.parametrize("kind", ["csmith", "exceptions"])
@pytest.mark.parametrize("target", TARGET_FLAGS)
def test_so_does_one_that_is_refined(llvm, target, kind):
    results = check_program(platform_for(llvm, target, kind), kind, 7, ["search", REFINING])
    assert [(result.verdict, result.served > 0) for result in results] == [(SAME, True)] * 2
    assert not results[1].fell_back


@pytest.mark.parametrize("kind", GENERATORS)
@pytest.mark.parametrize("target", ["x86-64", "aarch64"])
def test_so_does_one_under_a_model_of_all_decisions(llvm, target, kind):
    (result,) = check_program(platform_for(llvm, target, kind), kind, 5, [f"{target}-full"])
    assert (result.verdict, result.served > 0) == (SAME, True)


def test_a_long_run_takes_turns_among_the_targets_own_models():
    shipped = {policies_for("aarch64", seed, random_count=0)[0] for seed in range(8)}
    assert shipped == {"aarch64", "aarch64-full", "densest", "linear"}


@pytest.mark.needs("ld.lld-22")
@pytest.mark.parametrize(("kind", "lto"), [("exceptions", "thin"), ("asm-goto", "full")])
def test_so_does_one_that_the_linker_allocates(llvm, kind, lto):
    results = check_program(platform_for(llvm, "x86-64", kind), kind, 5, ["random:5", "linear"], lto=lto)
    assert [(result.verdict, result.served > 0) for result in results] == [(SAME, True)] * 2


@pytest.mark.parametrize(
    ("target", "kind", "seed", "policy"),
    [*((target, "asm-goto", 0, "random:0") for target in TARGET_FLAGS), ("x86-64", "setjmp", 39, "densest")],
)
def test_only_the_guard_keeps_a_policy_from_breaking_it(llvm, target, kind, seed, policy):
    where = platform_for(llvm, target, kind)
    routes = [UNGUARDED, "channel", "apply", *(["plugin"] if policy == "densest" else [])]
    verdicts = [check_program(where, kind, seed, [policy], route=route)[0].verdict for route in routes]
    assert verdicts == [BROKEN] + [SAME] * (len(routes) - 1)
