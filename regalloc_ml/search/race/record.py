"""A steering as JSON, so that a later run of `tune` can go on from it."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from regalloc_ml.search.race.mutation import MAX_PRIORITY
from regalloc_ml.search.race.steered import (
    BY_WHOLE_POLICY,
    DEFERRED,
    DEFERRED_FORMULAS,
    FIRST_ROUND_FORMULAS,
    KINDS,
    Steering,
    key_of,
)
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.reading import validated


class _SteeringRecord(msgspec.Struct):
    rules: tuple[
        Annotated[int, msgspec.Meta(ge=0, le=BY_WHOLE_POLICY)],
        Annotated[int, msgspec.Meta(ge=0, lt=len(FIRST_ROUND_FORMULAS))],
        Annotated[int, msgspec.Meta(ge=0, lt=len(DEFERRED_FORMULAS))],
    ]
    # A register, a kind of override, and its value.
    overrides: list[
        tuple[Annotated[int, msgspec.Meta(ge=0, lt=2**32)], Annotated[int, msgspec.Meta(ge=0, lt=KINDS)], int]
    ]


def steering_record(steering: Steering) -> dict[str, Any]:
    overrides = [[*divmod(key, KINDS), value] for key, value in steering.overrides.items()]
    return {"rules": list(steering[:3]), "overrides": overrides}


def steering_from(record: Mapping[str, Any]) -> Steering | None:
    """None for a record of another kind of search. Its answers are still kept unless this one does better."""
    try:
        stored = validated(record, _SteeringRecord)
    except RegallocError:
        return None
    overrides = {
        key_of(register, kind): min(max(value, 0 if kind <= DEFERRED else -1000), MAX_PRIORITY)
        for register, kind, value in stored.overrides
    }
    return Steering(*stored.rules, overrides)
