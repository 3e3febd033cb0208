"""Read and write a frozen policy: a folder whose `policy.json` holds everything.

One file can be replaced atomically. Whatever else the folder holds, such as `evict/`, is never read.
"""

import json
import re
from pathlib import Path
from typing import Final

from regalloc_ml.plan.folder import MANIFEST as MANIFEST
from regalloc_ml.plan.folder import check_free_for_policy
from regalloc_ml.policy.network.dense import DenseNetwork
from regalloc_ml.policy.network.keras_network import KerasNetwork
from regalloc_ml.policy.network.rows import RowNetwork, json_field
from regalloc_ml.policy.policy import FrozenPolicy, Policy
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_write
from regalloc_ml.support.reading import read_json

FORMAT: Final = "regalloc-ml policy"
# Version 2 adds Keras models. A policy without one is written as version 1, which every release reads.
VERSION: Final = 2
MAX_FILE_SIZE: Final = 16 * 2**20


def load_policy(folder: Path, name: str | None = None) -> FrozenPolicy:
    """Read and validate a folder; the policy is called `name`, or else after the folder."""
    path = folder / MANIFEST
    try:
        return _parse_policy(read_json(path, MAX_FILE_SIZE), name or str(folder))
    except OSError as error:
        raise RegallocError(f"{folder} is not a frozen policy: {MANIFEST}: {error.strerror}") from error
    except RegallocError as error:
        raise RegallocError(f"{path}: {error}") from None


def save_policy(policy: Policy, folder: Path, overwrite: bool = False) -> None:
    """Write the policy; other files in the folder stay."""
    path = folder / MANIFEST
    check_free_for_policy(folder)
    if path.exists() and not overwrite:
        raise RegallocError(f"{folder} already holds a policy")
    document = {
        "format": FORMAT,
        "version": 2 if any(isinstance(each, KerasNetwork) for each in policy.models.values()) else 1,
        "target": policy.trained_for,
        "origin": policy.origin,
        "models": {decision: policy.models[decision].to_json() for decision in policy.decisions},
    }
    # One line for each list of numbers. A string cannot match, as it holds no line break.
    text = re.sub(
        r"\[\n[-+\de.,\s]+\]",
        lambda match: f"[{' '.join(match[0][1:-1].split())}]",
        json.dumps(document, indent=1),
    )
    if len(text) >= MAX_FILE_SIZE:
        raise RegallocError(f"{path} would pass the limit of {MAX_FILE_SIZE >> 20} MiB")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as stream:
            stream.write(text.encode() + b"\n")
    except OSError as error:
        raise RegallocError(f"cannot write {path}: {error.strerror}") from error


def _parse_policy(document: object, name: str) -> FrozenPolicy:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise RegallocError(f"not a frozen policy: `format` is not {FORMAT!r}")
    version = json_field(document, "version", int)
    if not 1 <= version <= VERSION:
        raise RegallocError(
            f"the policy has format version {version}, but this regalloc-ml reads up to {VERSION}"
        )
    target = None if document.get("target") is None else json_field(document, "target", str)
    models = [_parse_model(*entry) for entry in json_field(document, "models", dict).items()]
    policy = FrozenPolicy(name, models, target, json_field(document, "origin", dict))
    for model in models:
        model.bind(model.signature)
    return policy


def _parse_model(decision: str, document: object) -> RowNetwork:
    has_graph = isinstance(document, dict) and "graph" in document
    return (KerasNetwork if has_graph else DenseNetwork).from_json(decision, document)
