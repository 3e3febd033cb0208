"""Finding LLVM, and building the plugin against it."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from regalloc_ml.llvm.cpp.build import build_plugin
from regalloc_ml.llvm.toolchain import OVERRIDE, Toolchain, find_toolchain
from regalloc_ml.support.errors import RegallocError

# Stands in for clang++: notes the call, is slow enough for callers to overlap, and writes its last argument.
FAKE_COMPILER = 'echo call >> "$0.calls"; sleep 0.2; for last; do :; done; echo library > "$last"'


def fake_llvm(prefix: Path, version: str, programs: tuple[str, ...] = ("clang", "clang++", "llc")) -> Path:
    folder = prefix / "bin"
    folder.mkdir(parents=True)
    (prefix / "include/llvm/CodeGen").mkdir(parents=True)
    answers = (
        f'--version) echo {version};; --bindir) echo "{folder}";; --includedir) echo "{prefix}/include";;'
    )
    scripts = {"llvm-config": f"case $1 in {answers} esac", **dict.fromkeys(programs, FAKE_COMPILER)}
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    return folder


@pytest.fixture
def sources(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.setenv("REGALLOC_ML_CACHE", str(tmp_path / "cache"))
    folder = tmp_path / "plugin sources"
    folder.mkdir()
    (folder / "Answer.h").write_text("#define ANSWER 42\n")
    (folder / "Passes.cpp").write_text('#include "Answer.h"\nint answer() { return ANSWER; }\n')
    return folder


def test_without_llvm_the_message_says_what_to_install(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.delenv(OVERRIDE, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RegallocError, match="apt install clang-22 llvm-22-dev"):
        find_toolchain()


@pytest.mark.parametrize("place", ["", "bin", "bin/llvm-config", "bin/clang"])
def test_the_override_names_an_llvm(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, place: str) -> None:
    folder = fake_llvm(tmp_path, "22.9.0")
    monkeypatch.setenv(OVERRIDE, str(tmp_path / place))
    assert (find_toolchain().version, find_toolchain().llc) == ("22.9.0", folder / "llc")


@pytest.mark.parametrize(
    ("version", "programs", "message"),
    [("19.1.7", (), r"is LLVM 19\.1\.7, but LLVM 22 is needed"), ("22.1.0", ("llc",), "has no clang")],
)
def test_an_unfit_llvm_is_refused(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, version: str, programs: tuple[str, ...], message: str
) -> None:
    monkeypatch.setenv(OVERRIDE, str(fake_llvm(tmp_path, version, programs)))
    with pytest.raises(RegallocError, match=message):
        find_toolchain()


def test_concurrent_first_uses_build_once_and_an_edit_builds_again(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, sources: Path
) -> None:
    folder = fake_llvm(tmp_path / "llvm", "22.1.0")
    monkeypatch.setenv(OVERRIDE, str(folder))
    toolchain = find_toolchain()
    with ThreadPoolExecutor(4) as pool:
        (library,) = set(pool.map(lambda _: build_plugin(toolchain, sources), range(4)))
    # One compile and one link.
    assert (folder / "clang++.calls").read_text() == "call\n" * 2
    assert library.stat().st_mode & 0o077 == 0

    (sources / "Answer.h").write_text("#define ANSWER 43\n")
    assert build_plugin(toolchain, sources) != library


def test_a_failed_build_quotes_the_compiler_and_caches_nothing(
    llvm: Toolchain, tmp_path: Path, sources: Path
) -> None:
    (sources / "Answer.h").write_text("#error no answer\n")
    with pytest.raises(RegallocError, match="no answer"):
        build_plugin(llvm, sources)
    assert list(tmp_path.glob("cache/plugin/*.so")) == []
