"""Sets of whole registers as the bits of one integer. A part of a register stands for all of it."""

import functools
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.machine.flags import CALLEE_SAVED_ALIAS, RESERVED
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import PhysReg, filled
from regalloc_ml.machine.registers import RegisterFile

# By target: the class of its general registers, that of its floating-point ones, and its frame pointer.
_NAMES: Final = {
    "x86-64": ("GR64", "VR128X", "rbp"),
    "aarch64": ("GPR64", "FPR64", "fp"),
    "riscv64": ("GPR", "FPR64", "x8"),
}
_MAX_BITS: Final = 63
_ONE: Final[i64] = 1


@final
class Banks:
    """Reserved registers have no bit, nor have those of other banks, such as flags and predicates."""

    def __init__(self, registers: RegisterFile) -> None:
        general, floating, frame_pointer = _NAMES.get(registers.target, ("", "", ""))
        self.has_frame_pointer = (
            frame_pointer in registers.names
            and registers.flags[registers.names.index(frame_pointer)] & RESERVED != 0
        )
        # By bit.
        self.wholes = vec[PhysReg]()
        self.floating: i64 = 0
        self.callee_saved: i64 = 0
        by_unit = filled(registers.unit_count, 0)
        for bank in registers.classes:
            if general and bank.name != general and bank.name != floating:
                continue
            for whole in bank.members:
                is_new = len(self.wholes) < _MAX_BITS and not registers.flags[whole] & RESERVED
                for unit in registers.units[whole]:
                    is_new = is_new and not by_unit[unit]
                if is_new:
                    bit = _ONE << len(self.wholes)
                    self.wholes = append(self.wholes, whole)
                    self.floating |= bit if bank.name == floating else i64(0)
                    self.callee_saved |= bit if registers.flags[whole] & CALLEE_SAVED_ALIAS else i64(0)
                    for unit in registers.units[whole]:
                        by_unit[unit] = bit
        # By physical register: the whole ones that it overlaps.
        self.bits = filled(len(registers.units), 0)
        for physical in range(len(registers.units)):
            for unit in registers.units[physical]:
                self.bits[physical] |= by_unit[unit]

    def clobbered_by_masks(self, function: Function) -> vec[i64]:
        clobbered = filled(len(function.masks), 0)
        for mask in range(len(function.masks)):
            for number in range(len(self.wholes)):
                if not function.preserves(mask, self.wholes[number]):
                    clobbered[mask] |= _ONE << number
        return clobbered


@functools.lru_cache(maxsize=16)
def banks_of(registers: RegisterFile) -> Banks:
    """The functions of a module share a few register files."""
    return Banks(registers)
