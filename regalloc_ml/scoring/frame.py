# LLVM's counterpart: emitPrologue and spillCalleeSavedRegisters in each target's FrameLowering.cpp.
"""The price of the prologue and the epilogue: what they execute, and how often.

What they execute depends on the callee-saved registers that are written and on the bytes of spill slots. How often
depends on the blocks that name such a register or a slot. Both add to what the input needs anyway, for its calls
and its stack objects. A trace does not record those objects, but an instruction that addresses one lacks a base
register.
"""

import functools
from typing import Final, final

from librt.vecs import append, extend, vec
from mypy_extensions import i64

from regalloc_ml.machine.flags import (
    ASM_GOTO_TARGET,
    CALL,
    DEF,
    IMPLICIT,
    INLINE_ASM,
    LANDING_PAD,
    MAY_LOAD,
    MAY_STORE,
    RESERVED,
    TERMINATOR,
    TIED,
)
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE, Block, PhysReg, Row, filled
from regalloc_ml.scoring.banks import Banks, banks_of, count_bits
from regalloc_ml.scoring.wrapping import ShrinkWrapping

# What an opcode's name tells. The first two count the operands that are data rather than an address.
_STORES_NO_REGISTER: Final = 0
_STORES_REGISTER: Final = 1
_TAKES_ADDRESS: Final = 2
_NEVER_IN_FRAME: Final = 3

_STACK_POINTERS: Final = ("rsp", "sp", "x2")
_WORD: Final = 8
# An x86-64 function that calls nothing may use so many bytes below the stack pointer.
_RED_ZONE: Final = 128
# Stack objects are taken to fill more than any padding, and to fit in the red zone.
_OBJECT_BYTES: Final = 32


def _role(name: str, is_x86: bool) -> i64:
    if name.startswith("LEA64") or name == "ADDXri" or name == "ADDI":
        return _TAKES_ADDRESS
    if name.startswith(("LOAD", "Pseudo", "PUSH", "POP", "REP")):
        return _NEVER_IN_FRAME
    return _STORES_REGISTER if not is_x86 or "mr" in name else _STORES_NO_REGISTER


@functools.lru_cache(maxsize=16)
def _roles(names: tuple[str, ...], is_x86: bool) -> list[int]:
    return [_role(name, is_x86) for name in names]


