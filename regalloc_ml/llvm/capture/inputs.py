"""Turn what the user names (sources, IR, folders, compile_commands.json, MLGO corpora) into jobs."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Final, NamedTuple

from regalloc_ml.llvm.capture.advisor_flags import without_advisors
from regalloc_ml.llvm.capture.compile_commands import DATABASE_NAME, entry_job, precompiled_headers
from regalloc_ml.llvm.capture.mlgo_corpus import DESCRIPTION_NAME, MlgoCorpus
from regalloc_ml.llvm.capture.module_names import name_modules
from regalloc_ml.llvm.capture.profiles import ProfileMap
from regalloc_ml.llvm.command.flags import IR_SUFFIXES, clang_flags, expand_response_files, llc_flags
from regalloc_ml.llvm.jobs import CLANG, LLC, SOURCE_SUFFIXES, Job
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.reading import read_json
from regalloc_ml.support.reporter import SILENT, Reporter

MAX_DATABASE_SIZE: Final = 512 * 2**20
_NAMED_IN_NOTE: Final = 5


class BadInput(NamedTuple):
    """An input, or a part of one, that gives no job. `message` is complete."""

    source: str
    message: str


def blame(source: str, error: Exception) -> str:
    """A complete message for an error that this source caused."""
    if not isinstance(error, OSError) or not error.strerror:
        return f"{source}: {error}"
    other_file = f"{error.filename}: " if error.filename and error.filename != source else ""
    return f"{source}: {other_file}{error.strerror}"


def list_jobs(
    inputs: Sequence[str | Path],
    flags: Sequence[str] = (),
    profile_map: Mapping[str, str | Path] | None = None,
    reporter: Reporter = SILENT,
) -> tuple[list[Job], list[BadInput]]:
    """The jobs of `inputs`, each once and uniquely named, and the inputs that are at fault.

    `flags` are clang's for sources and llc's for IR; they follow those that a database or corpus records.
    `reporter` hears of the entries that are skipped, and of the profiles and advisors that a job goes without.
    """
    lister = _Lister(expand_response_files(flags, Path()), ProfileMap(profile_map or {}))
    for given in inputs:
        lister.add_input(os.fspath(given))
    for message, sources in lister.notes.items():
        more = f" and {len(sources) - _NAMED_IN_NOTE:,} more" if len(sources) > _NAMED_IN_NOTE else ""
        reporter.note(f"{', '.join(list(sources)[:_NAMED_IN_NOTE])}{more}: {message}")
    for old in lister.profiles.unused:
        reporter.note(f"the profile map has no effect on {old}: no recorded command names a profile there")
    return name_modules(list(lister.jobs.values())), lister.bad_inputs


class _Lister:
    def __init__(self, flags: list[str], profiles: ProfileMap) -> None:
        self.flags = flags
        self.profiles = profiles
        # The sources that each note is about, in order.
        self.notes: dict[str, dict[str, None]] = {}
        self.jobs: dict[object, Job] = {}
        self.bad_inputs: list[BadInput] = []
        self._seen = 0

    def add_input(self, given: str) -> None:
        with self._blame(given):
            seen = self._seen
            os.stat(given)
            if os.path.isdir(given):
                self._add_folder(given)
            elif os.path.basename(given) == DESCRIPTION_NAME:
                self._add_corpus(given)
            elif given.lower().endswith(".json"):
                self._add_database(given)
            else:
                self._add_file(given)
            if self._seen == seen:
                raise RegallocError("it holds no C, C++ or LLVM IR")

    def _add_folder(self, top: str) -> None:
        # A database knows each file's flags, which the files alone do not.
        if os.path.isfile(database := os.path.join(top, DATABASE_NAME)):
            self._add_database(database)
            return
        for folder, children, names in os.walk(top, onerror=lambda error: self._fail(error.filename, error)):
            if DESCRIPTION_NAME in names:
                children.clear()
                self._add_corpus(os.path.join(folder, DESCRIPTION_NAME))
                continue
            children[:] = sorted(child for child in children if not child.startswith("."))
            for name in sorted(names):
                if name.endswith(SOURCE_SUFFIXES + IR_SUFFIXES) and not name.startswith("."):
                    self._add_file(os.path.join(folder, name))

    def _add_file(self, source: str) -> None:
        with self._blame(source):
            names_language = any(re.fullmatch(r"-x(c.*|objective-c.*)?", flag) for flag in self.flags)
            if source.endswith(SOURCE_SUFFIXES) or (names_language and not source.endswith(IR_SUFFIXES)):
                self._add(Job(CLANG, source, clang_flags(self.flags), Path.cwd()))
            elif source.endswith(IR_SUFFIXES):
                self._add(Job(LLC, source, llc_flags(self.flags, source), Path.cwd()))
            else:
                raise RegallocError(
                    f"expected C, C++, .ll, .bc, .mir, a folder, {DATABASE_NAME} or {DESCRIPTION_NAME}; "
                    "for a source with another suffix, end the command with `-- -x c` or `-- -x c++`"
                )

    def _add_database(self, path: str) -> None:
        with self._blame(path):
            entries = read_json(path, MAX_DATABASE_SIZE)
            if not isinstance(entries, list):
                raise RegallocError("a compilation database must be a list of entries")
            # Projects often link to the build folder's database, whose relative folders start there.
            folder = Path(path).resolve().parent
            headers = precompiled_headers(entries, folder)
            for number, entry in enumerate(entries, 1):
                source = entry.get("file") if isinstance(entry, dict) else None
                with self._blame(f"{path}, entry {number}" + (f" ({source})" if source else "")):
                    note = self._note_on(str(source))
                    if job := entry_job(entry, folder, self.flags, headers, self.profiles, note):
                        self._add(job)

    def _add_corpus(self, path: str) -> None:
        with self._blame(path):
            corpus = MlgoCorpus(read_json(path, MAX_DATABASE_SIZE), Path(path).absolute().parent)
            for module in corpus.modules:
                with self._blame(f"{path}, module {module}"):
                    self._add(corpus.job(module, self.flags, self.profiles, self._note_on(f"{module}.bc")))

    def _add(self, job: Job) -> None:
        job = dataclasses.replace(job, flags=without_advisors(job.flags, self._note_on(job.source)))
        # A file that is built twice with other flags, say with and without -fPIC, gives other code.
        self.jobs.setdefault((job.path, job.flags, os.path.realpath(job.directory)), job)
        self._seen += 1

    def _note_on(self, source: str) -> Callable[[str], None]:
        return lambda message: self.notes.setdefault(message, {}).setdefault(source)

    @contextlib.contextmanager
    def _blame(self, source: str) -> Iterator[None]:
        """Record a failure against `source` and go on, so that the good inputs still finish."""
        try:
            yield
        except (RegallocError, OSError) as error:
            self._fail(source, error)

    def _fail(self, source: str, error: Exception) -> None:
        self.bad_inputs.append(BadInput(source, blame(source, error)))
        self._seen += 1
