"""Trace files: a magic number, a version, a JSON header and one Zstandard frame of records."""

import contextlib
import json
import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, Final

import msgspec
import zstandard

from regalloc_ml.machine.function import Function
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_write, bundled
from regalloc_ml.support.reading import parse_json, read_rest, validated
from regalloc_ml.trace.columns import TraceError, require
from regalloc_ml.trace.module import Refusal, Trace, pack_records, parse_records
from regalloc_ml.trace.places import SUFFIX as SUFFIX
from regalloc_ml.trace.places import Places, as_paths, as_trace, trace_in_memory

VERSION: Final = 4
MAX_HEADER_BYTES: Final = 16 << 20
MAX_RECORD_BYTES: Final = 512 << 20

_MAGIC: Final = b"RAMLTRC\n"
_PREFIX: Final = struct.Struct("<8sII")
_CAPTURED: Final = (".c", ".cc", ".cpp", ".ll", ".bc", ".mir")


class _TraceHeader(msgspec.Struct):
    module: str
    functions: int
    origin: dict[str, Any]
    target: str | None = None
    refused: list[Refusal] = msgspec.field(default_factory=list)


def _describe(trace: Trace) -> dict[str, Any]:
    header = _TraceHeader(trace.module, len(trace), trace.origin, trace.target, trace.refused)
    return msgspec.structs.asdict(header)


def write_trace(trace: Trace | Function | Iterable[Function], path: str | os.PathLike[str]) -> None:
    """Write a trace. The file appears only when it is complete.

    Args:
        trace: Or one or more functions, which become a module that is named after the file.
        path: The file. In a folder of traces, only those that end in `.trace` are found.
    """
    trace = as_trace(trace, Path(path).stem)
    header = json.dumps(_describe(trace), sort_keys=True).encode()
    records = pack_records(trace.stored)
    if len(records) > MAX_RECORD_BYTES:
        raise TraceError(f"its trace would pass the limit of {MAX_RECORD_BYTES >> 20} MiB; split the module")
    frame = zstandard.ZstdCompressor(level=5, write_checksum=True).compress(records)
    with atomic_write(Path(path)) as stream:
        stream.write(_PREFIX.pack(_MAGIC, VERSION, len(header)) + header + frame)


def read_trace(path: str | os.PathLike[str]) -> Trace:
    """Read the trace in the file `path`. Its functions are decoded when they are asked for."""
    if (held := trace_in_memory(path)) is not None:
        return held
    with _opened(Path(path)) as stream:
        header = _read_header(stream)
        trace = Trace(header.module, header.origin, parse_records(_unpack(stream)), header.refused)
        require(len(trace) == header.functions, "functions are missing")
        require(trace.target == header.target, "its header names another target than its functions")
        return trace


def _unpack(stream: BinaryIO) -> bytes:
    frame = read_rest(stream, MAX_RECORD_BYTES)
    try:
        size = zstandard.frame_content_size(frame)
        require(size >= 0, "it does not state its unpacked size")
        require(size <= MAX_RECORD_BYTES, f"it would unpack to more than {MAX_RECORD_BYTES >> 20} MiB")
        return zstandard.ZstdDecompressor().decompress(frame, allow_extra_data=False)
    except zstandard.ZstdError:
        raise TraceError("it is cut short or damaged") from None


def read_header(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A trace's `module`, `target`, count of `functions` and `origin`, without unpacking it."""
    if (held := trace_in_memory(path)) is not None:
        return _describe(held)
    with _opened(Path(path)) as stream:
        return msgspec.structs.asdict(_read_header(stream))


def read_origin(path: str | os.PathLike[str]) -> dict[str, Any]:
    """How a trace was captured."""
    origin: dict[str, Any] = read_header(path)["origin"]
    return origin


def content_of(path: Path) -> bytes:
    """For telling whether a trace has changed."""
    held = trace_in_memory(path)
    return path.read_bytes() if held is None else pack_records(held.stored)


def find_traces(places: Places = ()) -> list[Path]:
    """The trace files in `places`, each once.

    It is an error if there are none. Beside good places, one without traces stays in the list: like a damaged
    file, it is reported when it is read, and need not stop the rest.

    Args:
        places: One or more files, folders to search at any depth, functions and `Trace`s; by default the bundled
            traces. What is in memory gets a path in name only, which `read_trace` takes like any other.
    """
    given = as_paths(places) or [bundled("traces")]
    found: dict[str, Path] = {}
    for place in given:
        # Archives from macOS put a `._NAME` beside every file.
        inside = (path for path in place.rglob(f"*{SUFFIX}") if not path.name.startswith("._"))
        paths = sorted(filter(Path.is_file, inside)) if os.path.isdir(place) else []
        for path in paths or [place]:
            found.setdefault(os.path.realpath(path), path)
    if all(map(_absence, found.values())):
        raise TraceError(f"{given[0]}: {_absence(given[0])}")
    return list(found.values())


def _absence(path: Path) -> str | None:
    if trace_in_memory(path) is not None:
        return None
    if os.path.isdir(path):
        return f"no {SUFFIX} files here; `regalloc-ml capture` writes them"
    return None if os.path.exists(path) else "no such file or folder"


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as stream:
            yield stream
    except (IsADirectoryError, FileNotFoundError):
        raise TraceError(f"{path}: {_absence(path)}") from None
    except OSError as error:
        raise TraceError(f"{path}: {error.strerror}") from None
    except RegallocError as error:
        hint = "; `regalloc-ml capture` makes traces of it" if path.suffix in _CAPTURED else ""
        raise TraceError(f"{path}: cannot read the trace: {error}{hint}") from None


def _read_header(stream: BinaryIO) -> _TraceHeader:
    prefix = stream.read(_PREFIX.size)
    require(bool(prefix), "the file is empty")
    require(prefix.startswith(_MAGIC[: len(prefix)]), "it is not a trace file")
    require(len(prefix) == _PREFIX.size, "it is cut short")
    _, version, size = _PREFIX.unpack(prefix)
    newer = f"it has format version {version}, and this regalloc-ml reads up to version {VERSION}"
    require(1 <= version <= VERSION, newer)
    require(size <= MAX_HEADER_BYTES, "its header is damaged")
    try:
        return validated(parse_json(stream.read(size).decode(errors="surrogateescape")), _TraceHeader)
    except RegallocError:
        raise TraceError("its header is cut short or damaged") from None
