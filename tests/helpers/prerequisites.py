"""What a test may need of the machine, beyond Python. `pytest.mark.needs` takes these names."""

import functools
import importlib.util
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from regalloc_ml.llvm.toolchain import LLVM_MAJOR, TARGET_FLAGS, find_toolchain
from regalloc_ml.support.errors import RegallocError

LLVM = "llvm"


@functools.cache
def why_missing(name: str) -> str | None:
    """None if it is there.

    `name` is `llvm`, `libclang-rt`, `cargo with LLVM 22`, `TARGET headers`, `import MODULE`, or a program: LLVM's, or
    one on PATH.
    """
    if name == LLVM:
        return _why_no_llvm()
    if name == "cargo with LLVM 22":
        printed = (
            shutil.which("rustc") and subprocess.run(["rustc", "-vV"], capture_output=True, text=True).stdout
        )
        return (
            None
            if shutil.which("cargo") and f"LLVM version: {LLVM_MAJOR}." in (printed or "")
            else f"needs {name}"
        )
    if name.startswith("import "):
        return None if importlib.util.find_spec(name.removeprefix("import ")) else f"cannot {name}"
    if not re.fullmatch(r"libclang-rt|llvm-[a-z]+|.+ headers", name):
        return None if shutil.which(name) else f"{name} is not installed"
    if reason := why_missing(LLVM):
        return reason
    if name == "libclang-rt":
        found = _compiles("int main() {}", "-fprofile-generate")
        return None if found else f"needs clang's runtime (Debian: libclang-rt-{LLVM_MAJOR}-dev)"
    if name.endswith(" headers"):
        target = name.removesuffix(" headers")
        found = _compiles("#include <cstdio>", "-fsyntax-only", *TARGET_FLAGS[target])
        return None if found else f"needs the C and C++ headers for {target}, which docs/capture.md lists"
    return None if find_toolchain().llc.with_name(name).exists() else f"LLVM {LLVM_MAJOR} has no {name}"


def _why_no_llvm() -> str | None:
    try:
        headers = Path(find_toolchain().config("--includedir"), "llvm", "CodeGen")
    except RegallocError as error:
        return str(error)
    return None if headers.is_dir() else f"needs LLVM's headers (Debian: llvm-{LLVM_MAJOR}-dev)"


def _compiles(source: str, *flags: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        command = [str(find_toolchain().clang), *flags, "-x", "c++", "-"]
        return subprocess.run(command, input=source.encode(), cwd=folder, capture_output=True).returncode == 0
