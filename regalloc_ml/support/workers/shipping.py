"""Pickle a task for workers that have this package and the installed libraries, but none of the user's files."""

import functools
import io
import pickle
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, Final

import cloudpickle

from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.user_imports import (
    add_user_folders,
    is_users,
    is_users_module,
    modules_imported_by,
    user_folders,
)
from regalloc_ml.support.workers.interface import Task

_LOADER_NAMES: Final = ("__builtins__", "__loader__", "__spec__")


@functools.singledispatch
def preparations(part: object) -> Iterable[Callable[[], object]]:
    """What a worker must call before it runs a task with this part. A type that needs any registers here."""
    return ()


def pack_task(task: object, *, with_modules: bool, on_part: Callable[[object], None] | None = None) -> bytes:
    """`with_modules` also takes along the code that it uses from modules that are not installed.

    `on_part` hears of its objects and code objects, and of each function, class and module that it only names.
    """
    stream = io.BytesIO()
    pickler = _TaskPickler(stream, with_modules, on_part)
    try:
        pickler.dump([] if with_modules else user_folders())
        pickler.dump(task)
        pickler.dump(list(pickler.preparations))
        # Those modules may have such imports of their own.
        sent: dict[str, types.ModuleType] = {}
        while sent != pickler.imported:
            sent = dict(pickler.imported)
            pickler.dump(sent)
        pickler.dump(None)
    except (pickle.PicklingError, TypeError) as error:
        raise RegallocError(
            f"an advisor, feature or cost cannot be sent to workers: {error}; one local worker needs no sending"
        ) from error
    finally:
        for module in pickler.modules:
            cloudpickle.unregister_pickle_by_value(module)
    return stream.getvalue()


def unpack_task(packed: bytes) -> Task[Any]:
    unpickler = pickle.Unpickler(io.BytesIO(packed))
    add_user_folders(unpickler.load())
    task: Task[Any] = unpickler.load()
    for prepare in unpickler.load():
        prepare()
    for modules in iter(unpickler.load, None):
        sys.modules.update(modules)
    return task


class _TaskPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(
        self, stream: io.BytesIO, with_modules: bool, on_part: Callable[[object], None] | None
    ) -> None:
        super().__init__(stream)
        self._with_modules, self._on_part = with_modules, on_part
        # Those that this pickler has told cloudpickle to take by value.
        self.modules: list[types.ModuleType] = []
        self.preparations: list[Callable[[], object]] = []
        # The user's modules that a function imports only when it runs.
        self.imported: dict[str, types.ModuleType] = {}

    def reducer_override(self, item: object) -> object:
        self.preparations += preparations.dispatch(type(item))(item)
        if isinstance(item, types.ModuleType):
            is_loaded = sys.modules.get(item.__name__) is item
            if (self._with_modules or not is_loaded) and _is_users(item):
                # Made first and filled later, since cloudpickle cannot take modules that import each other.
                state = {name: value for name, value in vars(item).items() if name not in _LOADER_NAMES}
                return types.ModuleType, (item.__name__,), state, None, None, _fill_module
        elif self._with_modules and isinstance(item, types.FunctionType | type):
            module = sys.modules.get(item.__module__)
            if (
                module is not None
                and sys.modules.get(module.__name__) is module
                and _is_users(module)
                and module.__name__ not in cloudpickle.list_registry_pickle_by_value()
            ):
                cloudpickle.register_pickle_by_value(module)
                self.modules.append(module)
            if isinstance(item, types.FunctionType) and _is_users_file(item.__code__.co_filename):
                for package, _ in modules_imported_by(item):
                    self.imported |= _loaded_modules(package)
        reduced = super().reducer_override(item)
        if self._on_part and reduced is NotImplemented:
            self._on_part(item)
        return reduced


def _loaded_modules(package: str) -> dict[str, types.ModuleType]:
    return {name: module for name, module in list(sys.modules.items()) if name.partition(".")[0] == package}


def _fill_module(module: types.ModuleType, state: dict[str, Any]) -> None:
    vars(module).update(state)


def _is_users(module: types.ModuleType) -> bool:
    file = getattr(module, "__file__", None)
    return _is_users_file(file) if file else is_users_module(getattr(module, "__spec__", None))


def _is_users_file(file: str) -> bool:
    return file.endswith(".py") and is_users(file)
