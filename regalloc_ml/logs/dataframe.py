"""A log as a pandas table."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.logs.reader import Reader
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.extras import require

if TYPE_CHECKING:
    import pandas


def read_dataframe(path: str | os.PathLike[str], by_column: bool = False) -> "pandas.DataFrame":
    """A row for each decision in the log at `path`: `function`, `observation`, the tensors and the reward.

    A tensor with several values becomes an array in each cell. With `by_column`, an eviction log has a row
    for each unmasked `column` of each decision instead, so that LLVM's features are plain numbers.
    """
    require("pandas", "notebook", "a DataFrame")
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
    for _, values in tensors:
        if values.shape[1] == width:
            cells.append(values[rows, positions[0]])
        else:
            cells.append(values[rows, 0] if values.shape[1] == 1 else list(values[rows]))
    # Named afterwards, so that a tensor called `function` does not replace that key.
    table = pandas.DataFrame(dict(enumerate(cells)))
    return table.set_axis(keys + [name for name, _ in tensors], axis="columns")
