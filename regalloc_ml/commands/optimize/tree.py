"""The files that a user's build makes, and the rule that they end as a build which can be trusted.

The build runs in place, since it may name its own paths. So before anything changes, a journal names a stored copy of
a good build. `settle` puts that copy back, and it can be repeated: by the run as it ends, by the guard if the run is
killed, or by the next run. Naming the tuned build in the journal is the one step that accepts it.
"""

import contextlib
import enum
import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Final

import msgspec

from regalloc_ml.commands.optimize.cargo import rustc_outputs
from regalloc_ml.commands.optimize.compilers import CompilerOptions, Compilers, outputs_of
from regalloc_ml.commands.optimize.folder import TuningFolder, replace_folder
from regalloc_ml.commands.optimize.outputs import is_code, is_linked, is_runnable
from regalloc_ml.llvm.toolchain import Toolchain
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_path, atomic_write, remove_leftovers
from regalloc_ml.support.reading import read_json, validated

_MAX_JOURNAL_SIZE: Final = 2**28
_UNSETTLED: Final = "optimize is running, or it was killed; then `optimize --restore` puts a good build back"
_DELETED: Final = (
    "the tree holds no build, since a command has deleted files of the output folder; "
    "put that where the build does not clean"
)


class Build(enum.StrEnum):
    EARLIER = "earlier"
    PLAIN = "plain"
    BASELINE = "baseline"
    TUNED = "tuned"


_IN_PLACE: Final = {
    Build.EARLIER: "the tree holds the plain build as far as it got, or else what the last run left",
    Build.PLAIN: "the plain build, without a profile, is in place",
    Build.BASELINE: "the plain one is back in place",
    Build.TUNED: "the tuned build is in place",
}


class _Journal(msgspec.Struct):
    """Paths within the tree are relative, so that a copy of it never touches the original."""

    root: str = ""
    folder: str = ""
    # What clang and rustc have written, and all that builds have.
    compiled: set[str] = set()
    crates: set[str] = set()
    outputs: set[str] = set()
    # The times of other compilers' objects, which are backdated to see whether the build can make them.
    times: dict[str, int] = {}
    # The files of each stored build, whose copies are numbered in this order.
    builds: dict[str, list[str]] = {}
    # None once the tree has been settled.
    trusted: Build | None = None


