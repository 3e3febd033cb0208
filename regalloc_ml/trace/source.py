"""What debug information says about a function: its variables and its instructions' places in the source.

It is a record of its own, which only `explain` decodes, so it cannot affect an allocation.
"""

from dataclasses import dataclass
from typing import Final, NamedTuple

from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE
from regalloc_ml.trace.columns import HIGHEST, LOWEST, ColumnReader, require

CODE_SUFFIXES: Final = (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".ipp")

_VARIABLE_FIELDS: Final = 5


class Place(NamedTuple):
    """A line of a file, which is named without its folder."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Variable(NamedTuple):
    name: str
    # The function that declares it, and through how many inlined calls that was reached.
    function: str
    depth: int
    declared: Place


@dataclass(frozen=True)
class Source:
    """A function as its author knows it."""

    name: str
    declared: Place
    # By row; None for what the compiler made up. Inlined code has its place in the callee.
    places: list[Place | None]
    # By row, the line in this function itself, which for inlined code is that of the call; else 0.
    own_lines: list[int]
    # By virtual register, the variables that it holds at some point, the least inlined first.
    variables: list[list[Variable]]


def decode_source(body: bytes, function: Function) -> Source:
    reader = ColumnReader(body)
    reader.text()
    texts = reader.names()

    def text(number: int) -> str:
        require(0 <= number < len(texts), "a name is missing")
        return texts[number]

    def variables(fields: list[int]) -> list[Variable]:
        groups = (fields[at : at + _VARIABLE_FIELDS] for at in range(0, len(fields), _VARIABLE_FIELDS))
        held = [
            Variable(text(name), text(owner), depth, Place(text(file), _unsigned(line)))
            for name, owner, file, line, depth in groups
        ]
        require(all(variable.depth >= 0 for variable in held), "a variable has a negative depth")
        return sorted(held, key=lambda variable: variable.depth)

    name, file, line = reader.numbers(3)
    files = reader.numbers(function.row_count, NONE, len(texts))
    own_lines = reader.numbers(function.row_count)
    held = reader.lists(len(function.register_numbers), LOWEST, HIGHEST, _VARIABLE_FIELDS)
    lines = function.forms.line
    return Source(
        text(name),
        Place(text(file), _unsigned(line)),
        [
            Place(texts[number], _unsigned(lines[row])) if number != NONE and lines[row] else None
            for row, number in enumerate(files)
        ],
        [_unsigned(line) for line in own_lines],
        [variables(list(fields)) for fields in held],
    )


def _unsigned(line: int) -> int:
    # LLVM's lines are unsigned, and `#line` can reach the upper half.
    return line & 0xFFFF_FFFF
