"""The data set of `collect --regrets`: Parquet files with a row for each forked decision.

docs/regrets.md has the format. A file describes itself, so there is no index that could disagree with the files.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Final, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from regalloc_ml.features.records import Ragged, as_bytes, as_records, record_type
from regalloc_ml.features.spec_json import SignatureJson, signature_from_json
from regalloc_ml.features.tensor_spec import TensorSpec
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.extras import require
from regalloc_ml.support.files import atomic_write

VERSION: Final = 1
PARTS: Final = "part-*.parquet"
FEATURE_PREFIX: Final = "feature_"
OBSERVATION: Final = "observation"

_KEY: Final = b"regalloc-ml"
# Rows are held until their observations have this many bytes.
_GROUP_BYTES: Final = 16 << 20
_TEXTS: Final = ("project", "module", "function", "identity", "target", "kind", "policy", "cost_model")
_COUNTS: Final = ("instructions", "calls", "decisions", "samples", "ordinal")
_COSTS: Final = ("heat", "heuristic_cost", "cost", "regret")

Row = Mapping[str, Any]


class _Versioned(msgspec.Struct, kw_only=True):
    format: Literal["regalloc-ml regrets"] = "regalloc-ml regrets"
    version: int = VERSION


class PartHeader(_Versioned, kw_only=True):
    """What all rows of a file share."""

    kind: str
    is_choice: bool
    signature: SignatureJson
    target: str
    cost_model: str
    # Whether a model gave the answers, and not a rule.
    is_by_model: bool
    # A hash of all that the rows depend on, besides the functions.
    recipe: str
    is_for_testing: bool
    # A hash of the trace's path and its module's name, by which a later version of it replaces this file.
    place: str = ""
    # Functions that failed. A rerun tries such a file again.
    left_out: int = 0


def _arrow() -> Any:
    require("pyarrow", "parquet", "a data set of regrets")
    import pyarrow.parquet

    return pyarrow


def require_parquet() -> None:
    _arrow()


def _feature_columns(signature: Sequence[TensorSpec], observations: Sequence[bytes]) -> dict[str, Any]:
    arrow, records = _arrow(), as_records(b"".join(observations), signature)
    columns = {}
    for spec in signature:
        if spec.is_table:
            values, offsets = Ragged.of(records[spec.name], spec.shape[1])
            offsets = offsets * spec.shape[1]
        else:
            values, offsets = records[spec.name], np.arange(len(records) + 1) * math.prod(spec.shape)
        column = arrow.array(values.ravel())
        if spec.shape != (1,):
            column = arrow.ListArray.from_arrays(offsets.astype(np.int32), column)
        columns[FEATURE_PREFIX + spec.name] = column
    return columns


def _observations(signature: Sequence[TensorSpec], batch: Any) -> list[bytes]:
    """The inverse of `_feature_columns`."""
    records = np.empty(len(batch), record_type(signature))
    for spec in signature:
        values, lengths = _flat(batch[FEATURE_PREFIX + spec.name])
        if (lengths % spec.shape[1] if spec.is_table else lengths != math.prod(spec.shape)).any():
            raise ValueError(f"the feature {spec.name!r} has the wrong length")
        if spec.is_table:
            rows = values.astype(spec.numpy_type).reshape(-1, spec.shape[1])
            tables = np.split(rows, np.cumsum(lengths)[:-1] // spec.shape[1])
            records[spec.name] = np.fromiter(tables, object, len(tables))
        else:
            records[spec.name] = values.reshape(records[spec.name].shape)
    return [as_bytes(records[row : row + 1]) for row in range(len(records))]


def _flat(column: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """All of its values, and how many each row has."""
    is_list = hasattr(column, "value_lengths")
    values = column.flatten() if is_list else column
    if column.null_count or values.null_count:
        raise ValueError("a value is missing")
    lengths = column.value_lengths().to_numpy() if is_list else np.ones(len(column), np.int32)
    return values.to_numpy(zero_copy_only=False), lengths


def _table(header: PartHeader, rows: Sequence[Row]) -> Any:
    arrow = _arrow()
    answer = arrow.int64() if header.is_choice else arrow.float64()
    # A symbol need not be UTF-8, but Parquet's text must.
    columns = {
        name: arrow.array([row[name].encode(errors="backslashreplace") for row in rows], arrow.string())
        for name in _TEXTS
    }
    types = dict.fromkeys(_COUNTS, arrow.int64()) | dict.fromkeys(_COSTS, arrow.float64())
    types |= {"answer": answer, "answers": arrow.list_(answer), "costs": arrow.list_(arrow.float64())}
    columns |= {name: arrow.array([row[name] for row in rows], kind) for name, kind in types.items()}
    observations = [row[OBSERVATION] for row in rows]
    return arrow.table(columns | _feature_columns(signature_from_json(header.signature), observations))


@contextlib.contextmanager
def write_part(path: Path, header: PartHeader) -> Iterator[Callable[[Row], None]]:
    """Yield a function that adds a row. The file appears, with the header as it is then, only if the block succeeds."""
    held: list[Row] = []
    size = 0

    def add(row: Row) -> None:
        nonlocal size
        held.append(row)
        size += len(row[OBSERVATION])
        if size >= _GROUP_BYTES:
            writer.write_table(_table(header, held))
            held.clear()
            size = 0

    schema, parquet = _table(header, []).schema, _arrow().parquet
    options = {"compression": "zstd", "write_statistics": False, "write_page_checksum": True}
    with atomic_write(path) as stream, parquet.ParquetWriter(stream, schema, **options) as writer:
        yield add
        if held:
            writer.write_table(_table(header, held))
        writer.add_key_value_metadata({_KEY: msgspec.json.encode(header)})


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    arrow = _arrow()
    try:
        with path.open("rb") as stream:
            yield arrow.parquet.ParquetFile(stream, page_checksum_verification=True)
    except (
        arrow.ArrowException,
        OSError,
        ValueError,
        KeyError,
        msgspec.MsgspecError,
        RegallocError,
    ) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise RegallocError(f"{path}: cannot read the regrets: {cause:.200}") from None


def read_part_header(path: Path) -> PartHeader:
    with _opened(path) as file:
        if not (text := (file.metadata.metadata or {}).get(_KEY)):
            raise ValueError("`collect --regrets` did not write it")
        if (version := msgspec.json.decode(text, type=_Versioned).version) != VERSION:
            raise ValueError(f"it has format version {version}, and this regalloc-ml reads version {VERSION}")
        header = msgspec.json.decode(text, type=PartHeader)
        signature_from_json(header.signature)
        return header


def read_part(path: Path, names: Sequence[str], signature: Sequence[TensorSpec]) -> Iterator[Row]:
    """Each row's values in these columns, and its observation of these features, which the file must have."""
    with _opened(path) as file:
        columns = [*names, *(FEATURE_PREFIX + spec.name for spec in signature)]
        # The writer bounds the bytes of a group.
        groups = ([group] for group in range(file.num_row_groups))
        for batch in (
            each
            for group in groups
            for each in file.iter_batches(row_groups=group, columns=columns, use_threads=False)
        ):
            if any(batch[name].null_count for name in names):
                raise ValueError("a value is missing")
            rows = zip(batch.select(names).to_pylist(), _observations(signature, batch), strict=True)
            yield from (row | {OBSERVATION: observation} for row, observation in rows)