class Tree:
    def __init__(self, root: Path, folder: Path, toolchain: Toolchain) -> None:
        self.root, self.folder, self.work = root, folder, folder / "work"
        self.published, self.candidate = TuningFolder(folder, toolchain), TuningFolder(self.work, toolchain)
        self.compilers = Compilers(folder / "bin", self.work / "calls", toolchain)
        self._stored = self.work / "builds"
        self._journal = journal = _read_journal(folder)
        if (journal.root, journal.folder) != (str(root), str(folder)):
            journal.root, journal.folder = str(root), str(folder)
            shutil.rmtree(self.work / "calls", ignore_errors=True)
            for names in (journal.compiled, journal.crates, journal.outputs):
                names -= {name for name in names if os.path.isabs(name)}
            journal.builds = {
                build: ["" if os.path.isabs(name) else name for name in names]
                for build, names in journal.builds.items()
            }

    @staticmethod
    def unsettled_root(folder: Path) -> Path | None:
        """The tree that a killed run with this output has left, if any."""
        journal = _read_journal(folder)
        return Path(journal.root) if journal.trusted and journal.folder == str(folder) else None

    def begin(self) -> None:
        """Store what the tree holds, as the build to end with until a better one is trusted. It must be settled."""
        self._take_over_first_version()
        self.store(Build.EARLIER)
        if self.compilers.folder.exists():
            shutil.copytree(self.compilers.folder, self._stored / Build.EARLIER / "bin", symlinks=True)
        self._journal.trusted = Build.EARLIER
        self._save()
        self._say(_UNSETTLED)

    def trust(self, build: Build, options: CompilerOptions) -> None:
        """Make a stored build the one that the tree ends with. Its compilers will then have these options."""
        self.compilers.write(options, self._stored / build / "bin")
        self._journal.trusted = build
        self._save()

    def settle(self) -> str | None:
        """Put the trusted build in place, and say which that is. None if that has been done."""
        journal = self._journal
        if (trusted := journal.trusted) is None:
            return None
        self.note_outputs(())
        if not all(copy.exists() for _, copy in self._files_of(trusted)):
            return self._give_up()
        if trusted == Build.TUNED:
            self.published.take_over(self.candidate)
            replace_folder(self.work / "traces", self.folder / "traces")
            with contextlib.suppress(FileNotFoundError):
                (self.work / "report.html").replace(self.folder / "report.html")
        elif not self.published.config.exists():
            self.published.header.unlink(missing_ok=True)
        self._put_back(trusted)
        # Under the earlier build, the only new code is plain, and may have replaced another compiler's.
        for name in () if trusted == Build.EARLIER else journal.outputs - {*journal.builds[trusted]}:
            if name in journal.compiled or is_code(self.root / name):
                (self.root / name).unlink(missing_ok=True)
        self.restore_times()
        for script in (self._stored / trusted / "bin").glob("*"):
            with atomic_path(self.compilers.folder / script.name) as scratch:
                shutil.copy2(script, scratch, follow_symlinks=False)
        self._say(_IN_PLACE[trusted])
        journal.trusted, journal.builds = None, {}
        journal.outputs = {name for name in journal.outputs if (self.root / name).exists()}
        journal.compiled &= journal.outputs
        journal.crates &= journal.outputs
        self._save()
        for name in ("builds", "calls", "traces", "../raw", *(["plan"] if trusted == Build.TUNED else [])):
            shutil.rmtree(self.work / name, ignore_errors=True)
        return _IN_PLACE[trusted]

    def _give_up(self) -> str:
        for path in self._existing(self._journal.outputs):
            if is_runnable(path, path) or is_code(path):
                path.unlink()
        self._journal.trusted, self._journal.builds = None, {}
        self._save()
        self._say(_DELETED)
        return _DELETED

    def note_outputs(self, written: Iterable[Path]) -> None:
        """Remember these, and what the compilers have made since they began to record."""
        journal = self._journal
        journal.compiled |= self._names(
            path for call in self.compilers.clang_calls() for path in outputs_of(call)
        )
        journal.crates |= self._names(rustc_outputs(self.compilers))
        journal.outputs |= journal.compiled | journal.crates | self._names(written)
        self._save()

    def compiled(self) -> list[Path]:
        return self._existing(self._journal.compiled | self._journal.crates)

    def outdate(self, only_linked: bool = False) -> None:
        """Have the build make everything again that our compilers have made."""
        crates = set(self._existing(self._journal.crates))
        for path in self.compiled():
            if only_linked and not is_linked(path):
                continue
            # Cargo goes by times only for the project's own crates. Other files stay, should the build not make them.
            if path in crates:
                path.unlink()
            else:
                os.utime(path, (1, 1))

    def outdate_others(self, objects: Collection[Path]) -> None:
        self._journal.times = {str(path.relative_to(self.root)): path.stat().st_mtime_ns for path in objects}
        self._save()
        for path in objects:
            os.utime(path, (1, 1))

    def restore_times(self) -> None:
        for name, time in self._journal.times.items():
            with contextlib.suppress(FileNotFoundError):
                if (self.root / name).stat().st_mtime == 1:
                    os.utime(self.root / name, ns=(time, time))
        self._journal.times = {}

    def store(self, build: str, only_programs: bool = False) -> None:
        paths = [
            path
            for path in self._existing(self._journal.outputs)
            if not only_programs or is_runnable(path, path)
        ]
        shutil.rmtree(self._stored / build, ignore_errors=True)
        (self._stored / build).mkdir(parents=True)
        # In the order in which they were made, which `swap_in` keeps.
        paths.sort(key=lambda path: path.stat().st_mtime_ns)
        for number, path in enumerate(paths):
            shutil.copy2(path, self._stored / build / str(number))
        self._journal.builds[build] = [self._name(path) for path in paths]
        self._save()

    def programs(self, build: str) -> dict[Path, Path]:
        """The stored copies of a build's programs, shared libraries and packages, by their places."""
        return {place: copy for place, copy in self._files_of(build) if is_runnable(place, copy)}

    def swap_in(self, programs: dict[Path, Path]) -> None:
        """Make the same command run these. They get new times, so that no build takes them for outdated."""
        for place, copy in programs.items():
            place.parent.mkdir(parents=True, exist_ok=True)
            with atomic_path(place) as scratch:
                shutil.copy(copy, scratch)

    def _put_back(self, build: Build) -> None:
        for folder in {place.parent for place, _ in self._files_of(build)}:
            folder.mkdir(parents=True, exist_ok=True)
            remove_leftovers(folder)
        for place, copy in self._files_of(build):
            with atomic_path(place) as scratch:
                shutil.copy2(copy, scratch)

    def _files_of(self, build: str) -> Iterator[tuple[Path, Path]]:
        for number, name in enumerate(self._journal.builds[build]):
            if name:
                yield self.root / name, self._stored / build / str(number)

    def _take_over_first_version(self) -> None:
        """A folder of version 1 has no journal, but a list of the compilers' outputs by their whole paths."""
        if (listing := self.folder / "outputs.txt").exists():
            paths = (Path(os.fsdecode(name)) for name in listing.read_bytes().split(b"\0"))
            self._journal.compiled |= self._names(path for path in paths if path.is_relative_to(self.root))
            self._journal.outputs |= self._journal.compiled
            self._save()
            listing.unlink()

    def _existing(self, names: Iterable[str]) -> list[Path]:
        paths = (self.root / name for name in sorted(names))
        return [path for path in paths if path.is_file() and not path.is_symlink()]

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self.root) if path.is_relative_to(self.root) else path)

    def _names(self, paths: Iterable[Path]) -> set[str]:
        return {self._name(path) for path in paths if not path.is_relative_to(self.folder)}

    def _say(self, sentence: str) -> None:
        with atomic_write(self.folder / "status.txt") as stream:
            stream.write(f"{sentence}\n".encode())

    def _save(self) -> None:
        self.work.mkdir(parents=True, exist_ok=True)
        with atomic_write(self.work / "tree.json") as stream:
            stream.write(json.dumps(msgspec.to_builtins(self._journal)).encode())


def _read_journal(folder: Path) -> _Journal:
    path = folder / "work" / "tree.json"
    try:
        return validated(read_json(path, _MAX_JOURNAL_SIZE), _Journal) if path.exists() else _Journal()
    except RegallocError as error:
        raise RegallocError(
            f"{path} is damaged ({error!s:.100}); clean your build, and delete that file"
        ) from None
