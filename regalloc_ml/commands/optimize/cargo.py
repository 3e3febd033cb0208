"""A cargo project. rustc loads no plugin, so it is told to leave code generation to lld, which does."""

import itertools
import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from regalloc_ml.commands.optimize.compilers import CLANG, CLANGXX, LINKER_PLUGIN, RUSTC, Compilers
from regalloc_ml.llvm.toolchain import LLVM_MAJOR, Toolchain
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.process import run_supervised

# What `-fprofile-continuous` and `-fprofile-update=atomic` are to clang.
_INSTRUMENTING: Final = ("-runtime-counter-relocation", "-instrprof-atomic-counter-update-all")


def is_cargo_build(command: str, root: Path) -> bool:
    return bool(re.search(r"(?<![\w.-])cargo\s", command)) or (root / "Cargo.toml").is_file()


def host_triple(root: Path) -> str:
    """Of the rustc that the project would use, whose bitcode our lld must be able to read."""
    if not shutil.which("rustc"):
        raise RegallocError("this is a cargo project, and rustc is not on PATH")
    printed = run_supervised(["rustc", "-vV"], cwd=root).stdout.decode(errors="replace")
    facts = dict(re.findall(r"^([\w ]+): (.*)", printed, re.MULTILINE))
    if not facts.get("LLVM version", "").startswith(f"{LLVM_MAJOR}."):
        raise RegallocError(
            f"rustc {facts.get('release', '')} has LLVM {facts.get('LLVM version', 'of no known version')}; "
            f"optimize needs one with LLVM {LLVM_MAJOR}, such as rustc 1.95"
        )
    return str(facts["host"])


def cargo_variables(compilers: Compilers, triple: str) -> dict[str, str]:
    """Cargo does not notice a wrapper, but it makes everything again for another linker."""
    linker = f"CARGO_TARGET_{triple.upper().replace('-', '_')}_LINKER"
    return {"RUSTC_WRAPPER": str(compilers.folder / RUSTC), linker: str(compilers.folder / CLANG)}


def cargo_config(compilers: Compilers, triple: str) -> bytes:
    """The same as `cargo_variables`, for `cargo --config`."""
    rustc, clang, clangxx = (
        json.dumps(str(compilers.folder / name), ensure_ascii=False) for name in (RUSTC, CLANG, CLANGXX)
    )
    lines = (
        f"build.rustc-wrapper = {rustc}",
        f'target."{triple}".linker = {clang}',
        f"env.CC = {{ value = {clang}, force = true }}",
        f"env.CXX = {{ value = {clangxx}, force = true }}",
    )
    return "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")


def instrumenting_flags(raw: Path) -> list[str]:
    return [f"-Cprofile-generate={raw}", *(f"-Cllvm-args={option}" for option in _INSTRUMENTING)]


def profiled_flags(profile: Path, toolchain: Toolchain) -> list[str]:
    linking = ("-flto=thin", "-fuse-ld=lld", f"--ld-path={toolchain.lld}")
    return [f"-Cprofile-use={profile}", LINKER_PLUGIN, *(f"-Clink-arg={flag}" for flag in linking)]


def rustc_outputs(compilers: Compilers) -> Iterator[Path]:
    """Of the crates that are optimized, and of the build scripts, which may compile C."""
    for cwd, words in compilers.rustc_calls():
        values = {word: following for word, following in itertools.pairwise(words)}
        options = dict(word.partition("=")[::2] for word in words)
        crate = values.get("--crate-name", "")
        if "opt-level" in options or crate.startswith("build_script_"):
            stem = crate + options.get("extra-filename", "")
            names = (stem, f"lib{stem}.rlib", f"lib{stem}.so", f"lib{stem}.a")
            paths = ((cwd / values["--out-dir"] / name).resolve() for name in names)
            yield from filter(Path.is_file, paths)
