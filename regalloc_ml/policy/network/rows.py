"""What our own networks share: each legal column becomes a row of preprocessed inputs, which gets one output.

For a choice the largest output wins. A number has one row, whose output is scaled and saturated.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

from regalloc_ml.decisions.answers import Choice, Number
from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.features.tensor_spec import TensorSpec, locate
from regalloc_ml.policy.binding import Architecture, bind
from regalloc_ml.policy.network.layers import POSITIONS, NetworkInput, check_finite, check_inputs
from regalloc_ml.policy.network.model import MisfitError, Model, float32_bytes, to_float32
from regalloc_ml.support.errors import RegallocError


class RowNetwork(Model):
    """A model that can be trained. A subclass is a dataclass with these two fields.

    Attributes:
        inputs: How each is made from a feature.
        scaling: A number is `output * scale + offset`, saturated. By default they are the declaration's.
    """

    inputs: tuple[NetworkInput, ...]
    scaling: tuple[float, ...]

    def __post_init__(self) -> None:
        if isinstance(answers := find_kind(self.decision).answers, Number) and not self.scaling:
            object.__setattr__(self, "scaling", (to_float32(answers.scale), to_float32(answers.offset)))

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
    def has_independent_columns(self) -> bool:
        """Whether a column's output depends on no other row, so that training needs rows only for those it tried."""
        return False

    @property
    def tables(self) -> tuple[TensorSpec, ...]:
        """Those that it reads beside its inputs."""
        return ()

    @property
    def features(self) -> tuple[str, ...]:
        read = (item.tensor for item in self.inputs if item.feature not in POSITIONS)
        return (*dict.fromkeys(read), *(spec.name for spec in self.tables))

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
            for table in self.tables:
                if (found := locate(signature, table.name)[1]) != table:
                    raise RegallocError(
                        f"the feature {table.name!r} is {table.describe()} in the model "
                        f"but {found.describe()} in the observation"
                    )
            return bind(self.inputs, self.signature, signature, self.is_choice)
        except RegallocError as error:
            raise MisfitError(str(error)) from None
