"""Write a rule as C. The runner, the plugin and the exported C++ all get their arithmetic from `c_expression`."""

import itertools
from collections.abc import Callable
from typing import Final

from regalloc_ml.policy.binding import Architecture
from regalloc_ml.policy.network.codegen import GNU_C, LOAD_MACRO, NO_LEGAL_COLUMN, raw_value
from regalloc_ml.policy.network.layers import NetworkInput
from regalloc_ml.policy.rule.expression import Expression, Operation, walk
from regalloc_ml.policy.rule.operators import (
    AND,
    ATOM,
    CHOICE,
    COMPARISON,
    IF,
    NEGATE,
    NOT,
    OPERATORS,
    OR,
    SIGN,
)

_OPAQUE: Final = """\
/* A compiler that knew the argument would work the result out itself, and might round it otherwise. */
static double opaque(double a) { volatile double hidden = a; return hidden; }
"""

_VALUE: Final = """\
#include <stdint.h>
{macro}{helpers}
static inline double value(const double *p, const char *observation, int column) {{
  {loads}
  return {expression};
}}
"""

_CHOICE: Final = """
{entry}int evaluate(const void *p, const char *observation, float *logits) {{
  int best = {none};
  double largest = 0;
  for (int column = 0; column < {columns}; column++) {{
    if (!{mask}) continue;
    double own = value(p, observation, column);
    if (own != own) own = -__builtin_inf();
    if (logits) logits[column] = own < -__FLT_MAX__ ? -__FLT_MAX__ : own > __FLT_MAX__ ? __FLT_MAX__ : own;
    if (best < 0 || own > largest) best = column, largest = own;
  }}
  return best;
}}

{entry}int answer(const void *p, const char *observation) {{ return evaluate(p, observation, 0); }}
"""

_NUMBER: Final = """
{entry}float answer(const void *p, const char *observation) {{
  double own = value(p, observation, 0), low = ((const double *)p)[{end}], high = ((const double *)p)[{end} + 1];
  if (own != own) own = 0;
  return own <= low ? low : own >= high ? high : own;
}}
"""

# Writes a number or an input as a double. It is called in the order of `walk`.
Leaf = Callable[[NetworkInput | float], str]


def c_expression(expression: Expression, leaf: Leaf, least: int = 0) -> str:
    """A double; in parentheses if it binds less tightly than `least`."""
    if not isinstance(expression, Operation):
        return leaf(expression)
    if _is_truth(expression):
        return f"(double)({_condition(expression, leaf)})"
    name, (first, *rest) = expression
    own, function = OPERATORS[name].precedence, OPERATORS[name].c_function
    if function:
        return f"{function}({', '.join([c_expression(each, leaf) for each in expression.operands])})"
    if name == IF:
        chosen = c_expression(first, leaf, CHOICE + 1)
        text = f"{_condition(rest[0], leaf)} ? {chosen} : {c_expression(rest[1], leaf)}"
    elif name == NEGATE:
        text = f"-{c_expression(first, leaf, SIGN + 1)}"
    else:
        text = f"{c_expression(first, leaf, own)} {name} {c_expression(rest[0], leaf, own + 1)}"
    return f"({text})" if own < least else text


def _is_truth(expression: Expression) -> bool:
    """Whether it is always 0 or 1, and an int in C."""
    if not isinstance(expression, Operation):
        return False
    own = OPERATORS[expression.name].precedence
    return own in (NOT, COMPARISON) or (own in (AND, OR) and all(map(_is_truth, expression.operands)))


def _condition(expression: Expression, leaf: Leaf, least: int = 0) -> str:
    own = OPERATORS[expression.name].precedence if isinstance(expression, Operation) else ATOM
    if not isinstance(expression, Operation) or not OR <= own <= COMPARISON:
        return f"{c_expression(expression, leaf, COMPARISON + 1)} != 0"
    if own == NOT:
        return f"!({_condition(expression.operands[0], leaf)})"
    if own == COMPARISON:
        return f" {expression.name} ".join(
            [c_expression(each, leaf, own + 1) for each in expression.operands]
        )
    # Compilers warn of && within || that has no parentheses.
    text = (" && " if own == AND else " || ").join(
        [_condition(each, leaf, NOT) for each in expression.operands]
    )
    return f"({text})" if own < least else text


def c_helpers(code: str) -> str:
    """The functions that this C calls."""
    text = "".join(
        f"static double {each.c_function}({'double a' + ', double b' * (each.arity - 1)}) {{ return {each.c_body}; }}\n"
        for each in OPERATORS.values()
        if each.c_body and f"{each.c_function}(" in code
    )
    return _OPAQUE + text if "opaque(" in text else text


def inputs_of(expression: Expression) -> tuple[NetworkInput, ...]:
    return tuple(dict.fromkeys(part for part in walk(expression) if isinstance(part, NetworkInput)))


def rule_c(architecture: Architecture, expression: Expression, entry: str = "") -> str:
    """With a network's entry points. The numbers are its parameters, so other numbers need no new compile."""
    inputs, places = inputs_of(expression), itertools.count()
    code = c_expression(
        expression,
        lambda leaf: f"x{inputs.index(leaf)}" if isinstance(leaf, NetworkInput) else f"p[{next(places)}]",
    )
    loads = [f"enum {{ COLUMNS = {architecture.columns} }};"] + [
        f"double x{index} = {raw_value(*item, GNU_C, 'double')};"
        for index, item in enumerate(architecture.inputs)
    ]
    text = _VALUE.format(macro=LOAD_MACRO, helpers=c_helpers(code), loads="\n  ".join(loads), expression=code)
    if not architecture.mask:
        return text + _NUMBER.format(entry=entry, end=next(places))
    mask = GNU_C.load(architecture.mask, "column")
    return text + _CHOICE.format(entry=entry, none=NO_LEGAL_COLUMN, columns=architecture.columns, mask=mask)
