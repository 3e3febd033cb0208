"""Atomic writes, the user's cache and the data that ships with the package."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from regalloc_ml.support.errors import RegallocError

_PACKAGE = Path(__file__).resolve().parent.parent


@contextlib.contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch name that becomes `path` only if the block succeeds."""
    scratch = path.with_name(f".{os.getpid()}-{os.urandom(6).hex()}.partial")
    try:
        yield scratch
        os.replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a file that appears under its name only when it is complete."""
    with atomic_path(path) as scratch, scratch.open("wb") as stream:
        yield stream


def cache_folder(name: str) -> Path:
    """A folder for native code that we build and later load, so only its owner may write to it."""
    override = os.environ.get("REGALLOC_ML_CACHE")
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = (Path(override) if override else Path(home) / "regalloc-ml") / name
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError as error:
        raise RegallocError(
            f"cannot create the cache {folder}: {error.strerror}; set REGALLOC_ML_CACHE"
        ) from error
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise RegallocError(
            f"other users can write to the cache {folder}; set REGALLOC_ML_CACHE to a private folder"
        )
    return folder


def bundled(name: str) -> Path:
    """The shipped `models`, `traces` or `configs`: inside an installed package, beside a checkout's."""
    installed = _PACKAGE / "data" / name
    return installed if installed.is_dir() else _PACKAGE.parent / name
