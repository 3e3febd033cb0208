"""What a plan holds for one function."""

import base64
import math
import struct
import zlib
from collections.abc import Callable
from typing import Any, Final, NamedTuple, TypeVar

from regalloc_ml.decisions.registry import WITH_CHANNEL
from regalloc_ml.features.tensor_spec import canonical_nans
from regalloc_ml.support.errors import RegallocError

# The fingerprint of an observation, and the column or the rank that answers it.
STEP: Final = struct.Struct("<II")
# A float32 carries every rank below this.
RANKS: Final = 2**24

_T = TypeVar("_T")


class Entry(NamedTuple):
    """One function. Others may have the same name."""

    name: str
    # Its digest, in hexadecimal. In version 1 it is another hash of its trace.
    trace: str
    target: str
    # By decision: greedy's steps, packed, for the channels and for episodes.
    steps: dict[str, bytes]
    score: float
    heuristic_score: float
    episodes: int
    # What the search needs to go on from here; a replay ignores it.
    search: dict[str, Any]
    # The allocation; empty for LLVM's own, and None in version 1.
    edits: bytes | None = None
    has_llvm_digest: bool = False


def fingerprint(observation: bytes) -> int:
    return zlib.crc32(canonical_nans(observation))


def entry_to_json(entry: Entry) -> dict[str, Any]:
    """Without the edits, which are kept apart."""
    fields = {
        **entry._asdict(),
        "steps": {kind: base64.b64encode(entry.steps[kind]).decode() for kind in WITH_CHANNEL},
    }
    del fields["edits"]
    return fields


def parse_entry(fields: Any, number: int) -> Entry:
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
        has_llvm_digest=fields.get("has_llvm_digest") is True,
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
