"""Find a model's features, by name, in the bytes of an observation."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from regalloc_ml.decisions.answers import Mask
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.features.tensor_spec import INT64, TensorSpec, fixed_tensors, locate, tables_in
from regalloc_ml.policy.network.layers import POSITIONS, NetworkInput
from regalloc_ml.policy.network.model import Model
from regalloc_ml.support.errors import RegallocError


class TensorLocation(NamedTuple):
    """Where a tensor lies."""

    type: str
    offset: int
    per_column: bool
    # How many numbers it has in a column, and which of them is meant.
    stride: int = 1
    element: int = 0


class Architecture(NamedTuple):
    """All that the generated code depends on: a layout and layer widths, but no weight and no feature's name."""

    observation_size: int
    # A number has one column, and no mask.
    columns: int
    mask: TensorLocation | None
    # For each input, its tensor or one of `POSITIONS`, and its view.
    inputs: tuple[tuple[TensorLocation | str, str], ...]
    widths: tuple[int, ...] = ()


def bind(
    inputs: Sequence[NetworkInput],
    made_for: Sequence[TensorSpec],
    signature: Sequence[TensorSpec],
    is_choice: bool,
) -> Architecture:
    """Fit a network to observations that may have more features, another order or another width."""
    columns = Mask(signature).columns if is_choice else 1
    expected = {spec.name: spec for spec in made_for}

    def find(item: NetworkInput) -> TensorLocation | str:
        if item.feature in POSITIONS:
            return item.feature
        feature = item.tensor
        (offset, found), wanted = locate(signature, feature), expected[feature]
        per_column = wanted.columns > 1
        fitting = (wanted.type, columns if per_column else 1, wanted.inner_shape)
        if (found.type, found.columns, found.inner_shape) != fitting:
            raise RegallocError(
                f"the feature {feature!r} is {wanted.describe()} in the model "
                f"but {found.describe()} in the observation"
            )
        return TensorLocation(found.type, offset, per_column, math.prod(found.inner_shape), item.element)

    mask = TensorLocation(INT64, Mask(signature).offset, True) if is_choice else None
    sources = tuple((find(item), item.view) for item in inputs)
    return Architecture(sum(spec.size for spec in signature), columns, mask, sources)


def runner_of(model: Model, signature: Sequence[TensorSpec]) -> Runner:
    """A model that reads no table is never shown one, so its observations have a fixed size."""
    if any(spec.name in model.features for spec in tables_in(signature)):
        return model.runner(signature)
    return without_tables(model.runner, signature)


def without_tables(make: Callable[[Sequence[TensorSpec]], Runner], signature: Sequence[TensorSpec]) -> Runner:
    if not tables_in(signature):
        return make(signature)
    fixed = fixed_tensors(signature)
    return _TablesCutOff(make(fixed), sum(spec.size for spec in fixed))


class _TablesCutOff(Runner):
    def __init__(self, runner: Runner, size: int) -> None:
        self._runner, self._size, self.saturates = runner, size, runner.saturates

    def fork(self) -> Self:
        """A model's runner keeps no place."""
        return self

    def choose(self, observation: bytes) -> Any:
        return self._runner.choose(observation[: self._size])

    def outputs(self, observation: bytes) -> list[float]:
        return self._runner.outputs(observation[: self._size])


def size_error(observation: bytes, expected: int) -> RegallocError:
    return RegallocError(f"the observation has {len(observation)} bytes, but its signature has {expected}")
