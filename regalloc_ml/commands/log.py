"""A log as text for people."""

import os
from collections.abc import Iterator

import numpy as np

from regalloc_ml.commands.report.formats import ALL_DIGITS, counted, format_feature, printable
from regalloc_ml.commands.report.tables import TextTable, table_lines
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
    tensors = [(spec.name, function.records[spec.name][index].ravel()) for spec in header.features]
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
        table = TextTable("", ["column", *map(str, columns)], rows)
        yield from (line and f"    {line}" for line in table_lines(table))
