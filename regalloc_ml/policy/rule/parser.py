"""Read the lines `KIND = EXPRESSION`. Python parses them, and only what is listed here is taken from its tree."""

import ast
import difflib
import math
import re
import warnings
from collections.abc import Iterable
from typing import Final

from regalloc_ml.decisions.answers import Choice
from regalloc_ml.decisions.extra_features import declared_feature, shipped_features
from regalloc_ml.decisions.kind import DecisionKind
from regalloc_ml.decisions.registry import known_kinds
from regalloc_ml.features.tensor_spec import FLOAT, Feature
from regalloc_ml.policy.network.layers import CANDIDATE, COLUMN, IS_CANDIDATE, NetworkInput
from regalloc_ml.policy.rule.expression import COLUMN_NAME, MAX_DEPTH, MAX_SIZE, Expression, apply, depth
from regalloc_ml.policy.rule.model import RuleModel
from regalloc_ml.policy.rule.operators import FUNCTIONS, IF, NEGATE, OPERATORS
from regalloc_ml.support.errors import RegallocError

_SYMBOLS: Final[dict[type[ast.AST], str]] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Pow: "**",
    ast.And: "and",
    ast.Or: "or",
    ast.Not: "not",
    ast.USub: NEGATE,
}
_TOO_LARGE: Final = f"an expression may have {MAX_SIZE:,} parts, nested {MAX_DEPTH} deep"


class _MistakeError(Exception):
    """The arguments are the node and the message."""


def parse_rules(text: str, source: str) -> list[RuleModel]:
    """`source` names the text in errors."""
    # Indentation means nothing here, and a comment may be in any encoding.
    plain = text.removeprefix("\ufeff").encode(errors="replace").decode()
    lines = [line.strip() for line in re.split(r"\r\n?|\n", plain)]

    def error(line: int, message: str) -> RegallocError:
        return RegallocError(f"{source}, line {line}: {message}")

    for number, line in enumerate(lines, 1):
        if "\0" in line:
            raise error(number, "it holds a null character, so this is not text")
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse("\n".join(lines)).body
    except SyntaxError as cause:
        is_continued = (cause.text or "").rstrip().endswith(tuple("+-*/"))
        hint = "; put an expression of several lines in parentheses" if is_continued else ""
        raise error(cause.lineno or 1, f"{cause.msg}{hint}") from None
    except (RecursionError, MemoryError):
        raise error(1 + lines.index(max(lines, key=len)), _TOO_LARGE) from None
    models: dict[str, RuleModel] = {}
    try:
        for statement in statements:
            model = _parse_line(statement)
            if models.setdefault(model.decision, model) is not model:
                raise _MistakeError(statement, f"there is a rule for {model.decision} already")
    except _MistakeError as mistake:
        node, message = mistake.args
        raise error(node.lineno, message) from None
    if not models:
        raise RegallocError(f"{source} holds no rule; write a line such as `priority = li_size`")
    return list(models.values())


def _parse_line(statement: ast.stmt) -> RuleModel:
    match statement:
        case ast.Assign([ast.Name(name)], value):
            if name not in known_kinds():
                raise _MistakeError(
                    statement, _unknown(name, "a kind of decision", known_kinds(), "Settings.decisions")
                )
            reader = _ExpressionReader(known_kinds()[name])
            expression = reader.read(value, 1)
            if depth(expression) > MAX_DEPTH:
                raise _MistakeError(statement, _TOO_LARGE)
            columns = reader.kind.columns()
            return RuleModel(name, tuple(each.spec(columns) for each in reader.features.values()), expression)
    raise _MistakeError(
        statement, "a rule is `KIND = EXPRESSION`, with parentheses around an expression of several lines"
    )


def _unknown(name: str, what: str, known: Iterable[str], setting: str = "") -> str:
    names = list(known)
    if near := difflib.get_close_matches(name.lower(), names):
        return f"{name!r:.80} is not {what}; did you mean {' or '.join(near)}?"
    own = f", and your own once {setting} names their file" if setting else ""
    return f"{name!r:.80} is not {what}; there are {', '.join(names)}{own}"


