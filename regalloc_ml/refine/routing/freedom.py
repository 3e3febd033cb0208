"""Note on a visit's stretches and mentions which homes are free for its value, and what each choice would cost."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.machine.numbers import NONE, filled
from regalloc_ml.refine.model.homes import EVERY_HOME, MAX_HOMES, Home, HomeSet, only
from regalloc_ml.refine.model.ledger import Ledger
from regalloc_ml.refine.model.prices import IMPOSSIBLE
from regalloc_ml.refine.model.routes import (
    ERASED,
    FOLDS_SLOT,
    FOLDS_SOURCE,
    READS,
    WRITES,
    Mention,
    Stretch,
    Value,
    Visit,
)
from regalloc_ml.refine.model.timeline import Point

MAX_WIDTH: Final[i64] = 3


@final
class Terms:
    """What one routing may use."""

    def __init__(self) -> None:
        self.banned: HomeSet = 0
        self.may_spill = True
        # Among how many homes it chooses at each end of a block.
        self.width = MAX_WIDTH
        # It keeps callee-saved homes and slots out of the blocks that would make the prologue run more often.
        self.prologue_runs = 1.0
        # A home that it may take from others: between two points, in the blocks that run at least so often.
        self.claimed: Home = NONE
        self.first_claimed: Point = 0
        self.last_claimed: Point = 1 << 60
        self.claimed_frequency = 0.0

    def without_claim(self) -> "Terms":
        terms = Terms()
        terms.banned, terms.may_spill, terms.prologue_runs = self.banned, self.may_spill, self.prologue_runs
        terms.width = self.width
        return terms


@final
class Freedom:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.timeline, self.prices = ledger, ledger.timeline, ledger.prices
        self.mentions = ledger.values.mentions
        # By gap: the homes that stay free from there to the next gap or the stretch's end.
        self.staying = filled(len(self.timeline.row), 0)
        # By value: nobody may claim its homes while this is set.
        self.is_protected = filled(len(ledger.values.all), 0)
        self.blocked = vec[HomeSet]()
        self._terms = Terms()
        self._homes: HomeSet = 0
        self._claimed: HomeSet = 0
        # Physical registers that hold a copy of the value, which may stay in them up to a point.
        self._shared: HomeSet = 0
        self._shared_until: Point = NONE

    def begin(self, value: Value, terms: Terms) -> None:
        self.blocked, self._terms = self.timeline.blocked_for(value.register_class), terms

    def may_spill(self, value: Value, visit: Visit) -> bool:
        return self._terms.may_spill and not value.is_constant and not self._is_bare(visit)

    def _claims(self, visit: Visit) -> bool:
        terms = self._terms
        frequency = self.timeline.function.blocks.relative_frequency[visit.block]
        return terms.claimed != NONE and frequency >= terms.claimed_frequency

    def _is_bare(self, visit: Visit) -> bool:
        limit = self._terms.prologue_runs
        return limit < 1.0 and self.ledger.prologue.runs_for(visit.block) > limit

    def survey(self, value: Value, visit: Visit) -> None:
        """The visit's own leg must be lifted."""
        self._homes = value.homes & ~self._terms.banned
        if self._is_bare(visit):
            self._homes &= ~self.timeline.homes.callee_saved
        self._claimed = only(self._terms.claimed) if self._claims(visit) else i64(0)
        self._shared, self._shared_until = 0, NONE
        may_spill = self.may_spill(value, visit)
        clear = late = EVERY_HOME
        visit.entering = self._free(2 * self.timeline.start[visit.block] + 1) if visit.is_live_in else i64(0)
        for number in range(visit.first_mention, visit.mention_end):
            mention = self.mentions[number]
            if mention.kind != WRITES:
                clear &= self._survey_stretch(mention.stretch)
                if number > visit.first_late:
                    late &= mention.stretch.through
            self._survey_mention(mention, may_spill)
            clear &= mention.lasting
            if number >= visit.first_late:
                late &= mention.lasting
        visit.leaving = 0
        if visit.is_live_out:
            clear &= self._survey_stretch(visit.stretch)
            if visit.first_late < visit.mention_end:
                visit.leaving = visit.late = late & visit.stretch.through
            else:
                visit.leaving = visit.stretch.through | visit.stretch.late
        visit.clear = clear

    def _free(self, point: Point) -> HomeSet:
        occupied, blocked = self.ledger.occupied[point], self.blocked[point]
        if point <= self._shared_until:
            blocked &= ~self._shared
        if occupied & self._claimed and self._may_claim(point):
            occupied &= ~self._claimed
        return self._homes & ~(occupied | blocked)

    def _may_claim(self, point: Point) -> bool:
        terms = self._terms
        is_within = terms.first_claimed <= point <= terms.last_claimed
        return is_within and not self.is_protected[self.ledger.occupant(terms.claimed, point).value]

    def _free_between(self, first: Point, last: Point) -> HomeSet:
        free = EVERY_HOME
        for point in range(first, last + 1):
            free &= self._free(point)
        return free

    def _survey_stretch(self, stretch: Stretch) -> HomeSet:
        self.ledger.steps += 1 + ((stretch.last - stretch.first) >> 2)
        stretch.source_price = IMPOSSIBLE if stretch.source == NONE else self.prices.of(stretch.source) + 1
        if stretch.first_gap > stretch.last_gap:
            stretch.early = stretch.through = self._free_between(stretch.first, stretch.last)
            stretch.late = 0
            return stretch.through
        through = stretch.early = self._free_between(stretch.first, 2 * stretch.first_gap - 1)
        staying, occupied, blocked = self.staying, self.ledger.occupied, self.blocked
        is_plain = not self._claimed and self._shared_until < stretch.first
        for gap in range(stretch.first_gap, stretch.last_gap):
            point = 2 * gap
            if is_plain:
                free = self._homes & ~(
                    occupied[point] | occupied[point + 1] | blocked[point] | blocked[point + 1]
                )
            else:
                free = self._free(point) & self._free(point + 1)
            staying[gap] = free
            through &= free
        free = staying[stretch.last_gap] = self._free_between(2 * stretch.last_gap, stretch.last)
        stretch.late, stretch.through = free & ~blocked[2 * stretch.last_gap], through & free
        return stretch.through

    def _survey_mention(self, mention: Mention, may_spill: bool) -> None:
        ledger, point = self.ledger, 2 * mention.step
        serving = mention.allowed
        if mention.kind != WRITES:
            serving &= self._free(point)
        if mention.kind != READS:
            self._shared, self._shared_until = 0, NONE
            serving &= self._free(point + 1) & (self._free(point) if mention.is_early_clobber else EVERY_HOME)
        elif 0 <= mention.fixed_partner < MAX_HOMES:
            self._share(mention)
        mention.serving = mention.lasting = serving
        if mention.kind == READS and mention.is_live_after:
            mention.lasting &= self._free(point + 1)

        partner = ledger.partner_of(mention)
        mention.toll = mention.copy_price if partner >= 0 else i64(0)
        mention.liked = only(partner) if 0 <= partner < MAX_HOMES else i64(0)
        mention.slot_fold_price = mention.source_fold_price = IMPOSSIBLE
        if not ledger.folds[mention.step]:
            if may_spill and mention.slot_fold != NONE:
                mention.slot_fold_price = ledger.price_of(mention, FOLDS_SLOT) + 1
            if mention.source_fold != NONE:
                mention.source_fold_price = ledger.price_of(mention, FOLDS_SOURCE) + 1
        if mention.is_erasable:
            mention.erasing_price = ledger.price_of(mention, ERASED)

    def _share(self, mention: Mention) -> None:
        """LLVM lets a virtual register overlap a physical one that is a copy of it."""
        until = self.timeline.copy_lasts[mention.step]
        if until == NONE:
            return
        if self._shared_until > 2 * mention.step:
            self._shared, self._shared_until = (
                self._shared | only(mention.fixed_partner),
                min(until, self._shared_until),
            )
        else:
            self._shared, self._shared_until = only(mention.fixed_partner), until
