"""A compiler's streams: input that can be rewound, and output that is held back."""

import contextlib
import os
import shutil
import tempfile
import tty
from collections.abc import Iterator
from typing import IO, Final

from regalloc_ml.support.signals import start_thread

STDIN: Final = 0
STDOUT: Final = 1
STDERR: Final = 2

_CHUNK_SIZE: Final = 2**16


@contextlib.contextmanager
def spooled_input() -> Iterator[None]:
    """Within the block, standard input is a file that holds all that was left of it."""
    with tempfile.TemporaryFile() as spool, open(os.dup(STDIN), "rb") as original:
        shutil.copyfileobj(original, spool)
        spool.seek(0)
        os.dup2(spool.fileno(), STDIN)
        try:
            yield
        finally:
            os.dup2(original.fileno(), STDIN)


def rewind_input() -> None:
    os.lseek(STDIN, 0, os.SEEK_SET)


class HeldOutput:
    """What is written to `stream` reaches `descriptor` at the end of the block, unless it is discarded."""

    stream: IO[bytes]

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._held = bytearray()
        self._is_wanted = True
        # A daemon that the compiler starts may keep the pipe open, so its end cannot be waited for.
        self._end_mark = os.urandom(16).hex().encode()

    def __enter__(self) -> "HeldOutput":
        # The compiler colours its messages only for a terminal.
        is_terminal = os.isatty(self._descriptor)
        self._source, sink = os.openpty() if is_terminal else os.pipe()
        if is_terminal:
            tty.setraw(sink)
        self.stream = os.fdopen(sink, "wb")
        self._reader = start_thread(self._read)
        return self

    def discard(self) -> None:
        self._is_wanted = False

    def finish(self) -> bytes:
        """All that was written. Nothing more can be."""
        if not self.stream.closed:
            with self.stream:
                self.stream.write(self._end_mark)
                self.stream.flush()
                self._reader.join()
            os.close(self._source)
        return bytes(self._held.partition(self._end_mark)[0])

    def __exit__(self, *exception: object) -> None:
        if (output := self.finish()) and self._is_wanted:
            with open(self._descriptor, "wb", closefd=False) as destination:
                destination.write(output)

    def _read(self) -> None:
        while self._end_mark not in self._held[-2 * _CHUNK_SIZE :]:
            self._held += os.read(self._source, _CHUNK_SIZE)
