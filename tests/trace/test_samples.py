"""The programs behind the bundled traces are real ones: they build, check their own results and agree."""

import subprocess
from pathlib import Path

import pytest

from regalloc_ml.llvm.toolchain import Toolchain

SOURCES = Path(__file__).resolve().parents[2] / "traces" / "src"

CHECKSUMS = {
    "compressor.c": "d4a6e9432a9af77f",
    "dense.c": "e4592d91a6198c08",
    "graph.cpp": "68d53456cd223fb6",
    "hash.c": "26f3ed4abdb15dab",
    "image.cpp": "77b643cd77e7770a",
    "interpreter.c": "3d911ab595d213b5",
    "parser.c": "6f5fa23bd66d66ee",
    "sparse.c": "ca47191e671f7e3b",
}


def test_every_sample_has_a_checksum() -> None:
    assert {path.name for path in SOURCES.glob("*.c*")} == set(CHECKSUMS)


@pytest.mark.parametrize("name", CHECKSUMS)
def test_a_sample_prints_its_checksum(llvm: Toolchain, tmp_path: Path, name: str) -> None:
    compiler = llvm.clangxx if name.endswith(".cpp") else llvm.clang
    program = tmp_path / "sample"
    subprocess.run([compiler, "-O2", "-Wall", "-Werror", SOURCES / name, "-o", program, "-lm"], check=True)
    assert subprocess.run([program], capture_output=True, text=True).stdout == f"{CHECKSUMS[name]}\n"
