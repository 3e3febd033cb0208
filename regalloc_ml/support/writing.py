"""Name the output when the disk refuses it: the system's error names a scratch file, or nothing."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from regalloc_ml.support.errors import RegallocError

REFUSALS: Final = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in REFUSALS:
            raise
        raise RegallocError(f"cannot write {path}: {error.strerror}") from None
