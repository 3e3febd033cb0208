"""Read and write a frozen policy: a folder whose `policy.json` holds everything.

One file can be replaced atomically. Whatever else the folder holds, such as `evict/`, is never read.
"""

import base64
import json
import re
from pathlib import Path
from typing import Any, Final

import msgspec

from regalloc_ml.decisions.answers import Number
from regalloc_ml.decisions.registry import known_kinds
from regalloc_ml.features.spec_json import SignatureJson, signature_from_json, spec_to_json
from regalloc_ml.plan.folder import MANIFEST as MANIFEST
from regalloc_ml.plan.folder import check_free_for_policy
from regalloc_ml.policy.network.dense import DenseNetwork
from regalloc_ml.policy.network.keras_network import KerasNetwork
from regalloc_ml.policy.network.layers import Layer, NetworkInput, dense
from regalloc_ml.policy.network.model import Model, float32_values, to_float32
from regalloc_ml.policy.network.rows import RowNetwork
from regalloc_ml.policy.policy import FrozenPolicy, Policy
from regalloc_ml.policy.rule.files import Rule, rules_text
from regalloc_ml.policy.rule.model import RuleModel
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_write
from regalloc_ml.support.reading import read_json, validated

FORMAT: Final = "regalloc-ml policy"
# Version 2 adds Keras models, and 3 rules and tables. A policy is written in the lowest version that holds it.
VERSION: Final = 3
# A policy's rules are also written here, for people.
RULE_FILE: Final = "policy.rule"
MAX_FILE_SIZE: Final = 16 * 2**20

_INPUT_NUMBERS: Final = ("nan", "low", "high", "shift", "scale")


class _InputJson(msgspec.Struct):
    feature: str
    view: str
    nan: float
    low: float
    high: float
    roots: int
    shift: float
    scale: float


class _LayerJson(msgspec.Struct):
    kernel: list[list[float]]
    bias: list[float]

    def __post_init__(self) -> None:
        if any(len(row) != len(self.bias) for row in self.kernel):
            raise ValueError(f"each row of a kernel must be as long as its bias, {len(self.bias)}")


class _ModelJson(msgspec.Struct):
    """A dense network has `layers`, and a Keras model the next three. A number has the last two."""

    signature: SignatureJson
    inputs: list[_InputJson]
    layers: list[_LayerJson] = []
    graph: bytes | None = None
    trained: bytes | None = None
    seed: int | None = None
    scale: float | None = None
    offset: float | None = None


class _RuleJson(msgspec.Struct):
    rule: str


class _PolicyJson(msgspec.Struct):
    version: int
    models: dict[str, Any]
    origin: dict[str, Any]
    target: str | None = None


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
        "version": max(map(_first_version, policy.models.values()), default=1),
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
        if rules := [each for each in policy.models.values() if isinstance(each, RuleModel)]:
            remark = f"# {MANIFEST} has networks as well.\n" if len(rules) < len(policy.models) else ""
            with atomic_write(folder / RULE_FILE) as stream:
                stream.write((remark + rules_text(rules)).encode())
        with atomic_write(path) as stream:
            stream.write(text.encode() + b"\n")
    except OSError as error:
        raise RegallocError(f"cannot write {path}: {error.strerror}") from error


def _first_version(model: Model) -> int:
    if isinstance(model, RuleModel) or any(spec.is_table for spec in model.signature):
        return 3
    return 2 if isinstance(model, KerasNetwork) else 1


def _model_to_json(model: Model) -> dict[str, object]:
    if isinstance(model, RuleModel):
        return {"rule": model.identity()}
    if isinstance(model, DenseNetwork):
        body: dict[str, object] = {"layers": [_layer_to_json(layer) for layer in model.layers]}
    elif isinstance(model, KerasNetwork):
        graph, trained = (base64.b64encode(part).decode() for part in (model.graph, model.trained))
        body = {"graph": graph, "trained": trained, "seed": model.seed}
    else:
        raise RegallocError(
            "a model from elsewhere stays in its own files; distil it into a network to store it"
        )
    return {
        "signature": [spec_to_json(spec) for spec in model.signature],
        "inputs": [
            item._asdict() | {key: _decimal(getattr(item, key)) for key in _INPUT_NUMBERS}
            for item in model.inputs
        ],
        **body,
        **dict(zip(("scale", "offset"), map(_decimal, model.scaling), strict=False)),
    }


def _layer_to_json(layer: Layer) -> dict[str, object]:
    weights = [_decimal(weight) for weight in float32_values(layer.kernel)]
    return {
        "kernel": [weights[start : start + layer.width] for start in range(0, len(weights), layer.width)],
        "bias": [_decimal(weight) for weight in float32_values(layer.bias)],
    }


def _decimal(value: float) -> float:
    """The nearest float32, in the nine digits that identify it."""
    return float(f"{to_float32(value):.9g}")


def _parse_policy(document: object, name: str) -> FrozenPolicy:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise RegallocError(f"not a frozen policy: `format` is not {FORMAT!r}")
    # Before the other fields, which a later version may have changed.
    if isinstance(version := document.get("version"), int) and not 1 <= version <= VERSION:
        raise RegallocError(
            f"the policy has format version {version}, but this regalloc-ml reads up to {VERSION}"
        )
    stored = validated(document, _PolicyJson)
    models = []
    for decision, entry in stored.models.items():
        if decision not in known_kinds():
            raise RegallocError(f"there is a model for the unknown decision {decision!r}")
        try:
            if isinstance(entry, dict) and "rule" in entry:
                models.append(_parse_rule(decision, validated(entry, _RuleJson)))
            else:
                models.append(_parse_model(decision, validated(entry, _ModelJson)))
        except RegallocError as error:
            raise RegallocError(f"the model for {decision}: {error}") from None
    policy = FrozenPolicy(name, models, stored.target, stored.origin)
    for model in models:
        model.bind(model.signature)
    return policy


def _parse_rule(decision: str, stored: _RuleJson) -> RowNetwork:
    model, *others = Rule(stored.rule, name="its rule").models.values()
    assert isinstance(model, RuleModel)
    if others or model.decision != decision:
        raise RegallocError(f"its rule must be the one line `{decision} = EXPRESSION`")
    return model


def _parse_model(decision: str, stored: _ModelJson) -> RowNetwork:
    signature, inputs = signature_from_json(stored.signature), tuple(map(_parse_input, stored.inputs))
    scaling: tuple[float, ...] = ()
    if isinstance(known_kinds()[decision].answers, Number):
        if stored.scale is None or stored.offset is None:
            raise RegallocError("`scale` or `offset` is missing")
        scaling = to_float32(stored.scale), to_float32(stored.offset)
    if stored.graph is None:
        layers = tuple(dense(layer.kernel, layer.bias) for layer in stored.layers)
        return DenseNetwork(decision, signature, inputs, layers, scaling)
    if stored.trained is None or stored.seed is None:
        raise RegallocError("`trained` or `seed` is missing")
    return KerasNetwork(decision, signature, inputs, stored.graph, stored.trained, stored.seed, scaling)


def _parse_input(stored: _InputJson) -> NetworkInput:
    numbers: dict[str, Any] = {key: to_float32(getattr(stored, key)) for key in _INPUT_NUMBERS}
    return NetworkInput(stored.feature, stored.view, roots=stored.roots, **numbers)
