"""A plan: every answer for particular functions, as `tune` found them. It is a folder with one `plan.json`."""

import base64
import binascii
import json
import struct
import zlib
from pathlib import Path
from typing import Any, Final, NamedTuple

from regalloc_ml.features.specs import EVICT, FEATURES, PRIORITY, canonical_nans
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_write

PLAN_FILE: Final = "plan.json"
FORMAT: Final = "regalloc-ml plan"
VERSION: Final = 1
MAX_FILE_SIZE: Final = 256 * 2**20

# The fingerprint of an observation, and the column or the rank that answers it.
STEP: Final = struct.Struct("<II")
# A float32 carries every rank below this.
RANKS: Final = 2**24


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
    lines = [
        json.dumps(
            {
                **entry._asdict(),
                "steps": {kind: base64.b64encode(entry.steps[kind]).decode() for kind in FEATURES},
            }
        )
        for entry in entries
    ]
    text = f'{{"format": "{FORMAT}", "version": {VERSION}, "functions": [\n' + ",\n".join(lines) + "\n]}\n"
    if len(text) > MAX_FILE_SIZE:
        raise RegallocError(f"the plan would pass the limit of {MAX_FILE_SIZE >> 20} MiB; tune fewer traces")
    folder.mkdir(parents=True, exist_ok=True)
    with atomic_write(folder / PLAN_FILE) as stream:
        stream.write(text.encode())


def load_plan(folder: Path) -> list[Entry]:
    path = folder / PLAN_FILE
    try:
        if path.stat().st_size > MAX_FILE_SIZE:
            raise RegallocError(f"{path}: larger than the limit of {MAX_FILE_SIZE >> 20} MiB")
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise RegallocError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise RegallocError(f"{path}: cut or not JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise RegallocError(f"{path} is not a plan")
    if document.get("version") != VERSION:
        raise RegallocError(f"{path} has format version {document.get('version')}; this one reads {VERSION}")
    try:
        return [_parse_entry(fields) for fields in document["functions"]]
    except (KeyError, TypeError, ValueError, binascii.Error):
        raise RegallocError(f"{path}: a function's entry is damaged") from None


def _parse_entry(fields: dict[str, Any]) -> Entry:
    steps = {kind: base64.b64decode(fields["steps"][kind], validate=True) for kind in (EVICT, PRIORITY)}
    entry = Entry(**{**fields, "steps": steps})
    kinds = (str, str, str, dict, float, float, int, dict)
    if any(len(packed) % STEP.size for packed in steps.values()) or not all(map(isinstance, entry, kinds)):
        raise ValueError
    return entry
