"""Compile an architecture's C once, keep it in the user's cache, and load it."""

import ctypes
import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
from pathlib import Path
from typing import Final

from regalloc_ml.policy.binding import Architecture
from regalloc_ml.policy.codegen import generate_c
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_path, cache_folder

RUNNER_VARIABLE: Final = "REGALLOC_ML_RUNNER"

# $CC is no candidate: under make it may be `regalloc-ml cc` itself.
_COMPILERS: Final = ("cc", "gcc", "clang", "clang-22", "clang-19")

# A fused multiply-add rounds once where NumPy rounds twice. The other flags only let square roots vectorize.
_FLAGS: Final = ("-O3", "-shared", "-fPIC", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math")


def load_library(architecture: Architecture) -> ctypes.PyDLL | None:
    """The compiled network, or None if it is not cached and no C compiler can build it."""
    return _load(architecture, cache_folder("policies"))


@functools.cache
def _load(architecture: Architecture, cache: Path) -> ctypes.PyDLL | None:
    source = generate_c(architecture)
    processor = _processor_features()
    flags = [*_FLAGS, "-march=native"] if processor else list(_FLAGS)
    # Machines of different kinds may share one home folder.
    key = "\n".join([source, *flags, os.uname().sysname, os.uname().machine, processor])
    path = cache / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.so"
    # A PyDLL keeps the interpreter's lock during a call, which is cheaper than releasing it.
    try:
        return ctypes.PyDLL(str(path))
    except OSError:
        pass
    try:
        with path.with_suffix(".lock").open("w") as lock:
            # Under `make -j`, one job builds and the others find its result.
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                return ctypes.PyDLL(str(path))
            except OSError:
                return ctypes.PyDLL(str(path)) if _build(source, flags, path) else None
    except OSError as error:
        raise RegallocError(
            f"cannot keep a compiled policy in {cache}: {error.strerror or error}; "
            f"set REGALLOC_ML_CACHE, or {RUNNER_VARIABLE}=numpy"
        ) from error


def _build(source: str, flags: list[str], path: Path) -> bool:
    # Should `cc` be a script that calls `regalloc-ml cc`, that call must not come back here.
    environment = {**os.environ, RUNNER_VARIABLE: "numpy"}
    for compiler in filter(None, map(shutil.which, _COMPILERS)):
        try:
            with atomic_path(path) as scratch:
                command = [compiler, *flags, "-x", "c", "-", "-o", str(scratch)]
                subprocess.run(
                    command, input=source.encode(), env=environment, capture_output=True, check=True
                )
                scratch.chmod(0o700)
        except subprocess.CalledProcessError:
            continue
        return True
    return False


@functools.cache
def _processor_features() -> str:
    """The instruction sets that `-march=native` would use, or nothing where they are unknown."""
    try:
        with open("/proc/cpuinfo") as lines:
            return next((line for line in lines if line.startswith(("flags", "Features"))), "")
    except OSError:
        return ""
