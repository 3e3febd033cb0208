"""Whatever the function and whatever the legal answers, allocation ends in code that the checker accepts."""

import pytest
from interpreter import runs_correctly
from random_functions import random_function

from regalloc_ml.checker import check
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.greedy.allocator import AllocationError, allocate
from regalloc_ml.machine.flags import COPY, RELOAD, SPILL
from regalloc_ml.machine.numbers import NONE
from regalloc_ml.machine.printer import format_function
from regalloc_ml.search.registry import resolve_policy
from regalloc_ml.trace.builder import FunctionBuilder


@pytest.mark.parametrize("seed", range(50))
def test_the_heuristic_is_correct(seed: int) -> None:
    function = random_function(seed)
    before = format_function(function)
    allocated = allocate(function)
    check(function, allocated)
    assert runs_correctly(function, allocated, seed)
    assert format_function(function) == before


@pytest.mark.parametrize("seed", range(100, 170))
def test_random_policies_are_correct(seed: int) -> None:
    function = random_function(seed)
    allocated = run_episode(function, resolve_policy(f"random:{seed}")).code
    check(function, allocated)
    assert runs_correctly(function, allocated, seed)


@pytest.mark.parametrize("policy", ["heuristic", "random:1"])
def test_a_function_of_many_blocks(policy: str) -> None:
    function = random_function(7, block_count=120)
    check(function, run_episode(function, resolve_policy(policy)).code)


def test_the_random_functions_exercise_the_allocator() -> None:
    seen = set()
    for seed in range(12):
        function = random_function(seed)
        code = allocate(function)
        for row in range(len(code.form)):
            if code.form[row] == NONE or code.block[row] == NONE:
                continue
            is_added = row >= function.row_count
            facts = {
                "split": is_added and code.flags[row] & COPY,
                "spill": code.flags[row] & SPILL,
                "reload": code.flags[row] & RELOAD,
                "rematerialization": is_added and code.origin[row] != NONE,
                "folded slot": code.slot[row] != NONE and not code.flags[row] & (SPILL | RELOAD),
                "folded load": code.folded_load[row] != NONE,
            }
            seen |= {fact for fact, holds in facts.items() if holds}
    assert seen == set(facts)


@pytest.mark.parametrize("policy", ["heuristic", "random:0", "random:1"])
@pytest.mark.parametrize(
    ("defs", "uses"),
    [("", "a, b, c, d, e"), ("", "a:low, b:low, c:low"), ("x", "a, b, c, d"), ("x:low", "a:low, b:low")],
)
def test_an_impossible_constraint_names_its_instruction(policy: str, defs: str, uses: str) -> None:
    builder = FunctionBuilder("crowded", registers=4)
    entry = builder.block("entry")
    for name in "abcde":
        entry.load(name)
    entry.op("IMPOSSIBLE", defs, uses, early_clobber=bool(defs), side_effects=True)
    with pytest.raises(AllocationError, match=r"crowded: .*IMPOSSIBLE"):
        run_episode(builder.build(), resolve_policy(policy))
