"""Pickle a user's code, if the pickle holds all that its results depend on.

A pickle has the user's functions, with all that they call and the data that they have loaded. It has neither a file
that they read later, nor the environment, nor what a library keeps. So this goes by what the code can reach, and
takes only the libraries that are known to compute and do nothing else.
"""

import dis
import sys
import types
from typing import Final

from regalloc_ml.support.user_imports import is_users_module
from regalloc_ml.support.workers.shipping import pack_task

_PURE_LIBRARIES: Final = frozenset({
    "abc", "array", "bisect", "builtins", "cloudpickle", "cmath", "collections", "copy", "copyreg",
    "dataclasses", "enum", "fractions", "functools", "future__", "heapq", "itertools", "json", "math",
    "numbers", "numpy", "operator", "re", "statistics", "string", "struct", "types", "typing",
})  # fmt: skip
# Our own functions that load nothing. Of the others, only classes are taken.
_PURE_PACKAGES: Final = tuple(
    f"regalloc_ml.{name}."
    for name in (
        "checker", "decisions", "features", "greedy", "machine", "refine", "cost.estimate",
        "policy.network", "policy.binding", "support.workers.shipping",
    )
)  # fmt: skip
# What leads out of those libraries, or hides from this search.
_IMPURE_NAMES: Final = frozenset({
    "open", "input", "read_text", "read_bytes", "os", "sys", "random",
    "eval", "exec", "getattr", "globals", "vars", "__import__", "__builtins__", "__dict__",
    "__getstate__", "__reduce__", "__reduce_ex__",
    # NumPy's.
    "load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "lib", "ctypeslib", "DataSource",
})  # fmt: skip


class ImpureError(Exception):
    """Says what the code may depend on beside its pickle."""


def pickle_pure(task: object) -> bytes:
    """Raises ImpureError unless equal pickles are sure to give equal results."""
    parts: list[object] = []
    try:
        pickled = pack_task(task, with_modules=True, on_part=parts.append)
    except Exception as error:  # A user's object may raise anything when it is pickled.
        raise ImpureError("it cannot be pickled") from error
    for part in parts:
        if name := _impure_name(part):
            raise ImpureError(f"it uses `{name}`")
    return pickled


def _impure_name(part: object) -> str | None:
    if isinstance(part, types.CodeType):
        names = [*part.co_names, part.co_name]
        imports = [step.argval for step in dis.get_instructions(part) if step.opname == "IMPORT_NAME"]
        impure = [name for name in names if name in _IMPURE_NAMES]
        impure += [name or "." for name in imports if not (_is_pure(name) or _is_pickled(name))]
        return impure[0] if impure else None
    if isinstance(part, types.ModuleType):
        return None if _is_pure(part.__name__) else part.__name__
    # Any other object is pickled as its class and its state, which are parts of their own.
    if not callable(part) or not isinstance(name := getattr(part, "__name__", None), str):
        return None
    module = getattr(part, "__module__", None) or type(part).__module__
    if module.startswith("regalloc_ml."):
        is_pure = isinstance(part, type) or f"{module}.".startswith(_PURE_PACKAGES)
    else:
        # A bound method is pickled as its object and its name.
        is_pure = isinstance(part, types.MethodType) or _is_pure(module)
    return None if is_pure and name not in _IMPURE_NAMES else f"{module}.{name}"


def _is_pure(module: str) -> bool:
    # Many have their classes in a module such as `_functools`.
    top, *inner = module.lstrip("_").split(".")
    return top in _PURE_LIBRARIES and _IMPURE_NAMES.isdisjoint(inner)


def _is_pickled(module: str) -> bool:
    """Pickling a function takes along the user's own modules that it imports."""
    top = module.partition(".")[0]
    return is_users_module(getattr(sys.modules.get(top), "__spec__", None))
