"""What our own networks share: each legal column becomes a row of preprocessed inputs, which gets one output.

For a choice the largest output wins. A number has one row, whose output is scaled and saturated.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Final, Self, TypeVar

from regalloc_ml.decisions.answers import Choice, Number
from regalloc_ml.decisions.registry import find_kind, known_kinds
from regalloc_ml.features.spec_json import signature_from_json, spec_to_json
from regalloc_ml.features.tensor_spec import TensorSpec
from regalloc_ml.policy.binding import Architecture, bind
from regalloc_ml.policy.network.layers import POSITIONS, Input, check_finite, check_inputs
from regalloc_ml.policy.network.model import MisfitError, Model, float32_bytes, float32_values
from regalloc_ml.support.errors import RegallocError

_JSON_TYPES: Final = {dict: "an object", list: "a list", str: "a string", int: "an integer"}
_INPUT_NUMBERS: Final = ("nan", "low", "high", "shift", "scale")
_SCALING: Final = ("scale", "offset")
_T = TypeVar("_T")


class RowNetwork(Model):
    """A model that can be trained. A subclass is a dataclass with these two fields.

    Attributes:
        inputs: How each is made from a feature.
        scaling: A number is `output * scale + offset`, saturated. By default they are the declaration's.
    """

    inputs: tuple[Input, ...]
    scaling: tuple[float, ...]

    def __post_init__(self) -> None:
        if isinstance(answers := find_kind(self.decision).answers, Number) and not self.scaling:
            object.__setattr__(self, "scaling", (_float32(answers.scale), _float32(answers.offset)))

    @property
    @abstractmethod
    def weights(self) -> bytes:
        """All that training changes, as float32."""

    @abstractmethod
    def with_weights(self, weights: bytes) -> Self: ...

    @property
    def is_choice(self) -> bool:
        return isinstance(find_kind(self.decision).answers, Choice)

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(item.tensor for item in self.inputs if item.feature not in POSITIONS))

    @property
    def scale(self) -> float:
        return self.scaling[0] if self.scaling else 1.0

    @property
    def ending(self) -> tuple[float, ...]:
        """What makes a number of the output: the scale, the offset and the bounds. A choice has none."""
        answers = find_kind(self.decision).answers
        return (*self.scaling, answers.low, answers.high) if isinstance(answers, Number) else ()

    def check(self) -> None:
        check_inputs(self.inputs, self.signature, self.is_choice)
        if len(self.scaling) != (0 if self.is_choice else 2):
            raise RegallocError("a number's network has a scale and an offset, and a choice's has neither")
        check_finite(float32_bytes(self.scaling), "the scale or the offset")

    def bind(self, signature: Sequence[TensorSpec]) -> Architecture:
        try:
            return bind(self.inputs, self.signature, signature, self.is_choice)
        except RegallocError as error:
            raise MisfitError(str(error)) from None

    def to_json(self) -> dict[str, object]:
        return {
            "signature": [spec_to_json(spec) for spec in self.signature],
            "inputs": [
                item._asdict() | {key: decimal(getattr(item, key)) for key in _INPUT_NUMBERS}
                for item in self.inputs
            ],
            **self._body_to_json(),
            **dict(zip(_SCALING, map(decimal, self.scaling), strict=False)),
        }

    @classmethod
    def from_json(cls, decision: str, document: object) -> Self:
        """Checked by hand, since importing a schema library would slow the start of `regalloc-ml cc`."""
        if decision not in known_kinds():
            raise RegallocError(f"there is a model for the unknown decision {decision!r}")
        is_number = isinstance(find_kind(decision).answers, Number)
        fields = {
            "signature": signature_from_json(json_field(document, "signature", list)),
            "inputs": tuple(map(_parse_input, json_field(document, "inputs", list))),
            **cls._body_from_json(document),
            "scaling": tuple(_number(document, key) for key in _SCALING if is_number),
        }
        return cls(decision, **fields)

    @abstractmethod
    def _body_to_json(self) -> dict[str, object]: ...

    @staticmethod
    @abstractmethod
    def _body_from_json(document: object) -> dict[str, Any]:
        """The subclass's own fields."""


def _float32(value: float) -> float:
    return float32_values(float32_bytes([value]))[0]


def decimal(value: float) -> float:
    """The nearest float32, in the nine digits that identify it."""
    return float(f"{_float32(value):.9g}")


def _parse_input(document: object) -> Input:
    return Input(
        feature=json_field(document, "feature", str),
        view=json_field(document, "view", str),
        roots=json_field(document, "roots", int),
        **{key: _number(document, key) for key in _INPUT_NUMBERS},
    )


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
