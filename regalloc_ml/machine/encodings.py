"""How many bytes an instruction takes, which depends on its registers.

A trace has each instruction's size with the best registers, and *marks* on the operands that some registers suit less.
A register has the marks that it misses. Those that an operand and its register share lengthen the instruction.
"""

import functools
import re
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import COPY, IDENTITY, IMPLICIT_DEF, KILL, LABEL, SUBREG_TO_REG
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE, Form, PhysReg, Row, count_bits, filled
from regalloc_ml.machine.registers import RegisterFile
from regalloc_ml.support.errors import RegallocError

# Missing any of the first two or the last costs the instruction's penalty, once. Each of the others costs a byte.
NEEDS_SUBSET: Final = 1 << 0  # Of the first eight on x86-64, and of x8 to x15 or f8 to f15 on RISC-V.
NEEDS_LOW_BYTE: Final = 1 << 1  # One of al, bl, cl and dl.
BASE_WITHOUT_INDEX: Final = 1 << 2  # Not r12.
BASE_WITHOUT_OFFSET: Final = 1 << 3  # Neither rbp nor r13.
NEEDS_ACCUMULATOR: Final = 1 << 4
SHARES_RESULT: Final = 1 << 5  # One of the operands with this mark is to have the first operand's register.
MARK_BITS: Final = 6
MARKED_OPERANDS: Final = 5

ALL_MARKS: Final = (1 << MARK_BITS) - 1
_SHORT_FORM: Final = NEEDS_SUBSET | NEEDS_LOW_BYTE | SHARES_RESULT
# Beside a register's marks: what the size of a copy depends on.
_GENERAL: Final = 1 << MARK_BITS
_WIDE: Final = 2 << MARK_BITS

_WORD: Final = 4
_COMPRESSED: Final = 2

# By target: each mark, and the names of the registers that have it.
_REGISTERS: Final = {
    "x86-64": (
        (NEEDS_SUBSET, r"r\d+[bwd]?|[xyz]mm([89]|\d\d)"),
        (NEEDS_LOW_BYTE, r"r\d+[bwd]?|[re]?(si|di|bp|sp)l?"),
        (BASE_WITHOUT_INDEX, r"r12d?"),
        (BASE_WITHOUT_OFFSET, r"r13d?|[re]bp"),
        (NEEDS_ACCUMULATOR, r"(?!([re]?ax|al)$).*"),
        (_GENERAL, r"r\d+[bwd]?|[re]?([a-d][xlh]|si|di|bp|sp)l?"),
        (_WIDE, r"r(\d+|[a-z]{2})"),
    ),
    "riscv64": ((NEEDS_SUBSET, r"(?![xf]([89]|1[0-5])(_.*)?$).*"), (_GENERAL, r"x\d+(_[hw])?")),
}


@functools.lru_cache(maxsize=16)
def _marks_of(registers: RegisterFile) -> list[int]:
    patterns = _REGISTERS.get(registers.target, ())
    return [sum([mark for mark, names in patterns if re.fullmatch(names, name)]) for name in registers.names]


def has_encodings(function: Function) -> bool:
    """Traces before version 4 have none. In a toy function every instruction takes a word."""
    return len(function.forms.encoding) != 0 or function.target == "toy"


@final
class Encodings:
    """The sizes of one function's instructions."""

    def __init__(self, function: Function) -> None:
        if not has_encodings(function):
            raise RegallocError(
                f"the trace of {function.name} is too old to have the sizes of instructions; capture it again"
            )
        forms, count = function.forms, len(function.forms.opcode)
        self.is_x86 = function.target == "x86-64"
        # By form. Those with the same number differ only in their registers.
        self.number = vec[i64]([form for form in range(count)])
        self.size, self.penalty, self.marks = filled(count, _WORD), filled(count, 0), filled(count, 0)
        for form in range(len(forms.encoding)):
            number = self.number[form] = forms.encoding[form]
            if number != NONE:
                self.size[form] = forms.encoding_size[number]
                self.penalty[form] = forms.encoding_penalty[number]
                self.marks[form] = forms.encoding_marks[number]
        # By physical register.
        self.missed = vec[i64](_marks_of(function.registers))
        # Of a copy between general registers, and of most instructions in a prologue.
        self.plain: i64 = 3 if self.is_x86 else _WORD
        if function.target == "riscv64" and _COMPRESSED in forms.encoding_size:
            self.plain = _COMPRESSED
        self.size[forms.copy], self.size[forms.kill] = self.plain, 0
        for form in range(len(function.code.form)):
            if function.code.flags[form] & (COPY | SUBREG_TO_REG):
                self.size[form] = self.plain
            elif function.code.flags[form] & (IMPLICIT_DEF | KILL | LABEL):
                self.size[form] = 0

    def surcharge(self, form: Form, missed: i64) -> i64:
        """What it adds to `size` that the operands miss these marks."""
        return (self.penalty[form] if missed & _SHORT_FORM else 0) + count_bits(missed & ~_SHORT_FORM)

    def size_of(self, code: Code, row: Row) -> i64:
        """Of an instruction in rewritten code."""
        form, first = code.form[row], code.first_operand[row]
        if code.flags[row] & IDENTITY:
            return 0
        if code.flags[row] & (COPY | SUBREG_TO_REG) and first + 1 < code.operand_end[row]:
            return self._size_of_copy(code.physical[first], code.physical[first + 1])
        marks = self.marks[form]
        missed: i64 = 0
        is_shared = False
        for operand in range(first, code.operand_end[row]):
            if marks & SHARES_RESULT:
                missed |= SHARES_RESULT
                is_shared = is_shared or code.physical[operand] == code.physical[first]
            missed |= marks & ALL_MARKS & self.missed[code.physical[operand]]
            marks >>= MARK_BITS
        return self.size[form] + self.surcharge(form, missed & ~SHARES_RESULT if is_shared else missed)

    def _size_of_copy(self, destination: PhysReg, source: PhysReg) -> i64:
        to, of = self.missed[destination], self.missed[source]
        if not self.is_x86:
            return self.plain if to & of & _GENERAL else i64(_WORD)
        if to & of & _WIDE:
            return 3
        return 3 - i64(to & of & _GENERAL != 0) + i64((to | of) & NEEDS_SUBSET != 0)


# A search prices one function many times in a row.
@functools.lru_cache(maxsize=1)
def encodings_of(function: Function) -> Encodings:
    return Encodings(function)
