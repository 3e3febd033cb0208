"""Park functions in a scratch file, so that a caller can come back to many without holding their bytes.

A trace unpacks only as a whole, and may be captured again during a long run, so it is not read twice instead.
"""

import os
import tempfile
import weakref

import zstandard

from regalloc_ml.support.errors import RegallocError
from regalloc_ml.trace.module import StoredFunction


class Spool:
    """The file has no name, so it goes with the last of its functions, however the process ends."""

    def __init__(self) -> None:
        with tempfile.TemporaryFile() as file:
            self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._size = 0
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._decompressor = zstandard.ZstdDecompressor()
        # Each trace has its own copy of one of a few.
        self._register_files: dict[bytes, bytes] = {}

    def add(self, function: StoredFunction) -> StoredFunction:
        """A stand-in that reads the body back whenever it is asked for. It lacks LLVM's score and the source names."""
        register_file = self._register_files.setdefault(function.register_file, function.register_file)
        return _Spooled(function, register_file, (self, *self.keep(function.body)))

    def keep(self, data: bytes) -> tuple[int, int]:
        """Returns the arguments with which `read` gives it back."""
        start, left = self._size, self._compressor.compress(data)
        try:
            while left:
                written = os.pwrite(self._descriptor, left, self._size)
                self._size += written
                left = left[written:]
        except OSError as error:
            raise RegallocError(
                f"cannot keep the functions in {tempfile.gettempdir()}: {error.strerror}; "
                "set TMPDIR to a folder with room for a copy of the traces"
            ) from None
        return start, self._size - start

    def read(self, start: int, size: int) -> bytes:
        return self._decompressor.decompress(os.pread(self._descriptor, size, start))


class _Spooled(StoredFunction):
    _place: tuple[Spool, int, int]

    def __init__(self, function: StoredFunction, register_file: bytes, place: tuple[Spool, int, int]) -> None:
        kept = {name: getattr(function, name) for name in ("name", "rows", "llvm_digest")}
        vars(self).update(kept, register_file=register_file, _place=place)

    @property
    def body(self) -> bytes:
        spool, start, size = self._place
        return spool.read(start, size)

    # By identity, or every look-up would read the file.
    __eq__ = object.__eq__
    __hash__ = object.__hash__
