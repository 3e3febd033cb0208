"""Homes: the registers that a value can be routed through, numbered so that a set of them is one integer.

AL, AX, EAX and RAX are one home, and so are D8 and Q8. Tuples, x87 and mask registers and scalable vectors have none.
"""

import functools
import re
from typing import Final, TypeAlias, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.machine.flags import CALLEE_SAVED_ALIAS
from regalloc_ml.machine.numbers import NO_REGISTER, NONE, ClassId, PhysReg, filled
from regalloc_ml.machine.registers import RegisterFile

Home: TypeAlias = i64
HomeSet: TypeAlias = i64  # A bit for each home.

MAX_HOMES: Final = 63
EVERY_HOME: Final[HomeSet] = 0x7FFF_FFFF_FFFF_FFFF

_PLAIN_CLASSES: Final = r"GR(8|16|32|64)|VR(128|256)X?|VR512|GPR(32|64)?|FPR(8|16|32|64|128)|gpr|word"
# The powers of two up to 2^65 leave different remainders.
_MODULUS: Final = 67


def _exponents() -> vec[i64]:
    table = filled(_MODULUS, NONE)
    for home in range(MAX_HOMES):
        table[2**home % _MODULUS] = home
    return table


_EXPONENTS: Final = _exponents()


def lowest(homes: HomeSet) -> Home:
    return _EXPONENTS[(homes & -homes) % _MODULUS]


def only(home: Home) -> HomeSet:
    return i64(1) << home


def count_of(homes: HomeSet) -> i64:
    count: i64 = 0
    while homes:
        homes &= homes - 1
        count += 1
    return count


@final
class Homes:
    """Within a bank, homes are numbered in the allocation order, which has the callee-saved ones last."""

    def __init__(self, registers: RegisterFile) -> None:
        self.registers = registers
        self.of_unit = filled(registers.unit_count, NONE)
        # By register: its home, or NONE if it is only a part of one, like AH, or several.
        self.of_register = filled(len(registers.names), NONE)
        # By register: the homes that it overlaps.
        self.overlapped = filled(len(registers.names), 0)
        # By home: a register that stands for it in messages.
        self.representative = vec[PhysReg]()
        self.callee_saved: HomeSet = 0
        self._of_class = filled(len(registers.classes), NONE)
        self._number()

    def _number(self) -> None:
        registers = self.registers
        plain = [described for described in registers.classes if re.fullmatch(_PLAIN_CLASSES, described.name)]
        for described in sorted(plain, key=lambda described: (-len(described.order), -described.spill_size)):
            for register in described.order:
                home = max([NONE] + [self.of_unit[unit] for unit in registers.units[register]])
                if home == NONE and len(self.representative) < MAX_HOMES:
                    home = len(self.representative)
                    self.representative = append(self.representative, register)
                for unit in registers.units[register]:
                    self.of_unit[unit] = home
                self.of_register[register] = home
                if home != NONE and registers.flags[register] & CALLEE_SAVED_ALIAS:
                    self.callee_saved |= only(home)
        for register in range(len(registers.names)):
            for unit in registers.units[register]:
                if self.of_unit[unit] != NONE:
                    self.overlapped[register] |= only(self.of_unit[unit])

    def is_high_byte(self, register: PhysReg) -> bool:
        """AH to BH limit the encoding of all the other registers in their instruction."""
        overlapped = self.overlapped[register]
        return self.of_register[register] == NONE and overlapped != 0 and self.registers.target == "x86-64"

    def of_class(self, register_class: ClassId) -> HomeSet:
        """Empty unless every register in the class's order is a home."""
        if self._of_class[register_class] == NONE:
            found: HomeSet = 0
            for register in self.registers.classes[register_class].order:
                if self.of_register[register] == NONE:
                    found = 0
                    break
                found |= only(self.of_register[register])
            self._of_class[register_class] = found
        return self._of_class[register_class]

    def meeting(self, register_class: ClassId, constraint: ClassId, index: i64) -> HomeSet:
        """The homes of a class in which an operand with this subregister index meets its constraint."""
        narrowed = self.registers.constrain(register_class, constraint, index)
        if narrowed == register_class:
            return self.of_class(register_class)
        classes = self.registers.classes
        if narrowed == NONE or classes[narrowed].spill_size != classes[register_class].spill_size:
            return 0
        return self.of_class(narrowed) & self.of_class(register_class)

    def register_in(self, register_class: ClassId, home: Home) -> PhysReg:
        for register in self.registers.classes[register_class].order:
            if self.of_register[register] == home:
                return register
        return NO_REGISTER


@functools.lru_cache(maxsize=32)
def homes_of(registers: RegisterFile) -> Homes:
    return Homes(registers)
