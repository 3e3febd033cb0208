"""A log as text for people."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.commands.report.formats import ALL_DIGITS, counted, format_feature, printable
from regalloc_ml.commands.report.tables import TextTable, table_lines
from regalloc_ml.decisions.extra_features import declared_feature
from regalloc_ml.features.tensor_spec import TensorSpec, fixed_tensors, tables_in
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
                score = "" if logged.score is None else f", score {format_feature(logged.score, ALL_DIGITS)}"
                yield f"{printable(logged.name) or repr('')}: {counted(logged.decisions, 'decision')}{score}"
                if not summary:
                    for index in range(logged.decisions):
                        yield from _decision_lines(reader.header, logged, index)
        if not is_found:
            raise RegallocError(f"{path} has no function named {function}; --summary lists them")
        yield (
            f"{path}: {counted(reader.decisions, 'decision')} in {counted(reader.functions, 'function')}, "
            f"{reader.functions_without_decisions} without decisions"
        )


def _decision_lines(header: Header, function: FunctionLog, index: int) -> Iterator[str]:
    tensors = [
        (spec.name, function.records[spec.name][index].ravel()) for spec in fixed_tensors(header.features)
    ]
    mask = dict(tensors).get("mask")
    if header.score and function.rewards is not None:
        tensors.append((header.score.name, function.rewards[index].ravel()))
    scalars = (
        f"{name}={format_feature(each.item(), ALL_DIGITS)}" for name, each in tensors if len(each) == 1
    )
    yield printable(f"  {index}: {' '.join(scalars)}")

    vectors = [(name, values) for name, values in tensors if len(values) > 1]
    for length in dict.fromkeys(len(values) for _, values in vectors):
        # Masked columns hold only zeros, and would make the table four times as wide.
        columns = np.flatnonzero(mask) if mask is not None and len(mask) == length else np.arange(length)
        rows = [
            [name, *map(format_feature, values[columns].tolist())]
            for name, values in vectors
            if len(values) == length and values is not mask
        ]
        yield from _indented(TextTable("", ["column", *map(str, columns)], rows))
    for spec in tables_in(header.features):
        yield from _table_lines(spec, function.records[spec.name][index])


def _table_lines(spec: TensorSpec, rows: NDArray[Any]) -> Iterator[str]:
    """A log does not name the fields, so those of a table that is not declared are numbered."""
    known, width = declared_feature(spec.name), spec.shape[1]
    fields = known.table_fields if known and len(known.table_fields) == width else map(str, range(width))
    yield printable(f"    {spec.name}: {counted(len(rows), 'row')}")
    if len(rows):
        cells = [[str(number), *map(_exact, row)] for number, row in enumerate(rows.tolist())]
        yield from _indented(TextTable("", ["row", *fields], cells))


def _exact(value: float) -> str:
    """A whole number may be a row's, or a token."""
    return format_feature(value, ALL_DIGITS) if value % 1 == 0 else format_feature(value)


def _indented(table: TextTable) -> Iterator[str]:
    return (line and f"    {line}" for line in table_lines(table))
