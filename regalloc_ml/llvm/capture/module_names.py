"""Give each job a module name that is unique and can serve as a file name."""

import collections
import dataclasses
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Final

from regalloc_ml.llvm.jobs import Job

# File systems allow 255 bytes, and suffixes such as `.priority.log` follow the name.
_NAME_BYTES: Final = 180


def name_modules(
    jobs: Sequence[Job], is_free: Callable[[str, Job], bool] = lambda name, job: True
) -> list[Job]:
    """Name each job for its source: `util`, or `net-util` beside `gui-util`, or at last `util-2`."""
    paths = [Path(os.path.abspath(job.directory / job.source)) for job in jobs]
    namesakes = collections.defaultdict(list)
    for path in paths:
        namesakes[path.stem].append(path.parent)
    roots = {stem: os.path.commonpath(folders) for stem, folders in namesakes.items()}

    taken: set[str] = set()
    named = []
    for job, path in zip(jobs, paths, strict=True):
        base = _file_name("-".join([*path.parent.relative_to(roots[path.stem]).parts, path.stem]))
        candidates = itertools.chain([base], (f"{base}-{number}" for number in itertools.count(2)))
        # Case is folded, since traces may be copied to a file system that ignores it.
        name = next(name for name in candidates if name.casefold() not in taken and is_free(name, job))
        taken.add(name.casefold())
        named.append(dataclasses.replace(job, module=name))
    return named


def _file_name(text: str) -> str:
    printable = "".join(letter if letter.isprintable() and letter != "\\" else "_" for letter in text)
    # The end of a long name tells more than its start. A leading dot would hide the file.
    return printable.encode()[-_NAME_BYTES:].decode(errors="ignore").lstrip(".") or "module"
