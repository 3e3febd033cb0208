"""Trace files: a magic number, a version, a JSON header and one Zstandard frame of records."""

import contextlib
import json
import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, Final

import zstandard

from regalloc_ml.support.files import atomic_write, bundled
from regalloc_ml.trace.columns import TraceError, require
from regalloc_ml.trace.module import Trace, pack_records, parse_records

SUFFIX: Final = ".trace"
VERSION: Final = 1
MAX_HEADER_BYTES: Final = 16 << 20
MAX_RECORD_BYTES: Final = 512 << 20

_MAGIC: Final = b"RAMLTRC\n"
_PREFIX: Final = struct.Struct("<8sII")


def write_trace(trace: Trace, path: str | os.PathLike[str]) -> None:
    """Write a trace. The file appears only when it is complete."""
    described = {
        "module": trace.module,
        "target": trace.target,
        "functions": len(trace),
        "origin": trace.origin,
    }
    header = json.dumps(described, sort_keys=True).encode()
    frame = zstandard.ZstdCompressor(level=9, write_checksum=True).compress(pack_records(trace.stored))
    with atomic_write(Path(path)) as stream:
        stream.write(_PREFIX.pack(_MAGIC, VERSION, len(header)) + header + frame)


def read_trace(path: str | os.PathLike[str]) -> Trace:
    """Read a trace. Its functions are decoded when they are asked for."""
    with _opened(Path(path)) as stream:
        header = _read_header(stream)
        frame = stream.read()
        try:
            size = zstandard.frame_content_size(frame)
            require(
                0 <= size <= MAX_RECORD_BYTES, f"it would unpack to more than {MAX_RECORD_BYTES >> 20} MiB"
            )
            records = zstandard.ZstdDecompressor().decompress(frame, allow_extra_data=False)
        except zstandard.ZstdError:
            raise TraceError("it is cut short or damaged") from None
        stored = parse_records(records)
        require(len(stored) == header["functions"], "functions are missing")
        return Trace(header["module"], header["origin"], stored)


def read_header(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A trace's `module`, `target`, count of `functions` and `origin`, without unpacking it."""
    with _opened(Path(path)) as stream:
        return _read_header(stream)


def read_origin(path: str | os.PathLike[str]) -> dict[str, Any]:
    """How a trace was captured."""
    origin: dict[str, Any] = read_header(path)["origin"]
    return origin


def find_traces(places: Iterable[str | os.PathLike[str]] = ()) -> list[Path]:
    """The trace files in these files and folders, each once; the bundled ones if there are no places."""
    found: dict[Path, Path] = {}
    for place in [Path(place) for place in places] or [bundled("traces")]:
        require(place.exists(), f"{place}: no such file or folder")
        paths = (
            sorted(path for path in place.rglob(f"*{SUFFIX}") if path.is_file())
            if place.is_dir()
            else [place]
        )
        require(bool(paths), f"{place}: no {SUFFIX} files here; `regalloc-ml capture` writes them")
        for path in paths:
            found.setdefault(path.resolve(), path)
    return list(found.values())


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as stream:
            yield stream
    except OSError as error:
        raise TraceError(f"{path}: {error.strerror}") from None
    except TraceError as error:
        raise TraceError(f"{path}: cannot read the trace: {error}") from None


def _read_header(stream: BinaryIO) -> dict[str, Any]:
    prefix = stream.read(_PREFIX.size)
    require(bool(prefix), "the file is empty")
    require(prefix.startswith(_MAGIC[: len(prefix)]), "it is not a trace file")
    require(len(prefix) == _PREFIX.size, "it is cut short")
    _, version, size = _PREFIX.unpack(prefix)
    require(
        version == VERSION, f"it has format version {version}, and this regalloc-ml reads version {VERSION}"
    )
    require(size <= MAX_HEADER_BYTES, "its header is damaged")
    try:
        header = json.loads(stream.read(size))
    except (ValueError, RecursionError):
        raise TraceError("its header is cut short or damaged") from None
    fields = {"module": str, "functions": int, "origin": dict}
    is_complete = isinstance(header, dict) and all(
        isinstance(header.get(key), kind) for key, kind in fields.items()
    )
    require(is_complete, "its header is damaged")
    return dict(header)
