"""Follow a sweep back from a block's exit, and write down the placement that has its price."""

from typing import final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.machine.numbers import NONE, count_bits
from regalloc_ml.refine.model.colors import Color, ColorSet, lowest, only
from regalloc_ml.refine.model.prices import IMPOSSIBLE
from regalloc_ml.refine.model.ranges import (
    COPY_TO,
    ERASED,
    FOLDS_SLOT,
    FOLDS_SOURCE,
    NOWHERE,
    OCCUPY,
    READS,
    RELOAD,
    REMATERIALIZE,
    SERVE,
    SPILL,
    STORED,
    UNASSIGNED,
    WRITES,
    BlockPlacement,
    LiveBlock,
    Location,
    Segment,
    Use,
    color_of,
    in_color,
)
from regalloc_ml.refine.model.timeline import Point, Step
from regalloc_ml.refine.placement.sweep import Sweep
from regalloc_ml.refine.random_generator import RandomGenerator


@final
class Backtrace:
    """Each method is given the location that is needed after something, and returns the one needed before it."""

    def __init__(self, sweep: Sweep, random: RandomGenerator) -> None:
        self.sweep, self.random = sweep, random
        # Among equal colors: the one to take if it can be had, and those to take only if they must.
        self.favoured: ColorSet = 0
        self.claimed: ColorSet = 0
        self.is_randomized = False
        self._callee_saved = sweep.availability.timeline.colors.callee_saved
        self._placement = UNASSIGNED
        self._surcharges = vec[i64]()

    def placement(self, live_block: LiveBlock, entry: Location, exit: Location) -> BlockPlacement:
        sweep, uses = self.sweep, self.sweep.uses
        sweep.run(live_block, entry)
        placement = self._placement = BlockPlacement(entry, exit)
        self._surcharges = live_block.surcharges
        location, end = exit, live_block.use_end
        if exit > STORED and live_block.first_late < end:
            for number in range(live_block.first_late, end):
                placement.add(SERVE, color_of(exit), number, 0)
            end = live_block.first_late
            location = self._segment(uses[end].segment, exit, live_block.segment.last)
        elif live_block.is_live_out:
            location = self._segment(live_block.segment, exit, live_block.segment.last)
        for number in range(end - 1, live_block.first_use - 1, -1):
            use = uses[number]
            if use.kind == WRITES:
                self._write(use, location)
                location = NOWHERE
            else:
                location = self._segment(use.segment, self._read(use, location), use.segment.last)
        placement.entry = location
        return placement

    def _pick(self, colors: ColorSet) -> Color:
        if len(self._surcharges):
            colors = self._shortest(colors)
        colors = colors & ~self.claimed or colors
        colors = colors & ~self._callee_saved or colors
        if colors & self.favoured:
            return lowest(colors & self.favoured)
        if self.is_randomized:
            for _ in range(self.random.below(count_bits(colors))):
                colors &= colors - 1
        return lowest(colors)

    def _shortest(self, colors: ColorSet) -> ColorSet:
        least = IMPOSSIBLE
        shortest: ColorSet = 0
        while colors:
            color = lowest(colors)
            colors &= colors - 1
            if self._surcharges[color] < least:
                least, shortest = self._surcharges[color], 0
            if self._surcharges[color] == least:
                shortest |= only(color)
        return shortest

    def _write(self, use: Use, location: Location) -> None:
        service = color_of(location)
        if location == STORED:
            service = ERASED if use.is_undefined else FOLDS_SLOT
        elif location == NOWHERE and use.is_erasable:
            service = ERASED
        elif location == NOWHERE:
            colors = use.serving & use.hint or use.serving
            price = IMPOSSIBLE if not colors else i64(0) if colors == use.hint else use.miss_price
            service = self._pick(colors) if price <= use.slot_fold_price else FOLDS_SLOT
        self._placement.add(SERVE, service, use.number, 0)
        if service >= 0 and (use.is_early_clobber or location <= STORED):
            point = 2 * use.step + 1
            self._placement.add(
                OCCUPY, service, point - i64(use.is_early_clobber), point - i64(location > STORED)
            )

    def _read(self, use: Use, location: Location) -> Location:
        """Or update."""
        sweep, placement = self.sweep, self._placement
        if location > STORED:
            served = self._reverse_copy(use, location) if use.hint & use.serving & ~use.lasting else location
            placement.add(SERVE, color_of(served), use.number, 0)
            return served
        sweep.cross(use.segment)
        price, colors = sweep.serve(use, use.serving, True)
        stored = STORED
        if location == NOWHERE:
            unstored, unstored_colors = sweep.serve(use, use.serving, False)
            if unstored <= price:
                price, colors, stored = unstored, unstored_colors, NOWHERE
        elif use.kind != READS:
            price = IMPOSSIBLE
        from_slot = sweep.slot_price + use.slot_fold_price
        in_no_color = sweep.slot_price if location == STORED else sweep.nowhere_price
        from_source = in_no_color + use.source_fold_price
        if min(from_slot, from_source) < price:
            placement.add(SERVE, FOLDS_SOURCE if from_source <= from_slot else FOLDS_SLOT, use.number, 0)
            return location if from_source <= from_slot else STORED
        color = self._pick(colors)
        placement.add(SERVE, color, use.number, 0)
        if use.kind != READS:
            placement.add(OCCUPY, color, 2 * use.step + 1, 2 * use.step + 1)
        return in_color(color) | stored

    def _reverse_copy(self, use: Use, location: Location) -> Location:
        """The value comes in the color of its copy's result, if that is the cheapest way to `location`."""
        sweep, color, gap = self.sweep, color_of(location), use.segment.last_gap
        sweep.cross(use.segment)
        plain, price, stored = (
            sweep.serve(use, only(color), True)[0],
            sweep.reversing_price(use, True),
            STORED,
        )
        if not location & STORED:
            plain = min(plain, sweep.serve(use, only(color), False)[0])
            unstored = sweep.reversing_price(use, False)
            if unstored <= price:
                price, stored = unstored, NOWHERE
        if price >= min(plain, IMPOSSIBLE // 2) or not sweep.late & only(color):
            return location
        self._placement.add(OCCUPY, color, 2 * gap, use.segment.last)
        self._placement.add(COPY_TO, color, gap, lowest(use.hint))
        return in_color(lowest(use.hint)) | stored

    def _segment(self, segment: Segment, location: Location, last: Point) -> Location:
        if location <= STORED:
            return self._in_no_color(segment, location)
        sweep, placement, color = self.sweep, self._placement, color_of(location)
        sweep.cross(segment)
        is_stored = location & STORED != 0 or sweep.stored_in(only(color)) < sweep.unstored_in(only(color))
        price, colors, late_price = sweep.cheapest(is_stored)
        if not colors & only(color) or (late_price < price and segment.late & only(color)):
            gap = segment.last_gap
            placement.add(OCCUPY, color, 2 * gap, last)
            before = sweep.slot_price if is_stored else sweep.nowhere_price
            if before + segment.source_price == late_price:
                placement.add(REMATERIALIZE, color, gap, segment.source)
                return self._in_no_color(segment, STORED if is_stored else NOWHERE)
            if is_stored and before + sweep.reload_price == late_price:
                placement.add(RELOAD, color, gap, 0)
                return self._in_no_color(segment, STORED)
            color, last = self._copy(color, gap, colors), 2 * gap - 1
        price, colors = (
            sweep.after_spilling(segment) if is_stored else (segment.unstored_price, segment.unstored_colors)
        )
        color = self._travel(segment, colors, color, last)
        if not is_stored:
            return in_color(color)
        if segment.stored_colors & only(color) and segment.stored_price == price:
            return in_color(color) | STORED
        placement.add(SPILL, color, segment.first_gap, 0)
        return in_color(color)

    def _copy(self, color: Color, gap: Step, origins: ColorSet) -> Color:
        origin = self._pick(origins)
        self._placement.add(COPY_TO, color, gap, origin)
        return origin

    def _travel(self, segment: Segment, colors: ColorSet, color: Color, last: Point) -> Color:
        """The copies that take the value from one of `colors` at the first point to `color`. Returns that one."""
        if not colors & segment.through:
            availability, copies = self.sweep.availability, vec[i64]()
            for gap in range(segment.first_gap, segment.last_gap + 1):
                if colors & availability.staying[gap]:
                    colors &= availability.staying[gap]
                else:
                    copies = append(append(copies, gap), colors)
                    colors = availability.staying[gap] & ~availability.blocked[2 * gap]
            for at in range(len(copies) - 2, -1, -2):
                self._placement.add(OCCUPY, color, 2 * copies[at], last)
                color, last = self._copy(color, copies[at], copies[at + 1]), 2 * copies[at] - 1
        self._placement.add(OCCUPY, color, segment.first, last)
        return color

    def _in_no_color(self, segment: Segment, location: Location) -> Location:
        if location == NOWHERE or segment.slot_price <= self.sweep.after_spilling(segment)[0]:
            return location
        color = self._pick(segment.unstored_colors)
        self._placement.add(OCCUPY, color, segment.first, 2 * segment.first_gap - 1)
        self._placement.add(SPILL, color, segment.first_gap, NONE)
        return in_color(color)
