"""Damage an allocation at random. Each mutation returns whether it found something to damage."""

import random
from collections.abc import Callable

from regalloc_ml.checker import CheckError, check
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import COPY, IDENTITY, RELOAD, SPILL, UNDEF
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE

Mutation = Callable[[Function, Code, random.Random], bool]


def is_accepted(function: Function, code: Code) -> bool:
    try:
        check(function, code)
    except CheckError:
        return False
    return True


def _rows(function: Function, code: Code) -> list[int]:
    kill = function.forms.kill
    return [
        row for row in range(len(code.form)) if code.block[row] != NONE and code.form[row] not in (NONE, kill)
    ]


def _added(function: Function, code: Code) -> list[int]:
    return [
        row for row in _rows(function, code) if row >= function.row_count and not code.flags[row] & IDENTITY
    ]


def _dropping(flag: int) -> Mutation:
    def drop(function: Function, code: Code, rng: random.Random) -> bool:
        rows = [row for row in _added(function, code) if code.flags[row] & flag]
        if rows:
            code.erase(rng.choice(rows))
        return bool(rows)

    return drop


def _virtual_operands(function: Function, code: Code) -> list[int]:
    return [
        operand
        for row in _rows(function, code)
        for operand in range(code.first_operand[row], code.operand_end[row])
        if code.virtual[operand] != NONE and not code.operand_flags[operand] & UNDEF
    ]


def _other_register(function: Function, code: Code, operand: int, rng: random.Random) -> int:
    registers = function.registers
    order = registers.classes[code.register_class[code.virtual[operand]]].order
    others = [whole for whole in order if not registers.overlap(whole, code.physical[operand])]
    return rng.choice(others) if others else 0


def _set_register(function: Function, code: Code, operand: int, whole: int) -> None:
    code.physical[operand] = function.registers.subregister(whole, code.subregister[operand])
    code.flags[code.row[operand]] &= ~IDENTITY


def swap_register(function: Function, code: Code, rng: random.Random) -> bool:
    operands = _virtual_operands(function, code)
    operand = rng.choice(operands) if operands else NONE
    whole = _other_register(function, code, operand, rng) if operands else 0
    if whole:
        _set_register(function, code, operand, whole)
    return whole != 0


def reassign_range(function: Function, code: Code, rng: random.Random) -> bool:
    """Consistent in itself, so wrong only if it meets another value or a call."""
    operands = _virtual_operands(function, code)
    chosen = rng.choice(operands) if operands else NONE
    whole = _other_register(function, code, chosen, rng) if operands else 0
    for operand in range(len(code.row)) if whole else ():
        if code.virtual[operand] == code.virtual[chosen] and code.block[code.row[operand]] != NONE:
            _set_register(function, code, operand, whole)
    return whole != 0


def swap_slot(function: Function, code: Code, rng: random.Random) -> bool:
    rows = [row for row in _rows(function, code) if code.slot[row] != NONE]
    if not rows or len(code.slot_size) < 2:
        return False
    row = rng.choice(rows)
    code.slot[row] = rng.choice([slot for slot in range(len(code.slot_size)) if slot != code.slot[row]])
    return True


def narrow_spill(function: Function, code: Code, rng: random.Random) -> bool:
    forms, registers, table = function.forms, function.registers, function.forms.spill_code
    choices = [
        (row, table[at + 1], part)
        for row in _added(function, code)
        if code.flags[row] & SPILL and code.origin[row] == NONE
        for whole in [code.physical[code.first_operand[row]]]
        for at in range(0, len(table), 3)
        if forms.width[table[at + 1]] < forms.width[code.form[row]]
        for part in [whole, *list(registers.subregisters[whole])[1::2]]
        if part in registers.classes[table[at]].members
    ]
    if choices:
        row, code.form[row], code.physical[code.first_operand[row]] = rng.choice(choices)
    return bool(choices)


def move_added(function: Function, code: Code, rng: random.Random) -> bool:
    """Exchange an added instruction with its neighbour, which is often harmless."""
    rows = _added(function, code)
    if not rows:
        return False
    row = rng.choice(rows)
    after = code.following(row) if rng.random() < 0.5 else code.previous[code.preceding(row)]
    if after in (NONE, function.row_count - 1):
        return False
    code.next[code.previous[row]], code.previous[code.next[row]] = code.next[row], code.previous[row]
    code.next[row], code.previous[row], code.block[row] = code.next[after], after, code.block[after]
    code.previous[code.next[after]] = code.next[after] = row
    return True


MUTATIONS: dict[str, Mutation] = {
    "dropped reload": _dropping(RELOAD),
    "dropped spill": _dropping(SPILL),
    "dropped copy": _dropping(COPY),
    "swapped register": swap_register,
    "swapped slot": swap_slot,
    "narrowed spill": narrow_spill,
    "reassigned range": reassign_range,
    "moved instruction": move_added,
}
