"""Probing in the compiler's own process gives the records that a forked child does, and changes no object."""

import os
import subprocess

import pytest
from cc_runs import cc, run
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
    objects = []
    for passes in ("capture,score", "capture,score,fork", "score"):
        environment = os.environ | {CAPTURE_VARIABLE: passes, PASSES_VARIABLE: passes}
        subprocess.run([llvm.clang, *flags, "-c", *sources], env=environment, cwd=tmp_path, check=True)
        objects.append([path.read_bytes() for path in sorted(tmp_path.glob("*.o"))])
    assert objects[0] == objects[1] == objects[2] != []
    assert (tmp_path / "capture,score").read_bytes() == (tmp_path / "capture,score,fork").read_bytes() != b""


def test_a_function_that_would_crash_its_probes_is_left_to_llvm(llvm, tmp_path):
    source = tmp_path / "fixed.c"
    source.write_text('register long g asm("x9"); void h(long); long f(long a) { h(g += a); return g * a; }')
    command = [llvm.clang, *TARGET_FLAGS["riscv64"], "-O2", "-ffixed-x9", "-S", source, "-o", "-"]
    result = cc("search", *command, check=True)
    assert "f: it cannot be captured" in result.stderr and result.stdout == run(*command).stdout
