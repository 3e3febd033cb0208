"""Whatever the function and its allocation, the refined one is right, costs no more, and is the same every time."""

import math

import pytest
from episode_samples import ROOT
from interpreter import runs_correctly
from random_functions import random_function
from virtual_code import require_sound_virtual_code

from regalloc_ml.cost.score import ScoreWeights
from regalloc_ml.cost.work import WorkWeights
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.greedy.allocator import allocate
from regalloc_ml.machine.printer import format_function
from regalloc_ml.plan.edits import write_edits
from regalloc_ml.refine import refine
from regalloc_ml.search.registry import resolve_policy
from regalloc_ml.trace.files import read_trace


def kept_promises(function, code, weights, effort):
    before = format_function(function, code)
    refinement = refine(function, code, weights, effort)
    assert refinement.note == ""
    assert format_function(function, code) == before
    assert weights.price(function, refinement.code).score == refinement.after <= refinement.before
    write_edits(function, refinement.code)
    require_sound_virtual_code(function, refinement.code)
    return refinement


@pytest.mark.parametrize("seed", range(60))
def test_random_functions(seed):
    function, weights = random_function(seed), (ScoreWeights(), WorkWeights())[seed % 2]
    code = run_episode(function, resolve_policy(f"random:{seed}" if seed % 3 else "heuristic")).code
    refinement = kept_promises(function, code, weights, 1 + seed % 4)
    assert runs_correctly(function, refinement.code, seed)
    assert runs_correctly(function, kept_promises(function, refinement.code, weights, 2).code, seed)


@pytest.mark.parametrize("weights", [ScoreWeights(), WorkWeights()], ids=["score", "work"])
@pytest.mark.parametrize("target", ["x86-64", "aarch64", "riscv64"])
def test_real_functions_gain(target, weights):
    functions = [
        function
        for name in ("graph", "parser")
        for function in read_trace(ROOT / f"traces/{target}/{name}.trace")
    ]
    refinements = [kept_promises(function, allocate(function), weights, 2) for function in functions]
    assert math.prod(each.after / each.before for each in refinements if each.before) < 0.98


@pytest.mark.parametrize("seed", range(10))
def test_the_moves_account_for_the_score(seed):
    function = random_function(seed)
    refinement = refine(function, allocate(function), ScoreWeights(), 4)
    saved = sum(move.saved for move in refinement.moves)
    assert saved == pytest.approx(refinement.before - refinement.after, rel=1e-3)


def test_the_same_arguments_give_the_same_bytes():
    function = random_function(7, block_count=30)
    code = allocate(function)
    first, second = (refine(function, code, WorkWeights(), 4) for _ in range(2))
    assert first.moves and first.moves == second.moves
    assert write_edits(function, first.code) == write_edits(function, second.code)


def test_the_work_grows_with_the_effort_and_no_faster_than_the_function():
    def steps_per_row(block_count, effort):
        function = random_function(7, block_count=block_count)
        return refine(function, allocate(function), WorkWeights(), effort).steps / function.row_count

    assert steps_per_row(30, 1) < steps_per_row(30, 4) < steps_per_row(30, 16)
    assert steps_per_row(240, 4) < 1.5 * steps_per_row(30, 4)
