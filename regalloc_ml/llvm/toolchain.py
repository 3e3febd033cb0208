"""Find the user's LLVM 22: clang, clang++, llc and llvm-config."""

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from regalloc_ml.support.errors import RegallocError

LLVM_MAJOR: Final = 22

# Names an LLVM installation: its prefix, its bin folder or one of its programs.
OVERRIDE: Final = "REGALLOC_ML_LLVM"

# The clang flags that select each supported target.
TARGET_FLAGS: Final = {
    "x86-64": ("--target=x86_64-linux-gnu",),
    "aarch64": ("--target=aarch64-linux-gnu",),
    "riscv64": ("--target=riscv64-linux-gnu", "-march=rv64gc"),
}

INSTALL_HINT: Final = (
    f"install it (Debian, Ubuntu: apt install clang-{LLVM_MAJOR} llvm-{LLVM_MAJOR}-dev) "
    f"or set {OVERRIDE} to its folder"
)


@dataclass(frozen=True)
class Toolchain:
    """The programs of one LLVM installation. The plugin loads only into the LLVM it was built against."""

    version: str
    llvm_config: Path
    clang: Path
    clangxx: Path
    llc: Path

    @property
    def lld(self) -> Path:
        """It may not be installed."""
        return self.llc.with_name("ld.lld")

    @property
    def has_headers(self) -> bool:
        return Path(self.config("--includedir"), "llvm", "CodeGen").is_dir()

    def config(self, option: str) -> str:
        """What llvm-config prints for `option`."""
        return _ask(self.llvm_config, option)


def find_toolchain() -> Toolchain:
    """The LLVM that REGALLOC_ML_LLVM names, else the first LLVM 22 on PATH."""
    return _find(os.environ.get(OVERRIDE, ""), os.environ.get("PATH", os.defpath))


def toolchain_in(folder: Path) -> Toolchain | None:
    """The LLVM 22 whose programs are in this folder, if there is one."""
    try:
        return _find(str(folder), "")
    except RegallocError:
        return None


@functools.cache
def _find(override: str, search_path: str) -> Toolchain:
    other_version = ""
    for llvm_config in _candidates(override, search_path):
        version = _ask(llvm_config, "--version")
        if re.match(rf"{LLVM_MAJOR}\.", version):
            folder = Path(_ask(llvm_config, "--bindir"))
            clang, clangxx, llc = (_program(folder, name) for name in ("clang", "clang++", "llc"))
            return Toolchain(version, llvm_config, clang, clangxx, llc)
        other_version = other_version or f"{llvm_config} is LLVM {version}"
    if other_version:
        raise RegallocError(f"{other_version}, but LLVM {LLVM_MAJOR} is needed; {INSTALL_HINT}")
    if override:
        raise RegallocError(f"{OVERRIDE} is {override}, where there is no llvm-config")
    raise RegallocError(f"LLVM {LLVM_MAJOR} was not found; {INSTALL_HINT}")


def _candidates(override: str, search_path: str) -> Iterator[Path]:
    if override:
        place = Path(override).absolute()
        if place.is_file() and "llvm-config" in place.name:
            yield place
            return
        # Any other of its programs, such as /usr/bin/clang-22, leads to the folder.
        place = place.resolve().parent if place.is_file() else place
        search_path = os.pathsep.join([str(place), str(place / "bin")])
    for name in (f"llvm-config-{LLVM_MAJOR}", "llvm-config"):
        if found := shutil.which(name, path=search_path):
            yield Path(found).absolute()


def _program(folder: Path, name: str) -> Path:
    for candidate in (folder / name, folder / f"{name}-{LLVM_MAJOR}"):
        if os.access(candidate, os.X_OK):
            return candidate
    raise RegallocError(f"the LLVM {LLVM_MAJOR} in {folder} has no {name}; {INSTALL_HINT}")


def _ask(llvm_config: Path, option: str) -> str:
    try:
        result = subprocess.run([llvm_config, option], capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise RegallocError(f"cannot run {llvm_config}: {error.strerror}") from error
    if result.returncode != 0:
        raise RegallocError(f"{llvm_config} {option} failed: {result.stderr.strip()}")
    return result.stdout.strip()
