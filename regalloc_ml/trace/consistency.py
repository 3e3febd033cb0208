"""Check that the parts of a decoded function agree with each other, in time linear in its size.

The allocator relies on what LLVM's machine verifier guarantees. On a trace that breaks those rules it could fail
anywhere, or never end. Whether the trace is true to any program is not a question here.
"""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.machine.blocks import Blocks
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import BOUNDARY, COPY, DEF, MOVE, REUSES_SHIFT, TIED, TIED_SHIFT
from regalloc_ml.machine.function import (
    FOLD_FIELDS,
    FOLD_LOAD,
    FOLD_MOVED,
    FOLD_NARROWED,
    FOLD_POSITIONS,
    FOLD_TEMPLATE,
    Function,
)
from regalloc_ml.machine.numbers import NONE, Form, Row, filled, sort
from regalloc_ml.trace.columns import require

_BAD_FOLD: Final = "a fold does not fit its instruction"
_BAD_RANGE: Final = "a live range does not fit the instructions"


def require_consistent(function: Function) -> None:
    _check_edges(function.blocks)
    _check_dominators(function.blocks)
    _check_instructions(function)
    _check_templates(function)
    _check_ranges(function)


def _check_edges(blocks: Blocks) -> None:
    forward, backward = vec[i64](), vec[i64]()
    used: i64 = 0
    for block in range(len(blocks.start)):
        for successor in blocks.successors[block]:
            forward = append(forward, block << 32 | successor)
        for predecessor in blocks.predecessors[block]:
            backward = append(backward, predecessor << 32 | block)
        if blocks.start[block] != NONE:
            used += 1
        else:
            edges = len(blocks.successors[block]) + len(blocks.predecessors[block])
            require(edges == 0, "an edge touches a block that is missing")
    require(used == len(blocks.layout), "a block starts inside another")
    sort(forward)
    sort(backward)
    require(forward == backward, "predecessors and successors disagree")


def _check_dominators(blocks: Blocks) -> None:
    """What dominates a block dominates its predecessors too, unless the entry does not reach them."""
    entry = blocks.layout[0]
    for block in blocks.layout:
        dominator, header = blocks.immediate_dominator[block], blocks.loop[block]
        require(header == NONE or blocks.dominates(header, block), "a loop's header does not dominate it")
        require(
            dominator == NONE or (block != entry and blocks.dominates(entry, block)), "a dominator is wrong"
        )
        for predecessor in blocks.predecessors[block]:
            if block != entry and blocks.dominates(entry, predecessor):
                require(
                    dominator != NONE and blocks.dominates(dominator, predecessor), "a dominator is wrong"
                )


def _operand_count(code: Code, row: Row) -> i64:
    return code.operand_end[row] - code.first_operand[row]


def _check_instructions(function: Function) -> None:
    code = function.code
    for row in range(len(code.form)):
        first, count, flags = code.first_operand[row], _operand_count(code, row), code.flags[row]
        if code.form[row] == NONE:
            is_empty = count == 0 and flags & ~BOUNDARY == 0
            require(is_empty and row < function.row_count, "an instruction has no opcode")
        if flags & COPY:
            require(count >= 2, "an instruction lacks an operand")
        if flags & (COPY | MOVE):
            is_move = code.operand_flags[first] & DEF != 0 and not code.operand_flags[first + 1] & DEF
            require(is_move, "a move has no destination or no source")
        reused = (flags >> REUSES_SHIFT) & 7
        require(reused << 2 >> min(count, 5) == 0, "an instruction lacks an operand")
        for operand in range(first, first + count):
            if code.operand_flags[operand] & TIED:
                require(code.operand_flags[operand] >> TIED_SHIFT < count, "an operand's partner is missing")


