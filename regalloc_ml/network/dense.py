"""The dense network, and its entry in `policy.json`.

    observation -> one number per Input -> dense layers, ReLU between them -> one output

For a choice it runs once for each unmasked column, and the largest output wins. For a number it runs once.
Every step is a correctly rounded float32 operation, in a fixed order, so all runners agree to the bit.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final, Self, TypeVar

from regalloc_ml.decisions.answers import Choice, Number
from regalloc_ml.decisions.registry import find_kind, known_kinds
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.features.spec_json import signature_from_json, spec_to_json
from regalloc_ml.features.tensor_spec import TensorSpec
from regalloc_ml.network.binding import Architecture, bind
from regalloc_ml.network.codegen import pack_parameters
from regalloc_ml.network.layers import (
    POSITIONS,
    Input,
    Layer,
    check_finite,
    check_inputs,
    check_layers,
    dense,
)
from regalloc_ml.network.library import load_library
from regalloc_ml.network.model import MisfitError, Model, float32_bytes, float32_values
from regalloc_ml.network.native_runner import NativeRunner
from regalloc_ml.support.errors import RegallocError

_JSON_TYPES: Final = {dict: "an object", list: "a list", str: "a string", int: "an integer"}
_INPUT_NUMBERS: Final = ("nan", "low", "high", "shift", "scale")
_SCALING: Final = ("scale", "offset")
_T = TypeVar("_T")


@dataclass(frozen=True)
class DenseNetwork(Model):
    """A model of preprocessed inputs and dense layers.

    Attributes:
        inputs: How each is made from a feature.
        layers: The last has one output.
        scaling: A number is `output * scale + offset`, saturated. By default they are the declaration's.
    """

    inputs: tuple[Input, ...]
    layers: tuple[Layer, ...]
    scaling: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if isinstance(answers := find_kind(self.decision).answers, Number) and not self.scaling:
            object.__setattr__(self, "scaling", (_float32(answers.scale), _float32(answers.offset)))

    @property
    def is_choice(self) -> bool:
        return isinstance(find_kind(self.decision).answers, Choice)

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(item.feature for item in self.inputs if item.feature not in POSITIONS))

    @property
    def scale(self) -> float:
        return self.scaling[0] if self.scaling else 1.0

    @property
    def ending(self) -> tuple[float, ...]:
        """What makes a number of the output: the scale, the offset and the bounds. A choice has none."""
        answers = find_kind(self.decision).answers
        return (*self.scaling, answers.low, answers.high) if isinstance(answers, Number) else ()

    def check(self) -> None:
        """The generated C relies on this."""
        check_inputs(self.inputs, self.signature, self.is_choice)
        check_layers(self.layers, len(self.inputs))
        if len(self.scaling) != (0 if self.is_choice else 2):
            raise RegallocError("a number's network has a scale and an offset, and a choice's has neither")
        check_finite(float32_bytes(self.scaling), "the scale or the offset")

    def bind(self, signature: Sequence[TensorSpec]) -> Architecture:
        widths = [layer.width for layer in self.layers]
        try:
            return bind(self.inputs, widths, self.signature, signature, self.is_choice)
        except RegallocError as error:
            raise MisfitError(str(error)) from None

    def parameters(self) -> bytes:
        """As the generated code reads them."""
        return pack_parameters(self.inputs, self.layers, self.ending)

    def runner(self, signature: Sequence[TensorSpec]) -> Runner:
        architecture = self.bind(signature)
        if library := load_library(architecture):
            return NativeRunner(architecture, self.parameters(), library)
        # Importing NumPy would double the start-up time of `regalloc-ml cc`.
        from regalloc_ml.network.numpy_runner import NumpyRunner

        return NumpyRunner(signature, self.inputs, self.layers, self.ending)

    def engine(self) -> str:
        return "native" if load_library(self.bind(self.signature)) else "numpy"

    def identity(self) -> str:
        # Journals on disk hold a hash of this text, so it keeps the first release's names and defaults.
        scale, offset = self.scaling or (2.0**16, 2.0**23)
        return (
            f"Model(decision={self.decision!a}, signature={self.signature!a}, inputs={self.inputs!a}, "
            f"layers={self.layers!a}, priority_scale={scale}, priority_offset={offset})"
        )

    def to_json(self) -> dict[str, object]:
        return {
            "signature": [spec_to_json(spec) for spec in self.signature],
            "inputs": [
                item._asdict() | {key: _decimal(getattr(item, key)) for key in _INPUT_NUMBERS}
                for item in self.inputs
            ],
            "layers": [_layer_to_json(layer) for layer in self.layers],
            **dict(zip(_SCALING, map(_decimal, self.scaling), strict=False)),
        }

    @classmethod
    def from_json(cls, decision: str, document: object) -> Self:
        """Checked by hand, since importing a schema library would slow the start of `regalloc-ml cc`."""
        if decision not in known_kinds():
            raise RegallocError(f"there is a model for the unknown decision {decision!r}")
        is_number = isinstance(find_kind(decision).answers, Number)
        return cls(
            decision,
            signature_from_json(json_field(document, "signature", list)),
            tuple(map(_parse_input, json_field(document, "inputs", list))),
            tuple(map(_parse_layer, json_field(document, "layers", list))),
            tuple(_number(document, key) for key in _SCALING if is_number),
        )


def _float32(value: float) -> float:
    return float32_values(float32_bytes([value]))[0]


def _decimal(value: float) -> float:
    """The nearest float32, in the nine digits that identify it."""
    return float(f"{_float32(value):.9g}")


def _layer_to_json(layer: Layer) -> dict[str, object]:
    weights = [_decimal(weight) for weight in float32_values(layer.kernel)]
    return {
        "kernel": [weights[start : start + layer.width] for start in range(0, len(weights), layer.width)],
        "bias": [_decimal(weight) for weight in float32_values(layer.bias)],
    }


def _parse_input(document: object) -> Input:
    return Input(
        feature=json_field(document, "feature", str),
        view=json_field(document, "view", str),
        roots=json_field(document, "roots", int),
        **{key: _number(document, key) for key in _INPUT_NUMBERS},
    )


def _parse_layer(document: object) -> Layer:
    kernel, bias = json_field(document, "kernel", list), json_field(document, "bias", list)
    if any(not isinstance(row, list) or len(row) != len(bias) for row in kernel):
        raise RegallocError(f"each row of a kernel must be as long as its bias, {len(bias)}")
    try:
        return dense(kernel, bias)
    except (TypeError, OverflowError):
        raise RegallocError("a layer holds something other than float32 numbers") from None


def json_field(document: object, key: str, kind: type[_T]) -> _T:
    value = document.get(key) if isinstance(document, dict) else None
    if type(value) is not kind:
        raise RegallocError(f"`{key}` is missing or is not {_JSON_TYPES[kind]}")
    return value


def _number(document: object, key: str) -> float:
    value: Any = document.get(key) if isinstance(document, dict) else None
    try:
        return _float32(value)
    except (TypeError, OverflowError):
        raise RegallocError(f"`{key}` is missing or is not a float32 number") from None
