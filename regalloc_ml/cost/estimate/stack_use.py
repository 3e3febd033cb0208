"""What a function needs of its frame under any allocation.

A trace records neither stack objects nor what an instruction accesses, so both are inferred from base registers.
An access with none is to a stack object. One whose base is an argument or a global's address cannot be.
"""

import functools
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.cost.estimate.banks import Banks
from regalloc_ml.machine.flags import (
    ASM_GOTO_TARGET,
    CALL,
    COPY,
    DEF,
    IMPLICIT,
    INLINE_ASM,
    LANDING_PAD,
    MAY_LOAD,
    MAY_STORE,
    REMATERIALIZABLE,
    RESERVED,
    TERMINATOR,
    TIED,
)
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE, Block, Operand, Row, filled

# What an opcode's name tells of its operands.
_PLAIN: Final = 0
_DATA_LAST: Final = 1  # An x86-64 access whose address comes before a register of data.
_TAKES_ADDRESS: Final = 2
_NO_ADDRESS: Final = 3
_ADDS: Final = 4  # It may add an offset to its first operand.

_ADDITIONS: Final = ("ADD64r", "INC64r", "DEC64r", "ADDXr", "SUBXri")

_STACK_POINTERS: Final = ("rsp", "sp", "x2")


def _role(name: str) -> i64:
    if name.startswith("LEA64") or name == "ADDXri" or name == "ADDI":
        return _TAKES_ADDRESS
    if name == "ADD" or (name.startswith(_ADDITIONS) and not name.endswith("m")):
        return _ADDS
    if name.startswith(("LOAD", "Pseudo", "PUSH", "POP", "REP")):
        return _NO_ADDRESS
    return _DATA_LAST if "mr" in name else _PLAIN


@functools.lru_cache(maxsize=16)
def _roles(names: tuple[str, ...]) -> list[int]:
    return [_role(name) for name in names]


