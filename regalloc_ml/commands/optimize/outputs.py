"""Tell what kind of file a build has made."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from regalloc_ml.trace.source import CODE_SUFFIXES

_ELF: Final = b"\x7fELF"
# An ELF file's type, at byte 16: a program, or a shared object.
_LINKED_TYPES: Final = (b"\x02\x00", b"\x03\x00")
_ARCHIVES_AND_BITCODE: Final = (b"!<arch>\n", b"!<thin>\n", b"BC\xc0\xde")
_PACKAGES: Final = (
    ".tar",
    ".tgz",
    ".gz",
    ".bz2",
    ".xz",
    ".zst",
    ".zip",
    ".whl",
    ".jar",
    ".pyz",
    ".deb",
    ".rpm",
)
_START_SIZE: Final = 8000


def files_in(root: Path, own: Path) -> Iterator[Path]:
    """Without links, version control and our `own` folder."""
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = sorted(name for name in subfolders if name != ".git" and Path(folder, name) != own)
        paths = (Path(folder, name) for name in sorted(names))
        yield from (path for path in paths if path.is_file() and not path.is_symlink())


def is_linked(path: Path) -> bool:
    start = _start_of(path)
    return start.startswith(_ELF) and start[16:18] in _LINKED_TYPES


def is_code(path: Path) -> bool:
    return _start_of(path).startswith((_ELF, *_ARCHIVES_AND_BITCODE))


def is_binary(path: Path) -> bool:
    return is_code(path) or b"\0" in _start_of(path)


def is_runnable(place: Path, content: Path) -> bool:
    """A program, a shared library, or a package that may hold one."""
    return is_linked(content) or place.suffix in _PACKAGES


def follows_code(path: Path, root: Path, is_appended: bool) -> bool:
    """Whether a file that the build has written must be put back together with the code."""
    if not path.is_relative_to(root):
        # Hidden folders there are those of caches, which must not go back in time.
        return is_code(path) or (path.suffix in _PACKAGES and not any(part[0] == "." for part in path.parts))
    # Checksums and dependency files do. The user may be editing a source, and a log must keep its lines.
    return ".git" not in path.parts and (is_binary(path) or not (is_appended or path.suffix in CODE_SUFFIXES))


def is_probe(path: Path) -> bool:
    """What only serves the build: the checks of the compiler that CMake and Meson keep, and cargo's build scripts."""
    parts = ("/CompilerIdC", "/CMakeDetermineCompiler", "/meson-private/", "/build_script_", "/build-script-")
    return any(part in str(path) for part in parts)


def _start_of(path: Path) -> bytes:
    if path.is_symlink() or not (path.is_file() and os.access(path, os.R_OK)):
        return b""
    with path.open("rb") as stream:
        return stream.read(_START_SIZE)
