"""The files of a user's build: what it has made, how to have it make them again, and copies of its programs."""

import hashlib
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Final

from regalloc_ml.llvm.command.invocation import Invocation
from regalloc_ml.support.files import atomic_path
from regalloc_ml.trace.source import CODE_SUFFIXES

# An ELF file's type, at byte 16: a program, or a shared object.
_LINKED_TYPES: Final = (b"\x02\x00", b"\x03\x00")


def files_in(root: Path, own: Path) -> Iterator[Path]:
    """Without links, version control and our `own` folder."""
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = sorted(name for name in subfolders if name != ".git" and Path(folder, name) != own)
        paths = (Path(folder, name) for name in sorted(names))
        yield from (path for path in paths if path.is_file() and not path.is_symlink())


def fingerprint_sources(root: Path, own: Path) -> str:
    hasher = hashlib.sha256()
    for path in files_in(root, own):
        if path.suffix in CODE_SUFFIXES and os.access(path, os.R_OK):
            hasher.update(os.fsencode(path) + hashlib.sha256(path.read_bytes()).digest())
    return hasher.hexdigest()


def is_linked(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as stream:
        header = stream.read(18)
    return header.startswith(b"\x7fELF") and header[16:] in _LINKED_TYPES


def outputs_of(call: Invocation) -> list[Path]:
    """Those that still exist; a configure script removes its own."""
    if not call.generates_code:
        return []
    names = [call.output] if call.output else ["a.out", *(f"{each.stem}.o" for each in call.input_files)]
    paths = [Path(os.path.abspath(Path(call.cwd or "", name))) for name in names]
    # Under libtool, make knows an object only by this stand-in.
    paths += [
        (path.parent.parent if path.parent.name == ".libs" else path.parent) / f"{path.stem}.lo"
        for path in paths
        if path.suffix == ".o"
    ]
    return [path for path in paths if path.is_file()]


def make_outdated(outputs: Iterable[Path]) -> None:
    """Older than any source, so that every build system makes them again. They still work until it does."""
    for path in outputs:
        if path.is_file():
            os.utime(path, (1, 1))


class Snapshot:
    """The programs and libraries of one build. Putting them back makes the same command run that build."""

    def __init__(self, folder: Path, programs: Collection[str]) -> None:
        self._folder = folder
        self._copies = {Path(program): folder / str(number) for number, program in enumerate(programs)}

    def take(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir(parents=True)
        for program, copy in self._copies.items():
            shutil.copy2(program, copy)

    def put_back(self) -> None:
        for program, copy in self._copies.items():
            program.parent.mkdir(parents=True, exist_ok=True)
            with atomic_path(program) as scratch:
                shutil.copy2(copy, scratch)
