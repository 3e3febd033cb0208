"""A plan's entries as JSON. A build needs none of this, so it is imported late."""

import sys
from typing import Annotated, Any

import msgspec
from msgspec.structs import asdict

from regalloc_ml.plan.entry import STEP, Entry
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.reading import validated

# Tools that rewrite JSON turn 2.0 into 2, and the other way round.
_Amount = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]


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
        stored = validated(functions, list[_StoredEntry])
    except RegallocError as error:
        raise RegallocError(f"the functions' entries are damaged: {error}") from None
    fields = (asdict(each) | {"steps": asdict(each.steps), "episodes": int(each.episodes)} for each in stored)
    return [Entry._make(each.get(name) for name in Entry._fields) for each in fields]
