"""Build the capture plugin against the user's LLVM on first use, and keep it in the cache."""

import hashlib
import shlex
import sys
from pathlib import Path
from typing import Final

from regalloc_ml.llvm.toolchain import INSTALL_HINT, Toolchain
from regalloc_ml.support.cache import cached_library
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.process import run_supervised, supervise

PLUGIN_SOURCES: Final = Path(__file__).resolve().parent / "plugin"

# The plugin appends what it captures to the file that this environment variable names.
CAPTURE_VARIABLE: Final = "REGALLOC_ML_CAPTURE"

_MESSAGE_LINES: Final = 20


def build_plugin(toolchain: Toolchain, sources: Path = PLUGIN_SOURCES) -> Path:
    """The plugin's shared library, built now unless the cache has it."""
    files = sorted(path for path in sources.glob("*") if path.suffix in (".cpp", ".h"))
    if not files:
        raise RegallocError(f"the plugin's sources are missing from {sources}; reinstall regalloc-ml")
    flags = ["-O1", "-shared", "-fPIC", *shlex.split(toolchain.config("--cxxflags"))]
    if sys.platform == "darwin":
        # LLVM's symbols come from the program that loads the plugin.
        flags += ["-undefined", "dynamic_lookup"]
    name = f"capture-{_cache_key(toolchain, flags, files)}"
    return cached_library("plugin", name, lambda: _compile(toolchain, flags, files))


def _cache_key(toolchain: Toolchain, flags: list[str], files: list[Path]) -> str:
    # A distribution may rebuild LLVM under the same version, so the time of llc stands in for the build.
    llvm = (toolchain.version, toolchain.llc, toolchain.llc.stat().st_mtime_ns)
    contents = [(path.name, path.read_bytes()) for path in files]
    return hashlib.sha256(ascii((llvm, flags, contents)).encode()).hexdigest()[:24]


def _compile(toolchain: Toolchain, flags: list[str], files: list[Path]) -> bytes:
    if not Path(toolchain.config("--includedir"), "llvm", "CodeGen").is_dir():
        raise RegallocError(f"LLVM {toolchain.version} lacks the headers for the plugin; {INSTALL_HINT}")
    with supervise() as supervisor:
        # One translation unit, because parsing LLVM's headers is most of the time.
        unit, library = supervisor.folder / "plugin.cpp", supervisor.folder / "plugin.so"
        unit.write_text("".join(f"#include <{path.name}>\n" for path in files if path.suffix == ".cpp"))
        command = [str(toolchain.clangxx), *flags, f"-I{files[0].parent}", str(unit), "-o", str(library)]
        result = run_supervised(command)
        if result.returncode != 0:
            message = "\n".join(result.stderr.decode(errors="replace").splitlines()[:_MESSAGE_LINES])
            raise RegallocError(f"the plugin did not build against LLVM {toolchain.version}:\n{message}")
        return library.read_bytes()
