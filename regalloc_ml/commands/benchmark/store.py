"""The cache of objects, programs, profiles and results. A file's name is a hash of all that it depends on."""

import hashlib
import os
import struct
from pathlib import Path
from typing import Final, TypeVar

import msgspec

from regalloc_ml.support.cache import cached_library
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_write, remove_leftovers

Record = TypeVar("Record")

# Raise it when the same key would come to mean something else.
_VERSION: Final = 1
# Where the tables of segments and of sections start, and then the size and the number of each one's entries.
_ELF_HEADER: Final = struct.Struct("<6s26xQQ6x4H")
_ELF_MAGIC: Final = b"\x7fELF\x02\x01"
_NOTE: Final = b"The builds and results of `regalloc-ml benchmark`. It makes again whatever you delete.\n"


def key_of(*parts: object) -> str:
    return hashlib.sha256(ascii((_VERSION, parts)).encode()).hexdigest()[:32]


def digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def stamp(path: str | Path) -> tuple[str, int, int]:
    """For the system's tools and libraries, which are too large to read each time."""
    found = os.stat(path)
    return os.path.realpath(path), found.st_size, found.st_mtime_ns


def changed_meanwhile(path: Path) -> RegallocError:
    """What came of it would be kept under the name of its earlier content."""
    return RegallocError(f"{path} has changed during the benchmark; run it again")


class Store:
    """Files appear whole or not at all, so several runs may share it."""

    def __init__(self) -> None:
        self.folder = cached_library("benchmark", "README", lambda: _NOTE, ".txt").parent
        self._files = self.folder / "files"
        self._files.mkdir(exist_ok=True)
        remove_leftovers(self._files)

    def path(self, key: str, suffix: str) -> Path:
        return self._files / f"{key}{suffix}"

    @staticmethod
    def is_whole(path: Path) -> bool:
        """For an object, a program or a library, which a crash or a copy of the cache may have cut short.

        Each ends with a table of headers. The linker would take an empty object for a script, and say nothing.
        """
        try:
            with path.open("rb") as stream:
                magic, segments, sections, *sizes = _ELF_HEADER.unpack(stream.read(_ELF_HEADER.size))
                end = max(segments + sizes[0] * sizes[1], sections + sizes[2] * sizes[3])
                return bool(magic == _ELF_MAGIC and end <= stream.seek(0, os.SEEK_END))
        except (FileNotFoundError, struct.error):
            return False

    def read(self, key: str, schema: type[Record]) -> Record | None:
        try:
            return msgspec.json.decode(self.path(key, ".json").read_bytes(), type=schema)
        except (FileNotFoundError, msgspec.MsgspecError):
            return None

    def write(self, key: str, record: Record) -> Record:
        with atomic_write(self.path(key, ".json")) as stream:
            stream.write(msgspec.json.encode(record))
        return record

    def forget(self, key: str) -> None:
        self.path(key, ".json").unlink(missing_ok=True)
