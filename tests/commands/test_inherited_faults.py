"""What each command does with a function that LLVM's allocator breaks."""

from pathlib import Path

import pytest
from leaving_programs import leaving_program

import regalloc_ml as ra
from regalloc_ml.llvm.toolchain import TARGET_FLAGS

pytestmark = pytest.mark.llvm


@pytest.fixture(scope="module")
def trace(llvm, tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("faults")
    (folder / "jumps.c").write_text(leaving_program("asm goto", 1, 10)[1])
    (result,) = ra.capture([folder / "jumps.c"], folder, TARGET_FLAGS["x86-64"])
    return result.trace


def broken(trace, policy):
    results = [result for result in ra.allocate([trace], policy, workers=1) if not result.valid]
    assert all("The fault is LLVM's" in result.error for result in results)
    return {result.function for result in results}


def test_a_search_breaks_nothing_that_the_heuristic_gets_right(trace, tmp_path):
    assert broken(trace, "random") - broken(trace, "heuristic")
    ra.tune([trace], tmp_path / "plan", budget=24, workers=1)
    assert broken(trace, tmp_path / "plan") <= broken(trace, "heuristic")


@pytest.mark.parametrize("backend", ["twin", "llvm"])
def test_compare_gives_no_credit_for_broken_code(trace, backend):
    notes = []
    comparison = ra.compare([trace], ["random"], backend=backend, workers=1, on_note=notes.append)
    left_out = broken(trace, "random") | broken(trace, "heuristic")
    names = {function.name for function in ra.read_trace(trace)}
    assert set(comparison.dataframe()["function"]) == names - left_out
    assert len(notes) == len(left_out) > 0


def test_explain_says_that_the_code_is_broken(trace):
    name = min(broken(trace, "random"))
    assert "The fault is LLVM's" in " ".join(ra.explain([trace], name, "random", budget=0).notes)


def test_the_twin_agrees_with_llvm_where_both_go_wrong(trace):
    assert broken(trace, "random")
    assert [item for item in ra.fidelity([trace], ["random"], workers=1) if item.difference] == []
