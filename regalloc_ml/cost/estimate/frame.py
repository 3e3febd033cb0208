# LLVM's counterpart: emitPrologue and spillCalleeSavedRegisters in each target's FrameLowering.cpp.
"""The price of the prologue and the epilogue: what they execute, and how often.

What they execute depends on the callee-saved registers that are written and on the bytes of spill slots. How often
depends on the blocks that name such a register or a slot. Both add to what the input needs anyway.
"""

from typing import Final, final

from librt.vecs import extend, vec
from mypy_extensions import i64

from regalloc_ml.cost.estimate.banks import Banks, banks_of
from regalloc_ml.cost.estimate.stack_use import StackUse
from regalloc_ml.cost.estimate.wrapping import ShrinkWrapping
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE, Block, PhysReg, count_bits

_WORD: Final = 8
# An x86-64 function that calls nothing may use so many bytes below the stack pointer.
_RED_ZONE: Final = 128
# Stack objects are taken to fill more than any padding, and to fit in the red zone.
_OBJECT_BYTES: Final = 32


@final
class Frame:
    """One function's stack frame. Make it once, and ask it about any number of allocations.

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
        use = StackUse(function, self.banks, self.clobbered)
        self._has_calls = use.has_calls
        self._object_bytes: i64 = _OBJECT_BYTES if use.has_objects else 0
        self._saved = use.written & self.banks.callee_saved
        self._frame_blocks = use.frame_blocks
        self._aliasing_blocks = use.aliasing_blocks
        self._top = self._dominator(NONE, self._frame_blocks)
        self._wrapping: ShrinkWrapping | None = None

    def saves(self, physical: PhysReg) -> i64:
        """The registers that the prologue must save if this one is written; 0 for none."""
        return self.banks.bits[physical] & self.banks.callee_saved

    def work(self, saved: i64, slot_bytes: i64, frame_blocks: vec[Block]) -> tuple[float, float, float]:
        """For each entry into the function."""
        instructions, reads, writes = self.work_of_one_run(saved, slot_bytes)
        runs = self.frequency(frame_blocks) if instructions else 0.0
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

    def frequency(self, frame_blocks: vec[Block]) -> float:
        """How often the prologue runs, if these blocks name a callee-saved register or a spill slot."""
        blocks = self._function.blocks
        top = self._dominator(self._top, frame_blocks)
        if top == NONE or top == blocks.layout[0]:
            return 1.0
        wrapping = self._wrapping
        if wrapping is None:
            wrapping = self._wrapping = ShrinkWrapping(blocks, self._aliasing_blocks)
        return min(
            blocks.relative_frequency[wrapping.prologue(extend(self._frame_blocks[:], frame_blocks), top)],
            1.0,
        )

    def _dominator(self, top: Block, frame_blocks: vec[Block]) -> Block:
        blocks = self._function.blocks
        for block in frame_blocks:
            top = block if top == NONE else blocks.common_dominator(top, block)
            if top == NONE:
                return blocks.layout[0]
        return top
