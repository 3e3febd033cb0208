"""A folder of training logs, and its journal, which lets a rerun skip what is done and protects the rest."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.episode.recording import Recorder
from regalloc_ml.logs.sources import JOURNAL, LogSource
from regalloc_ml.logs.writer import LogWriter, write_log
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import remove_leftovers
from regalloc_ml.support.outputs import check_writable
from regalloc_ml.trace.corpus_layout import is_for_testing
from regalloc_ml.trace.files import read_trace


class ModuleLogs(NamedTuple):
    """A module's logs. The two digests cover all that their bytes depend on."""

    # The logs' path in the folder, without `.evict.log`.
    name: str
    recipe: str
    trace: str


class LogFolder:
    """The caller has claimed the folder."""

    def __init__(self, path: Path, kinds: Iterable[str]) -> None:
        self.path = path
        self._kinds = sorted(kinds)
        # By name: the last entry, and whether its logs were finished with every function in them.
        self._journal: dict[str, tuple[ModuleLogs, bool]] = {}
        with contextlib.suppress(FileNotFoundError), (path / JOURNAL).open("rb") as lines:
            for line in lines:
                # A killed run may have cut a line, whose module is then simply collected again. A `LogSource`
                # is passed over in the same way.
                with contextlib.suppress(msgspec.ValidationError, ValueError, RecursionError):
                    name, recipe, trace, is_done = msgspec.convert(
                        json.loads(line), tuple[str, str, str, bool]
                    )
                    self._journal[name] = ModuleLogs(name, recipe, trace), is_done

    def log_path(self, name: str, decision: str) -> Path:
        return self.path / f"{name}.{decision}.log"

    def is_done(self, entry: ModuleLogs) -> bool:
        return self._journal.get(entry.name) == (entry, True) and all(
            self.log_path(entry.name, decision).exists() for decision in self._kinds
        )

    def check_replaceable(self, entry: ModuleLogs) -> None:
        """Logs of an older trace may be replaced; those of another policy, or of unknown origin, may not."""
        known = self._journal.get(entry.name)
        if known is None or known[0].recipe != entry.recipe:
            for decision in self._kinds:
                if os.path.lexists(path := self.log_path(entry.name, decision)):
                    raise RegallocError(
                        f"{path} was not collected with this policy, seed, backend and settings; "
                        "choose another folder, or pass --overwrite"
                    )

    def prepare(self, entries: Iterable[ModuleLogs]) -> None:
        """Make sure of the folders that these logs go to, and clear them of what killed runs have left."""
        for folder, entry in {(self.path / entry.name).parent: entry for entry in entries}.items():
            folder.mkdir(parents=True, exist_ok=True)
            check_writable(self.log_path(entry.name, EVICT))
            remove_leftovers(folder)

    @contextlib.contextmanager
    def write(self, entry: ModuleLogs, recorder: Recorder, trace: Path) -> Iterator[dict[str, LogWriter]]:
        """A writer for each decision. Call `mark_done` afterwards, unless a rerun should try again."""
        with contextlib.ExitStack() as stack:
            yield {
                decision: stack.enter_context(
                    write_log(self.log_path(entry.name, decision), recorder.features(decision))
                )
                for decision in self._kinds
            }
            # Before the logs get their names, so that no kill leaves logs which the journal does not know.
            self._append([*entry, False])
            read = read_trace(trace)
            identities = [function.identity for function in read.stored]
            self._append(LogSource(entry.name, is_for_testing(trace, read.origin), identities))

    def mark_done(self, entry: ModuleLogs) -> None:
        self._append([*entry, True])

    def _append(self, line: object) -> None:
        try:
            with (self.path / JOURNAL).open("a") as journal:
                journal.write(f"\n{json.dumps(msgspec.to_builtins(line))}")
        except OSError as error:
            raise RegallocError(f"{self.path / JOURNAL}: {error.strerror}") from None
