"""What the traces' headers tell: the compilers and flags, which folders are one project, and the corpus's splits."""

import functools
import hashlib
import itertools
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Final, NamedTuple, Self

from regalloc_ml.commands.corpus.manifest import read_manifest
from regalloc_ml.commands.report.formats import counted
from regalloc_ml.trace.corpus_layout import places_of

Header = Mapping[str, Any]

# The others, such as -I and -D, differ from file to file and do not steer the code generator.
_STEERING: Final = ("-O", "-m", "-f", "-g", "--target", "-target", "-relocation-model", "-code-model")
_SHOWN: Final = 4
# A level or a target, as a folder's name or a word in it.
_BUILD: Final = re.compile(r"[-_.]?(?<![^-_./])(O[0-3gsz]|Ofast|x86[-_]64|aarch64|riscv64)(?![^-_./])")


class Subject(NamedTuple):
    """`corpus` is a hash of the functions, wherever their traces lie."""

    compilers: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    corpus: str = ""

    @classmethod
    def of(cls, headers: Iterable[Header], identities: Iterable[bytes]) -> Self:
        compilers, targets, flags = set(), set(), set()
        for header in headers:
            targets.add(str(header.get("target") or ""))
            match header.get("origin"):
                case {"compiler": compiler, "llvm_version": version, "flags": list(own)}:
                    compilers.add(f"{compiler} {version}")
                    flags.add(" ".join(flag for flag in map(str, own) if flag.startswith(_STEERING)))
        corpus = hashlib.sha256(b"".join(sorted(set(identities)))).hexdigest()[:12]
        return cls(_in_order(compilers), _in_order(targets), _in_order(flags), corpus)

    def describe(self, functions: int, projects: int) -> str:
        facts = {"Compiler": self.compilers, "Target": self.targets, "Flags": self.flags}
        named = "".join(f"{label}: {_some(values)}. " for label, values in facts.items() if values)
        size = f"{counted(functions, 'function')} in {counted(projects, 'project')}"
        return f"{named}Corpus: {size}" + (f", fingerprint {self.corpus}." if self.corpus else ".")


def _in_order(values: set[str]) -> tuple[str, ...]:
    return tuple(sorted(filter(None, values)))


def _some(values: tuple[str, ...]) -> str:
    return "; ".join(values[:_SHOWN]) + (f"; and {len(values) - _SHOWN} more" if len(values) > _SHOWN else "")


def whole_projects(
    folders: Mapping[Path, str], headers: Mapping[Path, Header], found: Iterable[tuple[str, str, str]]
) -> dict[str, str]:
    """For each folder's name, that of the first folder of its project. `found` has folders, modules and functions.

    Two folders are one project if their paths differ only in levels and targets; or, whatever they are called, if they
    were compiled differently and most functions of the smaller are in the other too, by their modules and names.
    """
    own_headers: dict[str, list[Header]] = {}
    for path, header in headers.items():
        own_headers.setdefault(folders[path], []).append(header)
    builds = {folder: Subject.of(own, ()) for folder, own in own_headers.items()}
    names = {folder: Path(_BUILD.sub("", folder).lstrip("/-_.")) for folder in builds}
    functions: dict[str, set[tuple[str, str]]] = {folder: set() for folder in builds}
    for folder, module, function in found:
        functions[folder].add((module, function))

    def are_one(one: str, other: str) -> bool:
        smaller = min(len(functions[one]), len(functions[other]))
        return names[one] == names[other] or (
            builds[one] != builds[other] and 2 * len(functions[one] & functions[other]) > smaller
        )

    firsts = {folder: folder for folder in builds}
    for one, other in itertools.combinations(builds, 2):
        if firsts[one] != firsts[other] and are_one(one, other):
            firsts = {
                folder: firsts[one] if first == firsts[other] else first for folder, first in firsts.items()
            }
    return firsts


def standard_split(trace: Path, header: Header) -> str | None:
    """Such as `x86-64-O2/train`. A corpus of one's own has the same layout, but other projects."""
    for place in places_of(trace, header["origin"]):
        if _standard_splits().get(place.project) == place.split:
            return f"{place.build}/{place.split}"
    return None


@functools.cache
def _standard_splits() -> dict[str, str]:
    return {name: project.split for name, project in read_manifest().projects.items()}
