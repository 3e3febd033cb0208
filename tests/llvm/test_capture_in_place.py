"""Probing in the compiler's own process gives the records that probing in a forked child does."""

import os
import subprocess

import pytest
from episode_samples import ROOT

from regalloc_ml.llvm.cpp.build import CAPTURE_VARIABLE, PASSES_VARIABLE, build_plugin
from regalloc_ml.llvm.toolchain import TARGET_FLAGS

WIDE = {"x86-64": "-march=x86-64-v4", "aarch64": "-march=armv9-a", "riscv64": "-march=rv64gcv"}


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize(
    "target", [pytest.param(target, marks=pytest.mark.needs(f"{target} headers")) for target in TARGET_FLAGS]
)
def test_the_functions_and_llvms_scores_are_the_same(llvm, tmp_path, target, is_wide):
    sources = [ROOT / "tests/programs" / name for name in ("vectors.c", "floats.c", "stack.c")]
    flags = [*TARGET_FLAGS[target], *[WIDE[target]] * is_wide, "-O2", f"-fplugin={build_plugin(llvm)}"]
    for passes in ("capture,score", "capture,score,fork"):
        environment = os.environ | {CAPTURE_VARIABLE: passes, PASSES_VARIABLE: passes}
        subprocess.run([llvm.clang, *flags, "-c", *sources], env=environment, cwd=tmp_path, check=True)
    assert (tmp_path / "capture,score").read_bytes() == (tmp_path / "capture,score,fork").read_bytes() != b""
