"""Refined allocations pass LLVM's own verifier, lower its final work, and run right."""

import math

import pytest
from benchmark_refine import measure
from check_execution import SAME, Platform, check_program, missing_part
from episode_samples import ROOT

from regalloc_ml.llvm.toolchain import TARGET_FLAGS
from regalloc_ml.scoring.work import WorkWeights
from regalloc_ml.trace.files import find_traces
from regalloc_ml.workflows.capture import capture

POLICY = f"{ROOT / 'tests/helpers/refining.py'}:POLICY"


@pytest.mark.llvm
@pytest.mark.parametrize("target", TARGET_FLAGS)
def test_final_work_falls(target, tmp_path, capsys):
    folder = ROOT / "tests/programs"
    capture(
        [*sorted(folder.glob("*.c")), folder / "exceptions.cpp"],
        tmp_path,
        [*TARGET_FLAGS[target], "-O2", "-g"],
    )
    capsys.readouterr()
    results = [
        result for path in find_traces([tmp_path]) for result in measure(path, [2], WorkWeights(), True)[0]
    ]
    assert capsys.readouterr().out == ""
    assert not [result.note for result in results if "rejected" in result.note]
    assert math.prod(result.ratio for result in results) < 0.9


@pytest.mark.parametrize("kind", ["csmith", "exceptions"])
@pytest.mark.parametrize("target", TARGET_FLAGS)
def test_a_program_computes_the_same(llvm, target, kind):
    where = Platform(str(llvm.clang), target)
    if missing := missing_part(where, kind):
        pytest.skip(missing)
    (result,) = check_program(where, kind, 5, [POLICY])
    assert result.verdict == SAME and result.served > 0 and not result.fell_back
