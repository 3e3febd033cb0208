"""Say how LLVM can build an instruction that the allocator took from a template."""

from typing import final

from mypy_extensions import i64

from regalloc_ml.machine.code import Code
from regalloc_ml.machine.function import (
    FOLD_FIELDS,
    FOLD_LOAD,
    FOLD_POSITIONS,
    FOLD_TEMPLATE,
    Forms,
    Function,
)
from regalloc_ml.machine.numbers import NONE, ClassId, Form, Row
from regalloc_ml.plan.edits.layout import DERIVE, MAKE_COPY, MAKE_KILL, MAKE_RELOAD, MAKE_SPILL, EditsError


@final
class Recipe:
    def __init__(self, action: i64) -> None:
        self.action = action
        self.falls_back = False
        # The form that the fold starts from, and its operands that go to memory.
        self.source: Form = NONE
        self.positions: i64 = 0
        self.register_class: ClassId = NONE


def find_recipe(function: Function, code: Code, row: Row) -> Recipe:
    forms, form, origin = function.forms, code.form[row], code.origin[row]
    if form == forms.copy or form == forms.kill:
        return Recipe(MAKE_COPY if form == forms.copy else MAKE_KILL)
    if origin != NONE:
        for falls_back in [False, True]:
            source = forms.fallback[origin] if falls_back else origin
            positions = _folded_positions(forms, source, form, code.folded_load[row])
            if source == form or positions:
                recipe = Recipe(DERIVE)
                recipe.falls_back, recipe.source, recipe.positions = falls_back, source, positions
                return recipe
    table = forms.spill_code
    for at in range(0, len(table), 3):
        if form == table[at + 1] or form == table[at + 2]:
            recipe = Recipe(MAKE_SPILL if form == table[at + 1] else MAKE_RELOAD)
            recipe.register_class = table[at]
            return recipe
    raise EditsError(f"LLVM cannot be told how to build its {forms.name(form)}")


def _folded_positions(forms: Forms, source: Form, result: Form, load: Row) -> i64:
    if source == NONE or forms.folds[source] == NONE:
        return 0
    folds = forms.fold_lists[forms.folds[source]]
    for at in range(0, len(folds), FOLD_FIELDS):
        if folds[at + FOLD_TEMPLATE] == result and folds[at + FOLD_LOAD] == load:
            return folds[at + FOLD_POSITIONS]
    return 0
