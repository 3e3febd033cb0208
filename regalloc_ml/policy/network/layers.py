"""The parts of a dense network, as plain data: its inputs and its layers."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

from regalloc_ml.features.tensor_spec import TensorSpec, fixed_tensors
from regalloc_ml.policy.network.model import FLOAT32_MAX, float32_bytes, float32_values
from regalloc_ml.support.errors import RegallocError

# Which value of a per-column feature an input reads. The candidate, the range being allocated, is the last
# column; without it in view, a network shared by the columns could not ask "is this lighter than I am?".
OWN: Final = "own"
CANDIDATE: Final = "candidate"
DIFFERENCE: Final = "difference"
VIEWS: Final = (OWN, CANDIDATE, DIFFERENCE)

# A choice's network may also read these, which are no tensors: 1 in the last column, and the column's number.
IS_CANDIDATE: Final = "is_candidate"
COLUMN: Final = "#column"
POSITIONS: Final = (IS_CANDIDATE, COLUMN)

MAX_ROOTS: Final = 4
MAX_WIDTH: Final = 1024
MAX_LAYERS: Final = 16
MAX_PARAMETERS: Final = 500_000

_ELEMENT: Final = re.compile(r"(.+)\[([0-9]{1,9})\]")


class NetworkInput(NamedTuple):
    """One input of the network, and how it is made from a feature.

    NaN becomes `nan`; the value is clipped to `low`..`high`, which removes infinities; its magnitude goes
    through `roots` square roots; the result is `(value - shift) * scale`. Repeated roots compress as a
    logarithm does, but unlike a logarithm they round alike in every library.
    """

    feature: str
    view: str = OWN
    nan: float = 0.0
    low: float = -FLOAT32_MAX
    high: float = FLOAT32_MAX
    roots: int = 0
    shift: float = 0.0
    scale: float = 1.0

    def __repr__(self) -> str:
        # A model's identity is a hash of this text, and journals on disk hold it, so it never changes.
        return f"Input({', '.join(f'{name}={value!r}' for name, value in self._asdict().items())})"

    @property
    def tensor(self) -> str:
        return match[1] if (match := _ELEMENT.fullmatch(self.feature)) else self.feature

    @property
    def element(self) -> int:
        return int(match[2]) if (match := _ELEMENT.fullmatch(self.feature)) else 0


def elements(spec: TensorSpec) -> list[str]:
    """What inputs call a tensor's numbers: its name, or for one with a shape `name[0]` and so on, row by row."""
    count = math.prod(spec.inner_shape)
    return [f"{spec.name}[{index}]" for index in range(count)] if spec.inner_shape else [spec.name]


class Layer(NamedTuple):
    """`inputs @ kernel + bias`, both as native float32 bytes; the kernel has a row for each input."""

    kernel: bytes
    bias: bytes

    @property
    def width(self) -> int:
        return len(self.bias) // 4


def dense(kernel: Iterable[Iterable[float]], bias: Iterable[float]) -> Layer:
    """A layer from nested lists or arrays, laid out as Keras's `Dense.get_weights()`."""
    return Layer(b"".join(float32_bytes(row) for row in kernel), float32_bytes(bias))


def check_inputs(inputs: Sequence[NetworkInput], signature: Sequence[TensorSpec], is_choice: bool) -> None:
    specs = {
        name: spec
        for spec in fixed_tensors(signature)
        if spec.name not in POSITIONS
        for name in elements(spec)
    }
    for item in inputs:
        if item.feature not in specs and not (is_choice and item.feature in POSITIONS):
            raise RegallocError(f"the input {item.feature!r} is not in the model's signature")
        _check_input(item, is_choice and item.feature in specs and specs[item.feature].columns > 1)


def _check_input(item: NetworkInput, per_column: bool) -> None:
    subject = f"the input {item.feature!r}"
    if item.view not in VIEWS:
        raise RegallocError(f"{subject} has the view {item.view!r}, which is none of {', '.join(VIEWS)}")
    if item.view != OWN and not per_column:
        raise RegallocError(f"{subject} has no columns, so it cannot have the view {item.view!r}")
    if not 0 <= item.roots <= MAX_ROOTS:
        raise RegallocError(f"{subject} takes {item.roots} roots; the limit is {MAX_ROOTS}")
    check_finite(float32_bytes([item.nan, item.low, item.high, item.shift, item.scale]), subject)
    if item.low > item.high:
        raise RegallocError(f"{subject} has `low` above `high`")


def check_layers(layers: Sequence[Layer], width: int) -> None:
    if not 1 <= width <= MAX_WIDTH:
        raise RegallocError(f"a model takes 1 to {MAX_WIDTH} inputs, not {width}")
    if not 1 <= len(layers) <= MAX_LAYERS:
        raise RegallocError(f"a model has 1 to {MAX_LAYERS} layers, not {len(layers)}")
    parameters = sum(len(layer.kernel) + len(layer.bias) for layer in layers) // 4
    if parameters > MAX_PARAMETERS:
        raise RegallocError(f"the model has {parameters} parameters; the limit is {MAX_PARAMETERS}")
    for index, layer in enumerate(layers):
        if not 1 <= layer.width <= MAX_WIDTH:
            raise RegallocError(f"layer {index} has {layer.width} outputs; it may have 1 to {MAX_WIDTH}")
        if len(layer.kernel) != 4 * width * layer.width or len(layer.bias) % 4:
            raise RegallocError(f"layer {index} needs a kernel of {width} by {layer.width} weights")
        check_finite(layer.kernel + layer.bias, f"layer {index}")
        width = layer.width
    if width != 1:
        raise RegallocError(f"the last layer has {width} outputs instead of 1")


def check_finite(raw: bytes, subject: str) -> None:
    # A sum of float32 values cannot overflow a double, so it is finite exactly if they all are.
    if not math.isfinite(sum(float32_values(raw))):
        raise RegallocError(f"{subject} holds a number that is not a finite float32")
