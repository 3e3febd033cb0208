# LLVM's counterpart: rematerializeAt in LiveRangeEdit.cpp, and isRematerializable in CalcSpillWeights.cpp.
"""Rematerialization: recomputing a value where it is needed instead of keeping it."""

from mypy_extensions import i64

from regalloc_ml.greedy.emit import add_template_operands, copy_operand
from regalloc_ml.greedy.liveness.indexes import EARLY_CLOBBER_SLOT, is_block_slot, row_of, same_instruction
from regalloc_ml.greedy.liveness.ranges import LiveInterval
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import CONSTANT, DEAD, REMATERIALIZABLE, REMATERIALIZABLE_ONCE_SPLIT
from regalloc_ml.machine.numbers import NONE, Row, SlotIndex, VirtReg


def is_rematerializable(code: Code, row: Row) -> bool:
    if code.flags[row] & REMATERIALIZABLE_ONCE_SPLIT:
        return not code.reads(row, code.virtual[code.first_operand[row]])
    return code.flags[row] & REMATERIALIZABLE != 0


def inputs_available_at(state: State, row: Row, use: SlotIndex) -> bool:
    """Whether everything that the instruction reads still has the same value at index `use`."""
    code = state.code
    index = state.indexes.base[row] | EARLY_CLOBBER_SLOT
    if is_block_slot(use):
        use |= EARLY_CLOBBER_SLOT
    for operand in range(code.first_operand[row], code.operand_end[row]):
        if not code.operand_reads(operand):
            continue
        if code.virtual[operand] == NONE:
            if not code.operand_flags[operand] & CONSTANT:
                return False
            continue
        source = state.intervals.get(code.virtual[operand])
        value = source.value_at(index)
        if value != NONE and (same_instruction(index, use) or source.value_at(use) != value):
            return False
    return True


def remat_source(state: State, original: VirtReg, use: SlotIndex) -> Row:
    """The row that could recompute at index `use` what the input register `original` holds there, or NONE."""
    value = state.intervals.get(original).value_at(use)
    if value == NONE:
        return NONE
    row = row_of(value)
    return row if is_rematerializable(state.code, row) and inputs_available_at(state, row, use) else NONE


def rematerialize(state: State, source: Row, register: VirtReg, before: Row, is_late: bool) -> SlotIndex:
    """Insert a copy of instruction `source` that defines `register`, and return the index of that definition."""
    code = state.code
    form, flags = code.form[source], code.flags[source]
    fallback = state.forms.fallback[form]
    falls_back = fallback != NONE and state.rules.needs_fallback(code, source, before)
    if falls_back:
        form, flags = fallback, code.flags[fallback]
    row = state.indexes.insert(before, is_late, form, flags, code.origin[source], NONE)
    code.folded_load[row] = code.folded_load[source]
    first, end = code.first_operand[source], code.operand_end[source]
    if falls_back:
        add_template_operands(state, row, fallback, first, end, NONE)
    else:
        for operand in range(first, end):
            copy_operand(code, row, operand, code.operand_flags[operand])
    for operand in range(code.first_operand[row], code.operand_end[row]):
        if code.virtual[operand] == code.virtual[first]:
            code.set_register(operand, register)
            code.operand_flags[operand] &= ~DEAD
    return state.intervals.operand_index(code.first_operand[row])


def is_wholly_rematerializable(state: State, interval: LiveInterval) -> bool:
    """Whether spilling the range would need no stack slot."""
    code = state.code
    sources: dict[int, int] = {}
    register = interval.register
    for own_value in interval.values:
        value = own_value
        # Look through the copies that splitting made. Like LLVM, we do not return to the interval's own
        # register for its next value, so a second value that is a copy fails.
        copies: i64 = 0
        while not is_block_slot(value) and code.is_full_move(row_of(value)):
            destination = code.first_operand[row_of(value)]
            copies += 1
            # Only in a damaged trace do copies form a cycle.
            if code.virtual[destination] != register or copies > len(code.form):
                return False
            register = code.virtual[destination + 1]
            if register == NONE or state.intervals.all[register].original != interval.original:
                return False
            value = state.intervals.get(register).value_into(value)
            if value == NONE:
                return False
        if not is_rematerializable(code, row_of(value)):
            return False
        sources[row_of(own_value)] = row_of(value)

    operand = code.first_use[interval.register]
    while operand != NONE:
        use = state.indexes.base[code.row[operand]]
        value = interval.value_at(use) if code.operand_reads(operand) else NONE
        if value != NONE and not inputs_available_at(state, sources[row_of(value)], use):
            return False
        operand = code.next_use[operand]
    return True
