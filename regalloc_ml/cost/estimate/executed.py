"""Predict the work of the finished machine code, by following the passes that come after allocation."""

import functools
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.cost.counts import ExecutedWork
from regalloc_ml.cost.estimate.copies import LateCode
from regalloc_ml.cost.estimate.frame import Frame
from regalloc_ml.cost.estimate.slots import shared_bytes
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import IMPLICIT_DEF, KILL, LABEL, MAY_LOAD, MAY_STORE, SUBREG_TO_REG
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE, Block, filled

EMITS_NOTHING: Final = IMPLICIT_DEF | KILL | LABEL
# Block placement turns most of these into fall-throughs.
JUMPS: Final = ("JMP_1", "B", "PseudoBR")
_SHARE_OF_JUMPS_KEPT: Final = 0.3
_LENGTHS: Final = {"MOVaddr": 2.0, "LOADgot": 2.0}


def length_of(opcode: str) -> float:
    """How many instructions an opcode becomes, on average."""
    if opcode in JUMPS:
        return _SHARE_OF_JUMPS_KEPT
    return 0.0 if opcode.startswith("ADJCALLSTACK") else _LENGTHS.get(opcode, 1.0)


@final
class _Estimator:
    """What the estimates for all allocations of one function share."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.frame = Frame(function)
        self.lengths = vec[float]([length_of(name) for name in function.forms.opcode_names])

    def estimate(self, code: Code) -> ExecutedWork:
        function, frame = self.function, self.frame
        frequencies, opcodes = function.blocks.relative_frequency, function.forms.opcode
        late = LateCode(function, code, frame.banks, frame.clobbered)
        callee_saved = frame.banks.callee_saved
        saved = late.all_written & callee_saved
        needs_frame, frame_blocks = filled(len(frequencies), 0), vec[Block]()
        is_slot_used, slot_bytes = filled(len(code.slot_size), 0), i64(0)
        instructions = reads = writes = 0.0
        for row in range(len(code.form)):
            block, flags, slot = late.block[row], code.flags[row], code.slot[row]
            if block == NONE:
                continue
            if not needs_frame[block] and slot != NONE:
                needs_frame[block], frame_blocks = 1, append(frame_blocks, block)
            if slot != NONE and not is_slot_used[slot]:
                is_slot_used[slot] = 1
                slot_bytes += code.slot_size[slot]
            if flags & EMITS_NOTHING:
                continue
            if flags & SUBREG_TO_REG and late.reads[row] & late.writes[row]:
                continue
            frequency = frequencies[block]
            instructions += frequency * self.lengths[opcodes[code.form[row]]]
            if flags & MAY_LOAD:
                reads += frequency
            if flags & MAY_STORE:
                writes += frequency
        for block in function.blocks.layout:
            if late.named[block] & callee_saved and not needs_frame[block]:
                frame_blocks = append(frame_blocks, block)
        # Sharing takes a while to find, and matters only near the limits of padding and of the red zone.
        if slot_bytes and frame.work_of_one_run(saved, slot_bytes) != frame.work_of_one_run(saved, 1):
            slot_bytes = shared_bytes(function.blocks, code)
        prologue = frame.work(saved, slot_bytes, frame_blocks)
        return ExecutedWork(instructions + prologue[0], reads + prologue[1], writes + prologue[2])


# A search prices one function many times in a row.
@functools.lru_cache(maxsize=1)
def _estimator_of(function: Function) -> _Estimator:
    return _Estimator(function)


def estimate_work(function: Function, code: Code) -> ExecutedWork:
    """For rewritten code. A function that the profile never saw, or that has no profile, is called once."""
    estimator: _Estimator = _estimator_of(function)
    return estimator.estimate(code).times(float(function.entry_count or 1))