def _check_templates(function: Function) -> None:
    code, forms = function.code, function.forms
    for row in range(len(code.form)):
        if forms.fallback[row] != NONE:
            _check_template(function, forms.fallback[row], _operand_count(code, row))
            first = code.first_operand[forms.fallback[row]]
            defines_first = _operand_count(code, forms.fallback[row]) > 0 and code.virtual[first] == 0
            require(defines_first and row < function.row_count, "a fallback does not fit its instruction")
        if forms.folds[row] != NONE:
            _check_folds(function, row, forms.fold_lists[forms.folds[row]])
    table = forms.spill_code
    for at in range(0, len(table), 3):
        require(table[at] < len(function.registers.classes), "there is spill code for an unknown class")
        for field in range(1, 3):
            _check_template(function, table[at + field], 1)
            first = code.first_operand[table[at + field]]
            has_register = _operand_count(code, table[at + field]) > 0 and code.virtual[first] == 0
            is_reload = has_register and code.operand_flags[first] & DEF != 0
            require(has_register and is_reload == (field == 2), "a spill or a reload lacks its register")


def _check_folds(function: Function, row: Row, folds: vec[i64]) -> None:
    code = function.code
    count = _operand_count(code, row)
    for at in range(0, len(folds), FOLD_FIELDS):
        positions, load, moved = folds[at + FOLD_POSITIONS], folds[at + FOLD_LOAD], folds[at + FOLD_MOVED]
        require(positions > 0 and moved >= 0 and (positions | moved) >> min(count, 31) == 0, _BAD_FOLD)
        require(folds[at + FOLD_NARROWED] < len(function.registers.classes), _BAD_FOLD)
        require(load == NONE or (load < function.row_count and code.form[load] != NONE), _BAD_FOLD)
        if folds[at + FOLD_TEMPLATE] != NONE:
            sources = count if load == NONE else count + _operand_count(code, load)
            _check_template(function, folds[at + FOLD_TEMPLATE], sources)
        elif moved:
            for position in range(min(count, 31)):
                is_virtual = code.virtual[code.first_operand[row] + position] != NONE
                require(is_virtual or not (moved >> position) & 1, _BAD_FOLD)


def _check_template(function: Function, template: Form, sources: i64) -> None:
    """Its operands are taken from this many of the instructions that it replaces."""
    code = function.code
    require(function.row_count <= template and template < len(code.form), "a template is missing")
    for operand in range(code.first_operand[template], code.operand_end[template]):
        require(code.virtual[operand] < sources, "a template names an operand that is missing")


def _check_ranges(function: Function) -> None:
    """A register's values are its definitions and PHIs, and each segment carries one from there or into a block."""
    code, liveness = function.code, function.liveness
    # By row: the value that the register at hand gets there, and whether a segment starts with it.
    value_at = filled(function.row_count, NONE)
    owner, started = filled(function.row_count, NONE), filled(function.row_count, NONE)
    for register in range(len(liveness.segments)):
        segments, values = liveness.segments[register], liveness.values[register]
        if len(segments) == 0:
            require(len(values) == 0, _BAD_RANGE)
            continue
        require(segments[len(segments) - 2] <= 4 * (function.row_count - 1), _BAD_RANGE)
        for value in values:
            row = value >> 2
            is_defined = code.writes(row, register) if value & 3 else _starts_block(function, value)
            require(is_defined and value & 3 != 3 and owner[row] != register, _BAD_RANGE)
            owner[row] = register
            value_at[row] = value
        for at in range(0, len(segments), 3):
            start, value = segments[at], segments[at + 2]
            require(owner[value >> 2] == register and value_at[value >> 2] == value, _BAD_RANGE)
            require(start == value or _starts_block(function, start), _BAD_RANGE)
            # A PHI's segment may be merged with one that comes round a loop.
            if start == value or (value & 3 == 0 and start < value and value < segments[at + 1]):
                started[value >> 2] = register
        for value in values:
            require(started[value >> 2] == register, _BAD_RANGE)
        operand = code.first_use[register]
        while operand != NONE and code.operand_flags[operand] & DEF:
            require(owner[code.row[operand]] == register, _BAD_RANGE)
            operand = code.next_use[operand]


def _starts_block(function: Function, slot: i64) -> bool:
    return slot == 4 * function.blocks.start[function.code.block[slot >> 2]]
