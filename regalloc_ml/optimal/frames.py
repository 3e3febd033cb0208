"""The frames that a function can have, each with the price that the cost model gives its prologue and epilogue."""

import collections
import functools
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Final, NamedTuple, TypeAlias

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.cost.estimate.frame import Frame
from regalloc_ml.cost.estimate.stack_use import StackUse
from regalloc_ml.cost.model import CostModel
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE, Block
from regalloc_ml.refine.model.colors import colors_of

# As refining's, but a Python integer.
ColorSet: TypeAlias = int

# The bytes of slots at which a frame's price may change: with the first slot, and with each further word.
_SLOT_BYTES: Final = (0, *range(1, 258, 8))
# All subsets of so many blocks are tried, in a function of no more than so many.
_MOST_TRIED: Final = 10
_MOST_BLOCKS: Final = 200


def members(bits: int) -> list[int]:
    """Of a set that is an integer, in rising order."""
    found = []
    while bits:
        found.append(bits.bit_length() - 1)
        bits ^= 1 << found[-1]
    return found[::-1]


class FrameChoice(NamedTuple):
    """It runs so often, saves so many registers of each bank, and has at least so many bytes of slots."""

    price: float
    runs: float
    counts: tuple[int, ...]
    slot_bytes: int


class FrameChoices:
    """`written` are the colors that are written in any case, and `unpriced` those that count as needing no save.

    Attributes:
        always_saved, optional: The colors that the prologue always saves, and those that it saves if they are used.
        runs: By block, how often the prologue runs if that block needs the frame.
    """

    def __init__(
        self, function: Function, cost: CostModel, written: ColorSet, unpriced: ColorSet, errs_low: bool
    ) -> None:
        self._function, self._cost, self._frame = function, cost, Frame(function)
        banks = self._frame.banks
        self._bits = [banks.bits[register] for register in colors_of(function.registers).representative]
        floating = self._colors_in(banks.floating)
        self.banks = [(1 << len(self._bits)) - 1 & ~floating, floating]
        saved = self._colors_in(banks.callee_saved) & ~unpriced if cost.sees_finished_code else 0
        self.always_saved, self.optional = saved & written, saved & ~written
        self.runs = dict.fromkeys(function.blocks.layout, 1.0)
        if cost.sees_finished_code:
            self.runs = self._least_runs() if errs_low else {each: self._runs([each]) for each in self.runs}

    def _colors_in(self, bits: i64) -> ColorSet:
        return sum(1 << color for color, bit in enumerate(self._bits) if bit & bits)

    def _runs(self, blocks: Sequence[Block]) -> float:
        return self._frame.frequency(vec[i64](blocks))

    def _least_runs(self) -> dict[Block, float]:
        """A further block that needs the frame can make shrink-wrapping succeed, so one block alone says too little.

        All that is sure is that the prologue dominates the *top*, which is the nearest dominator of those blocks.
        """
        blocks, frame = self._function.blocks, self._frame
        fixed = set(StackUse(self._function, frame.banks, frame.clobbered).frame_blocks)
        lowest = functools.reduce(blocks.common_dominator, fixed) if fixed else NONE
        children = collections.defaultdict(list)
        for block in blocks.layout:
            children[blocks.immediate_dominator[block]].append(block)
        order = children[NONE][:]
        for block in order:
            order += children[block]
        # By block: those that it dominates and that may or may not need the frame, while they are few.
        below: dict[Block, list[Block]] = {}
        for block in reversed(order):
            inner = [block] * (block not in fixed) + [
                each for child in children[block] for each in below[child]
            ]
            below[block] = inner[: _MOST_TRIED + 1]
        rarest, runs, tried = {NONE: 1.0}, {NONE: 1.0}, dict[Block, float]()
        for block in order:
            parent = blocks.immediate_dominator[block]
            rarest[block], runs[block] = min(rarest[parent], blocks.relative_frequency[block]), runs[parent]
            if rarest[block] == 1 or (lowest != NONE and not blocks.dominates(block, lowest)):
                continue
            if block not in tried and len(below[block]) <= _MOST_TRIED and len(order) <= _MOST_BLOCKS:
                tried |= dict.fromkeys([each for each in order if blocks.dominates(block, each)], 1.0)
                for subset in _subsets(below[block]):
                    if tops := subset + [lowest] * (lowest != NONE):
                        top = functools.reduce(blocks.common_dominator, tops)
                        tried[top] = min(tried[top], self._runs(subset))
            runs[block] = min(runs[block], tried.get(block, rarest[block]))
        return {block: runs[block] for block in blocks.layout}

    def choices(self, levels: Collection[float], is_used: Sequence[bool]) -> Iterator[FrameChoice]:
        """For blocks with these `runs`. A register of a bank that no value needs could only make the frame dearer."""
        if not self._cost.sees_finished_code:
            yield FrameChoice(0.0, 1.0, (0, 0), 1)
            return
        banks = [members(bank & self.optional) * used for bank, used in zip(self.banks, is_used, strict=True)]
        levels = sorted({*levels, min(self.runs.values())})
        for counts in itertools.product(*(range(len(bank) + 1) for bank in banks)):
            colors = [color for bank, count in zip(banks, counts, strict=True) for color in bank[:count]]
            saved = sum(self._bits[color] for color in colors + members(self.always_saved))
            sizes: dict[tuple[bool, tuple[int, int, int]], int] = {}
            for size in _SLOT_BYTES:
                sizes.setdefault((size > 0, self._frame.work_of_one_run(saved, size)), size)
            for ((_, (instructions, reads, writes)), size), runs in itertools.product(sizes.items(), levels):
                # A shrink-wrapped epilogue that restores nothing reads nothing.
                price = self._price(instructions, reads if saved or runs == 1 else 0, writes)
                yield FrameChoice(runs * price, runs, counts, size)

    def _price(self, instructions: int, reads: int, writes: int) -> float:
        price = functools.partial(self._cost.price_instruction, 0)
        plain = price(False, False)
        return max(
            instructions * plain
            + reads * (price(True, False) - plain)
            + writes * (price(False, True) - plain),
            0.0,
        )


def _subsets(blocks: list[Block]) -> Iterator[list[Block]]:
    return (list(each) for count in range(len(blocks) + 1) for each in itertools.combinations(blocks, count))
