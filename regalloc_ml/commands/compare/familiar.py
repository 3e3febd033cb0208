"""Tell which of the compared functions a policy has seen in its training."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from regalloc_ml.commands.compare.scores import (
    TRAINED,
    TRAINED_ON_SPLIT,
    UNSEEN,
    VALIDATED,
    VALIDATED_ON_SPLIT,
)
from regalloc_ml.commands.corpus.manifest import read_manifest
from regalloc_ml.trace.corpus_layout import places_of
from regalloc_ml.training.seen import Seen


def standard_split(trace: Path, header: Mapping[str, Any]) -> str | None:
    """Such as `x86-64-O2/train`. A corpus of one's own has the same layout, but other projects."""
    for place in places_of(trace, header["origin"]):
        if _standard_splits().get(place.project) == place.split:
            return f"{place.build}/{place.split}"
    return None


def familiarity(seen: Seen, identity: bytes, split: str | None) -> str:
    if seen.training.has(identity):
        return TRAINED
    if split in seen.training.splits:
        return TRAINED_ON_SPLIT
    if seen.validation.has(identity):
        return VALIDATED
    return VALIDATED_ON_SPLIT if split in seen.validation.splits else UNSEEN


@functools.cache
def _standard_splits() -> dict[str, str]:
    return {name: project.split for name, project in read_manifest().projects.items()}
