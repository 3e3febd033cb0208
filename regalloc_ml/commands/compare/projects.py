"""Tell which folders of traces are builds of one project, at several optimization levels or for several targets."""

import itertools
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Final

from regalloc_ml.commands.compare.scores import Measurement
from regalloc_ml.commands.compare.subject import Subject

# A level or a target, as a folder's name or a word in it.
_BUILD: Final = re.compile(r"[-_.]?(?<![^-_./])(O[0-3gsz]|Ofast|x86[-_]64|aarch64|riscv64)(?![^-_./])")


def whole_projects(
    headers: Mapping[str, list[Mapping[str, Any]]], measurements: Iterable[Measurement]
) -> dict[str, str]:
    """For each folder's name, that of the first folder of its project. `headers` are by those names.

    Two folders are one project if their paths differ only in levels and targets; or, whatever they are called, if they
    were compiled differently and most functions of the smaller are in the other too, by their modules and names.
    """
    functions: dict[str, set[tuple[str, str]]] = {folder: set() for folder in headers}
    for each in measurements:
        functions[each.project].add((each.module, each.function))
    names = {folder: Path(_BUILD.sub("", folder).lstrip("/-_.")) for folder in headers}
    builds = {folder: Subject.of(own, ()) for folder, own in headers.items()}

    def are_one(one: str, other: str) -> bool:
        smaller = min(len(functions[one]), len(functions[other]))
        return names[one] == names[other] or (
            builds[one] != builds[other] and 2 * len(functions[one] & functions[other]) > smaller
        )

    firsts = {folder: folder for folder in headers}
    for one, other in itertools.combinations(headers, 2):
        if firsts[one] != firsts[other] and are_one(one, other):
            firsts = {
                folder: firsts[one] if first == firsts[other] else first for folder, first in firsts.items()
            }
    return firsts
