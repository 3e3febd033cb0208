"""Run a generator in a forked child, so that its time and memory can be cut off at any moment."""

import contextlib
import os
import resource
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Final, NoReturn, TypeVar

from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.signals import uninterrupted

Item = TypeVar("Item")

# On top of what the parent has. Only Linux enforces it.
MAX_BYTES: Final = 2 << 30


def yielded_until(deadline: float, produce: Callable[[], Iterator[Item]]) -> list[Item]:
    """What the generator yields before `time.monotonic` reaches the deadline, or its memory runs out."""
    items: list[Item] = []
    reader, writer = Pipe(duplex=False)
    with contextlib.ExitStack() as stack:
        stack.enter_context(reader)
        with uninterrupted(), writer:
            try:
                child = os.fork()
            except OSError as error:
                raise RegallocError(f"cannot start the solver: {error.strerror}") from error
            if not child:
                _serve(deadline, produce, writer)
            stack.callback(_end, child)
        with contextlib.suppress(EOFError, OSError):
            while reader.poll(max(deadline - time.monotonic(), 0.0)):
                failure, item = reader.recv()
                if failure:
                    raise RegallocError(f"the solver failed: {failure}")
                items.append(item)
    return items


def _end(child: int) -> None:
    with contextlib.suppress(ProcessLookupError, ChildProcessError):
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def _serve(deadline: float, produce: Callable[[], Iterator[Item]], writer: "Connection") -> NoReturn:
    try:
        # It ends by itself if its parent is killed.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
        signal.setitimer(signal.ITIMER_REAL, max(deadline - time.monotonic(), 1e-3))
        with contextlib.suppress(OSError, ValueError):
            size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_AS, (size + MAX_BYTES, size + MAX_BYTES))
        for item in produce():
            writer.send(("", item))
    except MemoryError:
        pass
    except Exception:  # A fault of ours must not pass for a function that is hard.
        writer.send((traceback.format_exc(), None))
    finally:
        os._exit(0)
