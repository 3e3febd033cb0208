"""Generated programs compute the same under a policy. `scripts/check_execution.py` makes longer runs."""

import pytest
from check_execution import BROKEN, SAME, Platform, check_program, missing_part, policies_for
from generated_programs import GENERATORS

from regalloc_ml.llvm.toolchain import TARGET_FLAGS

GUARDED = ("asm-goto", "setjmp")


def platform_for(llvm, target, kind):
    where = Platform(str(llvm.clang), target)
    if missing := missing_part(where, kind):
        pytest.skip(missing)
    return where


@pytest.mark.parametrize("kind", GENERATORS)
@pytest.mark.parametrize("target", TARGET_FLAGS)
def test_a_program_computes_the_same(llvm, target, kind):
    where, seed = platform_for(llvm, target, kind), 5
    results = check_program(where, kind, seed, policies_for(target, seed, random_count=1))
    assert [result.verdict for result in results] == [SAME, SAME]
    assert [result.fell_back for result in results] == [kind in GUARDED] * 2
    assert kind in GUARDED or results[0].decisions > 50


@pytest.mark.parametrize(
    ("target", "kind", "seed", "policy"),
    [*((target, "asm-goto", 0, "random:0") for target in TARGET_FLAGS), ("x86-64", "setjmp", 23, "x86-64")],
)
def test_only_the_guard_keeps_a_policy_from_breaking_it(llvm, target, kind, seed, policy):
    where = platform_for(llvm, target, kind)
    (unguarded,), (guarded,) = (
        check_program(where, kind, seed, [policy], is_guarded=on) for on in (False, True)
    )
    assert (unguarded.verdict, guarded.verdict) == (BROKEN, SAME)
