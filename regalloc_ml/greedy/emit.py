# LLVM's counterpart: the spill, reload and copy builders in InlineSpiller.cpp and SplitKit.cpp.
"""Build the allocator's own instructions: copies, spills, reloads and instances of templates."""

from typing import Final

from mypy_extensions import i64

from regalloc_ml.greedy.state import State
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import COPY_FLAGS, DEAD, DEF, KILL_FLAGS, TIED, UNDEF
from regalloc_ml.machine.numbers import (
    NO_REGISTER,
    NONE,
    ClassId,
    Form,
    Operand,
    PhysReg,
    Row,
    SpillSlot,
    VirtReg,
)
from regalloc_ml.support.errors import RegallocError

# What may have changed about an operand since the capture.
_CURRENT: Final = DEAD | UNDEF


def insert_copy(state: State, destination: VirtReg, source: VirtReg, before: Row, is_late: bool) -> Row:
    row = state.indexes.insert(before, is_late, state.forms.copy, COPY_FLAGS, NONE, NONE)
    state.code.add_operand(row, destination, NO_REGISTER, DEF, 0, NONE, NONE)
    state.code.add_operand(row, source, NO_REGISTER, 0, 0, NONE, NONE)
    return row


def insert_kill(state: State, register: VirtReg, before: Row) -> None:
    row = state.indexes.insert(before, False, state.forms.kill, KILL_FLAGS, NONE, NONE)
    state.code.add_operand(row, register, NO_REGISTER, 0, 0, NONE, NONE)


def turn_into_kill(state: State, row: Row) -> None:
    """The instruction keeps its operands, and does nothing with them."""
    code = state.code
    code.form[row] = state.forms.kill
    code.flags[row] = KILL_FLAGS
    code.slot[row] = NONE
    code.folded_load[row] = NONE
    for operand in range(code.first_operand[row], code.operand_end[row]):
        code.constraint[operand] = NONE


def spill_template(state: State, register_class: ClassId, is_spill: bool) -> Form:
    table = state.forms.spill_code
    for at in range(0, len(table), 3):
        if table[at] == register_class:
            return table[at + (1 if is_spill else 2)]
    raise RegallocError(
        f"the trace has no spill code for class {state.registers.classes[register_class].name}"
    )


def insert_slot_access(state: State, register: VirtReg, slot: SpillSlot, before: Row, is_spill: bool) -> Row:
    """Insert a spill or a reload."""
    template = spill_template(state, state.code.register_class[register], is_spill)
    row = state.indexes.insert(before, False, template, state.code.flags[template], NONE, slot)
    add_slot_operands(state, row, template, register, NO_REGISTER, NONE)
    return row


def add_slot_operands(
    state: State, row: Row, template: Form, virtual: VirtReg, physical: PhysReg, origin: Operand
) -> None:
    """Give a spill or reload its operands, which all name the one register."""
    code = state.code
    for model in range(code.first_operand[template], code.operand_end[template]):
        flags = code.operand_flags[model]
        if code.virtual[model] == NONE:
            _add_like(state, row, model, NONE, code.physical[model], flags, NONE)
        else:
            _add_like(state, row, model, virtual, physical, flags, origin)


def add_template_operands(
    state: State, row: Row, template: Form, first: Operand, end: Operand, load: Row
) -> None:
    """Give a row a template's operands, taking registers from the operands `first` to `end`, then the load's."""
    code = state.code
    for model in range(code.first_operand[template], code.operand_end[template]):
        flags = code.operand_flags[model]
        if code.virtual[model] == NONE:
            _add_like(state, row, model, NONE, code.physical[model], flags, NONE)
            continue
        source = first + code.virtual[model]
        if source >= end:
            source += code.first_operand[load] - end
        if flags & DEF == code.operand_flags[source] & DEF:
            flags = flags & ~_CURRENT | code.operand_flags[source] & _CURRENT
        _add_like(
            state, row, model, code.virtual[source], code.physical[source], flags, code.operand_origin[source]
        )


def _add_like(
    state: State, row: Row, model: Operand, virtual: VirtReg, physical: PhysReg, flags: i64, origin: Operand
) -> None:
    code = state.code
    code.add_operand(row, virtual, physical, flags, code.subregister[model], code.constraint[model], origin)
    if virtual != NONE:
        state.constrain_class(virtual, code.constraint[model])


def copy_operand(code: Code, row: Row, source: Operand, flags: i64) -> None:
    virtual, physical = code.virtual[source], code.physical[source]
    subregister, constraint = code.subregister[source], code.constraint[source]
    code.add_operand(row, virtual, physical, flags, subregister, constraint, code.operand_origin[source])


def keep_physical_operands(state: State, row: Row) -> None:
    code = state.code
    first, end = code.first_operand[row], code.operand_end[row]
    code.drop_operands(row)
    for operand in range(first, end):
        if code.virtual[operand] == NONE:
            copy_operand(code, row, operand, code.operand_flags[operand] & ~TIED)
