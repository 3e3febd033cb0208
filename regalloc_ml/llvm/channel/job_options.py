"""Give each job of one call of clang's driver its own LLVM options.

The driver hands `-Xclang=@FILE` to every job, which reads the file as it starts. Here the file is a FIFO.
"""

import contextlib
import itertools
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Final

from regalloc_ml.support.signals import start_thread

_RETRY_SECONDS: Final = 0.05


@contextlib.contextmanager
def serve_job_options(path: Path, options_of: Callable[[int], Sequence[str]]) -> Iterator[str]:
    """Yields the driver's flag. Jobs count from 0, and their options are spelled as for llc."""
    finished = threading.Event()

    def serve() -> None:
        for job in itertools.count():
            with contextlib.suppress(BrokenPipeError), path.open("wb") as stream:
                if finished.is_set():
                    return
                # If we opened the same FIFO again, this job might never see it end.
                os.mkfifo(path.with_suffix(".next"), 0o600)
                path.with_suffix(".next").replace(path)
                words = [re.sub(r'["\\]', r"\\\g<0>", option) for option in options_of(job)]
                stream.write(os.fsencode("".join(f'-mllvm "{word}"\n' for word in words)))

    os.mkfifo(path, 0o600)
    server = start_thread(serve)
    try:
        yield f"-Xclang=@{path}"
    finally:
        finished.set()
        while server.is_alive():
            reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            server.join(_RETRY_SECONDS)
            os.close(reader)
        path.unlink()
