"""The checker fails on damaged allocations of real code, and what it accepts is harmless."""

import random

import pytest
from interpreter import runs_correctly
from mutations import MUTATIONS, is_accepted
from random_functions import random_function

from regalloc_ml.greedy.allocator import allocate
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.printer import format_function
from regalloc_ml.trace.files import find_traces, read_trace

# Some damage is harmless: a dead result in another free register, a reload of what the register still holds.
LEAST_SHARE_CAUGHT = {
    "dropped reload": 0.9,
    "dropped spill": 0.9,
    "dropped copy": 0.8,
    "swapped register": 0.9,
    "swapped slot": 0.9,
    "narrowed spill": 0.9,
    "reassigned range": 0.4,
    "moved instruction": 0.2,
}


@pytest.fixture(scope="module")
def spilling_allocations() -> list[tuple[Function, Code]]:
    """For each target, the smallest bundled functions that use two spill slots."""
    stored = [function for path in find_traces() for function in read_trace(path).stored]
    found: dict[str, list[tuple[Function, Code]]] = {}
    for function in sorted(stored, key=lambda function: (function.rows, function.name)):
        chosen = found.setdefault(function.target, [])
        if len(chosen) < 4 and function.rows > 200:
            decoded = function.decode()
            code = allocate(decoded)
            if len(code.slot_size) >= 2:
                assert is_accepted(decoded, code)
                chosen.append((decoded, code))
    assert len(found) == 3 and all(found.values())
    return [pair for chosen in found.values() for pair in chosen]


@pytest.mark.parametrize("name", MUTATIONS)
def test_damage_to_real_code_is_caught(name: str, spilling_allocations: list[tuple[Function, Code]]) -> None:
    rng = random.Random(name)
    caught = []
    for function, code in spilling_allocations * 4:
        mutant = code.copy()
        if MUTATIONS[name](function, mutant, rng):
            caught.append(not is_accepted(function, mutant))
    assert len(caught) >= 8
    assert sum(caught) >= LEAST_SHARE_CAUGHT[name] * len(caught)


def test_accepted_mutants_run_correctly() -> None:
    accepted = wrong = 0
    for seed in range(30):
        function, rng = random_function(seed), random.Random(seed)
        code = allocate(function)
        for name, mutate in list(MUTATIONS.items()) * 2:
            mutant = code.copy()
            if not mutate(function, mutant, rng):
                continue
            if is_accepted(function, mutant):
                accepted += 1
                is_correct = all(runs_correctly(function, mutant, path) for path in range(3))
                assert is_correct, f"{name}:\n{format_function(function, mutant)}"
            elif name == "dropped spill":
                wrong += not runs_correctly(function, mutant, 0)
    # Neither side of the comparison is idle.
    assert accepted >= 20
    assert wrong >= 10
