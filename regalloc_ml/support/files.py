"""Atomic writes, and the data that ships with the package."""

import contextlib
import errno
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Final

_PACKAGE = Path(__file__).resolve().parent.parent
_SCRATCH_NAME: Final = r"\.([0-9]{1,9})-[0-9a-f]{12}\.partial"

# A write that fails for one of these does not say to which file.
NO_ROOM: Final = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def scratch_path(folder: Path) -> Iterator[Path]:
    """A name for a file or a folder, which is gone after the block, or else after `remove_leftovers`."""
    scratch = folder / f".{os.getpid()}-{os.urandom(6).hex()}.partial"
    try:
        yield scratch
    finally:
        _remove(scratch)


def remove_leftovers(folder: Path) -> None:
    """The scratch files of runs that were killed."""
    for path in folder.glob(".*.partial"):
        if (match := re.fullmatch(_SCRATCH_NAME, path.name)) and not _is_running(int(match[1])):
            _remove(path)


def _remove(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError:
        shutil.rmtree(path, ignore_errors=True)


def _is_running(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


@contextlib.contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch name that becomes `path` only if the block succeeds."""
    with scratch_path(path.parent) as scratch:
        try:
            yield scratch
            os.replace(scratch, path)
        except OSError as error:
            _blame(error, path, scratch)
            raise


def _blame(error: OSError, path: Path, scratch: Path | None = None) -> None:
    if str(error.filename) == str(scratch) if error.filename else error.errno in NO_ROOM:
        error.filename, error.filename2 = str(path), None


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a file that appears under its name only when it is complete."""
    if not is_stream(path):
        with atomic_path(path) as scratch, scratch.open("wb") as stream:
            yield stream
        return
    try:
        with path.open("ab") as stream:
            yield stream
    except OSError as error:
        _blame(error, path)
        raise


def write_if_changed(path: Path, content: bytes) -> None:
    """A file that would not change keeps its time, so nothing that depends on it is made again."""
    if not path.is_file() or path.read_bytes() != content:
        with atomic_write(path) as stream:
            stream.write(content)


def is_stream(path: Path) -> bool:
    """A device, a pipe or /dev/stdout, which a rename would replace instead of writing to."""
    if path.is_char_device() or path.is_fifo():
        return True
    return path.is_symlink() and str(path.parent) in ("/dev", "/dev/fd", "/proc/self/fd")


def bundled(name: str) -> Path:
    """The shipped `models`, `traces` or `configs`: inside an installed package, beside a checkout's."""
    installed = _PACKAGE / "data" / name
    return installed if installed.is_dir() else _PACKAGE.parent / name
