"""A color is a physical register with all its parts, numbered so that a set of colors is one integer.

AL, AX, EAX and RAX are one color, and so are D8 and Q8. Tuples, x87 and mask registers and scalable vectors have none.
"""

import functools
import re
from typing import Final, TypeAlias, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.machine.flags import CALLEE_SAVED_ALIAS
from regalloc_ml.machine.numbers import NO_REGISTER, NONE, ClassId, PhysReg, filled
from regalloc_ml.machine.registers import RegisterFile

Color: TypeAlias = i64
ColorSet: TypeAlias = i64  # A bit for each color.

MAX_COLORS: Final = 63
EVERY_COLOR: Final[ColorSet] = 0x7FFF_FFFF_FFFF_FFFF

_PLAIN_CLASSES: Final = r"GR(8|16|32|64)|VR(128|256)X?|VR512|GPR(32|64)?|FPR(8|16|32|64|128)|gpr|word"
# The powers of two up to 2^65 leave different remainders.
_MODULUS: Final = 67


def _exponents() -> vec[i64]:
    table = filled(_MODULUS, NONE)
    for color in range(MAX_COLORS):
        table[2**color % _MODULUS] = color
    return table


_EXPONENTS: Final = _exponents()


def lowest(colors: ColorSet) -> Color:
    return _EXPONENTS[(colors & -colors) % _MODULUS]


def only(color: Color) -> ColorSet:
    return i64(1) << color


def add_to_each(amounts: vec[float], colors: ColorSet, amount: float) -> None:
    while colors:
        amounts[lowest(colors)] += amount
        colors &= colors - 1


@final
class Colors:
    """Within a bank, colors are numbered in the allocation order, which has the callee-saved ones last."""

    def __init__(self, registers: RegisterFile) -> None:
        self.registers = registers
        self.of_unit = filled(registers.unit_count, NONE)
        # By register: its color, or NONE if it is only a part of one, like AH, or several.
        self.of_register = filled(len(registers.names), NONE)
        # By register: the colors that it overlaps.
        self.overlapped = filled(len(registers.names), 0)
        # By color: a register that stands for it in messages.
        self.representative = vec[PhysReg]()
        self.callee_saved: ColorSet = 0
        self._of_class = filled(len(registers.classes), NONE)
        self._number()

    def _number(self) -> None:
        registers = self.registers
        plain = [described for described in registers.classes if re.fullmatch(_PLAIN_CLASSES, described.name)]
        for described in sorted(plain, key=lambda described: (-len(described.order), -described.spill_size)):
            for register in described.order:
                color = max([NONE] + [self.of_unit[unit] for unit in registers.units[register]])
                if color == NONE and len(self.representative) < MAX_COLORS:
                    color = len(self.representative)
                    self.representative = append(self.representative, register)
                for unit in registers.units[register]:
                    self.of_unit[unit] = color
                self.of_register[register] = color
                if color != NONE and registers.flags[register] & CALLEE_SAVED_ALIAS:
                    self.callee_saved |= only(color)
        for register in range(len(registers.names)):
            for unit in registers.units[register]:
                if self.of_unit[unit] != NONE:
                    self.overlapped[register] |= only(self.of_unit[unit])

    def is_high_byte(self, register: PhysReg) -> bool:
        """AH to BH limit the encoding of all the other registers in their instruction."""
        overlapped = self.overlapped[register]
        return self.of_register[register] == NONE and overlapped != 0 and self.registers.target == "x86-64"

    def of_class(self, register_class: ClassId) -> ColorSet:
        """Empty unless every register in the class's order has a color."""
        if self._of_class[register_class] == NONE:
            found: ColorSet = 0
            for register in self.registers.classes[register_class].order:
                if self.of_register[register] == NONE:
                    found = 0
                    break
                found |= only(self.of_register[register])
            self._of_class[register_class] = found
        return self._of_class[register_class]

    def meeting(self, register_class: ClassId, constraint: ClassId, index: i64) -> ColorSet:
        """The colors of a class in which an operand with this subregister index meets its constraint."""
        narrowed = self.registers.constrain(register_class, constraint, index)
        if narrowed == register_class:
            return self.of_class(register_class)
        classes = self.registers.classes
        if narrowed == NONE or classes[narrowed].spill_size != classes[register_class].spill_size:
            return 0
        return self.of_class(narrowed) & self.of_class(register_class)

    def register_in(self, register_class: ClassId, color: Color) -> PhysReg:
        for register in self.registers.classes[register_class].order:
            if self.of_register[register] == color:
                return register
        return NO_REGISTER


@functools.lru_cache(maxsize=32)
def colors_of(registers: RegisterFile) -> Colors:
    return Colors(registers)
