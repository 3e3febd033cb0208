"""Make sure of an output before the work: it can be written, and no other run is writing it."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import is_stream, remove_leftovers
from regalloc_ml.support.locks import BusyError, locked

LOCK_FILE: Final = ".regalloc-ml.lock"
# Traces, logs, and the files of policies, plans and runs. A slip of the hand must not cost one.
_STORED_SUFFIXES: Final = (".trace", ".log", ".json", ".jsonl", ".npz", ".parquet")


def check_writable(path: Path) -> None:
    """For a file that `atomic_write` is to write."""
    try:
        # The probe has another name, so it would not show that this one is too long.
        with contextlib.suppress(FileNotFoundError):
            path.lstat()
        if not is_stream(path):
            _probe(path.parent)
    except OSError as error:
        raise RegallocError(f"cannot write {path}: {error.strerror}") from None


def check_replaceable(path: Path) -> None:
    """`check_writable`, for a report under a name that the user gave."""
    if not os.path.isdir(path.parent):
        raise RegallocError(f"cannot write {path}: there is no folder {path.parent}")
    if os.path.isdir(path):
        raise RegallocError(f"cannot write {path}: it is a folder")
    if path.suffix in _STORED_SUFFIXES and os.path.isfile(path):
        raise RegallocError(
            f"{path} is not replaced, since regalloc-ml keeps its data in {path.suffix} files"
        )
    check_writable(path)


@contextlib.contextmanager
def claim_folder(folder: Path, patience: float = 0) -> Iterator[None]:
    """Keep all other runs out of a folder, after waiting that many seconds for one that is in it.

    Read what the folder holds only within the block. If it had to be made, it goes again when left empty.
    """
    if os.path.exists(folder) and not folder.is_dir():
        raise RegallocError(f"the output {folder} is not a folder")
    with contextlib.ExitStack() as stack:
        missing = itertools.takewhile(lambda path: not os.path.lexists(path), (folder, *folder.parents))
        stack.callback(_remove_if_empty, list(missing))
        try:
            folder.mkdir(parents=True, exist_ok=True)
            _probe(folder)
            stack.enter_context(locked(folder / LOCK_FILE, patience))
        except BusyError:
            raise RegallocError(
                f"another process is writing to {folder}; wait for it, or choose another output folder"
            ) from None
        except OSError as error:
            raise RegallocError(f"cannot write to the output {folder}: {error.strerror}") from None
        yield


@contextlib.contextmanager
def own_folder(folder: Path, patience: float = 0) -> Iterator[None]:
    """`claim_folder`, for the start of a run: it also removes what killed runs have left."""
    with claim_folder(folder, patience):
        remove_leftovers(folder)
        yield


def _probe(folder: Path) -> None:
    """Modes do not tell it: the disk may be read-only or full, and root may pass or be squashed."""
    with tempfile.TemporaryFile(dir=folder, prefix=".", suffix=".partial", buffering=0) as probe:
        probe.write(b"\n")


def _remove_if_empty(folders: list[Path]) -> None:
    with contextlib.suppress(OSError):
        for folder in folders:
            folder.rmdir()
