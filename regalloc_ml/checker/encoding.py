"""Registers that meet their own constraints, and still cannot stand in one instruction.

Only x86-64 has such: in an instruction with a REX prefix, the numbers of AH to BH mean SPL to DIL.
"""

import re
from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.checker.errors import rejection
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import CALL, IMPLICIT, INLINE_ASM, KILL
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE, Row
from regalloc_ml.machine.registers import RegisterFile

_FORBIDS_REX: Final = 1
_NEEDS_REX: Final = 2


def encodings_of(registers: RegisterFile) -> vec[i64]:
    """By register, what it asks of its instruction's encoding. Empty if the target's registers ask nothing."""
    encodings = vec[i64]()
    if registers.target == "x86-64":
        for name in registers.names:
            encoding: i64 = 0
            if re.fullmatch(r"[abcd]h", name):
                encoding = _FORBIDS_REX
            elif re.fullmatch(r"(sp|bp|si|di)l|r\d+[bwd]?|[xyz]mm([89]|\d\d)", name):
                encoding = _NEEDS_REX
            encodings = append(encodings, encoding)
    return encodings


def require_encodable(function: Function, code: Code, encodings: vec[i64], row: Row) -> None:
    """The row must have been matched, so that its registers exist and its form describes them."""
    source, form, first = function.code, code.form[row], code.first_operand[row]
    if form == NONE or form == function.forms.kill:
        return
    is_described = form != function.forms.copy
    # The operands of assembly and of stack maps are not those of one machine instruction.
    if is_described and source.flags[form] & (INLINE_ASM | CALL | KILL):
        return
    forbidding: i64 = 0
    needing: i64 = 0
    for operand in range(first, code.operand_end[row]):
        register = code.physical[operand]
        if not encodings[register]:
            continue
        if is_described and source.operand_flags[source.first_operand[form] + operand - first] & IMPLICIT:
            continue
        if encodings[register] == _FORBIDS_REX:
            forbidding = register
        else:
            needing = register
    if forbidding and needing:
        names = function.registers.names
        problem = f"cannot encode ${names[forbidding]} beside ${names[needing]}, which needs a REX prefix"
        raise rejection(function, code, row, problem)
