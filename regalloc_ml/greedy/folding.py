# LLVM's counterpart: foldMemoryOperand in InlineSpiller.cpp and TargetInstrInfo.cpp.
"""Fold a spill slot or a load into the instruction that uses a register, as the captured tables allow."""

from mypy_extensions import i64

from regalloc_ml.greedy.emit import (
    add_slot_operands,
    add_template_operands,
    copy_operand,
    spill_template,
    turn_into_kill,
)
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import (
    COPY,
    DEF,
    FRAME_LOAD,
    IMPLICIT,
    IN_FRAME,
    IN_SLOT,
    INLINE_ASM,
    MAY_LOAD,
    MAY_STORE,
    MEMORY_ALTERNATIVE,
    PLACE_SHIFT,
    STACK_MAP,
    TIED,
    UNDEF,
)
from regalloc_ml.machine.function import (
    FOLD_FIELDS,
    FOLD_LOAD,
    FOLD_MOVED,
    FOLD_NARROWED,
    FOLD_POSITIONS,
    FOLD_TEMPLATE,
)
from regalloc_ml.machine.numbers import NO_REGISTER, NONE, Form, Operand, Row, SpillSlot, VirtReg


def fold_slot(state: State, row: Row, register: VirtReg, slot: SpillSlot) -> bool:
    """Make the instruction access a spill slot instead of `register`. It keeps its row."""
    if state.code.flags[row] & (INLINE_ASM | STACK_MAP):
        return _fold_in_place(state, row, register, IN_SLOT | slot << PLACE_SHIFT)
    positions = _foldable_positions(state, row, register)
    if not positions:
        return False
    code = state.code
    if code.flags[row] & COPY and state.forms.folds[code.form[row]] == NONE:
        return _fold_copy(state, row, positions, slot)
    if not _fold_captured(state, row, register, positions, NONE):
        return False
    code.slot[row] = slot
    return True


def fold_load(state: State, row: Row, register: VirtReg, load: Row) -> bool:
    """Make the instruction do the work of the load that defines `register`. It keeps its row."""
    code = state.code
    if code.flags[row] & (INLINE_ASM | STACK_MAP):
        may_fold = code.flags[load] & FRAME_LOAD != 0 and not code.writes(row, register)
        return may_fold and _fold_in_place(state, row, register, IN_FRAME | code.origin[load] << PLACE_SHIFT)
    positions = _foldable_positions(state, row, register)
    if not positions or not _fold_captured(state, row, register, positions, load):
        return False
    code.folded_load[row] = code.origin[load]
    return True


def _fold_in_place(state: State, row: Row, register: VirtReg, place: i64) -> bool:
    """Inline assembly and stack maps stay as they are, while any number of their operands move to memory."""
    code = state.code
    first, end = code.first_operand[row], code.operand_end[row]
    is_assembly = code.flags[row] & INLINE_ASM != 0
    offered: i64 = 0
    for operand in range(first, end):
        flags = code.operand_flags[operand]
        if _is_offered(code, operand, register):
            is_part = code.subregister[operand] != 0 and not state.registers.folds_subregisters
            if not flags & MEMORY_ALTERNATIVE or (is_assembly and is_part):
                return False
            offered += 1
    if offered == 0 or (is_assembly and offered > 1):
        return False

    # LLVM builds the instruction anew, which reorders the use lists of its other registers.
    code.drop_operands(row)
    for operand in range(first, end):
        flags = code.operand_flags[operand]
        if _goes_to_memory(code, operand, register):
            origin = code.operand_origin[operand]
            code.add_operand(row, NONE, NO_REGISTER, flags | place, code.subregister[operand], NONE, origin)
            if is_assembly:
                code.flags[row] |= MAY_STORE if flags & DEF else MAY_LOAD
        else:
            copy_operand(code, row, operand, flags)
    return True


def _goes_to_memory(code: Code, operand: Operand, register: VirtReg) -> bool:
    flags = code.operand_flags[operand]
    return (
        code.virtual[operand] == register and not flags & IMPLICIT and flags & (DEF | TIED | UNDEF) != UNDEF
    )


def _is_offered(code: Code, operand: Operand, register: VirtReg) -> bool:
    """The target is not asked about a tied use, which goes along with its definition."""
    return _goes_to_memory(code, operand, register) and code.operand_flags[operand] & (DEF | TIED) != TIED


def _foldable_positions(state: State, row: Row, register: VirtReg) -> i64:
    """The explicit operands that name the register, as bits."""
    code = state.code
    first = code.first_operand[row]
    positions: i64 = 0
    for operand in range(first, code.operand_end[row]):
        if not _is_offered(code, operand, register):
            continue
        if operand - first > 30 or (code.subregister[operand] and not state.registers.folds_subregisters):
            return 0
        positions |= 1 << (operand - first)
    return positions


def _fold_captured(state: State, row: Row, register: VirtReg, positions: i64, load: Row) -> bool:
    code = state.code
    number = state.forms.folds[code.form[row]]
    if number == NONE:
        return False
    folds = state.forms.fold_lists[number]
    load_form = NONE if load == NONE else code.form[load]
    at: i64 = 0
    while at < len(folds) and (folds[at + FOLD_POSITIONS] != positions or folds[at + FOLD_LOAD] != load_form):
        at += FOLD_FIELDS
    if at == len(folds):
        return False

    first, end = code.first_operand[row], code.operand_end[row]
    template = folds[at + FOLD_TEMPLATE]
    if template == NONE:
        state.constrain_class(register, folds[at + FOLD_NARROWED])
        for operand in range(first, min(end, first + 31)):
            if (folds[at + FOLD_MOVED] >> (operand - first)) & 1:
                code.relink(operand, code.virtual[operand])
        return False
    _become(state, row, template)
    add_template_operands(state, row, template, first, end, load)
    return True


def _fold_copy(state: State, row: Row, positions: i64, slot: SpillSlot) -> bool:
    """A whole-register COPY to a spilled register is a spill, and one from it is a reload."""
    code = state.code
    first = code.first_operand[row]
    if code.operand_end[row] != first + 2 or positions == 3 or not code.is_full_move(row):
        return False
    is_spill = positions == 1
    folded, other = (first, first + 1) if is_spill else (first + 1, first)
    register_class = code.register_class[code.virtual[folded]]
    if code.virtual[other] != NONE:
        register_class = state.rules.class_to_fold_copy(
            register_class, code.register_class[code.virtual[other]]
        )
    elif code.physical[other] not in state.registers.classes[register_class].members:
        return False
    if register_class == NONE:
        return False

    if is_spill and code.operand_flags[other] & UNDEF:
        code.drop_operands(row)
        turn_into_kill(state, row)
        copy_operand(code, row, other, code.operand_flags[other])
        return True
    template = spill_template(state, register_class, is_spill)
    _become(state, row, template)
    code.slot[row] = slot
    add_slot_operands(
        state, row, template, code.virtual[other], code.physical[other], code.operand_origin[other]
    )
    return True


def _become(state: State, row: Row, template: Form) -> None:
    state.code.drop_operands(row)
    state.code.form[row] = template
    state.code.flags[row] = state.code.flags[template]
