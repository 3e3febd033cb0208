"""What a pickled policy depends on beside its pickle, so that a host can refuse or restore it."""

import dis
import hashlib
import importlib
import importlib.machinery
import importlib.util
import sys
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Final, NamedTuple

from regalloc_ml.commands.cc.identity import hash_files, install_digest
from regalloc_ml.support.errors import RegallocError

# The modules with a global random generator, and the names of the functions that get and set its state.
_GENERATORS: Final = {"random": ("getstate", "setstate"), "numpy.random": ("get_state", "set_state")}


class Surroundings(NamedTuple):
    """The digests of this install and of each library, and the states of the random generators that may be used."""

    install: str
    libraries: dict[str, str]
    generators: dict[str, Any]

    @classmethod
    def of(cls, parts: Iterable[object]) -> "Surroundings":
        """`parts` are those that `pack_task` has told of."""
        from regalloc_ml.support.user_imports import is_users_module

        parts = list(parts)
        packages = {name.partition(".")[0] for part in parts for name in _modules_named(part)}
        packages -= {*sys.stdlib_module_names, "regalloc_ml", "__main__", ""}
        # The user's own modules are in the pickle.
        specs = {name: _find(name) for name in sorted(packages)}
        libraries = {
            name: _digest(name) for name, spec in specs.items() if spec and not is_users_module(spec)
        }
        is_random = any("random" in _words(part) for part in parts)
        generators = {
            name: getattr(sys.modules[name], get)()
            for name, (get, _) in _GENERATORS.items()
            if is_random and name in sys.modules
        }
        return cls(_own_digest(), libraries, generators)

    def require_install(self) -> None:
        if _own_digest() != self.install:
            raise RegallocError("regalloc-ml or its Python has changed since this plugin was made")

    def require_libraries(self) -> None:
        for name, digest in self.libraries.items():
            if _digest(name) != digest:
                raise RegallocError(f"{name}, which the policy uses, has changed since this plugin was made")

    def restore_generators(self) -> None:
        """The top of the policy's file, which may have seeded them, does not run in a host."""
        for name, state in self.generators.items():
            getattr(importlib.import_module(name), _GENERATORS[name][1])(state)


def _own_digest() -> str:
    """A pickle holds bytecode, which only the same version of Python can run."""
    return f"{install_digest()} {sys.implementation.cache_tag}"


def _modules_named(part: object) -> Iterator[str]:
    if isinstance(part, types.CodeType):
        yield from (step.argval for step in dis.get_instructions(part) if step.opname == "IMPORT_NAME")
    elif isinstance(part, types.ModuleType):
        yield part.__name__
    elif callable(part):
        yield getattr(part, "__module__", None) or ""


def _words(part: object) -> set[str]:
    names = part.co_names if isinstance(part, types.CodeType) else _modules_named(part)
    return {word for name in names for word in name.split(".")}


def _find(package: str) -> importlib.machinery.ModuleSpec | None:
    try:
        return importlib.util.find_spec(package)
    except ValueError:  # It was made in memory.
        return None


def _digest(package: str) -> str:
    """Of its Python source, where a compiled library too keeps its version."""
    if not (spec := _find(package)):
        return ""
    if folders := spec.submodule_search_locations:
        return "".join(hash_files(Path(folder), ".py") for folder in folders)
    return (
        hashlib.sha256(Path(spec.origin).read_bytes()).hexdigest()
        if spec.has_location and spec.origin
        else ""
    )
