"""A log as text for people."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.logs.format import Header
from regalloc_ml.logs.reader import FunctionLog, Reader
from regalloc_ml.support.errors import RegallocError


def log_lines(
    path: str | os.PathLike[str], function: str | None = None, summary: bool = False
) -> Iterator[str]:
    """Each function, or only the one named, with its decisions unless `summary` is set; then the counts."""
    with Reader(path) as reader:
        if reader.header is None:
            raise RegallocError(f"{path}: the log is empty; LLVM leaves one so if it compiles no function")
        is_found = function is None
        for logged in reader:
            if function in (None, logged.name):
                is_found = True
                score = "" if logged.score is None else f", score {logged.score:.7g}"
                yield f"{_printable(logged.name)}: {_count(logged.decisions, 'decision')}{score}"
                if not summary:
                    for index in range(logged.decisions):
                        yield from _decision_lines(reader.header, logged, index)
        if not is_found:
            raise RegallocError(f"{path} has no function named {function}; --summary lists them")
        yield (
            f"{path}: {_count(reader.decisions, 'decision')} in {_count(reader.functions, 'function')}, "
            f"{reader.functions_without_decisions} without decisions"
        )


def _decision_lines(header: Header, function: FunctionLog, index: int) -> Iterator[str]:
    tensors = [(spec.name, function.records[spec.name][index].ravel()) for spec in header.features]
    mask = dict(tensors).get("mask")
    if header.score and function.rewards is not None:
        tensors.append((header.score.name, function.rewards[index].ravel()))
    scalars = (f"{_printable(name)}={_numbers(values)[0]}" for name, values in tensors if len(values) == 1)
    yield f"  {index}: {' '.join(scalars)}"

    # Masked columns hold only zeros, and would make the table four times as wide.
    rows = []
    if mask is not None and len(mask) > 1:
        rows.append(("column", _numbers(np.flatnonzero(mask))))
    for name, values in tensors:
        if len(values) > 1 and values is not mask:
            shown = values[mask != 0] if mask is not None and len(values) == len(mask) else values
            rows.append((_printable(name), _numbers(shown, digits=4)))
    indent = max((len(name) for name, _ in rows), default=0)
    for name, cells in rows:
        yield f"    {name:<{indent}}" + "".join(f" {cell:>9}" for cell in cells)


def _numbers(values: NDArray[Any], digits: int = 7) -> list[str]:
    return [f"{value:.{digits}g}" if isinstance(value, float) else str(value) for value in values.tolist()]


def _printable(name: str) -> str:
    return name if name and name.isprintable() else ascii(name)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
