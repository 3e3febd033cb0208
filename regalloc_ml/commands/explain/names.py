"""What a function's registers and rows are called, in LLVM's dumps and in the source."""

from collections.abc import Sequence
from typing import Final

from regalloc_ml.commands.report.demangle import demangle
from regalloc_ml.machine.flags import DEF
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE
from regalloc_ml.machine.printer import format_virtual
from regalloc_ml.trace.source import Place, Source

_NAMES_SHOWN: Final = 2


class Names:
    def __init__(self, function: Function, source: Source | None, text: Sequence[str] = ()) -> None:
        # The lines of the file that declares the function, if that was found.
        self.text = text
        self.function = function
        self.source = source

    @property
    def title(self) -> str:
        where = f"{self.source.declared}, " if self.source else ""
        return f"{demangle(self.function.name)} ({where}{self.function.target})"

    def physical(self, register: int) -> str:
        return f"${self.function.registers.names[register]}"

    def virtual(self, register: int) -> str:
        return format_virtual(self.function, register)

    def variables(self, root: int) -> list[str]:
        """The least inlined of the variables that it holds. A mere copy of a named range has that one's."""
        if self.source is None:
            return []
        held, code, rows = self.source.variables[root], self.function.code, self._definitions(root)
        if not held and len(rows) == 1 and code.is_full_move(rows[0]):
            original = code.virtual[code.move_source(rows[0])]
            held = [] if original == NONE else self.source.variables[original]
        return list(dict.fromkeys(each.name for each in held if each.depth == held[0].depth))

    def short(self, root: int) -> str:
        """`sum`, or else `%12`."""
        return "/".join(self.variables(root)[:_NAMES_SHOWN]) or self.virtual(root)

    def root(self, root: int) -> str:
        """`%12 sum`."""
        return f"{self.virtual(root)} {self.short(root)}" if self.variables(root) else self.virtual(root)

    def place(self, row: int) -> Place | None:
        return self.source.places[row] if self.source and 0 <= row < len(self.source.places) else None

    def defined_at(self, root: int) -> Place | None:
        """Where its variable is declared, or else the line of its first definition that has one."""
        if self.source and self.source.variables[root] and self.source.variables[root][0].declared.line:
            return self.source.variables[root][0].declared
        return next(filter(None, map(self.place, self._definitions(root))), None)

    def own_place(self, row: int) -> Place | None:
        """In this function itself, as the picture has it: inlined code is at its call."""
        line = self.source.own_lines[row] if self.source and 0 <= row < len(self.source.own_lines) else 0
        return Place(self.source.declared.file, line) if self.source and line else None

    def describe_place(self, row: int) -> str:
        return _with_origin(self.own_place(row), self.place(row))

    def describe_definition(self, root: int) -> str:
        held, place = self.source.variables[root] if self.source else [], self.defined_at(root)
        if held and not held[0].depth and held[0].declared.line:
            return str(place)
        return _with_origin(next(filter(None, map(self.own_place, self._definitions(root))), None), place)

    def definition(self, root: int) -> str:
        """The opcode and row of its first definition."""
        rows = self._definitions(root)
        return f"{self.function.forms.name(rows[0])}, row {rows[0]}" if rows else "undefined"

    def _definitions(self, root: int) -> list[int]:
        code, rows = self.function.code, []
        operand = code.first_use[root]
        while operand != NONE and code.operand_flags[operand] & DEF:
            rows.append(code.row[operand])
            operand = code.next_use[operand]
        return sorted(rows)


def _with_origin(own: Place | None, written: Place | None) -> str:
    return f"{own} (from {written})" if own and written and own != written else str(own or written or "")
