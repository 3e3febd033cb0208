"""The user's cache of native code that we build and later load: the capture plugin and policy runners."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Final

from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_path, atomic_write, remove_leftovers
from regalloc_ml.support.locks import locked

CACHE_VARIABLE: Final = "REGALLOC_ML_CACHE"


class NoCacheError(RegallocError):
    """The user has named no cache, and none of the usual places can be written."""


def cached_library(kind: str, name: str, build: Callable[[], bytes], suffix: str = ".so") -> Path:
    """A file in the folder `kind`, built now unless the cache has it whole. `name` covers all that it depends on."""
    causes = []
    for root in _roots():
        try:
            library = _private_folder(root, kind) / f"{name}{suffix}"
            if not _is_whole(library):
                _store(library, build)
            return library
        except OSError as error:
            causes.append(f"{root} ({error.strerror or error})")
    refusal = RegallocError if os.environ.get(CACHE_VARIABLE) else NoCacheError
    places = " or ".join(causes) or "a home or temporary folder"
    raise refusal(f"cannot keep a cache in {places}; set {CACHE_VARIABLE} to a folder that you can write to")


def _roots() -> Iterator[Path]:
    """Absolute, since compilers run in other folders."""
    if override := os.environ.get(CACHE_VARIABLE):
        yield Path(override).absolute()
        return
    import platformdirs

    try:
        usual = platformdirs.user_cache_path("regalloc-ml")
    except RuntimeError:  # There is no home folder.
        usual = Path()
    if usual.is_absolute():
        yield usual
    # Containers and build farms often have a home that cannot be written.
    try:
        shared = Path(tempfile.gettempdir(), f"regalloc-ml-cache-{os.getuid()}").absolute()
    except OSError:
        return
    # Anybody can make that name, and could point a link elsewhere between our check and the load.
    if shared.is_symlink():
        raise _exposed(shared)
    yield shared


def _private_folder(root: Path, kind: str) -> Path:
    folder = root / kind
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    outer, inner = root.stat(), folder.stat()
    # Whoever may rename things in the root could put a folder of their own in the place of ours.
    is_root_open = (
        outer.st_uid not in (0, os.getuid()) or outer.st_mode & (stat.S_IWOTH | stat.S_ISVTX) == stat.S_IWOTH
    )
    if is_root_open or inner.st_uid != os.getuid() or inner.st_mode & 0o022:
        raise _exposed(folder)
    return folder


def _exposed(folder: Path) -> RegallocError:
    return RegallocError(
        f"other users can write to the cache {folder}; set {CACHE_VARIABLE} to a private folder"
    )


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def _is_whole(library: Path) -> bool:
    """The loader checks next to nothing, and a cut library kills its process with SIGBUS."""
    try:
        return library.with_suffix(".sha256").read_bytes() == _digest(library.read_bytes())
    except OSError:
        return False


def _store(library: Path, build: Callable[[], bytes]) -> None:
    if not os.access(library.parent, os.W_OK):
        raise PermissionError("it is read-only")
    # Under `make -j`, one job builds and the others find its result.
    with locked(library.with_suffix(".lock")):
        if _is_whole(library):
            return
        remove_leftovers(library.parent)
        try:
            content = build()
        except OSError as error:
            # It is the temporary folder's fault, so another cache would not help.
            raise RegallocError(f"cannot build {library.name}: {error}; set TMPDIR") from error
        with atomic_path(library) as scratch:
            scratch.write_bytes(content)
            scratch.chmod(0o700)
        with atomic_write(library.with_suffix(".sha256")) as stream:
            stream.write(_digest(content))
