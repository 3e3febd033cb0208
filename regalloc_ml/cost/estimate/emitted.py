"""Predict the bytes of the finished machine code, by following the passes that come after allocation."""

import functools
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.cost.estimate.copies import LateCode
from regalloc_ml.cost.estimate.executed import JUMPS
from regalloc_ml.cost.estimate.frame import Frame
from regalloc_ml.cost.estimate.frame_size import FrameSize
from regalloc_ml.cost.estimate.slots import shared_bytes
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.encodings import Encodings, encodings_of
from regalloc_ml.machine.flags import SUBREG_TO_REG
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE, Block, Row, filled

# For hashing. Their product fits in 63 bits.
_MODULUS: Final = (1 << 40) - 87
_FACTOR: Final = 1_000_003


@final
class _SizeEstimator:
    """What the estimates for all allocations of one function share."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.encodings: Encodings = encodings_of(function)
        self.frame = Frame(function)
        self.frame_size = FrameSize(function, self.frame)
        self.is_jump = vec[i64]([int(name in JUMPS) for name in function.forms.opcode_names])

    def estimate(self, code: Code) -> float:
        function, frame, blocks = self.function, self.frame, self.function.blocks
        late = LateCode(function, code, frame.banks, frame.clobbered)
        sizes = filled(len(code.form), 0)
        total: i64 = 0
        has_slots = False
        for row in range(len(code.form)):
            block = late.block[row]
            if block == NONE or self.is_jump[function.forms.opcode[code.form[row]]]:
                continue
            if code.flags[row] & SUBREG_TO_REG and late.reads[row] & late.writes[row]:
                continue
            has_slots = has_slots or code.slot[row] != NONE
            size = self.encodings.size_of(code, row)
            total += size
            if block == code.block[row]:
                sizes[row] = size
        slot_bytes = shared_bytes(blocks, code) if has_slots else i64(0)
        total += self.frame_size.of(late.all_written & frame.banks.callee_saved, slot_bytes)
        tails: set[int] = set()
        for block in blocks.layout:
            if len(blocks.successors[block]) < 2:
                total -= self._merged(code, block, sizes, tails)
        return float(total)

    def _merged(self, code: Code, block: Block, sizes: vec[i64], tails: set[int]) -> i64:
        """What branch folding saves: the bytes at its end that an earlier block with the same successor has too."""
        blocks = self.function.blocks
        key: i64 = 0
        for successor in blocks.successors[block]:
            key = successor + 1
        shared: i64 = 0
        row = code.previous[blocks.end[block]]
        while row != blocks.start[block]:
            if sizes[row]:
                key = self._extended(key, code, row)
                if key in tails:
                    shared += sizes[row]
                tails.add(key)
            row = code.previous[row]
        return shared

    def _extended(self, key: i64, code: Code, row: Row) -> i64:
        """A folded form does not show its immediate, but the instruction that it came from does."""
        key = (key * _FACTOR + self.encodings.number[code.form[row]] + 2) % _MODULUS
        key = (key * _FACTOR + code.slot[row] + 2) % _MODULUS
        if code.origin[row] != NONE:
            key = (key * _FACTOR + self.encodings.number[code.origin[row]] + 2) % _MODULUS
        for operand in range(code.first_operand[row], code.operand_end[row]):
            key = (key * _FACTOR + code.physical[operand]) % _MODULUS
        return key


# A search prices one function many times in a row.
@functools.lru_cache(maxsize=1)
def _estimator_of(function: Function) -> _SizeEstimator:
    return _SizeEstimator(function)


def estimate_size(function: Function, code: Code) -> float:
    """For rewritten code."""
    estimator: _SizeEstimator = _estimator_of(function)
    return estimator.estimate(code)
