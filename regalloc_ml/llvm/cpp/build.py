"""Build the plugin's C++ against the user's LLVM on first use, and keep it in the cache."""

import hashlib
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from regalloc_ml.llvm.toolchain import INSTALL_HINT, Toolchain
from regalloc_ml.support.cache import cached_library
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.process import run_supervised, supervise

PLUGIN_SOURCES: Final = Path(__file__).resolve().parent
PASSES_UNIT: Final = "Passes.cpp"

# The plugin appends its records to the file that the first of these environment variables names, or sends them
# to the socket in the second's folder. The third chooses its passes; see Passes.cpp.
CAPTURE_VARIABLE: Final = "REGALLOC_ML_CAPTURE"
HOST_VARIABLE: Final = "REGALLOC_ML_HOST"
PASSES_VARIABLE: Final = "REGALLOC_ML_PASSES"
# Names a file with the records of the functions that an earlier compile has lost; see Restart.h.
SPARED_VARIABLE: Final = "REGALLOC_ML_SPARED"

# Every library declares this option. Caches hash it, and so tell one policy from another.
IDENTITY_OPTION: Final = "-regalloc-ml-identity"

# Several of our libraries may be loaded at once, so they share no symbols.
COMPILE_FLAGS: Final = ("-fPIC", "-fvisibility=hidden", "-w")
# On macOS, LLVM's symbols come from the program that loads the plugin only if the linker is told so.
LINK_FLAGS: Final = ("-shared", *(("-undefined", "dynamic_lookup") if sys.platform == "darwin" else ()))

_OWN_INCLUDE: Final = re.compile(rb'^#include "(\w+\.h)"', re.MULTILINE)
_MESSAGE_LINES: Final = 20


def build_plugin(toolchain: Toolchain, sources: Path = PLUGIN_SOURCES) -> Path:
    """The library with the passes that capture, apply and price, built now unless the cache has it."""
    name = f"passes-{unit_key(toolchain, sources / PASSES_UNIT)}"
    return cached_library(
        "plugin",
        name,
        lambda: _output_of(toolchain, [*LINK_FLAGS, build_unit(toolchain, PASSES_UNIT, sources)]),
    )


def build_unit(toolchain: Toolchain, name: str, sources: Path = PLUGIN_SOURCES) -> Path:
    """The object file of one source, to be linked with a policy."""
    unit = sources / name

    def compile_unit() -> bytes:
        if not toolchain.has_headers:
            raise RegallocError(f"LLVM {toolchain.version} lacks the headers for the plugin; {INSTALL_HINT}")
        return _output_of(toolchain, ["-O2", "-c", *shlex.split(toolchain.config("--cxxflags")), unit])

    return cached_library(
        "plugin", f"{unit.stem.lower()}-unit-{unit_key(toolchain, unit)}", compile_unit, ".o"
    )


def unit_key(toolchain: Toolchain, unit: Path) -> str:
    """A hash of all that a source's compiled form depends on."""
    contents: dict[str, bytes] = {}
    waiting = [unit.name]
    while waiting:
        if (name := waiting.pop()) not in contents:
            try:
                contents[name] = (unit.parent / name).read_bytes()
            except FileNotFoundError:
                raise RegallocError(
                    f"the plugin's sources are missing from {unit.parent}; reinstall regalloc-ml"
                ) from None
            waiting += [found.decode() for found in _OWN_INCLUDE.findall(contents[name])]
    # A distribution may rebuild LLVM under the same version, so the time of llc stands in for the build.
    llvm = (toolchain.version, toolchain.llc, toolchain.llc.stat().st_mtime_ns, COMPILE_FLAGS)
    return hashlib.sha256(ascii(llvm).encode() + b"".join(contents.values())).hexdigest()[:24]


def linker_flags(library: Path, identity: str) -> list[str]:
    """The driver's flags that make lld load a library."""
    options = (f"-load={library}", f"{IDENTITY_OPTION}={identity}")
    return [word for option in options for word in ("-Xlinker", "-mllvm", "-Xlinker", option)]


def require_loadable(toolchain: Toolchain, library: Path) -> None:
    """A cache may be mounted noexec, and a static clang may export too little. One success is remembered."""

    def try_loading() -> bytes:
        result = run_supervised([str(toolchain.clang), f"-fplugin={library}", "-fsyntax-only", "-xc", "-"])
        if result.returncode != 0:
            raise RegallocError(result.stderr.decode(errors="replace").strip())
        return b"yes"

    cached_library("plugin", f"loads-{library.stem}", try_loading, ".txt")


def run_clang(toolchain: Toolchain, arguments: Sequence[str | Path]) -> None:
    result = run_supervised([str(toolchain.clangxx), *COMPILE_FLAGS, *map(str, arguments)])
    if result.returncode != 0:
        message = "\n".join(result.stderr.decode(errors="replace").splitlines()[:_MESSAGE_LINES])
        raise RegallocError(f"the plugin did not build against LLVM {toolchain.version}:\n{message}")


def _output_of(toolchain: Toolchain, arguments: Sequence[str | Path]) -> bytes:
    with supervise() as supervisor:
        run_clang(toolchain, [*arguments, "-o", supervisor.folder / "output"])
        return (supervisor.folder / "output").read_bytes()
