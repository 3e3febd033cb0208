"""Atomic writes, the user's cache and the data that ships with the package."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Final

from regalloc_ml.support.errors import RegallocError

_PACKAGE = Path(__file__).resolve().parent.parent

# A write that fails for one of these does not say to which file.
NO_ROOM: Final = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch name that becomes `path` only if the block succeeds."""
    scratch = path.with_name(f".{os.getpid()}-{os.urandom(6).hex()}.partial")
    try:
        yield scratch
        os.replace(scratch, path)
    except OSError as error:
        _blame(error, path, scratch)
        raise
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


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


def is_stream(path: Path) -> bool:
    """A device, a pipe or /dev/stdout, which a rename would replace instead of writing to."""
    if path.is_char_device() or path.is_fifo():
        return True
    return path.is_symlink() and str(path.parent) in ("/dev", "/dev/fd", "/proc/self/fd")


def cache_folder(name: str) -> Path:
    """A folder for native code that we build and later load, so only its owner may write to it."""
    folder = _cache_root() / name
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        root, status = folder.parent.stat(), folder.stat()
    except OSError as error:
        raise RegallocError(
            f"cannot create the cache {folder}: {error.strerror}; set REGALLOC_ML_CACHE"
        ) from error
    # Whoever may rename things in the root could put a folder of their own in the place of ours.
    is_root_open = (
        root.st_uid not in (0, os.getuid()) or root.st_mode & (stat.S_IWOTH | stat.S_ISVTX) == stat.S_IWOTH
    )
    if is_root_open or status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise RegallocError(
            f"other users can write to the cache {folder}; set REGALLOC_ML_CACHE to a private folder"
        )
    return folder


def _cache_root() -> Path:
    """Absolute, since compilers run in other folders."""
    if override := os.environ.get("REGALLOC_ML_CACHE"):
        return Path(override).absolute()
    home = os.environ.get("XDG_CACHE_HOME", "")
    # The XDG specification has a relative path ignored.
    home = home if os.path.isabs(home) else os.path.expanduser("~/.cache")
    if not os.path.isabs(home):
        raise RegallocError("there is no home folder for the cache; set REGALLOC_ML_CACHE")
    return Path(home, "regalloc-ml")


def bundled(name: str) -> Path:
    """The shipped `models`, `traces` or `configs`: inside an installed package, beside a checkout's."""
    installed = _PACKAGE / "data" / name
    return installed if installed.is_dir() else _PACKAGE.parent / name
