"""What a plan holds for one function."""

import struct
from typing import TYPE_CHECKING, Any, Final, NamedTuple

if TYPE_CHECKING:
    from regalloc_ml.refine import Move

# The fingerprint of an observation, and the column or the rank that answers it.
STEP: Final = struct.Struct("<II")
# A float32 carries every rank below this.
RANKS: Final = 2**24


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
