"""A hash of a user's code that is the same in every process, and wherever the code's files lie.

It follows a function's instructions and all that they reach: helpers, constants, closures, classes and the user's own
modules. Comments, docstrings and line numbers do not count, and an installed library counts only by its names. A
pickle would not do, since it holds paths and line numbers, and names an importable function without its code.
"""

import contextlib
import dis
import enum
import functools
import hashlib
import numbers
import re
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any, Final

import numpy as np

from regalloc_ml.support.user_imports import is_users, is_users_module, modules_imported_by

_PLAIN: Final = (str, bytes, numbers.Number, np.generic, range, enum.Enum, types.NoneType)
# A long chain of linked objects would exhaust the stack.
_MAX_DEPTH: Final = 100
# By their ids, each with the container itself, which keeps that id taken.
_first_contents: dict[int, tuple[object, object]] = {}


def code_digest(code: object, follows_data: bool = False) -> str:
    """Of a function, a class, or any object that holds some.

    With `follows_data`, a container counts as it is now, unless it began empty, as a cache does.
    """
    return _Walk(follows_data).digest(code)


def is_users_class(kind: type) -> bool:
    # A file that was named as `file.py:name` is not among the modules, and a notebook has no file.
    module = sys.modules.get(kind.__module__)
    return module is None or kind.__module__ == "__main__" or _is_users_module(module)


def _is_users_function(function: types.FunctionType) -> bool:
    file = function.__code__.co_filename
    return not file.startswith("<frozen ") and is_users(file)


def _is_users_module(module: types.ModuleType) -> bool:
    return is_users_module(getattr(module, "__spec__", None))


def _as_first_seen(container: Any) -> Any:
    """Running code fills its caches and counters, which is no edit. A new process would start without that."""
    if id(container) not in _first_contents:
        _first_contents[id(container)] = container, container.copy()
    return _first_contents[id(container)][1]


class _Walk:
    def __init__(self, follows_data: bool) -> None:
        self._follows_data = follows_data
        self._met: dict[int, tuple[object, str]] = {}
        self._depth = 0

    def digest(self, value: object) -> str:
        if isinstance(value, _PLAIN):
            return ascii(value)
        if self._depth == _MAX_DEPTH:
            return "too deep"
        if id(value) not in self._met:
            self._met[id(value)] = value, "a cycle"
            self._depth += 1
            digest = hashlib.sha256(ascii(list(self._parts(value))).encode()).hexdigest()[:16]
            self._depth -= 1
            self._met[id(value)] = value, digest
        return self._met[id(value)][1]

    def _named(self, values: Mapping[str, object]) -> list[tuple[str, str]]:
        return [(name, self.digest(values[name])) for name in sorted(values)]

    def _parts(self, value: Any) -> Iterator[object]:
        if isinstance(value, list | dict | set | np.ndarray):
            first = _as_first_seen(value)
            has_data = isinstance(first, np.ndarray) or len(first) > 0
            value = value if self._follows_data and has_data else first
        match value:
            case types.FunctionType() if _is_users_function(value):
                yield from self._function(value)
            case types.CodeType():
                yield value.co_varnames, value.co_exceptiontable
                yield [(step.opname, self.digest(step.argval)) for step in _steps(value)]
            case types.ModuleType() if _is_users_module(value):
                fixed = vars(value).keys() - _assigned(vars(value))
                yield self._named({name: vars(value)[name] for name in fixed if name[:2] != "__"})
            case type() if is_users_class(value):
                yield [self.digest(base) for base in value.__bases__]
                own = vars(value).items()
                yield self._named({name: each for name, each in own if name[:2] != "__" or callable(each)})
            case types.ModuleType() | type():
                yield value.__name__
            case tuple() | list():
                yield from map(self.digest, value)
            case set() | frozenset():
                yield sorted(map(self.digest, value))
            case dict() | types.MappingProxyType():
                yield sorted((self.digest(key), self.digest(each)) for key, each in value.items())
            case np.ndarray():
                yield (
                    value.shape,
                    self.digest(tuple(value.flat) if value.dtype.hasobject else value.tobytes()),
                )
            case _:
                yield from map(self.digest, _contents(value))

    def _function(self, function: types.FunctionType) -> Iterator[object]:
        code, namespace = function.__code__, function.__globals__
        yield (
            self.digest(code),
            self.digest(function.__defaults__),
            self._named(function.__kwdefaults__ or {}),
        )
        reached = {name: namespace[name] for name in _names(code, "LOAD_GLOBAL") if name in namespace}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The cell is still empty.
                reached[name] = cell.cell_contents
        # What the code itself assigns is its state.
        state = {"__file__", "__name__", *(_names(code, "STORE_DEREF") & {*code.co_freevars})}
        state |= _names(code, "STORE_GLOBAL") | _assigned(namespace)
        yield self._named({name: each for name, each in reached.items() if name not in state})
        yield from (self.digest(module) for _, module in modules_imported_by(function))


def _assigned(namespace: dict[str, Any]) -> frozenset[str]:
    """The globals that a module's functions assign."""
    own = (each for each in namespace.values() if isinstance(each, types.FunctionType))
    return frozenset().union(
        *(_names(each.__code__, "STORE_GLOBAL") for each in own if each.__globals__ is namespace)
    )


def _steps(code: types.CodeType) -> list[dis.Instruction]:
    # A docstring or a line break may add one of these.
    return [step for step in dis.get_instructions(code) if step.opname not in ("NOP", "EXTENDED_ARG")]


@functools.lru_cache(maxsize=1024)
def _names(code: types.CodeType, operation: str) -> frozenset[str]:
    inner = (_names(each, operation) for each in code.co_consts if isinstance(each, types.CodeType))
    return frozenset(step.argval for step in _steps(code) if step.opname == operation).union(*inner)


def _contents(value: Any) -> tuple[object, ...]:
    """What stands for an object. A library's own may hold anything, such as addresses, so its name has to do."""
    kind = type(value)
    match value:
        case functools.partial():
            return value.func, value.args, value.keywords
        case types.MethodType():
            return value.__func__, value.__self__
        case property():
            return (value.fget,)
        case functools.cached_property():
            return (value.func,)
        case re.Pattern():
            return value.pattern, value.flags
        case PurePath():
            return (value.name,)
    if is_users_class(kind) or kind is types.SimpleNamespace:
        slots = (
            name for base in kind.__mro__ for name in vars(base).get("__slots__", ()) if name[:2] != "__"
        )
        return kind, getattr(value, "__dict__", None), *(getattr(value, name, None) for name in slots)
    if kind.__module__.startswith("regalloc_ml."):
        # Those that are compiled have no dictionary, but show their fields.
        return kind, getattr(value, "__dict__", None) or re.sub(" at 0x[0-9a-f]+", "", repr(value))
    return kind, getattr(value, "__name__", None), getattr(value, "__wrapped__", None)
