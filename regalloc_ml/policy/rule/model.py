"""A rule for one kind of decision. Like a network, it gives each legal column's row of inputs one value."""

import array
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Final, Self

from regalloc_ml.decisions.runner import Runner
from regalloc_ml.features.tensor_spec import TensorSpec
from regalloc_ml.policy.network.layers import NetworkInput
from regalloc_ml.policy.network.library import load_library
from regalloc_ml.policy.network.model import float32_bytes, float32_values
from regalloc_ml.policy.network.native_runner import NativeRunner
from regalloc_ml.policy.network.rows import RowNetwork
from regalloc_ml.policy.rule.expression import (
    Expression,
    evaluator,
    is_tunable,
    terms,
    to_text,
    walk,
    with_numbers,
)
from regalloc_ml.policy.rule.interpreter import RuleInterpreter
from regalloc_ml.policy.rule.operators import PRODUCT
from regalloc_ml.policy.rule.source import inputs_of, rule_c

_LINE_WIDTH: Final = 100
# The exponential of this is still a finite double.
_LARGEST_WEIGHT: Final = 700.0


@dataclass(frozen=True, repr=False)
class RuleModel(RowNetwork):
    """Its inputs are not preprocessed, and a number is not scaled."""

    expression: Expression
    inputs: tuple[NetworkInput, ...] = field(init=False)
    scaling: tuple[float, ...] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "inputs", inputs_of(self.expression))
        object.__setattr__(self, "scaling", () if self.is_choice else (1.0, 0.0))

    def __str__(self) -> str:
        """Its line of a rule's file. A long sum gets a line for each term."""
        line, parts = self.identity(), terms(self.expression)
        if len(line) <= _LINE_WIDTH or len(parts) == 1:
            return line
        lines = "".join(f"    {sign}{to_text(term, PRODUCT)}\n" for sign, term in parts)
        return f"{self.decision} = (\n{lines})"

    def identity(self) -> str:
        return f"{self.decision} = {to_text(self.expression)}"

    @functools.cached_property
    def _numbers(self) -> list[float]:
        return [part for part in walk(self.expression) if isinstance(part, float | int)]

    @property
    def weights(self) -> bytes:
        """The logarithms of its numbers, so that a step changes a large and a small one by the same share."""
        return float32_bytes(map(math.log, filter(is_tunable, self._numbers)))

    def with_weights(self, weights: bytes) -> Self:
        numbers = (
            math.exp(max(-_LARGEST_WEIGHT, min(each, _LARGEST_WEIGHT))) for each in float32_values(weights)
        )
        changed = with_numbers(self.expression, lambda old: short(next(numbers)) if is_tunable(old) else old)
        return replace(self, expression=changed)

    def parameters(self) -> bytes:
        """As the generated code reads them: its numbers, and then a number's bounds."""
        return array.array("d", [*self._numbers, *self.ending[2:]]).tobytes()

    def as_c(self, signature: Sequence[TensorSpec]) -> tuple[str, bytes]:
        return rule_c(self.bind(signature), self.expression, "static "), self.parameters()

    def runner(self, signature: Sequence[TensorSpec]) -> Runner:
        architecture = self.bind(signature)
        if library := load_library(rule_c, architecture, with_numbers(self.expression, lambda _: 0)):
            return NativeRunner(architecture, self.parameters(), library)
        return self.interpreter(signature)

    def interpreter(self, signature: Sequence[TensorSpec]) -> RuleInterpreter:
        value = evaluator(self.expression, {item: place for place, item in enumerate(self.inputs)})
        return RuleInterpreter(self.bind(signature), value, self.ending[2:])

    def engine(self) -> str:
        return "native" if isinstance(self.runner(self.signature), NativeRunner) else "interpreted"


def short(number: float) -> float:
    """With the four digits that a trained rule shows."""
    return float(f"{number:.4g}")
