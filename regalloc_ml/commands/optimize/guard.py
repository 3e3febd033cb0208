"""Keep other runs out of a tree, and settle it from a process of its own should this one be killed outright."""

import contextlib
import fcntl
import os
import select
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from regalloc_ml.commands.optimize.tree import Tree
from regalloc_ml.llvm.toolchain import find_toolchain
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.signals import uninterrupted

# How long the commands of a killed run get to end, and a new run waits for its guard.
_PATIENCE_SECONDS: Final = 2.0
_POLL_SECONDS: Final = 0.05


@contextlib.contextmanager
def locked_tree(root: Path) -> Iterator[int]:
    """The lock is on the folder itself, so that it leaves no file in the tree and holds for any output folder."""
    try:
        lock = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise RegallocError(f"cannot open {root}: {error.strerror}") from None
    try:
        deadline = time.monotonic() + 2 * _PATIENCE_SECONDS
        while not _try_lock(lock):
            if time.monotonic() > deadline:
                raise RegallocError(f"another `optimize` is running in {root}; wait for it")
            time.sleep(_POLL_SECONDS)
        yield lock
    finally:
        os.close(lock)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def guarded(tree: Tree, lock: int) -> Iterator[None]:
    """The block must settle the tree. The guard shares the lock, and acts only if it is not dismissed."""
    with contextlib.ExitStack() as stack:
        with uninterrupted():
            (dismissed, dismiss), (ended, running) = os.pipe(), os.pipe()
            for descriptor in (dismissed, dismiss, ended, running):
                stack.callback(os.close, descriptor)
            # The user's commands inherit it, so `ended` becomes readable when the last of them has gone.
            os.set_inheritable(running, True)
            words = [
                sys.executable,
                "-P",
                "-m",
                __name__,
                str(tree.root),
                str(tree.folder),
                str(dismissed),
                str(ended),
            ]
            # In the background of a shell that ends at once, it is nobody's child, and survives a kill of all of them.
            subprocess.run(
                ["/bin/sh", "-c", '"$@" &', "regalloc-ml-guard", *words],
                stdout=subprocess.DEVNULL,
                pass_fds=(lock, dismissed, ended),
                start_new_session=True,
                check=True,
            )
        try:
            yield
        finally:
            if Tree.unsettled_root(tree.folder) is None:
                os.write(dismiss, b"\n")
                fcntl.flock(lock, fcntl.LOCK_UN)


def main(root: str, folder: str, dismissed: str, ended: str) -> None:
    toolchain = find_toolchain()
    if os.read(int(dismissed), 1):
        return
    select.select([int(ended)], [], [], _PATIENCE_SECONDS)
    if in_place := Tree(Path(root), Path(folder), toolchain).settle():
        print(f"regalloc-ml: optimize was killed; {in_place}", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
