"""Logs as a pandas table."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.registry import known_kinds
from regalloc_ml.logs.reader import Reader
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.extras import require

if TYPE_CHECKING:
    import pandas

_Place = str | os.PathLike[str]


def read_dataframe(
    path: _Place | Iterable[_Place], by_column: bool = False, decision: str | None = None
) -> "pandas.DataFrame":
    """A row for each decision in some logs: `function`, `observation`, the tensors and the reward.

    Args:
        path: A log; or a folder or a list of logs and folders, whose rows begin with their `log`.
        by_column: Gives a row for each unmasked `column` of each decision instead, so that LLVM's features are
            plain numbers. Otherwise a tensor with several values is an array in each cell. A table always is,
            and the columns of a decision share it.
        decision: The kind whose logs are taken from a folder; by default `evict`.
    """
    require("pandas", "notebook", "a DataFrame")
    import pandas

    if isinstance(path, str | os.PathLike) and not os.path.isdir(path):
        return _read_one(path, by_column)
    places = [path] if isinstance(path, str | os.PathLike) else path
    logs = dict.fromkeys(log for place in places for log in _logs_in(Path(place), decision or EVICT))
    if not logs:
        raise RegallocError("the list of logs is empty")
    tables = {str(log): _read_one(log, by_column) for log in logs}
    # An empty table has no types, and would turn every column into objects.
    tables = {log: table for log, table in tables.items() if len(table)} or tables
    (first, model), *others = tables.items()
    for log, table in others:
        if list(table.columns) != list(model.columns) and len(table):
            raise RegallocError(f"{log} has other tensors than {first}; read them apart")
    joined = pandas.concat(tables, names=["log", None]).reset_index(level=0, allow_duplicates=True)
    return joined.reset_index(drop=True)


def _logs_in(place: Path, decision: str) -> list[Path]:
    """Known by their answers, since LLVM's logs may have any name."""
    if not place.is_dir():
        return [place]
    kind, logs = known_kinds().get(decision), []
    for log in sorted(place.rglob("*.log")):
        with Reader(log) as reader:
            logged = [spec.name for spec in reader.header.features] if reader.header else []
        if log.name.endswith(f".{decision}.log") or (kind and kind.answers.spec.name in logged):
            logs.append(log)
    if not logs:
        raise RegallocError(
            f"{place} holds no log of {decision} decisions; `regalloc-ml collect` writes them"
        )
    return logs


def _read_one(path: _Place, by_column: bool) -> "pandas.DataFrame":
    import pandas

    reader = Reader(path)
    functions = list(reader)
    keys = ["function", "observation", *(["column"] if by_column else [])]
    if reader.header is None:
        return pandas.DataFrame(columns=keys)
    header = reader.header
    if not reader.decisions:
        return pandas.DataFrame(
            columns=keys + [spec.name for spec in (*header.features, header.score) if spec]
        )

    counts = [function.decisions for function in functions]
    names = np.repeat(np.array([function.name for function in functions], object), counts)
    records = np.concatenate([function.records for function in functions])
    tensors = [(spec.name, records[spec.name].reshape(len(records), -1)) for spec in header.features]
    if header.score:
        rewards = np.concatenate([function.rewards for function in functions if function.rewards is not None])
        tensors.append((header.score.name, rewards.reshape(len(records), -1)))

    rows = np.arange(len(records))
    positions: list[NDArray[Any]] = []
    width = None
    if by_column:
        if (mask := dict(tensors).get("mask")) is None:
            raise RegallocError(f"{path} has no `mask`, so its decisions have no columns")
        rows, *positions = np.nonzero(mask)
        width = mask.shape[1]
    cells: list[Any] = [names[rows], np.concatenate([np.arange(count) for count in counts])[rows], *positions]
    shaped = {spec.name: spec for spec in header.features if spec.inner_shape}
    for name, values in tensors:
        if values.dtype.hasobject:
            cells.append(values[rows, 0])
        elif spec := shaped.get(name):
            arrays = values.reshape(len(values), *(spec.columns,) * (spec.columns > 1), *spec.inner_shape)
            cells.append(list(arrays[rows, positions[0]] if spec.columns == width else arrays[rows]))
        elif values.shape[1] == width:
            cells.append(values[rows, positions[0]])
        else:
            cells.append(values[rows, 0] if values.shape[1] == 1 else list(values[rows]))
    # Named afterwards, so that a tensor called `function` does not replace that key.
    table = pandas.DataFrame(dict(enumerate(cells)))
    return table.set_axis(keys + [name for name, _ in tensors], axis="columns")
