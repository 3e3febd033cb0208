"""Note on a live block's segments and uses which colors are free for its value, and what each choice would cost."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.machine.numbers import NONE, filled
from regalloc_ml.refine.model.colors import EVERY_COLOR, MAX_COLORS, Color, ColorSet, only
from regalloc_ml.refine.model.prices import IMPOSSIBLE
from regalloc_ml.refine.model.ranges import (
    ERASED,
    FOLDS_SLOT,
    FOLDS_SOURCE,
    READS,
    WRITES,
    LiveBlock,
    Segment,
    Use,
    Value,
)
from regalloc_ml.refine.model.solution import Solution
from regalloc_ml.refine.model.timeline import Point

MAX_WIDTH: Final[i64] = 3


@final
class Constraints:
    """What a new placement may use."""

    def __init__(self, banned: ColorSet = 0, prologue_runs: float = 1.0) -> None:
        self.banned = banned
        # It keeps callee-saved registers and slots out of the blocks that would make the prologue run more often.
        self.prologue_runs = prologue_runs
        self.may_spill = True
        # Among how many colors it chooses at each end of a block.
        self.width = MAX_WIDTH
        # A color that it may take from others: between two points, in the blocks that run at least so often.
        self.claimed: Color = NONE
        self.first_claimed: Point = 0
        self.last_claimed: Point = 1 << 60
        self.claimed_frequency = 0.0

    def without_claim(self) -> "Constraints":
        constraints = Constraints(self.banned, self.prologue_runs)
        constraints.may_spill, constraints.width = self.may_spill, self.width
        return constraints


@final
class Availability:
    def __init__(self, solution: Solution) -> None:
        self.solution, self.timeline, self.prices = solution, solution.timeline, solution.prices
        self.uses = solution.values.uses
        # By gap: the colors that stay free from there to the next gap or the segment's end.
        self.staying = filled(len(self.timeline.row), 0)
        # By value: nobody may claim its colors while this is set.
        self.is_protected = filled(len(solution.values.all), 0)
        self.blocked = vec[ColorSet]()
        self._constraints = Constraints()
        self._colors: ColorSet = 0
        self._claimed: ColorSet = 0
        # Physical registers that hold a copy of the value, which may stay in them up to a point.
        self._shared: ColorSet = 0
        self._shared_until: Point = NONE

    def begin(self, value: Value, constraints: Constraints) -> None:
        self.blocked, self._constraints = self.timeline.blocked_for(value.register_class), constraints

    def may_spill(self, value: Value, live_block: LiveBlock) -> bool:
        return self._constraints.may_spill and not value.is_constant and not self._is_frameless(live_block)

    def _claims(self, live_block: LiveBlock) -> bool:
        constraints = self._constraints
        frequency = self.prices.frequency[live_block.block]
        return constraints.claimed != NONE and frequency >= constraints.claimed_frequency

    def _is_frameless(self, live_block: LiveBlock) -> bool:
        limit = self._constraints.prologue_runs
        return limit < 1.0 and self.solution.prologue.runs_for(live_block.block) > limit

    def survey(self, value: Value, live_block: LiveBlock) -> None:
        """The live block must be unassigned."""
        self._colors = value.colors & ~self._constraints.banned
        if self._is_frameless(live_block):
            self._colors &= ~self.timeline.colors.callee_saved
        self._claimed = only(self._constraints.claimed) if self._claims(live_block) else i64(0)
        self._shared, self._shared_until = 0, NONE
        may_spill = self.may_spill(value, live_block)
        clear = late = EVERY_COLOR
        entry = 2 * self.timeline.start[live_block.block] + 1
        live_block.entering = self._free(entry) if live_block.is_live_in else i64(0)
        for number in range(live_block.first_use, live_block.use_end):
            use = self.uses[number]
            if use.kind != WRITES:
                clear &= self._survey_segment(use.segment)
                if number > live_block.first_late:
                    late &= use.segment.through
            self._survey_use(use, may_spill)
            clear &= use.lasting
            if number >= live_block.first_late:
                late &= use.lasting
        live_block.leaving = 0
        if live_block.is_live_out:
            clear &= self._survey_segment(live_block.segment)
            if live_block.first_late < live_block.use_end:
                live_block.leaving = late & live_block.segment.through
            else:
                live_block.leaving = live_block.segment.through | live_block.segment.late
        live_block.clear = clear
        surcharges = self.solution.surcharges
        if surcharges is not None:
            live_block.surcharges = surcharges.by_color(live_block, value.colors)
            self.solution.steps += (
                2 * (live_block.use_end - live_block.first_use) if len(live_block.surcharges) else 0
            )

    def _free(self, point: Point) -> ColorSet:
        occupied, blocked = self.solution.occupied[point], self.blocked[point]
        if point <= self._shared_until:
            blocked &= ~self._shared
        if occupied & self._claimed and self._may_claim(point):
            occupied &= ~self._claimed
        return self._colors & ~(occupied | blocked)

    def _may_claim(self, point: Point) -> bool:
        constraints = self._constraints
        is_within = constraints.first_claimed <= point <= constraints.last_claimed
        return is_within and not self.is_protected[self.solution.occupant(constraints.claimed, point).value]

    def _free_between(self, first: Point, last: Point) -> ColorSet:
        free = EVERY_COLOR
        for point in range(first, last + 1):
            free &= self._free(point)
        return free

    def _survey_segment(self, segment: Segment) -> ColorSet:
        self.solution.steps += 1 + ((segment.last - segment.first) >> 2)
        segment.source_price = IMPOSSIBLE if segment.source == NONE else self.prices.of(segment.source) + 1
        if segment.first_gap > segment.last_gap:
            segment.early = segment.through = self._free_between(segment.first, segment.last)
            segment.late = 0
            return segment.through
        through = segment.early = self._free_between(segment.first, 2 * segment.first_gap - 1)
        staying, occupied, blocked = self.staying, self.solution.occupied, self.blocked
        is_plain = not self._claimed and self._shared_until < segment.first
        for gap in range(segment.first_gap, segment.last_gap):
            point = 2 * gap
            if is_plain:
                free = self._colors & ~(
                    occupied[point] | occupied[point + 1] | blocked[point] | blocked[point + 1]
                )
            else:
                free = self._free(point) & self._free(point + 1)
            staying[gap] = free
            through &= free
        free = staying[segment.last_gap] = self._free_between(2 * segment.last_gap, segment.last)
        segment.late, segment.through = free & ~blocked[2 * segment.last_gap], through & free
        return segment.through

    def _survey_use(self, use: Use, may_spill: bool) -> None:
        solution, point = self.solution, 2 * use.step
        serving = use.allowed
        if use.kind != WRITES:
            serving &= self._free(point)
        if use.kind != READS:
            self._shared, self._shared_until = 0, NONE
            serving &= self._free(point + 1) & (self._free(point) if use.is_early_clobber else EVERY_COLOR)
        elif 0 <= use.fixed_partner < MAX_COLORS:
            self._share(use)
        use.serving = use.lasting = serving
        if use.kind == READS and use.is_live_after:
            use.lasting &= self._free(point + 1)

        partner = solution.partner_of(use)
        use.miss_price = use.copy_price if partner >= 0 else i64(0)
        use.hint = only(partner) if 0 <= partner < MAX_COLORS else i64(0)
        use.slot_fold_price = use.source_fold_price = IMPOSSIBLE
        if not solution.folds[use.step]:
            if may_spill and use.slot_fold != NONE:
                use.slot_fold_price = solution.price_of(use, FOLDS_SLOT) + 1
            if use.source_fold != NONE:
                use.source_fold_price = solution.price_of(use, FOLDS_SOURCE) + 1
        if use.is_erasable:
            use.erasing_price = solution.price_of(use, ERASED)

    def _share(self, use: Use) -> None:
        """LLVM lets a virtual register overlap a physical one that is a copy of it."""
        until = self.timeline.copy_lasts[use.step]
        if until == NONE:
            return
        if self._shared_until > 2 * use.step:
            self._shared |= only(use.fixed_partner)
            self._shared_until = min(until, self._shared_until)
        else:
            self._shared, self._shared_until = only(use.fixed_partner), until