@final
class Frame:
    """One function's. Make it once, and ask it about any number of allocations.

    Sets of callee-saved registers are bits: OR together what `saves` gives for each register that is written.
    Work is a triple of instructions, reads and writes.
    """

    def __init__(self, function: Function) -> None:
        self.banks: Banks = banks_of(function.registers)
        self.clobbered = self.banks.clobbered_by_masks(function)
        self._function = function
        self._is_x86 = function.target == "x86-64"
        self._is_aarch64 = function.target == "aarch64"
        self._is_riscv = function.target == "riscv64"
        # What the input needs under any allocation.
        self._has_calls = False
        self._object_bytes: i64 = 0
        self._saved: i64 = 0
        self._needy = vec[Block]()
        self._accesses_memory = filled(len(function.blocks.start), 0)
        self._wrapping: ShrinkWrapping | None = None
        self._read_input()
        self._top = self._dominator(NONE, self._needy)

    def saves(self, physical: PhysReg) -> i64:
        """The registers that the prologue must save if this one is written; 0 for none."""
        return self.banks.bits[physical] & self.banks.callee_saved

    def work(self, saved: i64, slot_bytes: i64, needy: vec[Block]) -> tuple[float, float, float]:
        """For each entry into the function."""
        instructions, reads, writes = self.work_of_one_run(saved, slot_bytes)
        runs = self.frequency(needy) if instructions else 0.0
        if runs < 1.0 and self._is_x86 and not saved | self._saved:
            # A wrapped epilogue seldom stands right before the return, where alone a word is popped.
            reads = 0
        return runs * float(instructions), runs * float(reads), runs * float(writes)

    def work_of_one_run(self, saved: i64, slot_bytes: i64) -> tuple[i64, i64, i64]:
        """A register can be free: it may take the place of padding on x86-64, and complete a pair on AArch64."""
        saved |= self._saved
        size = slot_bytes + self._object_bytes
        pointer: i64 = 1 if self.banks.has_frame_pointer else 0
        count = count_bits(saved) + pointer
        accesses = count
        adjustments: i64 = 0
        if self._is_x86:
            if self._has_calls and count & 1 == 0 and size <= _WORD:
                # One word is taken by a push. Only right before the return is it given back by a pop.
                return 2 * count + pointer + 2, max(count, 1), count + 1
            adjustments = 2 if size > (0 if self._has_calls else _RED_ZONE) else 0
        elif self._is_aarch64:
            floating = count_bits(saved & self.banks.floating)
            accesses = (count - floating + 1) // 2 + (floating + 1) // 2
            # The first save also moves the stack pointer, and an odd one leaves a word unused.
            adjustments = 2 if size > _WORD * (count & 1) else 0
        elif self._is_riscv:
            adjustments = 2 if size or count else 0
        return 2 * accesses + pointer + adjustments, accesses, accesses

    def frequency(self, needy: vec[Block]) -> float:
        """How often the prologue runs, if these blocks name a callee-saved register or a spill slot."""
        blocks = self._function.blocks
        top = self._dominator(self._top, needy)
        if top == NONE or top == blocks.layout[0]:
            return 1.0
        wrapping = self._wrapping
        if wrapping is None:
            wrapping = self._wrapping = ShrinkWrapping(blocks, self._accesses_memory)
        return min(blocks.relative_frequency[wrapping.prologue(extend(self._needy[:], needy), top)], 1.0)

    def _dominator(self, top: Block, needy: vec[Block]) -> Block:
        blocks = self._function.blocks
        for block in needy:
            top = block if top == NONE else blocks.common_dominator(top, block)
            if top == NONE:
                return blocks.layout[0]
        return top

    def _read_input(self) -> None:
        function, code = self._function, self._function.code
        roles = _roles(tuple(function.forms.opcode_names), self._is_x86)
        for block in function.blocks.layout:
            is_needy = function.blocks.flags[block] & (LANDING_PAD | ASM_GOTO_TARGET) != 0
            for row in range(function.blocks.start[block] + 1, function.blocks.end[block]):
                form, flags = code.form[row], code.flags[row]
                if form == NONE:
                    continue
                if flags & (MAY_LOAD | MAY_STORE):
                    self._accesses_memory[block] = 1
                for operand in range(code.first_operand[row], code.operand_end[row]):
                    if code.operand_flags[operand] & DEF:
                        self._saved |= self.saves(code.physical[operand])
                if flags & (CALL | TERMINATOR) == CALL:
                    self._has_calls = is_needy = True
                    if function.forms.mask[form] != NONE:
                        self._saved |= self.clobbered[function.forms.mask[form]] & self.banks.callee_saved
                elif not flags & (TERMINATOR | INLINE_ASM) and self._is_in_frame(
                    row, roles[function.forms.opcode[form]]
                ):
                    is_needy = True
                    # A load alone may be that of an argument, which lies in the caller's frame.
                    if flags & (MAY_LOAD | MAY_STORE) != MAY_LOAD:
                        self._object_bytes = _OBJECT_BYTES
            if is_needy:
                self._needy = append(self._needy, block)

    def _is_in_frame(self, row: Row, role: i64) -> bool:
        code, registers = self._function.code, self._function.registers
        flags = code.flags[row]
        if role == _NEVER_IN_FRAME or not (flags & (MAY_LOAD | MAY_STORE) or role == _TAKES_ADDRESS):
            return False
        bases: i64 = -role if flags & MAY_STORE else 0
        for operand in range(code.first_operand[row], code.operand_end[row]):
            if code.operand_flags[operand] & (DEF | IMPLICIT) or (
                self._is_x86 and code.operand_flags[operand] & TIED
            ):
                continue
            physical, constraint = code.physical[operand], code.constraint[operand]
            if registers.flags[physical] & RESERVED and registers.names[physical] in _STACK_POINTERS:
                return True
            is_index = (
                self._is_x86 and constraint != NONE and registers.classes[constraint].name == "GR64_NOSP"
            )
            if role == _TAKES_ADDRESS or not is_index:
                bases += 1
        return bases <= 0
