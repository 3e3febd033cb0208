"""Compile a model's C once, keep it in the user's cache, and load it."""

import contextlib
import ctypes
import functools
import hashlib
import os
import shutil
from collections.abc import Callable, Hashable
from typing import Final

from regalloc_ml.policy.network.codegen import EXACT_FLAGS
from regalloc_ml.support.cache import CACHE_VARIABLE, NoCacheError, cached_library
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.process import run_supervised, supervise

RUNNER_VARIABLE: Final = "REGALLOC_ML_RUNNER"

# $CC is no candidate: under make it may be `regalloc-ml cc` itself.
_COMPILERS: Final = ("cc", "gcc", "clang", "clang-22", "clang-19")

_FLAGS: Final = ("-shared", "-fPIC", *EXACT_FLAGS)


class _NoCompilerError(Exception):
    """None of them builds the model."""


def load_library(generate: Callable[..., str], *arguments: Hashable) -> ctypes.PyDLL | None:
    """The compiled `generate(*arguments)`; or None if it is not wanted, or cannot be built, kept or loaded here."""
    wanted = os.environ.get(RUNNER_VARIABLE, "")
    if wanted not in ("", "native", "numpy"):
        raise RegallocError(f"{RUNNER_VARIABLE} must be `native` or `numpy`, not {wanted!r}")
    library = None if wanted == "numpy" else _load(generate, arguments, os.environ.get(CACHE_VARIABLE))
    if library is None and wanted == "native":
        raise RegallocError(f"{RUNNER_VARIABLE} is `native`, but no C compiler could build the policy")
    return library


@functools.cache
def _load(
    generate: Callable[..., str], arguments: tuple[Hashable, ...], cache: str | None
) -> ctypes.PyDLL | None:
    source = generate(*arguments)
    processor = _processor_features()
    flags = [*_FLAGS, "-march=native"] if processor else list(_FLAGS)
    # Machines of different kinds may share one home folder.
    key = "\n".join([source, *flags, os.uname().sysname, os.uname().machine, processor])
    name = hashlib.sha256(key.encode()).hexdigest()[:32]
    try:
        # A PyDLL keeps the interpreter's lock during a call, which is cheaper than releasing it.
        return ctypes.PyDLL(str(cached_library("policies", name, lambda: _build(source, flags))))
    except (_NoCompilerError, NoCacheError, OSError):  # The last where the disk is mounted noexec.
        return None


def _build(source: str, flags: list[str]) -> bytes:
    for compiler in filter(None, map(shutil.which, _COMPILERS)):
        with contextlib.suppress(RegallocError, OSError), supervise() as supervisor:
            library = supervisor.folder / "policy.so"
            command = [compiler, *flags, "-x", "c", "-", "-o", str(library), "-lm"]
            # Should `cc` be a script that calls `regalloc-ml cc`, that call must not come back here.
            if run_supervised(command, source.encode(), None, **{RUNNER_VARIABLE: "numpy"}).returncode == 0:
                return library.read_bytes()
    raise _NoCompilerError


@functools.cache
def _processor_features() -> str:
    """The instruction sets that `-march=native` would use, or nothing where they are unknown."""
    try:
        with open("/proc/cpuinfo") as lines:
            return next((line for line in lines if line.startswith(("flags", "Features"))), "")
    except OSError:
        return ""
