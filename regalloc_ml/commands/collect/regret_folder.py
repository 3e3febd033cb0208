"""The folder of a data set of regrets: what its files are called, and which of them a rerun keeps."""

import hashlib
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from regalloc_ml.logs.regrets import PARTS, read_part_header
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import remove_leftovers
from regalloc_ml.support.outputs import check_writable
from regalloc_ml.support.reporter import OnMessage
from regalloc_ml.trace.corpus_layout import is_for_testing
from regalloc_ml.trace.files import read_trace
from regalloc_ml.trace.places import trace_in_memory


class ForkedModule(NamedTuple):
    name: str
    # Empty for a module without functions.
    target: str
    is_for_testing: bool
    # By its content, so a trace that moves is not collected again, and no name can hide a file from pandas.
    file_name: str
    # As in `PartHeader`. A name would not do: a project built with other flags has modules of the same names.
    place: str


def hashed(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def read_module(path: Path) -> ForkedModule:
    trace = read_trace(path)
    file_name = PARTS.replace("*", hashed(trace.module, [function.identity for function in trace.stored]))
    place = hashed(os.path.realpath(path), trace.module) if trace_in_memory(path) is None else ""
    return ForkedModule(
        trace.module, trace.target or "", is_for_testing(path, trace.origin), file_name, place
    )


def prepare_folders(
    folders: Sequence[Path],
    modules: Collection[ForkedModule],
    recipe_for: Callable[[str], str],
    overwrite: bool,
    note: OnMessage,
) -> set[Path]:
    """Make the kinds' folders ready, and return the files in them that are finished. `recipe_for` takes a target."""
    parts = [part for folder in folders for part in sorted(folder.glob(PARTS))]
    names, places = {each.file_name for each in modules}, {each.place for each in modules} - {""}
    finished, outdated, others = set(), [], 0
    for part in () if overwrite else parts:
        try:
            header = read_part_header(part)
        except RegallocError as error:
            raise RegallocError(f"{error}; remove the file to collect it again") from None
        if header.recipe != recipe_for(header.target):
            raise RegallocError(
                f"{part} was not collected with this policy, cost, seed, sample and settings; "
                "choose another folder, or pass --overwrite"
            )
        if part.name in names:
            if not header.left_out:
                finished.add(part)
        elif header.place in places:
            outdated.append(part)
        else:
            others += 1
    for part in parts if overwrite else outdated:
        part.unlink()
    if outdated:
        note(f"removed {len(outdated):,} of the data set's files, whose traces have changed")
    if others:
        note(f"{others:,} of the data set's files are of other traces, and stay; --overwrite removes them")
    for folder in folders:
        folder.mkdir(exist_ok=True)
        check_writable(folder / PARTS)
        remove_leftovers(folder)
    return finished
