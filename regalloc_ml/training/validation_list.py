"""A run's `validation.json`: the functions that it chose its best policy on."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Final

import msgspec

from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_write
from regalloc_ml.support.reading import read_json, validated

if TYPE_CHECKING:
    from regalloc_ml.training.corpus import Member

FILE: Final = "validation.json"
_MAX_FILE_SIZE: Final = 2**30


class Listed(msgspec.Struct):
    """`trace` is relative to the run, so that the two can move together."""

    trace: str
    module: str
    function: str
    identity: str


def write_validation_list(run: Path, members: Iterable["Member"]) -> None:
    listed = [
        Listed(
            os.path.relpath(each.trace.resolve(), run.resolve()),
            each.module,
            each.function.name,
            each.function.identity.hex(),
        )
        for each in members
    ]
    with atomic_write(run / FILE) as stream:
        stream.write(json.dumps(msgspec.to_builtins(listed), indent=1).encode() + b"\n")


def read_validation_list(run: Path) -> list[Listed]:
    try:
        return validated(read_json(run / FILE, _MAX_FILE_SIZE), list[Listed])
    except OSError as error:
        hint = "; `train` writes it when it starts or resumes a run" if not (run / FILE).exists() else ""
        raise RegallocError(f"{run / FILE}: {error.strerror}{hint}") from None
    except RegallocError as error:
        raise RegallocError(f"{run / FILE}: {error}") from None
