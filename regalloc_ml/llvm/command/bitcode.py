"""Tell whether a linker's input leaves its code generation to the linker."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, Final

BITCODE_STARTS: Final = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
_ARCHIVE_START: Final = b"!<arch>\n"
_THIN_ARCHIVE_START: Final = b"!<thin>\n"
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


def holds_bitcode(path: Path, follows_names: bool = True) -> bool:
    """Whether it is a bitcode file, or an archive that has or names one. False if it cannot be read."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as stream:
            start = stream.read(len(_ARCHIVE_START))
            if start == _ARCHIVE_START:
                return any(stream.read(min(size, 4)) in BITCODE_STARTS for _, size in _members(stream))
            if start == _THIN_ARCHIVE_START and follows_names:
                # An archiver flattens a thin archive that is added to another.
                return any(holds_bitcode(path.parent / name, False) for name in _named_files(stream))
            return start.startswith(BITCODE_STARTS)
    except OSError:
        return False


def _members(archive: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Each one's header and size, with the stream at its contents."""
    while (size := (header := archive.read(_MEMBER_HEADER_BYTES))[_MEMBER_SIZE].strip()).isdigit():
        # Members start at even offsets.
        following = archive.tell() + int(size) + int(size) % 2
        yield header, int(size)
        archive.seek(following)


def _named_files(thin_archive: BinaryIO) -> list[str]:
    """Its table of names comes before the members, whose contents it does not hold."""
    for header, size in _members(thin_archive):
        if header.startswith(b"// "):
            return [os.fsdecode(name) for name in thin_archive.read(size).split(b"/\n")[:-1]]
    return []
