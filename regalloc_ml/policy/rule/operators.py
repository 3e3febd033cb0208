"""What a rule can compute. Each operator stands here once, with its meaning in Python and in C.

Every value is an IEEE double and no operation fails: where Python would raise, the result is C's infinity or NaN.
"""

import math
import operator
from collections.abc import Callable
from typing import Final, NamedTuple

# How tightly an operator binds in a rule.
CHOICE, OR, AND, NOT, COMPARISON, SUM, PRODUCT, SIGN, POWER, ATOM = range(10)


class Operator(NamedTuple):
    """Unless it has a `c_function`, C has the same operator."""

    compute: Callable[..., float]
    # A function's is `ATOM`.
    precedence: int = ATOM
    arity: int = 2
    c_function: str = ""
    # What that function returns for `a` and `b`, unless the compiler has it built in.
    c_body: str = ""


def _divide(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def _floor(a: float) -> float:
    return math.copysign(math.floor(a), a) if math.isfinite(a) else a


def _power(a: float, b: float) -> float:
    try:
        return math.pow(a, b)
    except (OverflowError, ValueError):
        if a < 0 and not b.is_integer():
            return math.nan
        return math.copysign(math.inf, a) if b % 2 == 1 else math.inf


def _exp(a: float) -> float:
    try:
        return math.exp(a)
    except OverflowError:
        return math.inf


def _logarithm(function: Callable[[float], float]) -> Callable[[float], float]:
    return lambda a: function(a) if a > 0 else -math.inf if a == 0 else math.nan


def _comparison(holds: Callable[[float, float], bool]) -> Operator:
    return Operator(lambda a, b: 1.0 if holds(a, b) else 0.0, COMPARISON)


def _from_c_library(compute: Callable[[float], float], name: str) -> Operator:
    return Operator(compute, ATOM, 1, f"{name}_of", f"__builtin_{name}(opaque(a))")


NEGATE: Final = "negate"
# Its operands are in the order in which they are written: the value, the condition and the other value.
IF: Final = "if"

OPERATORS: Final = {
    IF: Operator(lambda a, condition, b: a if condition else b, CHOICE, 3),
    "or": Operator(lambda a, b: a or b, OR, 2, "either", "a != 0 ? a : b"),
    "and": Operator(lambda a, b: a and b, AND, 2, "both", "a != 0 ? b : a"),
    "not": Operator(lambda a: 0.0 if a else 1.0, NOT, 1),
    "<": _comparison(operator.lt),
    "<=": _comparison(operator.le),
    ">": _comparison(operator.gt),
    ">=": _comparison(operator.ge),
    "==": _comparison(operator.eq),
    "!=": _comparison(operator.ne),
    "+": Operator(operator.add, SUM),
    "-": Operator(operator.sub, SUM),
    "*": Operator(operator.mul, PRODUCT),
    "/": Operator(_divide, PRODUCT),
    "//": Operator(lambda a, b: _floor(_divide(a, b)), PRODUCT, 2, "quotient", "__builtin_floor(a / b)"),
    "%": Operator(
        lambda a, b: a - b * _floor(_divide(a, b)), PRODUCT, 2, "modulo", "a - b * __builtin_floor(a / b)"
    ),
    NEGATE: Operator(operator.neg, SIGN, 1),
    "**": Operator(_power, POWER, 2, "power", "__builtin_pow(opaque(a), opaque(b))"),
    "min": Operator(lambda a, b: b if b < a or a != a else a, ATOM, 2, "least", "b < a || a != a ? b : a"),
    "max": Operator(lambda a, b: b if b > a or a != a else a, ATOM, 2, "greatest", "b > a || a != a ? b : a"),
    "abs": Operator(abs, ATOM, 1, "__builtin_fabs"),
    "sqrt": Operator(lambda a: math.sqrt(a) if a >= 0 else math.nan, ATOM, 1, "__builtin_sqrt"),
    "floor": Operator(_floor, ATOM, 1, "__builtin_floor"),
    "isnan": Operator(lambda a: 1.0 if a != a else 0.0, ATOM, 1, "is_nan", "a != a"),
    "exp": _from_c_library(_exp, "exp"),
    "log": _from_c_library(_logarithm(math.log), "log"),
    "log2": _from_c_library(_logarithm(math.log2), "log2"),
}

FUNCTIONS: Final = tuple(name for name, each in OPERATORS.items() if each.precedence == ATOM)
