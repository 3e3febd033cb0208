"""The input and its allocation side by side, reduced to the few steps that matter to a value's whereabouts.

A variable is a virtual register of the input. A place is a number shifted left by two bits, plus a tag.
"""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.machine.numbers import Row, filled

# Tags of places.
REGISTER: Final = 0  # A physical register, whole.
SLOT: Final = 1
RESULT: Final = 2  # What the input instruction in this row would compute if it ran now.
NOWHERE: Final = 3  # The instruction in this row lost the value, which is harmless only if it is undefined.
TAG: Final = 3

# Kinds of steps, with their two arguments.
USE: Final = 0  # variable, place: the input reads the one where the allocation reads the other.
DEFINE: Final = 1  # variable, place: likewise for a result.
UNDEFINE: Final = 2  # variable: from here on any value will do.
USE_FIXED: Final = 3  # register: both read it.
DEFINE_FIXED: Final = 4  # register: both define it.
OMIT_FIXED: Final = 5  # register: only the input defines it.
OVERWRITE: Final = 6  # place: the allocation destroys what it held.
TRANSFER: Final = 7  # place, place: the allocation copies the second to the first.
CLOBBER: Final = 8  # mask: the allocation destroys the registers that it does not preserve.
RESUME: Final = 9  # A longjmp may come back to this point.
LEAVE: Final = 10  # The instruction may have left the block, by throwing or as an `asm goto`.

KIND_BITS: Final = 4
KIND: Final = (1 << KIND_BITS) - 1
LOW_HALF: Final = 0xFFFF_FFFF
# A step is two numbers: its row and kind, and its arguments.
STEP: Final = 2


def place_of(tag: i64, number: i64) -> i64:
    return number << 2 | tag


@final
class Steps:
    """All steps in layout order. Within an instruction, reads come first, then writes, then results."""

    def __init__(self, block_count: i64, row_count: i64) -> None:
        self.words = vec[i64](capacity=5 * STEP * row_count)
        # By block, as positions in `words`.
        self.start = filled(block_count, 0)
        self.end = filled(block_count, 0)

    def add(self, row: Row, kind: i64, first: i64, second: i64) -> None:
        self.words = append(append(self.words, row << KIND_BITS | kind), first << 32 | second)
