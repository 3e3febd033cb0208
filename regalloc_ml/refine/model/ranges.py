"""A value's live range, and its placement: where the value is at each point of that range.

A range is divided into live blocks, and a live block by its uses into segments. Each live block has its own placement.
"""

from typing import Final, TypeAlias, final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from regalloc_ml.machine.numbers import NONE, Block, ClassId, Form, Row, VirtReg
from regalloc_ml.refine.model.colors import Color, ColorSet
from regalloc_ml.refine.model.prices import IMPOSSIBLE
from regalloc_ml.refine.model.timeline import Point, Step

# Where a value is at one point: in at most one color, and STORED if its slot holds it too.
Location: TypeAlias = i64
NOWHERE: Final[Location] = 0  # It is dead, or will be rematerialized.
STORED: Final[Location] = 1


def in_color(color: Color) -> Location:
    return 2 * color + 2


def color_of(location: Location) -> Color:
    """NONE if it is in no register."""
    return (location >> 1) - 1


def covers(offered: Location, needed: Location) -> bool:
    """No instruction can stand on an edge, so a value can only leave its register or its slot there."""
    return needed & STORED <= offered & STORED and (needed <= STORED or needed >> 1 == offered >> 1)


# What an instruction does to a value.
READS: Final = 1
WRITES: Final = 2
UPDATES: Final = 3  # Both, in one register.

# How a use is served, if not by a color.
UNSERVED: Final[i64] = -1  # Its live block is unassigned.
FOLDS_SLOT: Final[i64] = -2
FOLDS_SOURCE: Final[i64] = -3
ERASED: Final[i64] = -4

# The kinds of a placement's records, with their three fields.
OCCUPY: Final = 0  # color, first point, last point
SERVE: Final = 1  # color or one of the four above, use
SPILL: Final = 2  # color, gap; in a placeholder the color is NONE where a constant is stored
COPY_TO: Final = 3  # color, gap, the color copied
RELOAD: Final = 4  # color, gap
REMATERIALIZE: Final = 5  # color, gap, the row repeated
RECORD: Final = 4


@final
@mypyc_attr(acyclic=True)
class BlockPlacement:
    """Never changed once it is assigned. `entry` is what it needs of the blocks before, `exit` what it offers."""

    def __init__(self, entry: Location, exit: Location) -> None:
        self.entry = entry
        self.exit = exit
        self.records = vec[i64]()

    def add(self, kind: i64, color: Color, first: i64, second: i64) -> None:
        records = self.records if len(self.records) else vec[i64](capacity=4 * RECORD)
        self.records = append(append(append(append(records, kind), color), first), second)


UNASSIGNED: Final = BlockPlacement(NOWHERE, NOWHERE)


@final
@mypyc_attr(acyclic=True)
class Segment:
    """The points that a live value crosses between one use, or the block's entry, and the next or the exit."""

    def __init__(self, first: Point, last: Point, first_gap: Step, last_gap: Step) -> None:
        self.first = first
        self.last = last
        # Those in which it may move. There is none if the first is after the last.
        self.first_gap = first_gap
        self.last_gap = last_gap
        # The one definition that reaches here, if that can be repeated.
        self.source: Row = NONE

        # `Availability` notes the colors that are free up to the first gap, throughout, and from the last gap on.
        self.early: ColorSet = 0
        self.through: ColorSet = 0
        self.late: ColorSet = 0
        self.source_price = IMPOSSIBLE
        # `Sweep` notes the least price of each kind of location at the first point, and the colors that have it.
        self.unstored_price = IMPOSSIBLE
        self.unstored_colors: ColorSet = 0
        self.stored_price = IMPOSSIBLE
        self.stored_colors: ColorSet = 0
        self.slot_price = IMPOSSIBLE
        self.nowhere_price = IMPOSSIBLE


NO_SEGMENT: Final = Segment(NONE, NONE, 0, NONE)


@final
@mypyc_attr(acyclic=True)
class Use:
    """A value's operands in one instruction. A read and a result that need not share a register are two uses."""

    def __init__(self, number: i64, value: VirtReg, step: Step, kind: i64, allowed: ColorSet) -> None:
        self.number = number
        self.value = value
        self.step = step
        self.kind = kind
        self.allowed = allowed
        self.is_early_clobber = False
        self.is_live_after = False
        # Its result is an IMPLICIT_DEF's, which every location holds already.
        self.is_undefined = False
        self.is_erasable = False
        # In a copy: the use on the other side, or else the color there; and the price if the two differ.
        self.partner: i64 = NONE
        self.fixed_partner: Color = NONE
        self.copy_price: i64 = 0
        # The instruction with the slot, or with the value's source, in place of the register.
        self.slot_fold: Form = NONE
        self.source_fold: Form = NONE
        # The one that ends here.
        self.segment = NO_SEGMENT

        # `Availability` notes the colors that can serve it, those of them that stay free, and the partner's.
        self.serving: ColorSet = 0
        self.lasting: ColorSet = 0
        self.hint: ColorSet = 0
        # What any other color, each fold, and erasing add.
        self.miss_price: i64 = 0
        self.slot_fold_price = IMPOSSIBLE
        self.source_fold_price = IMPOSSIBLE
        self.erasing_price = IMPOSSIBLE

    def is_copy(self) -> bool:
        return self.partner != NONE or self.fixed_partner != NONE


@final
@mypyc_attr(acyclic=True)
class LiveBlock:
    """A value in one block where it is live."""

    def __init__(
        self, number: i64, value: VirtReg, block: Block, is_live_in: bool, is_live_out: bool
    ) -> None:
        self.number = number
        self.value = value
        self.block = block
        self.is_live_in = is_live_in
        self.is_live_out = is_live_out
        # Its uses' numbers. From `first_late` on, no gap follows in which the value could move.
        self.first_use: i64 = 0
        self.first_late: i64 = 0
        self.use_end: i64 = 0
        # The one definition that reaches its entry, if that can be repeated.
        self.source: Row = NONE
        # The one that ends at the block's exit.
        self.segment = NO_SEGMENT
        self.placement = UNASSIGNED
        # The placement that it has, or had last.
        self.latest = UNASSIGNED

        # `Availability` notes the colors free at the entry, at the exit, and throughout.
        self.entering: ColorSet = 0
        self.leaving: ColorSet = 0
        self.clear: ColorSet = 0
        # And by color, what it adds to the encodings of the uses; empty if nothing.
        self.surcharges = vec[i64]()
        # `Placer` notes the nodes of its two ends, and stamps the live blocks of its region.
        self.entry_node: i64 = NONE
        self.exit_node: i64 = NONE
        self.stamp: i64 = 0


NO_LIVE_BLOCK: Final = LiveBlock(NONE, NONE, NONE, False, False)


@final
@mypyc_attr(acyclic=True)
class Value:
    """A virtual register of the input."""

    def __init__(
        self, number: VirtReg, register_class: ClassId, colors: ColorSet, spill: Form, reload: Form
    ) -> None:
        self.number = number
        self.register_class = register_class
        self.colors = colors
        self.spill = spill
        self.reload = reload
        # Both are empty if it is pinned or unused.
        self.live_blocks: list[LiveBlock] = []
        self.uses: list[Use] = []
        # All its definitions can be repeated wherever it is live, so it has no use for a slot.
        self.is_constant = False
        # `Values.detail` has worked out its segments, sources and folds.
        self.is_detailed = False
