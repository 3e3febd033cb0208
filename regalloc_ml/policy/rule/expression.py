"""A rule's expression as a tree: how it is walked, written out and evaluated."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Final, NamedTuple, TypeAlias

from regalloc_ml.policy.network.layers import CANDIDATE, COLUMN, NetworkInput
from regalloc_ml.policy.rule.operators import ATOM, COMPARISON, IF, NEGATE, OPERATORS, POWER, SIGN

# These keep every walk of a tree within Python's stack, and its C within a compiler's limits.
MAX_DEPTH: Final = 100
MAX_SIZE: Final = 5000

COLUMN_NAME: Final = "column"


class Operation(NamedTuple):
    """`name` is a key of `OPERATORS`."""

    name: str
    operands: "tuple[Expression, ...]"


# A number is never negative. Training may change a float, and leaves an int alone.
Expression: TypeAlias = Operation | NetworkInput | float | int


def apply(name: str, *operands: Expression) -> Operation:
    return Operation(name, operands)


def walk(expression: Expression) -> Iterator[Expression]:
    """Each part before its operands, and those from left to right."""
    waiting = [expression]
    while waiting:
        yield (part := waiting.pop())
        if isinstance(part, Operation):
            waiting += reversed(part.operands)


def depth(expression: Expression) -> int:
    return 1 + max(map(depth, expression.operands)) if isinstance(expression, Operation) else 1


def with_numbers(expression: Expression, change: Callable[[float], float]) -> Expression:
    """`change` gets the numbers in the order of `walk`."""
    if isinstance(expression, Operation):
        return Operation(expression.name, tuple([with_numbers(each, change) for each in expression.operands]))
    return expression if isinstance(expression, NetworkInput) else change(expression)


def is_tunable(number: float) -> bool:
    return isinstance(number, float) and 0 < number < math.inf


def evaluator(
    expression: Expression, places: Mapping[NetworkInput, int]
) -> Callable[[Sequence[float]], float]:
    """A function of a row, which holds each input at its place."""
    if isinstance(expression, NetworkInput):
        return operator.itemgetter(places[expression])
    if not isinstance(expression, Operation):
        number = float(expression)
        return lambda row: number
    compute = OPERATORS[expression.name].compute
    first, *rest = [evaluator(each, places) for each in expression.operands]
    if len(rest) == 1:
        second = rest[0]
        return lambda row: compute(first(row), second(row))
    return lambda row: compute(first(row), *[each(row) for each in rest])


def to_text(expression: Expression, least: int = 0) -> str:
    """As a rule has it; in parentheses if it binds less tightly than `least`."""
    if isinstance(expression, NetworkInput):
        name = COLUMN_NAME if expression.feature == COLUMN else expression.feature
        return f"{CANDIDATE}({name})" if expression.view == CANDIDATE else name
    if not isinstance(expression, Operation):
        return repr(expression)
    name, (first, *rest) = expression
    own = OPERATORS[name].precedence
    if own == ATOM:
        text = f"{name}({', '.join(map(to_text, expression.operands))})"
    elif name == IF:
        text = f"{to_text(first, own + 1)} if {to_text(rest[0], own + 1)} else {to_text(rest[1], own)}"
    elif not rest:
        text = ("-" if name == NEGATE else f"{name} ") + to_text(first, own)
    else:
        left = own + 1 if own in (COMPARISON, POWER) else own
        text = f"{to_text(first, left)} {name} {to_text(rest[0], SIGN if own == POWER else own + 1)}"
    return f"({text})" if own < least else text


def terms(expression: Expression) -> list[tuple[str, Expression]]:
    """The parts of a sum, each with the sign before it. The first has none."""
    if isinstance(expression, Operation) and expression.name in ("+", "-"):
        return [*terms(expression.operands[0]), (f"{expression.name} ", expression.operands[1])]
    return [("", expression)]
