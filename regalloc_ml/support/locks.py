"""The one lock that a process takes on what it writes. The system lets go of it when the process dies."""

import contextlib
from collections.abc import Iterator
from pathlib import Path


class BusyError(Exception):
    """Another process or thread holds the lock."""


@contextlib.contextmanager
def locked(path: Path, patience: float | None = None) -> Iterator[None]:
    """Wait that many seconds for the lock file `path`, or else for as long as it takes."""
    # It would add half to the start-up of `regalloc-ml cc`, which locks only on a first use.
    import filelock

    lock = filelock.FileLock(path, thread_local=False)
    try:
        lock.acquire(timeout=-1 if patience is None else patience)
    except filelock.Timeout:
        raise BusyError from None
    try:
        yield
    finally:
        # While it is still held. filelock notices when it has locked a file that is gone, and tries again.
        with contextlib.suppress(OSError):
            path.unlink()
        lock.release()
