"""The code before and after allocation, with each line's place in the source or its cause."""

from collections.abc import Sequence
from typing import NamedTuple

from regalloc_ml.commands.explain.history import History
from regalloc_ml.commands.explain.names import Names
from regalloc_ml.commands.explain.wording import describe_added
from regalloc_ml.machine.flags import BOUNDARY, DEF
from regalloc_ml.machine.numbers import NONE
from regalloc_ml.machine.printer import format_instruction


class Line(NamedTuple):
    # The input row that it is or, for one of the allocator's, that it follows.
    row: int
    is_input: bool
    is_block: bool
    text: str
    remark: str = ""
    # What the allocator added here, if anything.
    kind: str = ""

    def __str__(self) -> str:
        if self.is_block:
            return self.text
        return f"{self.row if self.is_input else '+':>5}  {self.text}" + (
            f"  ; {self.remark}" if self.remark else ""
        )


def listing(names: Names, history: History | None = None) -> list[Line]:
    """The input, or what an allocation made of it."""
    function, blocks = names.function, names.function.blocks
    code = history.code if history else function.code
    added: dict[int, list[tuple[str, str]]] = {}
    for each in history.added if history and not history.searched else ():
        added.setdefault(each.row, []).append((each.kind, describe_added(names, each)))
    lines, row, latest = [], 0, 0
    while row != function.row_count - 1:
        is_input = row < function.row_count
        latest = row if is_input else latest
        if code.flags[row] & BOUNDARY:
            block = code.block[row]
            successors = "".join(f" bb.{successor}" for successor in blocks.successors[block])
            facts = f"frequency {blocks.relative_frequency[block]:.4g}"
            facts += f", loop depth {blocks.loop_depth[block]}" if blocks.loop_depth[block] else ""
            lines.append(
                Line(row, True, True, f"bb.{block} ({facts}){' ->' * bool(successors)}{successors}:")
            )
        elif code.is_instruction(row):
            text, _, own = format_instruction(function, code, row).partition("  ; ")
            kinds = added.get(row, [])
            remarks = [own, *(remark for _, remark in kinds)] if history else _source_remarks(names, row)
            remark = ", ".join(filter(None, remarks))
            lines.append(Line(latest, is_input, False, text, remark, kinds[0][0] if kinds else ""))
        row = code.next[row]
    return lines


def side_by_side(histories: Sequence[History]) -> list[tuple[int, list[list[Line]]]]:
    """Each input row, with its lines in the input and in each allocation."""
    rows: dict[int, list[list[Line]]] = {}
    for column, history in enumerate((None, *histories)):
        for line in listing(histories[0].names, history):
            rows.setdefault(line.row, [[] for _ in range(len(histories) + 1)])[column].append(line)
    return sorted(rows.items())


def _source_remarks(names: Names, row: int) -> list[str]:
    code = names.function.code
    defined = [
        names.short(code.virtual[operand])
        for operand in range(code.first_operand[row], code.operand_end[row])
        if code.operand_flags[operand] & DEF and code.virtual[operand] != NONE
        if names.variables(code.virtual[operand])
    ]
    return [*defined[:1], names.describe_place(row)]
