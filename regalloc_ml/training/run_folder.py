"""A run on disk.

policy.json                   the best policy by validation, which makes the run itself a frozen policy
policy.rule                   its rules as text, if it has any
run.json, config.gin          the format's version, the configuration with its seed, and the corpus fingerprints
validation.json               the functions that it validates on
checkpoints/round-000010/     a frozen policy; the latest also has the method's state.npz
tensorboard/
"""

import contextlib
import io
import json
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from regalloc_ml.plan.folder import RUN_RECORD as RECORD
from regalloc_ml.plan.folder import check_free_for_policy
from regalloc_ml.policy.frozen import MANIFEST, load_policy, save_policy
from regalloc_ml.policy.policy import FrozenPolicy
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_path, atomic_write, remove_leftovers
from regalloc_ml.support.outputs import LOCK_FILE, claim_folder, own_folder
from regalloc_ml.support.reading import read_json, validated
from regalloc_ml.training.config import Amount, Whole
from regalloc_ml.training.old_runs import upgraded

FORMAT: Final = "regalloc-ml run"
# Of run.json and state.npz. The policies have their own.
VERSION: Final = 1
# The entry with the hashes of the user's code, by what a message calls each part.
DIGESTS: Final = "digests"
_GO_ON: Final = "to go on from it, choose another output folder and bind Training.start"
_STATE: Final = "state.npz"
_MAX_RECORD_SIZE: Final = 2**24


class _Header(msgspec.Struct):
    format: Literal["regalloc-ml run"] = FORMAT
    version: int = 1


class _Tables(msgspec.Struct):
    """The entries of run.json that are looked into. The others are only compared with what the run is told now."""

    networks: dict[str, list[int] | str] = {}
    digests: dict[str, str] = {}
    weights: dict[str, float] = msgspec.field(default={}, name="score weights")


class Progress(msgspec.Struct, frozen=True):
    """Where a run stood when a policy was validated.

    Attributes:
        stage: Its number, from 0.
        stage_rounds, rounds: The finished rounds of that stage, and of the run.
        seconds: Time on the clock, summed over resumptions.
        validation: The geometric mean of the validation scores over the heuristic's.
    """

    stage: Whole
    stage_rounds: Whole
    rounds: Whole
    seconds: Amount
    validation: Amount


class Checkpoint(NamedTuple):
    policy: FrozenPolicy
    progress: Progress
    state: dict[str, NDArray[Any]]


def progress_of(policy: FrozenPolicy) -> Progress:
    try:
        return validated(policy.origin.get("progress"), Progress)
    except RegallocError:
        raise RegallocError(f"{policy.name} does not say which round it comes from") from None


