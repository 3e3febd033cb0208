"""A run on disk.

policy.json                   the best policy by validation, which makes the run itself a frozen policy
run.json, config.gin          the configuration with its seed, and the corpus fingerprints
checkpoints/round-000010/     a frozen policy; the latest also has the method's state.npz
tensorboard/
"""

import contextlib
import fcntl
import json
import os
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.policy.frozen import MANIFEST, load_policy, save_policy
from regalloc_ml.policy.policy import FrozenPolicy
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_write

RECORD: Final = "run.json"
_STATE: Final = "state.npz"
_PARTIAL: Final = ".partial"


class Progress(NamedTuple):
    """Where a run stood when a policy was validated."""

    stage: int = 0
    # Finished rounds of that stage, and of the run.
    stage_rounds: int = 0
    rounds: int = 0
    # Time on the clock, summed over resumptions.
    seconds: float = 0.0
    # The geometric mean of the validation scores over the heuristic's.
    validation: float = 1.0


class Checkpoint(NamedTuple):
    policy: FrozenPolicy
    progress: Progress
    state: dict[str, NDArray[Any]]


def progress_of(policy: FrozenPolicy) -> Progress:
    saved = policy.origin.get("progress")
    if not isinstance(saved, dict) or list(map(type, saved.values())) != list(map(type, Progress())):
        raise RegallocError(f"{policy.name} does not say which round it comes from")
    return Progress(*saved.values())


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._checkpoints = path / "checkpoints"

    def check(self, record: dict[str, Any]) -> None:
        """Raise unless the folder is new, or holds a run that agrees with these entries."""
        file = self.path / RECORD
        if not file.exists():
            if self.path.exists() and any(entry.suffix != _PARTIAL for entry in self.path.iterdir()):
                raise RegallocError(f"{self.path} is neither empty nor a run; choose another output folder")
            return
        try:
            earlier = dict(json.loads(file.read_bytes()))
        except (ValueError, TypeError, RecursionError):
            raise RegallocError(f"{file} is damaged") from None
        for key, value in json.loads(json.dumps(record)).items():
            if earlier.get(key) != value:
                raise RegallocError(
                    f"{self.path} holds a run whose {key} is {earlier.get(key)!r}, not {value!r}; "
                    "to go on from it, choose another output folder and bind Training.start"
                )

    @contextlib.contextmanager
    def claimed(self, record: dict[str, Any], gin_config: str) -> Iterator[None]:
        """Create or reopen the run, and keep other processes out of it."""
        self.path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise RegallocError(f"another process is training in {self.path}") from None
            self.check(record)
            for name, text in ((RECORD, json.dumps(record, indent=1) + "\n"), ("config.gin", gin_config)):
                if text:
                    with atomic_write(self.path / name) as stream:
                        stream.write(text.encode())
            yield
        finally:
            os.close(descriptor)

    def best(self) -> FrozenPolicy | None:
        return load_policy(self.path) if (self.path / MANIFEST).exists() else None

    def latest(self) -> Checkpoint | None:
        folder = max(self._checkpoints.glob("round-*"), default=None)
        if folder is None:
            return None
        policy = load_policy(folder)
        try:
            with np.load(folder / _STATE, allow_pickle=False) as arrays:
                return Checkpoint(policy, progress_of(policy), dict(arrays))
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise RegallocError(
                f"cannot resume from {folder / _STATE}: {error}; bind Training.start to {folder} in a new run"
            ) from None

    def save(self, checkpoint: Checkpoint) -> bool:
        """Whether it is the best so far. That is saved first, so a kill in between only repeats rounds."""
        best = self.best()
        is_best = best is None or checkpoint.progress.validation < progress_of(best).validation
        if is_best:
            save_policy(checkpoint.policy, self.path, overwrite=True)
        earlier = list(self._checkpoints.glob(f"round-*/{_STATE}"))
        scratch = self._checkpoints / _PARTIAL
        shutil.rmtree(scratch, ignore_errors=True)
        save_policy(checkpoint.policy, scratch)
        np.savez(scratch / _STATE, allow_pickle=False, **checkpoint.state)
        scratch.rename(self._checkpoints / f"round-{checkpoint.progress.rounds:06}")
        for state in earlier:
            state.unlink()
        return is_best
