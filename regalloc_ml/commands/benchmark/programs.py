"""The description of programs, and the sources that it stands for. configs/programs.toml has the standard ones."""

import fnmatch
import glob
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Final, NamedTuple

import msgspec

from regalloc_ml.commands.corpus.manifest import Manifest
from regalloc_ml.commands.corpus.sources import prepare_sources
from regalloc_ml.llvm.jobs import SOURCE_SUFFIXES
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import bundled
from regalloc_ml.support.reading import read_text, system_text, validated
from regalloc_ml.support.reporter import Reporter

# The split of a program that names no project.
OWN_SPLIT: Final = "own"

_MAX_FILE_SIZE: Final = 2**20
# A program's name becomes a folder's.
_NAME: Final = re.compile(r"\w[\w.+-]*")
# clang would take `-DA -DB` for one macro, without a word.
_SEVERAL_FLAGS: Final = re.compile(r"-.*\s-[A-Za-z]")
_DEPENDENCY_FLAGS: Final = ("-MD", "-MMD")


class Description(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    kind: str = ""
    projects: list[str] = []
    exclude: list[str] = []
    sources: list[str] = []
    flags: list[str] = []
    libraries: list[str] = []
    arguments: list[str] = []
    profile_arguments: list[str] | None = None
    stdin: str = ""
    profile_stdin: str = ""
    files: list[str] = []
    status: int = 0
    timeout: Annotated[float, msgspec.Meta(gt=0, le=1_000_000)] = 900


class _File(msgspec.Struct, forbid_unknown_fields=True):
    programs: dict[str, object] = {}


class Program(NamedTuple):
    """Paths in its description are relative to `folder`. Without `targets`, it compiles for all."""

    name: str
    split: str
    targets: frozenset[str] | None
    folder: Path
    described: Description


class SourceFile(NamedTuple):
    """`path` and `flags` are relative to `root`. Only a project's has a `pin`, which stands for its headers."""

    root: Path
    path: Path
    flags: tuple[str, ...]
    pin: str = ""

    @property
    def is_cxx(self) -> bool:
        return self.path.suffix not in (".c", ".i")

    def own_flags(self) -> list[str]:
        """Without the other language's standard, which clang refuses, and those that leave files among the sources."""
        flags = [flag for flag in self.flags if flag not in _DEPENDENCY_FLAGS]
        if any(flag.startswith("-x") for flag in flags):
            return flags
        return [flag for flag in flags if not flag.startswith("-std=") or ("++" in flag) == self.is_cxx]


def read_programs(path: Path | None, manifest: Manifest) -> list[Program]:
    path = path or bundled("configs") / "programs.toml"
    try:
        described = msgspec.toml.decode(read_text(path, _MAX_FILE_SIZE), type=_File).programs
        if not described:
            raise RegallocError("it has no table [programs.NAME]")
        return [_program(name, each, path.absolute().parent, manifest) for name, each in described.items()]
    except OSError as error:
        raise RegallocError(f"cannot read {path}: {error.strerror}") from None
    except (msgspec.MsgspecError, RegallocError, UnicodeError) as error:
        raise RegallocError(f"{path} does not describe programs: {error}") from None


def _program(name: str, table: object, folder: Path, manifest: Manifest) -> Program:
    try:
        described = validated(table, Description)
    except RegallocError as error:
        raise RegallocError(f"in [programs.{name}]: {error}") from None
    if not _NAME.fullmatch(name):
        raise RegallocError(f"the name {name!r} must be made of letters, digits and `_.+-`")
    if not (described.sources or described.projects):
        raise RegallocError(f"the program {name} has no sources")
    if described.exclude and not described.projects:
        raise RegallocError(f"the program {name} has no projects, and `exclude` is only for their sources")
    if unknown := [each for each in described.projects if each not in manifest.projects]:
        raise RegallocError(f"the program {name} needs {unknown[0]}, which is no project of the corpus")
    if joined := next(filter(_SEVERAL_FLAGS.match, (*described.flags, *described.libraries)), None):
        raise RegallocError(f"the program {name} has {joined!r}; give each flag a string of its own")
    if any(flag.startswith("-flto") for flag in described.flags):
        raise RegallocError(f"the program {name} has -flto, under which a compile allocates no registers")
    projects = [manifest.projects[each] for each in described.projects]
    if len(splits := {each.split for each in projects}) > 1:
        raise RegallocError(f"the projects of the program {name} are in different splits")
    limits = [frozenset(each.targets) for each in projects if each.targets]
    targets = frozenset.intersection(*limits) if limits else None
    texts = {
        field: list(map(system_text, value)) if isinstance(value, list) else system_text(value)
        for field, value in msgspec.structs.asdict(described).items()
        if isinstance(value, list | str)
    }
    described = msgspec.structs.replace(described, **texts)
    return Program(name, splits.pop() if splits else OWN_SPLIT, targets, folder, described)


def select(programs: Sequence[Program], splits: Collection[str], names: Collection[str]) -> list[Program]:
    """Those in these splits, and with these names. An empty collection rules out none."""
    by_name = {each.name: each for each in programs}
    for name in names:
        if name not in by_name:
            raise RegallocError(f"there is no program {name}; the programs are {', '.join(by_name)}")
        if splits and by_name[name].split not in splits:
            raise RegallocError(f"the program {name} is in the split {by_name[name].split}")
    chosen = [each for each in programs if each.name in (names or by_name)]
    if not (chosen := [each for each in chosen if not splits or each.split in splits]):
        raise RegallocError(f"there is no program in the split {' or '.join(splits)}")
    return chosen


def matching(program: Program, patterns: Sequence[str]) -> list[Path]:
    """Relative to its folder. A file's own name wins over its meaning as a pattern."""
    found: list[str] = []
    for pattern in patterns:
        is_literal = (program.folder / pattern).exists()
        names = [pattern] if is_literal else glob.glob(pattern, root_dir=program.folder, recursive=True)
        if not names:
            raise RegallocError(
                f"the program {program.name} needs {pattern}, which is not in {program.folder}"
            )
        found += sorted(names)
    return list(dict.fromkeys(map(Path, found)))


def list_sources(program: Program, manifest: Manifest, corpus: Path, reporter: Reporter) -> list[SourceFile]:
    """Its own come first. This downloads and unpacks what `corpus` lacks."""
    described = program.described
    own = matching(program, described.sources)
    if others := [path for path in own if path.suffix not in SOURCE_SUFFIXES]:
        raise RegallocError(f"the source {others[0]} of the program {program.name} is neither C nor C++")
    if not described.projects:
        return [SourceFile(program.folder, path, tuple(described.flags)) for path in own]
    projects = [manifest.projects[name] for name in described.projects]
    prepared = [prepare_sources(manifest, each, corpus, None, reporter) for each in projects]
    first = prepared[0]
    sources = [
        SourceFile(first.root, program.folder / path, (*first.flags, *described.flags)) for path in own
    ]
    for project, (root, files, flags) in zip(projects, prepared, strict=True):
        used = [project, *map(manifest.projects.__getitem__, project.headers_of), *projects]
        pin = repr([(each, manifest.packages[each.package]) for each in used])
        words = (*flags, *_rebased(described.flags, first.root, root))
        sources += [
            SourceFile(root, path, words, pin)
            for path in files.values()
            if not any(fnmatch.fnmatchcase(str(path), pattern) for pattern in described.exclude)
        ]
    return sources


def _rebased(flags: Sequence[str], old: Path, new: Path) -> Iterator[str]:
    words = iter(flags)
    for flag in words:
        if flag.startswith("-I"):
            folder = flag[2:] or next(words, "")
            yield f"-I{folder if os.path.isabs(folder) else os.path.relpath(old / folder, new)}"
        else:
            yield flag
