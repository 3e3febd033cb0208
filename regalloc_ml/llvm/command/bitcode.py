"""Tell whether a linker's input leaves its code generation to the linker."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, Final

BITCODE_STARTS: Final = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
_ARCHIVE_START: Final = b"!<arch>\n"
_MEMBER_HEADER_BYTES: Final = 60
_MEMBER_SIZE: Final = slice(48, 58)


def bitcode_input(link: Sequence[str], cwd: Path) -> str | None:
    """The first word of a linker's command that names a file or a library with bitcode in it."""
    folders = [cwd / word[2:] for word in link if word.startswith("-L")]
    suffixes = [".so", ".a"]
    for before, word in itertools.pairwise(link):
        if word in ("-static", "-Bstatic", "-Bdynamic"):
            suffixes = [".so", ".a"] if word == "-Bdynamic" else [".a"]
        elif word.startswith("-l"):
            names = [word[3:]] if word[2:3] == ":" else [f"lib{word[2:]}{suffix}" for suffix in suffixes]
            library = next(filter(os.path.isfile, (each / name for each in folders for name in names)), None)
            if library and holds_bitcode(library):
                return word
        elif before != "-o" and word[:1] != "-" and holds_bitcode(cwd / word):
            return word
    return None


def holds_bitcode(path: Path) -> bool:
    """Whether it is a bitcode file, or an archive that has one. False if it cannot be read."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as stream:
            start = stream.read(len(_ARCHIVE_START))
            return start.startswith(BITCODE_STARTS) or (
                start == _ARCHIVE_START and _has_bitcode_member(stream)
            )
    except OSError:
        return False


def _has_bitcode_member(archive: BinaryIO) -> bool:
    while (size := archive.read(_MEMBER_HEADER_BYTES)[_MEMBER_SIZE].strip()).isdigit():
        start = archive.read(min(len(BITCODE_STARTS[0]), int(size)))
        if start in BITCODE_STARTS:
            return True
        # Members start at even offsets.
        archive.seek(int(size) + int(size) % 2 - len(start), os.SEEK_CUR)
    return False
