"""The bytes of a function's prologue and of all its epilogues."""

from typing import Final, final

from mypy_extensions import i64

from regalloc_ml.cost.estimate.frame import Frame
from regalloc_ml.machine.encodings import NEEDS_SUBSET, Encodings, encodings_of
from regalloc_ml.machine.flags import TERMINATOR
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import count_bits

# On x86-64 a push or a pop takes one byte, or two with a prefix.
_ADJUSTMENT_BYTES: Final = 4


@final
class FrameSize:
    def __init__(self, function: Function, frame: Frame) -> None:
        self._frame = frame
        self._encodings: Encodings = encodings_of(function)
        self._prefixed: i64 = 0
        for whole in frame.banks.wholes:
            if self._encodings.missed[whole] & NEEDS_SUBSET:
                self._prefixed |= frame.banks.bits[whole]
        # The prologue, and an epilogue before each return and each tail call.
        self._copies: i64 = 1
        blocks, code = function.blocks, function.code
        for block in blocks.layout:
            if (
                not len(blocks.successors[block])
                and code.flags[code.preceding(blocks.end[block])] & TERMINATOR
            ):
                self._copies += 1

    def of(self, saved: i64, slot_bytes: i64) -> i64:
        """The arguments are those of `Frame.work_of_one_run`."""
        instructions, _, writes = self._frame.work_of_one_run(saved, slot_bytes)
        both = instructions * self._encodings.plain
        if self._encodings.is_x86:
            prefixes = count_bits(saved & self._prefixed)
            both = 2 * (writes + prefixes) + _ADJUSTMENT_BYTES * (instructions - 2 * writes)
        return both * self._copies // 2
