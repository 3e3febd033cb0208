"""scripts/build_corpus.py, on a small package of our own."""

import hashlib
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

CONFIG = """
[packages]
tiny = {{ version = "1.0", sha256 = "{sha256}" }}

[projects.tiny]
split = "train"
package = "tiny"
sources = ["src/**/*.c"]
exclude = ["*/all.c"]
generated = {{ "config.h" = "#define FACTOR 3" }}
"""


def make_package(folder: Path) -> str:
    """Write tiny-1.0.tar.gz, and return its SHA-256."""
    for name in ("util.c", "deep/util.c", "all.c"):
        path = folder / "tiny-1.0/src" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text('#include "config.h"\nint scale(int x) { return FACTOR * x; }\n')
    with tarfile.open(folder / "tiny-1.0.tar.gz", "w:gz") as archive:
        archive.add(folder / "tiny-1.0", "tiny-1.0")
    return hashlib.sha256((folder / "tiny-1.0.tar.gz").read_bytes()).hexdigest()


def build(folder: Path, sha256: str, *flags: str) -> subprocess.CompletedProcess[str]:
    (folder / "tiny.toml").write_text(CONFIG.format(sha256=sha256))
    command = [sys.executable, str(ROOT / "scripts/build_corpus.py"), "--config=tiny.toml", "--downloads=."]
    return subprocess.run([*command, *flags], cwd=folder, capture_output=True, text=True)


@pytest.mark.llvm
def test_a_second_run_keeps_the_bitcode_and_captures_it(tmp_path: Path) -> None:
    sha256 = make_package(tmp_path)
    flags = ("--target=riscv64", "--level=Os")
    assert build(tmp_path, sha256, *flags, "--nocapture").returncode == 0
    bitcode = {path: path.stat().st_mtime_ns for path in tmp_path.glob("corpus/bitcode/*/*/*/*")}
    assert len(bitcode) == 2 and not (tmp_path / "corpus/traces").exists()

    assert build(tmp_path, sha256, *flags).returncode == 0
    assert {path: path.stat().st_mtime_ns for path in bitcode} == bitcode
    traces = (tmp_path / "corpus/traces/riscv64-Os/train/tiny").iterdir()
    assert sorted(path.name for path in traces) == ["deep-util.trace", "util.trace"]


@pytest.mark.llvm
def test_an_archive_that_is_not_the_pinned_one_is_refused(tmp_path: Path) -> None:
    make_package(tmp_path)
    result = build(tmp_path, "0" * 64)
    assert result.returncode == 1 and "does not have the pinned SHA-256" in result.stderr


def test_the_test_split_shares_no_package_with_the_others() -> None:
    projects = tomllib.loads((ROOT / "configs/corpus.toml").read_text())["projects"].values()
    held_out = {project["package"] for project in projects if project["split"] == "test"}
    assert held_out == {"brotli", "lupa"}
    assert not held_out & {project["package"] for project in projects if project["split"] != "test"}
