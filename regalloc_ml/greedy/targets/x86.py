# LLVM's counterpart: reMaterialize in X86InstrInfo.cpp, and computeRegisterLiveness in MachineBasicBlock.cpp.
"""x86-64: zeroing a register with XOR clobbers the flags, so it is a MOV where they may be live."""

from typing import Final, final

from mypy_extensions import i64

from regalloc_ml.greedy.targets.rules import TargetRules
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import DEAD, DEF, LAST_USE, UNDEF
from regalloc_ml.machine.numbers import NONE, PhysReg, Row

# LLVM looks no further than this in either direction, and then assumes that the flags are live.
_NEIGHBOURHOOD: Final = 10

_READS: Final = 1
_READS_LAST: Final = 2
_DEFINES: Final = 4
_DEFINES_DEAD: Final = 8
_CLOBBERS: Final = 16


@final
class X86Rules(TargetRules):
    def needs_fallback(self, code: Code, source: Row, before: Row) -> bool:
        flags_register = code.physical[code.operand_end[source] - 1]
        blocks = self.function.blocks
        block = code.block[code.previous[before]]

        row = before
        for _ in range(_NEIGHBOURHOOD):
            if not code.is_instruction(row):
                break
            effect = self._effect(code, row, flags_register)
            if effect:
                return effect & _READS != 0
            row = code.following(row)
        if not code.is_instruction(row):
            return any(
                flags_register in blocks.live_in_registers[other] for other in blocks.successors[block]
            )

        row = code.preceding(before)
        for _ in range(_NEIGHBOURHOOD):
            if not code.is_instruction(row):
                break
            effect = self._effect(code, row, flags_register)
            if effect:
                return effect & _DEFINES != 0 or effect == _READS
            row = code.preceding(row)
        return code.is_instruction(row) or flags_register in blocks.live_in_registers[block]

    def _effect(self, code: Code, row: Row, register: PhysReg) -> i64:
        mask = self.function.forms.mask[code.form[row]]
        effect: i64 = _CLOBBERS if mask != NONE and not self.function.preserves(mask, register) else 0
        for operand in range(code.first_operand[row], code.operand_end[row]):
            flags = code.operand_flags[operand]
            if code.physical[operand] != register:
                continue
            if flags & DEF:
                effect |= _DEFINES_DEAD if flags & DEAD else _DEFINES
            elif not flags & UNDEF:
                effect |= _READS | _READS_LAST if flags & LAST_USE else _READS
        return effect
