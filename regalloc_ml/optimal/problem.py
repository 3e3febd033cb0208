"""What model.py is given: blocks, the values that live in each, and the forms that each instruction may take.

Steps, points and gaps are as in refine/model/timeline.py: step t reads at point 2t and has written at point 2t + 1,
and gap t lies before it. All prices are for one execution.
"""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from regalloc_ml.machine.numbers import VirtReg
from regalloc_ml.optimal.frames import ColorSet, FrameChoices
from regalloc_ml.refine.model.timeline import Point, Step


@dataclass(eq=False)
class LocalInterval:
    """One value within one block, from its definition or the block's entry to its last read or the block's exit."""

    start: Step
    colors: ColorSet
    # By point: the colors that it cannot have, unless they are `shared`, since what takes them is a copy of it.
    blocked: Sequence[ColorSet]
    shared: dict[Point, ColorSet] = field(default_factory=dict)
    # Where it may come into a register.
    gaps: set[Step] = field(default_factory=set)
    # None where it cannot be stored, or rematerialized. The latter ends with the gap `remat_until`.
    spill: float | None = None
    reload: float = 0.0
    remat: float | None = None
    remat_until: Step = 0
    # What a rematerialization reads, and the price of one whose result goes straight to the slot.
    remat_inputs: "list[LocalInterval]" = field(default_factory=list)
    remat_spill: float | None = None
    # The virtual registers whose slots it may be stored in, and the bytes of each.
    slots: dict[VirtReg, int] = field(default_factory=dict)
    # If it is live into the block: what it continues in the predecessors. Where one is missing, it can be anywhere.
    before: "list[LocalInterval] | None" = None
    is_live_out: bool = False

    def free(self, first: Point, last: Point) -> ColorSet:
        """The colors in which it can stay throughout these points."""
        taken = (self.blocked[point] & ~self.shared.get(point, 0) for point in range(first, last + 1))
        return self.colors & ~functools.reduce(operator.or_, taken, 0)


class Access(NamedTuple):
    """An operand in a register. A result with a `tied` interval overwrites the register in which that is read."""

    interval: LocalInterval
    colors: ColorSet
    tied: LocalInterval | None = None
    is_early_clobber: bool = False


@dataclass
class Variant:
    """An instruction as it stands, with an operand folded, or erased. It reads `loads` and writes `stores` in slots."""

    price: float
    reads: list[Access] = field(default_factory=list)
    writes: list[Access] = field(default_factory=list)
    loads: list[LocalInterval] = field(default_factory=list)
    stores: list[LocalInterval] = field(default_factory=list)
    # A copy whose two sides are tied. It stays right if they get two registers after all.
    is_identity: bool = False
    # For refining's rewriter: the use that is in no register, and how it is served.
    service: tuple[int, int] | None = None

    def operands(self) -> list[LocalInterval]:
        """Those that it needs in registers."""
        tied = [write.tied for write in self.writes if write.tied]
        return list(dict.fromkeys([read.interval for read in self.reads] + tied))


@dataclass
class BlockProblem:
    """A block between its two boundaries. `runs` is how often the prologue runs if the block needs the frame."""

    start: Step
    end: Step
    frequency: float
    runs: float
    intervals: list[LocalInterval] = field(default_factory=list)
    instructions: dict[Step, list[Variant]] = field(default_factory=dict)


class Problem(NamedTuple):
    """`pools` divide the colors into sets of interchangeable ones, and `banks` into general and floating-point."""

    parts: list[BlockProblem]
    pools: list[ColorSet]
    banks: list[ColorSet]
    frames: FrameChoices
    copy: float
    is_relaxed: bool
    # Whether all slots belong to intervals, so that their stores show how large the frame can be.
    counts_slots: bool


def divided(pools: Sequence[ColorSet], by: set[ColorSet]) -> list[ColorSet]:
    """Divide the pools until each lies wholly inside or outside each of these sets."""
    for colors in sorted(by):
        pools = [part for pool in pools for part in (pool & colors, pool & ~colors) if part]
    return sorted(pools)
