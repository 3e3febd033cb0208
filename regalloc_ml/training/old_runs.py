"""What the runs of earlier releases do not record. No other module knows how they differ."""

from collections.abc import Mapping
from typing import Any

from regalloc_ml.policy.policy import Policy
from regalloc_ml.training.validation_list import read_validation_list


def upgraded(record: dict[str, Any]) -> dict[str, Any]:
    """The entries of a `run.json`, as a run would write them today. An old one has only its cost's weights."""
    return {"cost": "work" if "instruction" in record.get("score weights", ()) else "score"} | record


def validates_on_training_functions(record: Mapping[str, Any]) -> bool:
    """An old run held nothing out of a single module, and can only go on that way."""
    training = record.get("corpus fingerprint")
    return training is not None and training == record.get("validation fingerprint")


def listed_functions(policy: Policy) -> tuple[list[bytes], list[bytes]]:
    """What is known of an old policy's training and validation functions: its run lists only the latter."""
    record = policy.origin.get("run")
    if not policy.file or not isinstance(record, dict):
        return [], []
    folder = policy.file.parent
    run = folder.parents[1] if folder.parent.name == "checkpoints" else folder
    identities = [bytes.fromhex(each.identity) for each in read_validation_list(run)]
    return identities if validates_on_training_functions(record) else [], identities
