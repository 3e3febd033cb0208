"""The folder that `capture` writes. Several may write it at once, as under `make -j`, and all traces are kept."""

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from regalloc_ml.llvm.capture.module_names import name_modules
from regalloc_ml.llvm.jobs import Job, job_from_origin
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.outputs import claim_folder, own_folder
from regalloc_ml.trace.files import SUFFIX, read_origin, write_trace
from regalloc_ml.trace.module import Trace

# Another capture holds the folder only while it names its modules or writes one trace.
PATIENCE_SECONDS: Final = 60


class TraceFolder:
    def __init__(self, path: Path, jobs: Sequence[Job]) -> None:
        self._path = path
        # Ahead of the claim, which would remove it again while it is empty. The claim also reports a failure.
        with contextlib.suppress(OSError):
            path.mkdir(parents=True, exist_ok=True)
        with own_folder(path, PATIENCE_SECONDS):
            # With the names that they get unless another capture is quicker.
            self.jobs = name_modules(jobs, self._is_of_source)
            self._versions = {job.module: self._version(job.module) for job in self.jobs}
        self._taken = {job.module.casefold() for job in self.jobs}

    def write(self, job: Job, trace: Trace) -> Path:
        def is_free(name: str, job: Job) -> bool:
            return name.casefold() not in self._taken and self._holds_at_most(name, trace)

        with claim_folder(self._path, PATIENCE_SECONDS):
            name = job.module
            if self._version(name) != self._versions[name] and not self._holds_at_most(name, trace):
                name = name_modules([job], is_free)[0].module
                self._taken.add(name.casefold())
            write_trace(dataclasses.replace(trace, module=name), self._file(name))
        return self._file(name)

    def _file(self, name: str) -> Path:
        return self._path / f"{name}{SUFFIX}"

    def _version(self, name: str) -> tuple[int, int] | None:
        try:
            status = self._file(name).lstat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns

    def _is_of_source(self, name: str, job: Job) -> bool:
        """Whether the name is unused, or that of an earlier trace of the job's source."""
        path = self._file(name)
        try:
            return (
                not os.path.lexists(path)
                or job_from_origin(read_origin(path), path, trusted=True).path == job.path
            )
        except (RegallocError, OSError, ValueError):
            return False

    def _holds_at_most(self, name: str, trace: Trace) -> bool:
        """Whether the name is unused, or that of a trace from the very same command."""
        path = self._file(name)
        try:
            return not os.path.lexists(path) or read_origin(path) == trace.origin
        except (RegallocError, OSError):
            return False
