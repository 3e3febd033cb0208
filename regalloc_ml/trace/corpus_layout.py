"""Tell where in a corpus a file lies. `corpus` writes its bitcode and its traces to TARGET-LEVEL/SPLIT/PROJECT."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Final, NamedTuple

_PLACE: Final = re.compile(
    r"(?:^|/)((?:x86-64|aarch64|riscv64)-O[123sz](?:-profile)?)/(train|validation|test)/(?:([^/]+)/)?"
)


class CorpusPlace(NamedTuple):
    # Such as `x86-64-O2`.
    build: str
    split: str
    project: str


def places_of(file: Path, origin: Mapping[str, object] | None = None) -> list[CorpusPlace]:
    """By its path with and without links. A trace's origin names its bitcode, which tells after a copy too."""
    source = os.path.join(*(str((origin or {}).get(key, "")) for key in ("directory", "source")))
    paths = (os.path.normpath(source), os.path.realpath(file), os.path.abspath(file))
    return [CorpusPlace(*found[-1]) for path in paths if (found := _PLACE.findall(path))]


def is_for_testing(file: Path, origin: Mapping[str, object] | None = None) -> bool:
    """In a corpus of another layout, the test split is the folder `test` beside a folder `train`."""
    if places := places_of(file, origin):
        return any(place.split == "test" for place in places)
    folders = Path(os.path.realpath(file)).parents[:2]
    return any(each.name == "test" and each.with_name("train").is_dir() for each in folders)
