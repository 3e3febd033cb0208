"""Read and write a frozen policy: a folder whose `policy.json` holds everything.

One file can be replaced atomically. Whatever else the folder holds, such as `evict/`, is never read.
"""

import json
import re
from pathlib import Path
from typing import Any, Final, TypeVar

from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.decisions.registry import known_kinds
from regalloc_ml.features.spec_json import signature_from_json, spec_to_json
from regalloc_ml.network.binding import bind
from regalloc_ml.network.model import Input, Layer, Model, dense, float32_bytes, float32_values
from regalloc_ml.policy.folder import MANIFEST as MANIFEST
from regalloc_ml.policy.folder import check_free_for_policy
from regalloc_ml.policy.policy import FrozenPolicy
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_write
from regalloc_ml.support.reading import read_json

FORMAT: Final = "regalloc-ml policy"
VERSION: Final = 1
MAX_FILE_SIZE: Final = 16 * 2**20

_KINDS: Final = {dict: "an object", list: "a list", str: "a string", int: "an integer"}
_INPUT_NUMBERS: Final = ("nan", "low", "high", "shift", "scale")
_T = TypeVar("_T")


def load_policy(folder: Path, name: str | None = None) -> FrozenPolicy:
    """Read and validate a folder; the policy is called `name`, or else after the folder."""
    path = folder / MANIFEST
    try:
        return _parse_policy(read_json(path, MAX_FILE_SIZE), name or str(folder))
    except OSError as error:
        raise RegallocError(f"{folder} is not a frozen policy: {MANIFEST}: {error.strerror}") from error
    except RegallocError as error:
        raise RegallocError(f"{path}: {error}") from None


def save_policy(policy: FrozenPolicy, folder: Path, overwrite: bool = False) -> None:
    """Write the policy; other files in the folder stay."""
    path = folder / MANIFEST
    check_free_for_policy(folder)
    if path.exists() and not overwrite:
        raise RegallocError(f"{folder} already holds a policy")
    document = {
        "format": FORMAT,
        "version": VERSION,
        "target": policy.trained_for,
        "origin": policy.origin,
        "models": {decision: _model_to_json(policy.models[decision]) for decision in policy.decisions},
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


def _model_to_json(model: Model) -> dict[str, object]:
    document: dict[str, object] = {
        "signature": [spec_to_json(spec) for spec in model.signature],
        "inputs": [
            item._asdict() | {key: _decimal(getattr(item, key)) for key in _INPUT_NUMBERS}
            for item in model.inputs
        ],
        "layers": [_layer_to_json(layer) for layer in model.layers],
    }
    if model.decision == PRIORITY:
        document |= {"scale": _decimal(model.priority_scale), "offset": _decimal(model.priority_offset)}
    return document


def _layer_to_json(layer: Layer) -> dict[str, object]:
    weights = [_decimal(weight) for weight in float32_values(layer.kernel)]
    return {
        "kernel": [weights[start : start + layer.width] for start in range(0, len(weights), layer.width)],
        "bias": [_decimal(weight) for weight in float32_values(layer.bias)],
    }


def _decimal(value: float) -> float:
    """The nearest float32, in the nine digits that identify it."""
    return float(f"{float32_values(float32_bytes([value]))[0]:.9g}")


def _parse_policy(document: object, name: str) -> FrozenPolicy:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise RegallocError(f"not a frozen policy: `format` is not {FORMAT!r}")
    version = _field(document, "version", int)
    if version != VERSION:
        raise RegallocError(f"the policy has format version {version}, but this regalloc-ml reads {VERSION}")
    target = None if document.get("target") is None else _field(document, "target", str)
    models = [_parse_model(*entry) for entry in _field(document, "models", dict).items()]
    policy = FrozenPolicy(name, models, target, _field(document, "origin", dict))
    for model in models:
        bind(model, model.signature)
    return policy


def _parse_model(decision: str, document: object) -> Model:
    if decision not in known_kinds():
        raise RegallocError(f"there is a model for the unknown decision {decision!r}")
    model = Model(
        decision,
        signature_from_json(_field(document, "signature", list)),
        tuple(_parse_input(item) for item in _field(document, "inputs", list)),
        tuple(_parse_layer(layer) for layer in _field(document, "layers", list)),
    )
    if decision == PRIORITY:
        return model._replace(
            priority_scale=_number(document, "scale"), priority_offset=_number(document, "offset")
        )
    return model


def _parse_input(document: object) -> Input:
    return Input(
        feature=_field(document, "feature", str),
        view=_field(document, "view", str),
        roots=_field(document, "roots", int),
        **{key: _number(document, key) for key in _INPUT_NUMBERS},
    )


def _parse_layer(document: object) -> Layer:
    kernel, bias = _field(document, "kernel", list), _field(document, "bias", list)
    if any(not isinstance(row, list) or len(row) != len(bias) for row in kernel):
        raise RegallocError(f"each row of a kernel must be as long as its bias, {len(bias)}")
    try:
        return dense(kernel, bias)
    except (TypeError, OverflowError):
        raise RegallocError("a layer holds something other than float32 numbers") from None


def _field(document: object, key: str, kind: type[_T]) -> _T:
    value = document.get(key) if isinstance(document, dict) else None
    if type(value) is not kind:
        raise RegallocError(f"`{key}` is missing or is not {_KINDS[kind]}")
    return value


def _number(document: object, key: str) -> float:
    value: Any = document.get(key) if isinstance(document, dict) else None
    try:
        return float32_values(float32_bytes([value]))[0]
    except (TypeError, OverflowError):
        raise RegallocError(f"`{key}` is missing or is not a float32 number") from None