@final
class StackUse:
    def __init__(self, function: Function, banks: Banks, clobbered: vec[i64]) -> None:
        self.has_calls = False
        self.has_objects = False
        # The registers that the input itself writes, as bits.
        self.written: i64 = 0
        # The blocks that need the frame, and those whose accesses LLVM cannot tell from accesses to it.
        self.frame_blocks = vec[Block]()
        self.aliasing_blocks = vec[Block]()
        self._function, self._code = function, function.code
        self._is_x86 = function.target == "x86-64"
        # By row: 1 if its result points into what an argument points to, or into a global.
        self._is_outside = filled(len(function.code.form), 0)
        self._read(banks.bits, clobbered)

    def _read(self, bits: vec[i64], clobbered: vec[i64]) -> None:
        code, blocks, forms = self._code, self._function.blocks, self._function.forms
        roles = _roles(tuple(forms.opcode_names))
        for block in blocks.layout:
            needs_frame = blocks.flags[block] & (LANDING_PAD | ASM_GOTO_TARGET) != 0
            may_alias = False
            for row in range(blocks.start[block] + 1, blocks.end[block]):
                form, flags = code.form[row], code.flags[row]
                if form == NONE:
                    continue
                for operand in range(code.first_operand[row], code.operand_end[row]):
                    if code.operand_flags[operand] & DEF:
                        self.written |= bits[code.physical[operand]]
                role: i64 = roles[forms.opcode[form]]
                if flags & (CALL | TERMINATOR) == CALL:
                    self.has_calls = needs_frame = True
                    self.written |= i64(0) if forms.mask[form] == NONE else clobbered[forms.mask[form]]
                elif flags & (TERMINATOR | INLINE_ASM):
                    # A tail call may load its target.
                    may_alias = may_alias or flags & (CALL | MAY_LOAD) == CALL | MAY_LOAD
                elif role == _TAKES_ADDRESS or (flags & (MAY_LOAD | MAY_STORE) and role != _NO_ADDRESS):
                    base = self._base(row, role)
                    if self._is_in_frame(base):
                        needs_frame = True
                        # What is only loaded may be an argument, which lies in the caller's frame.
                        self.has_objects = self.has_objects or not self._only_loads(row, role)
                    elif role == _TAKES_ADDRESS:
                        self._is_outside[row] = i64(self._points_outside(base))
                    elif flags & REMATERIALIZABLE and code.virtual[base] == NONE:
                        # LLVM knows that the constant pool lies outside, but not that the global offset table does.
                        self._is_outside[row] = 1
                        may_alias = may_alias or forms.name(form) == "MOV64rm"
                    elif not may_alias:
                        may_alias = not self._points_outside(base)
                elif self._is_argument(row) or code.operand_end[row] == code.first_operand[row] + 1:
                    self._is_outside[row] = 1
                    # RISC-V's load from that table names no base.
                    may_alias = may_alias or flags & MAY_LOAD != 0
                elif (role == _ADDS or flags & COPY) and code.operand_end[row] > code.first_operand[row]:
                    source = code.first_operand[row] + 1
                    self._is_outside[row] = i64(code.virtual[source] != NONE and self._points_outside(source))
            if needs_frame:
                self.frame_blocks = append(self.frame_blocks, block)
            if may_alias:
                self.aliasing_blocks = append(self.aliasing_blocks, block)

    def _base(self, row: Row, role: i64) -> Operand:
        """The operand that holds the base of its address, or NONE."""
        code, classes = self._code, self._function.registers.classes
        first: Operand = NONE
        last: Operand = NONE
        for operand in range(code.first_operand[row], code.operand_end[row]):
            flags, constraint = code.operand_flags[operand], code.constraint[operand]
            if flags & (DEF | IMPLICIT) or (self._is_x86 and flags & TIED):
                continue
            is_index = self._is_x86 and constraint != NONE and classes[constraint].name == "GR64_NOSP"
            if role == _TAKES_ADDRESS or not is_index:
                first, last = operand if first == NONE else first, operand
        if role == _DATA_LAST:
            return NONE if first == last else first
        if code.flags[row] & MAY_STORE and not self._is_x86:
            return NONE if first == last else last
        return last if self._is_x86 and role == _PLAIN else first

    def _is_in_frame(self, base: Operand) -> bool:
        if base == NONE:
            return True
        registers, physical = self._function.registers, self._code.physical[base]
        return registers.flags[physical] & RESERVED != 0 and registers.names[physical] in _STACK_POINTERS

    def _only_loads(self, row: Row, role: i64) -> bool:
        """The instruction itself, or all that read the address which it takes."""
        code = self._code
        if role != _TAKES_ADDRESS or code.operand_end[row] == code.first_operand[row]:
            return not code.flags[row] & MAY_STORE
        register = code.virtual[code.first_operand[row]]
        operand = NONE if register == NONE else code.first_use[register]
        while operand != NONE and (
            code.row[operand] == row
            or code.flags[code.row[operand]] & (MAY_LOAD | MAY_STORE | CALL) == MAY_LOAD
        ):
            operand = code.next_use[operand]
        return operand == NONE and register != NONE

    def _points_outside(self, base: Operand) -> bool:
        """LLVM does not look through a choice between addresses. Such a value is defined by a block's start."""
        register, ranges = self._code.virtual[base], self._function.liveness.segments
        if register == NONE or register >= len(ranges) or not len(ranges[register]):
            return register == NONE
        segments, slot = ranges[register], 4 * self._code.row[base]
        low: i64 = 0
        high: i64 = len(segments) // 3
        while high - low > 1:
            middle = (low + high) >> 1
            if segments[3 * middle] <= slot:
                low = middle
            else:
                high = middle
        return self._is_outside[segments[3 * low + 2] >> 2] != 0

    def _is_argument(self, row: Row) -> bool:
        code = self._code
        is_at_entry = code.block[row] == self._function.blocks.layout[0] and not self.has_calls
        return (
            is_at_entry and code.flags[row] & COPY != 0 and code.virtual[code.first_operand[row] + 1] == NONE
        )
