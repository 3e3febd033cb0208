"""What a plan holds for one function."""

import struct
import sys
from typing import TYPE_CHECKING, Annotated, Any, Final, NamedTuple

import msgspec
from msgspec.structs import asdict

from regalloc_ml.support.errors import RegallocError

if TYPE_CHECKING:
    from regalloc_ml.refine import Move

# The fingerprint of an observation, and the column or the rank that answers it.
STEP: Final = struct.Struct("<II")
# A float32 carries every rank below this.
RANKS: Final = 2**24

# Tools that rewrite JSON turn 2.0 into 2, and the other way round.
_Amount = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]


class Entry(NamedTuple):
    """One function. Others may have the same name."""

    name: str
    # One of its `trace_keys`, in hexadecimal.
    trace: str
    target: str
    # By decision: greedy's steps, packed, for the channels and for episodes.
    steps: dict[str, bytes]
    score: float
    heuristic_score: float
    episodes: int
    # What the search needs to go on from here; a replay ignores it.
    search: dict[str, Any]
    # The allocation; empty for LLVM's own, and None if there are only the answers.
    edits: bytes | None = None
    has_llvm_digest: bool = False


def recorded_moves(entry: Entry) -> "tuple[Move, ...]":
    """They only explain the allocation, so a record that is not understood has none."""
    from regalloc_ml.refine import Move

    try:
        return tuple(
            Move(str(kind), tuple(map(int, values)), str(register), float(saved))
            for kind, values, register, saved in entry.search.get("moves", ())
        )
    except (TypeError, ValueError, OverflowError):
        return ()


class _StoredAnswers(msgspec.Struct):
    evict: bytes
    priority: bytes

    def __post_init__(self) -> None:
        if len(self.evict) % STEP.size or len(self.priority) % STEP.size:
            raise ValueError("the answers are cut short")


class _StoredEntry(msgspec.Struct):
    """Without the edits, which are kept apart."""

    name: str
    trace: str
    target: str
    steps: _StoredAnswers
    score: _Amount
    heuristic_score: _Amount
    episodes: _Amount
    search: dict[str, Any]
    has_llvm_digest: bool = False


def entry_to_json(entry: Entry) -> dict[str, Any]:
    fields = entry._asdict() | {"steps": msgspec.to_builtins(entry.steps)}
    del fields["edits"]
    return fields


def parse_entries(functions: Any) -> list[Entry]:
    try:
        stored = msgspec.convert(functions, list[_StoredEntry])
    except msgspec.ValidationError as error:
        raise RegallocError(f"the functions' entries are damaged: {error}") from None
    fields = (asdict(each) | {"steps": asdict(each.steps), "episodes": int(each.episodes)} for each in stored)
    return [Entry._make(each.get(name) for name in Entry._fields) for each in fields]
