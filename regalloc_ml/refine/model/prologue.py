"""Keep the prologue's cost up to date while placements come and go."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.cost.estimate.frame import Frame
from regalloc_ml.cost.estimate.frame_size import FrameSize
from regalloc_ml.machine.numbers import NONE, Block, VirtReg, count_bits, filled
from regalloc_ml.refine.model.colors import Color, ColorSet, lowest, only
from regalloc_ml.refine.model.prices import PLAIN_BYTES, Prices
from regalloc_ml.refine.model.timeline import Timeline

_UNKNOWN: Final = -1.0
_KEY_MASK: Final[i64] = (1 << 60) - 1


@final
class Prologue:
    """A block needs the frame if it names a callee-saved register or a slot. Under the score, the prologue is free."""

    def __init__(self, timeline: Timeline, prices: Prices) -> None:
        function = timeline.function
        self.function, self.prices, self.colors = function, prices, timeline.colors
        self.frame = Frame(function)
        self._frame_size = FrameSize(function, self.frame) if prices.of_byte else None
        # The callee-saved registers that are in use, and those that are saved whatever the placements.
        self.saved: ColorSet = 0
        self.always_saved: ColorSet = timeline.always_written & self.colors.callee_saved
        self.slot_bytes: i64 = 0
        self.steps: i64 = 0
        self._uses_of_color = filled(len(self.colors.representative), 0)
        self._uses_of_slot = filled(len(function.code.register_class), 0)
        self.needs = filled(len(function.blocks.start), 0)
        # A hash of the set of blocks that need the frame, and how often the prologue runs for the sets seen so far.
        self._key: i64 = 0
        self._runs_by_key: dict[int, float] = {}
        self._runs_by_block = vec[float]([_UNKNOWN] * len(function.blocks.start))
        self._price: i64 = NONE
        self._instructions: i64 = 0
        # Whether there is any allocation under which it runs less often than the function.
        self.may_sink = (
            prices.sees_finished_code
            and not prices.of_byte
            and (self.frame.work_of_one_run(0, 0)[0] == 0 or self.frame.frequency(vec[Block]()) < 1.0)
        )

    def count_color(self, block: Block, color: Color, change: i64) -> None:
        if self.colors.callee_saved & only(color):
            self._uses_of_color[color] += change
            if self._uses_of_color[color] == max(change, 0):
                self.saved, self._price = self.saved ^ only(color), NONE
            self._count_need(block, change)

    def count_slot(self, block: Block, value: VirtReg, change: i64) -> None:
        self._uses_of_slot[value] += change
        if self._uses_of_slot[value] == max(change, 0):
            described = self.function.registers.classes[self.function.code.register_class[value]]
            self.slot_bytes, self._price = self.slot_bytes + change * described.spill_size, NONE
        self._count_need(block, change)

    def has_slot(self, value: VirtReg) -> bool:
        return self._uses_of_slot[value] > 0

    def _count_need(self, block: Block, change: i64) -> None:
        self.needs[block] += change
        if self.needs[block] == max(change, 0):
            scrambled = (block + 1) * 0x2545_F491 % 0x3FFF_FFDD
            self._key ^= (scrambled * scrambled + scrambled * 0x1B87_3593) & _KEY_MASK

    def unsaved(self, counts_size: bool) -> ColorSet:
        """The callee-saved colors whose first use would make it dearer, or longer."""
        if not self.prices.sees_finished_code and not counts_size:
            return 0
        return self.colors.callee_saved & ~(self.saved | self.always_saved)

    def cost(self) -> float:
        if not self.prices.sees_finished_code:
            return 0.0
        self._refresh()
        return float(self._price) * self.prices.unit * self.runs() if self._price else 0.0

    def size(self) -> i64:
        self._refresh()
        if self.function.target != "x86-64":
            return PLAIN_BYTES * self._instructions
        # A push or a pop is short, and an adjustment of the stack pointer long.
        pushes = 2 * count_bits(self.saved | self.always_saved)
        return 2 * pushes + 4 * (self._instructions - pushes)

    def _refresh(self) -> None:
        if self._price == NONE:
            saved: i64 = 0
            colors = self.saved
            while colors:
                saved |= self.frame.saves(self.colors.representative[lowest(colors)])
                colors &= colors - 1
            instructions, reads, writes = self.frame.work_of_one_run(saved, self.slot_bytes)
            self._instructions = instructions
            if self._frame_size is None:
                self._price = max(self.prices.of_work(instructions, reads, writes), 0)
            else:
                self._price = self.prices.of_byte * self._frame_size.of(saved, self.slot_bytes)

    def runs(self) -> float:
        """How often it runs in one call of the function."""
        if not self.may_sink or self.needs[self.function.blocks.layout[0]]:
            return 1.0
        runs = self._runs_by_key.get(self._key, _UNKNOWN)
        if runs == _UNKNOWN:
            frame_blocks = vec[Block]()
            for block in self.function.blocks.layout:
                if self.needs[block]:
                    frame_blocks = append(frame_blocks, block)
            runs = self._runs_by_key[self._key] = self._ask(frame_blocks)
        return runs

    def runs_for(self, block: Block) -> float:
        """How often it would run if the placements needed the frame only in this block."""
        if self._runs_by_block[block] == _UNKNOWN:
            self._runs_by_block[block] = self._ask(vec[Block]([block])) if self.may_sink else 1.0
        return self._runs_by_block[block]

    def _ask(self, frame_blocks: vec[Block]) -> float:
        self.steps += 4 + len(self.needs) // 4
        return self.frame.frequency(frame_blocks)