class _ExpressionReader:
    def __init__(self, kind: DecisionKind) -> None:
        self.kind = kind
        # The extra features join them as they are met.
        self.features = {each.name: each for each in kind.features}
        self._positions = {COLUMN_NAME: COLUMN} if isinstance(kind.answers, Choice) else {}
        if kind.has_register_columns:
            self._positions[IS_CANDIDATE] = IS_CANDIDATE
        self._size = 0

    def read(self, node: ast.expr, level: int, is_exact: bool = False) -> Expression:
        """With `is_exact`, a whole number stays an int, so that no training makes `stage == 2.03` of it."""
        self._size += 1
        if level > MAX_DEPTH or self._size > MAX_SIZE:
            raise _MistakeError(node, _TOO_LARGE)

        def of(name: str, *operands: ast.expr, exact: bool = False) -> Expression:
            return apply(name, *[self.read(each, level + 1, exact) for each in operands])

        match node:
            case ast.Constant(int() | float() as number):
                if number >= 2**1023 and isinstance(number, int):
                    raise _MistakeError(node, "this number is too large; `inf` is infinity")
                return int(number) if is_exact and isinstance(number, int) else float(number)
            case ast.Name("inf") if "inf" not in self.features:
                return math.inf
            case ast.Name() | ast.Subscript():
                return self._input(node)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.read(operand, level + 1, is_exact)
            case ast.UnaryOp(op, operand) if type(op) in _SYMBOLS:
                return of(_SYMBOLS[type(op)], operand, exact=is_exact)
            case ast.BinOp(left, op, right) if type(op) in _SYMBOLS:
                return of(
                    _SYMBOLS[type(op)], left, right, exact=isinstance(op, ast.Pow | ast.FloorDiv | ast.Mod)
                )
            case ast.IfExp(test, body, otherwise):
                return of(IF, body, test, otherwise)
            case ast.BoolOp(op, values):
                return _folded(node, _SYMBOLS[type(op)], [self.read(each, level + 1) for each in values])
            case ast.Compare(left, ops, others) if all(type(op) in _SYMBOLS for op in ops):
                links = zip(ops, [left, *others], others, strict=False)
                return _folded(
                    node, "and", [of(_SYMBOLS[type(op)], *pair, exact=True) for op, *pair in links]
                )
            case ast.Call(ast.Name(name), arguments, []):
                return self._call(node, name, arguments, level)
        raise _MistakeError(node, _refusal(node))

    def _call(self, node: ast.expr, name: str, arguments: list[ast.expr], level: int) -> Expression:
        if name == CANDIDATE and self.kind.has_register_columns:
            if len(arguments) != 1 or not isinstance(arguments[0], ast.Name | ast.Subscript):
                raise _MistakeError(node, f"{CANDIDATE} takes one feature, as in {CANDIDATE}(mask)")
            item = self._input(arguments[0])
            if item.tensor not in self.features or not self.features[item.tensor].per_column:
                raise _MistakeError(node, f"{CANDIDATE} takes a feature that has a value for each column")
            return item._replace(view=CANDIDATE)
        if name not in FUNCTIONS:
            known = [*FUNCTIONS, CANDIDATE] if self.kind.has_register_columns else FUNCTIONS
            raise _MistakeError(node, _unknown(name, f"a function of {self.kind.name} rules", known))
        is_unary = OPERATORS[name].arity == 1
        if not arguments or is_unary != (len(arguments) == 1):
            raise _MistakeError(node, f"{name} takes {'one value' if is_unary else 'two or more values'}")
        operands = [self.read(each, level + 1) for each in arguments]
        return apply(name, *operands) if is_unary else _folded(node, name, operands)

    def _input(self, node: ast.expr) -> NetworkInput:
        match node:
            case ast.Name(name) if name in self._positions and name not in self.features:
                return NetworkInput(self._positions[name])
            case ast.Name(name):
                if self._feature(node, name).shape:
                    raise _MistakeError(node, f"{name} has several numbers; name one, as in {name}[0]")
                return NetworkInput(name)
            case ast.Subscript(ast.Name(name), index):
                if not (shape := self._feature(node, name).shape):
                    raise _MistakeError(node, f"{name} takes no index: a rule sees one column at a time")
                match index:
                    case ast.Constant(int(element)) if element < math.prod(shape):
                        return NetworkInput(f"{name}[{element:d}]")
                raise _MistakeError(node, f"the index of {name} is a number from 0 to {math.prod(shape) - 1}")
        raise _MistakeError(node, _refusal(node))

    def _feature(self, node: ast.expr, name: str) -> Feature:
        kind = self.kind
        if name in self.features:
            return self.features[name]
        if (extra := declared_feature(name)) and extra.is_for(kind.name):
            if extra.is_table:
                raise _MistakeError(node, f"{name} is a table, and a rule reads only numbers")
            found = Feature(name, FLOAT, extra.meaning, kind.has_register_columns, extra.shape)
            return self.features.setdefault(name, found)
        extras = (each.name for each in shipped_features().values() if each.is_for(kind.name))
        known = dict.fromkeys([*self.features, *self._positions, *extras])
        raise _MistakeError(node, _unknown(name, f"a feature of {kind.name}", known, "Settings.features"))


def _folded(node: ast.expr, name: str, operands: list[Expression]) -> Expression:
    result, *rest = operands
    for operand in rest:
        result = apply(name, result, operand)
        if depth(result) > MAX_DEPTH:
            raise _MistakeError(node, _TOO_LARGE)
    return result


def _refusal(node: ast.expr) -> str:
    try:
        shown = f"`{ast.unparse(node):.60}`"
    except (RecursionError, ValueError):
        shown = "this"
    return (
        f"{shown} is not allowed: a rule has numbers, features, + - * / // % **, comparisons, "
        f"`and`, `or`, `not`, `a if c else b` and the functions {', '.join(FUNCTIONS)}"
    )
