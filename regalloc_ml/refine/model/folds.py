"""The forms of an instruction that take a value from memory, or leave it there."""

from mypy_extensions import i64

from regalloc_ml.machine.flags import COPY, DEF, FOLDABLE_LOAD, IMPLICIT, TIED, TIED_SHIFT, UNDEF
from regalloc_ml.machine.function import FOLD_FIELDS, FOLD_LOAD, FOLD_POSITIONS, FOLD_TEMPLATE
from regalloc_ml.machine.numbers import NONE, Form, Row
from regalloc_ml.refine.model.pinning import Pinning
from regalloc_ml.refine.model.ranges import READS, UPDATES, WRITES, Use, Value


def find_folds(pinning: Pinning, value: Value, use: Use, row: Row, source: Row) -> None:
    """`source` is the repeatable definition that reaches the use, or NONE."""
    code, forms = pinning.function.code, pinning.function.forms
    if forms.folds[row] == NONE and not code.flags[row] & COPY:
        return
    positions = _positions(pinning, value, use, row)
    if not positions:
        return
    if forms.folds[row] == NONE:
        if _is_plain_copy(pinning, value, row):
            use.slot_fold = value.reload if use.kind == READS else value.spill
        return
    may_load = use.kind == READS and source != NONE and code.flags[source] & FOLDABLE_LOAD != 0
    folds = forms.fold_lists[forms.folds[row]]
    for at in range(0, len(folds), FOLD_FIELDS):
        template = folds[at + FOLD_TEMPLATE]
        if (
            folds[at + FOLD_POSITIONS] == positions
            and template != NONE
            and _suits(pinning, value, use, row, template)
        ):
            if folds[at + FOLD_LOAD] == NONE:
                use.slot_fold = template
            elif may_load and folds[at + FOLD_LOAD] == source:
                use.source_fold = template


def _positions(pinning: Pinning, value: Value, use: Use, row: Row) -> i64:
    """The operands that would go to memory, as bits; 0 if the instruction must keep its form."""
    code = pinning.function.code
    first = code.first_operand[row]
    positions: i64 = 0
    for operand in range(first, code.operand_end[row]):
        register, flags = code.virtual[operand], code.operand_flags[operand]
        if register != NONE and pinning.is_pinned[register]:
            return 0
        if register != value.number:
            continue
        if flags & IMPLICIT or operand - first > 30 or flags & (DEF | UNDEF) == UNDEF:
            return 0
        if flags & (DEF | TIED) != TIED and use.kind != (READS if flags & DEF else WRITES):
            positions |= i64(1) << (operand - first)
    return positions


def _is_plain_copy(pinning: Pinning, value: Value, row: Row) -> bool:
    """Whether the value's own spill code suits the other side, so that the copy can become that."""
    code, classes = pinning.function.code, pinning.function.registers.classes
    first = code.first_operand[row]
    if (
        code.operand_end[row] != first + 2
        or not code.is_full_move(row)
        or code.operand_flags[first + 1] & UNDEF
    ):
        return False
    other = code.sides_of_copy(row, value.number)[1]
    own = classes[value.register_class]
    if code.virtual[other] == NONE:
        return code.physical[other] in own.members
    widest = pinning.widest_class[code.virtual[other]]
    return widest in own.subclasses and classes[widest].spill_size == own.spill_size


def _suits(pinning: Pinning, value: Value, use: Use, row: Row, template: Form) -> bool:
    """Whether the template asks nothing more of the other operands, so that their placements need not know of it."""
    code, colors = pinning.function.code, pinning.colors
    first, first_model = code.first_operand[row], code.first_operand[template]
    for model in range(first_model, code.operand_end[template]):
        operand = first + code.virtual[model]
        if code.virtual[model] == NONE or operand >= code.operand_end[row] or code.virtual[operand] == NONE:
            continue
        other, flags = code.virtual[operand], code.operand_flags[model]
        is_own_result = use.kind == READS and flags & code.operand_flags[operand] & DEF != 0
        is_own_read = use.kind == WRITES and not (flags | code.operand_flags[operand]) & DEF
        if other == value.number and (use.kind == UPDATES or not (is_own_result or is_own_read)):
            return False
        if flags & TIED:
            tied = first + code.virtual[first_model + (flags >> TIED_SHIFT)]
            if not code.operand_flags[operand] & TIED or code.virtual[tied] != other:
                return False
        widest = pinning.widest_class[other]
        before = colors.meeting(widest, code.constraint[operand], code.subregister[operand])
        if before & ~colors.meeting(widest, code.constraint[model], code.subregister[model]):
            return False
    return True