def best_round(run: str | os.PathLike[str]) -> Progress:
    """The round that the best policy in the folder `run` comes from, however often the run was resumed."""
    return progress_of(load_policy(Path(run)))


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._checkpoints = path / "checkpoints"
        self._resumed: Path | None = None

    def check(self, record: dict[str, Any]) -> dict[str, Any]:
        """Raise unless the folder can be claimed, and is new or holds a run that agrees with these entries.

        Returns all of that run's entries.
        """
        with claim_folder(self.path):
            return self._check_content(record)

    def _check_content(self, record: dict[str, Any]) -> dict[str, Any]:
        check_free_for_policy(self.path)
        file = self.path / RECORD
        if not file.exists():
            if any(entry.suffix != ".partial" and entry.name != LOCK_FILE for entry in self.path.iterdir()):
                raise RegallocError(f"{self.path} is neither empty nor a run; choose another output folder")
            return {}
        earlier = _read_record(file)
        for key, value in json.loads(json.dumps(record)).items():
            if key == DIGESTS:
                if name := _changed(earlier.get(key, {}), value):
                    raise RegallocError(f"{name} has changed since the run in {self.path} began; {_GO_ON}")
            elif earlier.get(key) != value:
                raise RegallocError(
                    f"{self.path} holds a run whose {key} is {earlier.get(key)!r:.200}, not {value!r}; {_GO_ON}"
                )
        return earlier

    @contextlib.contextmanager
    def claimed(self, record: dict[str, Any], gin_config: str) -> Iterator[None]:
        """Create or reopen the run, and keep other processes out of it."""
        with own_folder(self.path):
            self._check_content(record)
            # The corpus is read between `latest` and now.
            if self._latest_folder() != self._resumed:
                raise RegallocError(f"another process has trained in {self.path} meanwhile; run this again")
            versioned = {"format": FORMAT, "version": VERSION, **record}
            for name, text in ((RECORD, json.dumps(versioned, indent=1) + "\n"), ("config.gin", gin_config)):
                if text:
                    with atomic_write(self.path / name) as stream:
                        stream.write(text.encode())
            yield

    def best(self) -> FrozenPolicy | None:
        return load_policy(self.path) if (self.path / MANIFEST).exists() else None

    def latest(self) -> Checkpoint | None:
        # A damaged best policy would otherwise show only at the next validation.
        if best := self.best():
            progress_of(best)
        folder = self._resumed = self._latest_folder()
        if folder is None:
            return None
        policy = load_policy(folder)
        try:
            state = _read_state(folder / _STATE)
        except OSError as error:
            raise self.unresumable(error.strerror or "it is damaged") from None
        except Exception:  # zipfile and NumPy have a dozen ways to refuse bad bytes.
            raise self.unresumable("it is cut short or damaged") from None
        return Checkpoint(policy, progress_of(policy), state)

    def unresumable(self, cause: str) -> RegallocError:
        folder = self._latest_folder()
        assert folder is not None
        return RegallocError(
            f"cannot resume from {folder / _STATE}: {cause}; bind Training.start to {folder} in a new run"
        )

    def _latest_folder(self) -> Path | None:
        folders = (path for path in self._checkpoints.glob("*") if re.fullmatch("round-[0-9]+", path.name))
        return max(folders, key=lambda path: int(path.name.removeprefix("round-")), default=None)

    def save(self, checkpoint: Checkpoint) -> bool:
        """Whether it is the best so far. That is saved first, so a kill in between only repeats rounds."""
        best = self.best()
        is_best = best is None or checkpoint.progress.validation < progress_of(best).validation
        if is_best:
            save_policy(checkpoint.policy, self.path, overwrite=True)
        earlier = list(self._checkpoints.glob(f"round-*/{_STATE}"))
        remove_leftovers(self._checkpoints)
        with atomic_path(self._checkpoints / f"round-{checkpoint.progress.rounds:06}") as scratch:
            save_policy(checkpoint.policy, scratch)
            with atomic_write(scratch / _STATE) as stream:
                np.savez(stream, allow_pickle=False, **checkpoint.state)
                # On the disk before the only other state is removed.
                stream.flush()
                os.fsync(stream.fileno())
        for state in earlier:
            state.unlink()
        return is_best


def _read_record(file: Path) -> dict[str, Any]:
    try:
        record = read_json(file, _MAX_RECORD_SIZE)
        if (version := validated(record, _Header).version) == VERSION:
            validated(record, _Tables)
            return upgraded(record)
    except RegallocError as error:
        raise RegallocError(f"{file} is not the record of a run: {error!s:.200}") from None
    raise RegallocError(
        f"{file} has format version {version!r:.20}, and this regalloc-ml reads version {VERSION}"
    )


def _changed(earlier: dict[str, str], now: dict[str, str]) -> str | None:
    """A digest is `HOW:HASH`, and compares only with one that was made the same way."""
    for name, digest in now.items():
        before = earlier.get(name, digest)
        if before != digest and before.partition(":")[0] == digest.partition(":")[0]:
            return name
    return None


def _read_state(path: Path) -> dict[str, NDArray[Any]]:
    """Only plain, uncompressed arrays: nothing in the file can run, or fill more memory than the file does."""
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if sum(member.file_size for member in members) > path.stat().st_size:
            raise ValueError
        return {
            member.filename.removesuffix(".npy"): np.lib.format.read_array(
                io.BytesIO(archive.read(member)), allow_pickle=False
            )
            for member in members
        }
