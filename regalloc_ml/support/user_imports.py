"""Tell a user's modules from installed ones, and let a user's file import the files beside it.

Their folder never goes on sys.path. There a `random.py` would hide the library's, and of two policies that each
have a `helper.py`, the second would silently run the first's.
"""

import contextlib
import dis
import functools
import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

from regalloc_ml.support.errors import RegallocError


@functools.cache
def is_users(place: str) -> bool:
    """Whether a file or folder lies outside the libraries that are installed."""
    path = Path(place).resolve()
    libraries = (sysconfig.get_path("stdlib"), *site.getsitepackages(), str(Path(__file__).parent.parent))
    return not {"site-packages", "dist-packages"} & set(path.parts) and not any(
        path.is_relative_to(Path(folder).resolve()) for folder in libraries
    )


def is_users_module(spec: ModuleSpec | None) -> bool:
    if spec is None:
        return False
    if spec.origin is None:
        # A folder without __init__.py.
        return any(map(is_users, spec.submodule_search_locations or ()))
    return spec.origin.endswith(".py") and is_users(spec.origin)


def modules_imported_by(function: FunctionType) -> Iterator[tuple[str, ModuleType]]:
    """Run a function's imports of the user's modules. Yields the top package's name, and what `__import__` gives."""
    for name, names, level in _imports_in(function.__code__):
        # One that fails here may be optional, and otherwise fails again when the function runs.
        with contextlib.suppress(ImportError, ValueError):
            name = importlib.util.resolve_name("." * level + name, function.__globals__.get("__package__"))
            package = name.partition(".")[0]
            if is_users_module(importlib.util.find_spec(package)):
                yield package, importlib.__import__(name, fromlist=names)


def _imports_in(code: CodeType) -> Iterator[tuple[str, tuple[str, ...], int]]:
    """Each import statement's module, the names that it takes from it, and its count of leading dots."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            yield step.argval, names.argval or (), level.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _imports_in(constant)


class _Finder:
    def __init__(self, folders: list[str], names: Collection[str] | None = None) -> None:
        self.folders = folders
        self._names = names
        self.supplied: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is not None or (self._names is not None and name not in self._names):
            return None
        found = {folder: spec for folder in self.folders if (spec := PathFinder.find_spec(name, [folder]))}
        if len(found) > 1:
            raise RegallocError(
                f"{' and '.join(found)} each have a module {name}; import it at the top of the file that needs it"
            )
        for folder, spec in found.items():
            if spec.origin is None:
                # The list that Python makes would follow sys.path.
                spec.submodule_search_locations = [os.path.join(folder, name)]
            self.supplied.add(name)
            return spec
        return None


# Serves an import inside a function, after its file has run, if nothing else does.
_last_resort = _Finder([])


def user_folders() -> list[str]:
    return list(_last_resort.folders)


def add_user_folders(folders: Iterable[str]) -> None:
    _last_resort.folders = list(dict.fromkeys([*_last_resort.folders, *folders]))
    if _last_resort.folders and _last_resort not in sys.meta_path:
        sys.meta_path.append(_last_resort)


@contextlib.contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """The modules of `folder` can be imported in this block, and leave sys.modules after it."""
    place = str(folder.resolve())
    stems = {name.partition(".")[0] for name in os.listdir(place)}
    # An earlier file's folder must supply nothing to this one.
    earlier, _last_resort.folders = _last_resort.folders, []
    _take_modules(_last_resort.supplied)
    _last_resort.supplied.clear()
    names = {name for name in stems if name.isidentifier() and _is_neighbour(name, place)}
    finder = _Finder([place], names)
    namesakes = _take_modules(names)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        _take_modules(names)
        sys.modules.update(namesakes)
        add_user_folders([*earlier, place])


def _is_neighbour(name: str, folder: str) -> bool:
    """Whether `import name` is to find the module in `folder`, and would not anyway."""
    own = PathFinder.find_spec(name, [folder])
    if own is None or name in sys.stdlib_module_names or name == "__main__":
        return False
    usual = PathFinder.find_spec(name)
    loaded = getattr(sys.modules.get(name), "__spec__", None)
    if any(spec and not is_users_module(spec) for spec in (usual, loaded)):
        return False
    if usual is None:
        return True
    # As in Python, a folder without __init__.py hides nothing.
    return own.origin is not None and any(
        spec and os.path.realpath(spec.origin or "") != os.path.realpath(own.origin)
        for spec in (usual, loaded)
    )


def _take_modules(names: Collection[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in names}
