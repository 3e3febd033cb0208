"""What a route is made of. A value has a visit in each block where it is live, and its route a leg for each visit."""

from typing import Final, TypeAlias, final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from regalloc_ml.machine.numbers import NONE, Block, ClassId, Form, Row, VirtReg
from regalloc_ml.refine.model.homes import Home, HomeSet
from regalloc_ml.refine.model.prices import IMPOSSIBLE
from regalloc_ml.refine.model.timeline import Point, Step

# Where a value is at one point: in at most one home, and STORED if its slot holds it too.
Place: TypeAlias = i64
NOWHERE: Final[Place] = 0  # It is dead, or will be rematerialized.
STORED: Final[Place] = 1


def in_home(home: Home) -> Place:
    return 2 * home + 2


def home_of(place: Place) -> Home:
    """NONE if it is in no register."""
    return (place >> 1) - 1


def covers(offered: Place, needed: Place) -> bool:
    """No instruction can stand on an edge, so a value can only give up places there."""
    return needed & STORED <= offered & STORED and (needed <= STORED or needed >> 1 == offered >> 1)


# What an instruction does to a value.
READS: Final = 1
WRITES: Final = 2
UPDATES: Final = 3  # Both, in one register.

# How a mention is served, if not by a home.
UNSERVED: Final[i64] = -1  # Its leg has been lifted.
FOLDS_SLOT: Final[i64] = -2
FOLDS_SOURCE: Final[i64] = -3
ERASED: Final[i64] = -4

# The kinds of a leg's records, with their three fields.
RUN: Final = 0  # home, first point, last point
SERVE: Final = 1  # home or one of the four above, mention
SPILL: Final = 2  # home, gap; in a stand-in the home is NONE where a constant is stored
COPY_TO: Final = 3  # home, gap, the home copied
RELOAD: Final = 4  # home, gap
REMATERIALIZE: Final = 5  # home, gap, the row repeated
RECORD: Final = 4


@final
@mypyc_attr(acyclic=True)
class Leg:
    """Never changed once it is laid. `entry` is what it needs of the blocks before, `exit` what it offers."""

    def __init__(self, entry: Place, exit: Place) -> None:
        self.entry = entry
        self.exit = exit
        self.records = vec[i64]()

    def add(self, kind: i64, home: Home, first: i64, second: i64) -> None:
        records = self.records if len(self.records) else vec[i64](capacity=4 * RECORD)
        self.records = append(append(append(append(records, kind), home), first), second)


LIFTED: Final = Leg(NOWHERE, NOWHERE)


@final
@mypyc_attr(acyclic=True)
class Stretch:
    """The points that a live value crosses between one mention, or the block's entry, and the next or the exit."""

    def __init__(self, first: Point, last: Point, first_gap: Step, last_gap: Step) -> None:
        self.first = first
        self.last = last
        # Those in which it may move. There is none if the first is after the last.
        self.first_gap = first_gap
        self.last_gap = last_gap
        # The one definition that reaches here, if that can be repeated.
        self.source: Row = NONE

        # The router's notes. Homes that are free up to the first gap, throughout, and to be entered in the last gap.
        self.early: HomeSet = 0
        self.through: HomeSet = 0
        self.late: HomeSet = 0
        self.source_price = IMPOSSIBLE
        # The least prices for being in each kind of place at the first point, and the homes that have them.
        self.unstored_price = IMPOSSIBLE
        self.unstored_homes: HomeSet = 0
        self.stored_price = IMPOSSIBLE
        self.stored_homes: HomeSet = 0
        self.slot_price = IMPOSSIBLE
        self.nowhere_price = IMPOSSIBLE


NO_STRETCH: Final = Stretch(NONE, NONE, 0, NONE)


@final
@mypyc_attr(acyclic=True)
class Mention:
    """A value's operands in one instruction. A read and a result that need not share a register are two mentions."""

    def __init__(self, number: i64, value: VirtReg, step: Step, kind: i64, allowed: HomeSet) -> None:
        self.number = number
        self.value = value
        self.step = step
        self.kind = kind
        self.allowed = allowed
        self.is_early_clobber = False
        self.is_live_after = False
        # Its result is an IMPLICIT_DEF's, which every place holds already.
        self.is_undefined = False
        self.is_erasable = False
        # In a copy: the mention on the other side, or else the home there; and the price if the two differ.
        self.partner: i64 = NONE
        self.fixed_partner: Home = NONE
        self.copy_price: i64 = 0
        # The instruction with the slot, or with the value's source, in place of the register.
        self.slot_fold: Form = NONE
        self.source_fold: Form = NONE
        # The one that ends here.
        self.stretch = NO_STRETCH

        # The router's notes: the homes that can serve it, those of them that stay free, and the partner's.
        self.serving: HomeSet = 0
        self.lasting: HomeSet = 0
        self.liked: HomeSet = 0
        # What any other home, each fold, and erasing add.
        self.toll: i64 = 0
        self.slot_fold_price = IMPOSSIBLE
        self.source_fold_price = IMPOSSIBLE
        self.erasing_price = IMPOSSIBLE

    def is_copy(self) -> bool:
        return self.partner != NONE or self.fixed_partner != NONE


@final
@mypyc_attr(acyclic=True)
class Visit:
    def __init__(
        self, number: i64, value: VirtReg, block: Block, is_live_in: bool, is_live_out: bool
    ) -> None:
        self.number = number
        self.value = value
        self.block = block
        self.is_live_in = is_live_in
        self.is_live_out = is_live_out
        # Its mentions' numbers. From `first_late` on, no gap follows in which the value could move.
        self.first_mention: i64 = 0
        self.first_late: i64 = 0
        self.mention_end: i64 = 0
        # The one that ends at the block's exit.
        self.stretch = NO_STRETCH
        self.leg = LIFTED
        # The leg that it has, or had last.
        self.latest = LIFTED

        # The router's notes: the homes free at the entry, at the exit, throughout, and for the late mentions.
        self.entering: HomeSet = 0
        self.leaving: HomeSet = 0
        self.clear: HomeSet = 0
        self.late: HomeSet = 0
        self.entry_node: i64 = NONE
        self.exit_node: i64 = NONE
        self.stamp: i64 = 0


@final
@mypyc_attr(acyclic=True)
class Value:
    def __init__(
        self, number: VirtReg, register_class: ClassId, homes: HomeSet, spill: Form, reload: Form
    ) -> None:
        self.number = number
        self.register_class = register_class
        self.homes = homes
        self.spill = spill
        self.reload = reload
        # Its visits' and mentions' numbers. Without any, it is pinned or unused.
        self.first_visit: i64 = 0
        self.visit_end: i64 = 0
        self.first_mention: i64 = 0
        self.mention_end: i64 = 0
        # All its definitions can be repeated wherever it is live, so it has no use for a slot.
        self.is_constant = False
        # The router has worked out its stretches, sources and folds.
        self.is_detailed = False
