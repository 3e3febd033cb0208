"""Whatever is given as traces becomes paths here. A function or a trace in memory gets a path in name only."""

import collections
import os
import re
from collections.abc import Iterable
from pathlib import Path, PosixPath
from typing import Final

from regalloc_ml.machine.function import Function
from regalloc_ml.trace.columns import TraceError, require
from regalloc_ml.trace.module import StoredFunction, Trace

SUFFIX: Final = ".trace"
IN_MEMORY: Final = "<memory>"

Place = str | os.PathLike[str] | Function | StoredFunction | Trace
Places = Place | Iterable[Place]

_LONGEST_STEM: Final = 100


class _MemoryPath(PosixPath):
    # A path that is derived from this one, or unpickled, has none.
    trace: Trace | None = None


def trace_in_memory(path: object) -> Trace | None:
    """None for a file or a folder."""
    return path.trace if isinstance(path, _MemoryPath) else None


def as_paths(places: Places) -> list[Path]:
    """A lone function becomes a module that is called like its path: `<memory>/NAME.trace`, then `NAME-2` and so on."""
    given = list({id(each): each for each in one_or_many(places)}.values())
    paths = [Path(each) if _is_on_disk(each) else None for each in given]  # type: ignore[arg-type]
    taken = {path.stem.casefold() for path in paths if path}
    repeats: collections.Counter[str] = collections.Counter()

    def free_stem(name: str) -> str:
        # It names logs, so it must be harmless as a file's name, also on a disk that ignores case.
        first = stem = re.sub(r"[^\w.-]|^\.", "_", name, flags=re.ASCII)[:_LONGEST_STEM] or "_"
        while stem.casefold() in taken:
            repeats[first] += 1
            stem = f"{first}-{repeats[first] + 1}"
        taken.add(stem.casefold())
        return stem

    def hold(place: object) -> Path:
        if isinstance(place, _MemoryPath) and place.trace is not None:
            stem, trace = free_stem(place.stem), place.trace
        elif isinstance(place, Trace):
            stem, trace = free_stem(place.module), place
        else:
            stored = _stored(place, "a file, a folder, a Trace or a Function")
            trace = Trace(stem := free_stem(stored.name), {}, [stored])
        path = _MemoryPath(IN_MEMORY, stem + SUFFIX)
        path.trace = trace
        return path

    return [path or hold(place) for place, path in zip(given, paths, strict=True)]


def as_trace(given: Trace | Function | Iterable[Function], module: str) -> Trace:
    """Functions become a module of this name."""
    if isinstance(given, Trace):
        return given
    stored = [_stored(each, "a Trace or a Function") for each in one_or_many(given)]
    targets = sorted({function.target for function in stored})
    require(len(targets) < 2, f"a trace is for one target, and these functions are for {', '.join(targets)}")
    return Trace(module, {}, stored)


def one_or_many(given: object) -> list[object]:
    return (
        list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes | Trace) else [given]
    )


def _is_on_disk(place: object) -> bool:
    return isinstance(place, str | os.PathLike) and trace_in_memory(place) is None


def _stored(given: object, wanted: str) -> StoredFunction:
    if isinstance(given, StoredFunction):
        return given
    if not isinstance(given, Function) or not isinstance(stored := given.stored, StoredFunction):
        hint = "; its `build` gives the function" if hasattr(given, "build") else ""
        raise TraceError(f"expected {wanted}, not {given!r:.80}{hint}")
    is_same = (given.name, given.entry_count) == (stored.name, stored.entry_count)
    require(is_same, f"the function {stored.name} was changed after it was made; build it anew instead")
    return stored
