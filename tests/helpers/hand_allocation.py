"""Allocate a toy function by hand, or change a real allocation, and see what the checker says."""

import re

import pytest
from librt.vecs import append

from regalloc_ml.checker import CheckError, check
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import COPY, DEF, MOVE
from regalloc_ml.machine.function import FOLD_FIELDS, FOLD_LOAD, FOLD_POSITIONS, FOLD_TEMPLATE, Function
from regalloc_ml.machine.numbers import NONE
from regalloc_ml.trace.toy import CLASSES


class HandAllocation:
    """Starts with one register for each virtual register, or with allocated code.

    New instructions go in front of row `before`.
    """

    def __init__(self, function: Function, assignment: str | Code) -> None:
        self.function = function
        if isinstance(assignment, Code):
            self.code = assignment.copy()
            return
        self.code = code = function.code.copy()
        chosen = [self.number(name) for name in assignment.split()]
        assert len(chosen) == len(code.register_class)
        for operand in range(code.operand_end[function.row_count - 1]):
            if code.virtual[operand] != NONE:
                whole = chosen[code.virtual[operand]]
                code.physical[operand] = function.registers.subregister(whole, code.subregister[operand])

    def number(self, name: str) -> int:
        return self.function.registers.names.index(name)

    def set(self, row: int, position: int, name: str) -> None:
        self.code.physical[self.code.first_operand[row] + position] = self.number(name)

    def slot(self, size: int = 8) -> int:
        self.code.slot_size = append(self.code.slot_size, size)
        return len(self.code.slot_size) - 1

    def copy(self, before: int, destination: str, source: str) -> int:
        row = self.code.add_row(self.code.previous[before], self.function.forms.copy, COPY | MOVE, NONE, NONE)
        self.code.add_operand(row, NONE, self.number(destination), DEF, 0, NONE, NONE)
        self.code.add_operand(row, NONE, self.number(source), 0, 0, NONE, NONE)
        return row

    def spill_form(self, kind: str, is_spill: bool) -> int:
        return self.function.forms.spill_code[3 * CLASSES.index(kind) + (1 if is_spill else 2)]

    def spill(self, before: int, name: str, slot: int, kind: str = "gpr") -> int:
        return self.add(before, self.spill_form(kind, True), NONE, slot, name)

    def reload(self, before: int, name: str, slot: int, kind: str = "gpr") -> int:
        return self.add(before, self.spill_form(kind, False), NONE, slot, name)

    def rematerialize(self, before: int, origin: int, names: str) -> int:
        return self.add(before, origin, origin, NONE, names)

    def fold(self, row: int, position: int, names: str, *, slot: int = NONE, load: int = NONE) -> None:
        """Apply the fold that the trace lists for an operand."""
        folds = self.function.forms.fold_lists[self.function.forms.folds[row]]
        (template,) = (
            folds[at + FOLD_TEMPLATE]
            for at in range(0, len(folds), FOLD_FIELDS)
            if folds[at + FOLD_POSITIONS] == 1 << position and folds[at + FOLD_LOAD] == load
        )
        self.replace(row, template, names, slot=slot, load=load)

    def replace(self, row: int, form: int, names: str, *, slot: int = NONE, load: int = NONE) -> None:
        self.code.drop_operands(row)
        self.code.form[row], self.code.flags[row] = form, self.code.flags[form]
        self.code.slot[row], self.code.folded_load[row] = slot, load
        self._add_operands(row, form, names)

    def add(self, before: int, form: int, origin: int, slot: int, names: str) -> int:
        row = self.code.add_row(
            self.code.previous[before], form, self.function.code.flags[form], origin, slot
        )
        self._add_operands(row, form, names)
        return row

    def _add_operands(self, row: int, form: int, names: str) -> None:
        source = self.function.code
        models = range(source.first_operand[form], source.operand_end[form])
        for model, name in zip(models, names.split(), strict=True):
            self.code.add_operand(row, NONE, self.number(name), source.operand_flags[model], 0, NONE, NONE)


def accepted(hand: HandAllocation) -> HandAllocation:
    check(hand.function, hand.code)
    return hand


def rejected(hand: HandAllocation, *phrases: str, kind: type[CheckError] = CheckError) -> None:
    pattern = ".*".join(map(re.escape, [f"{hand.function.name} is wrongly allocated", *phrases]))
    with pytest.raises(CheckError, match=pattern) as caught:
        check(hand.function, hand.code)
    assert caught.type is kind
