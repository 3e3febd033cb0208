"""Pickle a task for workers that have this package and the installed libraries, but none of the user's files."""

import functools
import io
import pickle
import site
import sys
import sysconfig
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle

from regalloc_ml.features.extra import ExtraFeature, declared_feature, feature, shipped_features
from regalloc_ml.policy.policy import Policy
from regalloc_ml.rollout.interface import Resident
from regalloc_ml.support.errors import RegallocError

Task = Callable[[Resident, Any], Any]


def pack_task(task: Task, *, with_modules: bool) -> bytes:
    """`with_modules` also takes along the code that it uses from modules that are not installed."""
    stream = io.BytesIO()
    pickler = _Pickler(stream, with_modules)
    try:
        pickler.dump(task)
        pickler.dump(list(pickler.features.values()))
    except (pickle.PicklingError, TypeError) as error:
        raise RegallocError(
            f"an advisor or feature cannot be sent to workers: {error}; one local worker needs no sending"
        ) from error
    finally:
        for module in pickler.modules:
            cloudpickle.unregister_pickle_by_value(module)
    return stream.getvalue()


def unpack_task(packed: bytes) -> Task:
    unpickler = pickle.Unpickler(io.BytesIO(packed))
    task: Task = unpickler.load()
    for extra in unpickler.load():
        feature(extra.name, extra.meaning, extra.decisions)(extra.compute)
    return task


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: io.BytesIO, with_modules: bool) -> None:
        super().__init__(stream)
        self._with_modules = with_modules
        # Those that this pickler has told cloudpickle to take by value.
        self.modules: list[types.ModuleType] = []
        # A frozen policy only names the features that it reads, and expects them to be declared.
        self.features: dict[str, ExtraFeature] = {}

    def reducer_override(self, item: object) -> object:
        if isinstance(item, Policy):
            for name in item.twin_only_features:
                if name not in shipped_features() and (extra := declared_feature(name)):
                    self.features[name] = extra
        elif self._with_modules and isinstance(item, types.FunctionType | type | types.ModuleType):
            module = item if isinstance(item, types.ModuleType) else sys.modules.get(item.__module__)
            if (
                module is not None
                and sys.modules.get(module.__name__) is module
                and _is_users(getattr(module, "__file__", None) or "")
                and module.__name__ not in cloudpickle.list_registry_pickle_by_value()
            ):
                cloudpickle.register_pickle_by_value(module)
                self.modules.append(module)
        return super().reducer_override(item)


@functools.cache
def _is_users(file: str) -> bool:
    path = Path(file).resolve()
    libraries = (sysconfig.get_path("stdlib"), *site.getsitepackages(), str(Path(__file__).parent.parent))
    return (
        path.suffix == ".py"
        and not {"site-packages", "dist-packages"} & set(path.parts)
        and not any(path.is_relative_to(Path(folder).resolve()) for folder in libraries)
    )
