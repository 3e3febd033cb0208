"""A plan: every answer for particular functions, as `tune` found them. It is a folder with one `plan.json`."""

import base64
import json
import math
import struct
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final, NamedTuple, TypeVar

from regalloc_ml.decisions.registry import WITH_CHANNEL
from regalloc_ml.features.tensor_spec import canonical_nans
from regalloc_ml.policy.folder import PLAN_FILE as PLAN_FILE
from regalloc_ml.policy.folder import check_free_for_plan
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_write
from regalloc_ml.support.reading import fits_json_limit, read_json

FORMAT: Final = "regalloc-ml plan"
VERSION: Final = 1
MAX_FILE_SIZE: Final = 256 * 2**20

# The fingerprint of an observation, and the column or the rank that answers it.
STEP: Final = struct.Struct("<II")
# A float32 carries every rank below this.
RANKS: Final = 2**24

_T = TypeVar("_T")


class Entry(NamedTuple):
    """One function. Others may have the same name."""

    name: str
    # A hash of its trace, by which a later search finds it.
    trace: str
    target: str
    # By decision: its steps, packed.
    steps: dict[str, bytes]
    score: float
    heuristic_score: float
    episodes: int
    # What the search needs to go on from here; a replay ignores it.
    search: dict[str, Any]


def fingerprint(observation: bytes) -> int:
    return zlib.crc32(canonical_nans(observation))


def save_plan(entries: list[Entry], folder: Path) -> None:
    check_free_for_plan(folder)
    lines = [
        json.dumps(
            {
                **entry._asdict(),
                "steps": {kind: base64.b64encode(entry.steps[kind]).decode() for kind in WITH_CHANNEL},
            }
        )
        for entry in entries
    ]
    text = f'{{"format": "{FORMAT}", "version": {VERSION}, "functions": [\n' + ",\n".join(lines) + "\n]}\n"
    if len(text) > MAX_FILE_SIZE or not fits_json_limit(text):
        raise RegallocError("the plan would be too large to read again; tune fewer traces into one plan")
    folder.mkdir(parents=True, exist_ok=True)
    with atomic_write(folder / PLAN_FILE) as stream:
        stream.write(text.encode())


def load_plan(folder: Path) -> list[Entry]:
    path = folder / PLAN_FILE
    try:
        return _parse_plan(read_json(path, MAX_FILE_SIZE))
    except OSError as error:
        raise RegallocError(f"{path}: {error.strerror}") from None
    except RegallocError as error:
        raise RegallocError(f"{path}: {error}") from None


def _parse_plan(document: object) -> list[Entry]:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise RegallocError(f"it is not a plan: `format` is not {FORMAT!r}")
    version, functions = document.get("version"), document.get("functions")
    if version != VERSION:
        raise RegallocError(f"it has format version {version!r:.40}, but this regalloc-ml reads {VERSION}")
    if not isinstance(functions, list):
        raise RegallocError("it is damaged: `functions` is not a list")
    return [_parse_entry(fields, number) for number, fields in enumerate(functions, 1)]


def _parse_entry(fields: Any, number: int) -> Entry:
    def field(key: str, convert: Callable[[Any], _T]) -> _T:
        try:
            return convert(fields[key])
        except (KeyError, TypeError, ValueError, OverflowError):
            raise RegallocError(f"the entry of function {number} is damaged: see its `{key}`") from None

    return Entry(
        field("name", _text),
        field("trace", _text),
        field("target", _text),
        field("steps", _steps),
        field("score", _amount),
        field("heuristic_score", _amount),
        int(field("episodes", _amount)),
        field("search", lambda value: {**value}),
    )


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _steps(value: Any) -> dict[str, bytes]:
    steps = {kind: base64.b64decode(value[kind], validate=True) for kind in WITH_CHANNEL}
    if any(len(packed) % STEP.size for packed in steps.values()):
        raise ValueError
    return steps


def _amount(value: Any) -> float:
    """Tools that rewrite JSON turn 2.0 into 2, and the other way round."""
    if type(value) not in (int, float) or not 0 <= float(value) < math.inf:
        raise ValueError
    return float(value)
