"""Refined allocations pass LLVM's own verifier, and lower its final work."""

import math
import re

import pytest
from episode_samples import ROOT
from refining_gain import measure

from regalloc_ml.commands.capture import capture
from regalloc_ml.cost.work import WorkWeights
from regalloc_ml.llvm.toolchain import TARGET_FLAGS
from regalloc_ml.trace.files import find_traces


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
    # These keep values across a `preserve_most` or `preserve_all` call in registers that the dynamic linker takes.
    refusal = "LLVM refused (most|all): after an instruction that overwrites more than LLVM says, .*\n"
    assert re.sub(refusal, "", capsys.readouterr().out) == ""
    assert not [result.note for result in results if "rejected" in result.note]
    assert math.prod(result.ratio for result in results) < 0.9
