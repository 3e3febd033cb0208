"""The cheapest ways through one block, for all colors at once.

Within a block every copy costs the same. So a color is either among the cheapest for the value to be in, or one copy
dearer, and a price with a set of colors says it all. The sweep carries two such pairs, for the value being stored
or not, and two prices for its being in no register.
"""

from typing import final

from mypy_extensions import i64

from regalloc_ml.refine.model.colors import ColorSet, only
from regalloc_ml.refine.model.prices import IMPOSSIBLE
from regalloc_ml.refine.model.ranges import (
    NOWHERE,
    READS,
    STORED,
    WRITES,
    LiveBlock,
    Location,
    Segment,
    Use,
    Value,
    color_of,
)
from regalloc_ml.refine.placement.availability import Availability


@final
class Sweep:
    """It leaves on each segment the prices at its first point, from which the way back can be found."""

    def __init__(self, availability: Availability) -> None:
        self.availability, self.uses = availability, availability.uses
        self.copy_price = availability.prices.of(availability.timeline.function.forms.copy) + 1
        self.spill_price = IMPOSSIBLE
        self.reload_price = IMPOSSIBLE
        # At the present point.
        self.unstored_price = IMPOSSIBLE
        self.unstored_colors: ColorSet = 0
        self.stored_price = IMPOSSIBLE
        self.stored_colors: ColorSet = 0
        self.slot_price = IMPOSSIBLE
        self.nowhere_price = IMPOSSIBLE
        # At the end of a segment: the prices of entering any of the `late` colors in its last gap.
        self.late: ColorSet = 0
        self.late_unstored_price = IMPOSSIBLE
        self.late_stored_price = IMPOSSIBLE
        # At the block's exit, or end of the value.
        self.final_slot_price = IMPOSSIBLE
        self.final_nowhere_price = IMPOSSIBLE
        self._late_miss_price: i64 = 0

    def begin(self, value: Value, live_block: LiveBlock) -> None:
        may_spill, prices = self.availability.may_spill(value, live_block), self.availability.prices
        self.spill_price = prices.of(value.spill) + 1 if may_spill else IMPOSSIBLE
        self.reload_price = prices.of(value.reload) + 1 if may_spill else IMPOSSIBLE

    def run(self, live_block: LiveBlock, entry: Location) -> None:
        """Afterwards `price_of` answers for any exit."""
        colors = only(color_of(entry)) if entry > STORED else i64(0)
        self.unstored_price = self.stored_price = self.nowhere_price = 0
        self.unstored_colors, self.stored_colors = (i64(0), colors) if entry & STORED else (colors, i64(0))
        self.slot_price = i64(0) if entry & STORED else IMPOSSIBLE
        for number in range(live_block.first_use, live_block.use_end):
            use = self.uses[number]
            if use.kind == WRITES:
                self._write(use)
                continue
            self._enter(use.segment)
            if use.kind == READS:
                self._read(use)
            else:
                self._update(use)
        if live_block.is_live_out:
            self._enter(live_block.segment)
        self.final_slot_price, self.final_nowhere_price = self.slot_price, self.nowhere_price
        self._late_miss_price = 0
        # After the last gap a dearer color can no longer be reached, so the exits in colors are priced before it.
        if live_block.first_late < live_block.use_end:
            self.cross(self.uses[live_block.first_late].segment)
            for number in range(live_block.first_late, live_block.use_end):
                self._late_miss_price += self.uses[number].miss_price

    def price_of(self, live_block: LiveBlock, exit: Location) -> i64:
        if exit <= STORED:
            return self.final_nowhere_price if exit == NOWHERE else self.final_slot_price
        color = only(color_of(exit)) & live_block.leaving
        price = self.stored_in(color)
        return self._late_miss_price + (price if exit & STORED else min(price, self.unstored_in(color)))

    def unstored_in(self, colors: ColorSet) -> i64:
        price = self.unstored_price if self.unstored_colors & colors else IMPOSSIBLE
        return min(price, self.late_unstored_price) if self.late & colors else price

    def stored_in(self, colors: ColorSet) -> i64:
        price = self.stored_price if self.stored_colors & colors else IMPOSSIBLE
        return min(price, self.late_stored_price) if self.late & colors else price

    def _enter(self, segment: Segment) -> None:
        segment.unstored_price, segment.stored_price = self.unstored_price, self.stored_price
        segment.unstored_colors = self.unstored_colors & segment.early
        segment.stored_colors = self.stored_colors & segment.early
        segment.slot_price, segment.nowhere_price = self.slot_price, self.nowhere_price
        self.cross(segment)

    def after_spilling(self, segment: Segment) -> tuple[i64, ColorSet]:
        """The stored pair after the first gap, where a spill is as good as anywhere in the segment."""
        price, colors = segment.stored_price if segment.stored_colors else IMPOSSIBLE, segment.stored_colors
        spilled = segment.unstored_price + self.spill_price
        if not segment.unstored_colors or spilled > price or segment.first_gap > segment.last_gap:
            return price, colors
        return spilled, segment.unstored_colors | (colors if spilled == price else i64(0))

    def cross(self, segment: Segment) -> None:
        """Go from the prices noted at the segment's first point to those at its last."""
        price, colors = self.after_spilling(segment)
        self.slot_price, self.nowhere_price = min(segment.slot_price, price), segment.nowhere_price
        self.stored_price, self.stored_colors = self._travel(segment, price, colors)
        self.unstored_price, self.unstored_colors = self._travel(
            segment, segment.unstored_price, segment.unstored_colors
        )
        self.late = segment.late
        self.late_unstored_price = min(
            self.unstored_price + self.copy_price, self.nowhere_price + segment.source_price
        )
        self.late_stored_price = min(
            self.stored_price + self.copy_price,
            self.slot_price + min(self.reload_price, segment.source_price),
        )

    def _travel(self, segment: Segment, price: i64, colors: ColorSet) -> tuple[i64, ColorSet]:
        """Staying as long as any of the colors lasts takes the fewest copies."""
        if colors & segment.through:
            return price, colors & segment.through
        if not colors or not segment.late:
            return IMPOSSIBLE, 0
        staying = self.availability.staying
        for gap in range(segment.first_gap, segment.last_gap + 1):
            colors &= staying[gap]
            if not colors:
                colors, price = staying[gap] & ~self.availability.blocked[2 * gap], price + self.copy_price
                if not colors:
                    return IMPOSSIBLE, 0
        return price, colors

    def cheapest(self, is_stored: bool) -> tuple[i64, ColorSet, i64]:
        """The least price of being in a register, the colors that have it, and the price of entering a `late` one."""
        if is_stored:
            return self.stored_price, self.stored_colors, self.late_stored_price
        return self.unstored_price, self.unstored_colors, self.late_unstored_price

    def serve(self, use: Use, wanted: ColorSet, is_stored: bool) -> tuple[i64, ColorSet]:
        """The least price of serving a use in one of some colors, and those that have it."""
        price, colors, late_price = self.cheapest(is_stored)
        colors, late = colors & wanted, self.late & wanted
        hint_price = price if colors & use.hint else IMPOSSIBLE
        if late & use.hint:
            hint_price = min(hint_price, late_price)
        if not colors or (late and late_price < price):
            price, colors = late_price, late
        elif late_price == price:
            colors |= late
        if not colors or price >= IMPOSSIBLE // 2:
            return IMPOSSIBLE, 0
        # The copy that a placement adds pays 1 more than the input's own, and still ties with it here.
        price += use.miss_price
        if hint_price < price:
            return hint_price, use.hint
        return price, colors | (use.hint if hint_price <= price + 1 else i64(0))

    def reversing_price(self, use: Use, is_stored: bool) -> i64:
        """Of leaving the value's color to the result of its copy, and going on in one of the `late` colors.

        That copy then vanishes, and one of the value's own comes before it. In between, the value is in both colors.
        """
        segment = use.segment
        if not use.hint & use.serving & ~use.lasting & segment.through or not self.late & use.lasting:
            return IMPOSSIBLE
        price, colors = (
            self.after_spilling(segment) if is_stored else (segment.unstored_price, segment.unstored_colors)
        )
        return price + self.copy_price if colors & use.hint else IMPOSSIBLE

    def _serve_and_last(self, use: Use, is_stored: bool) -> tuple[i64, ColorSet]:
        price, colors = self.serve(use, use.lasting, is_stored)
        reversing = self.reversing_price(use, is_stored)
        # As in `serve`, a copy of the placement's own ties with the input's.
        if reversing >= IMPOSSIBLE // 2 or reversing > price + 1:
            return price, colors
        return min(price, reversing), self.late & use.lasting | (colors if price <= reversing else i64(0))

    def _read(self, use: Use) -> None:
        unstored, unstored_colors = self._serve_and_last(use, False)
        stored, stored_colors = self._serve_and_last(use, True)
        last_unstored, last_stored = unstored, stored
        if use.lasting != use.serving:
            last_unstored = self.serve(use, use.serving, False)[0]
            last_stored = self.serve(use, use.serving, True)[0]
        folded = self.slot_price + min(use.slot_fold_price, use.source_fold_price)
        self.slot_price = min(last_stored, folded)
        self.nowhere_price = min(
            min(self.slot_price, last_unstored), self.nowhere_price + use.source_fold_price
        )
        self.unstored_price, self.unstored_colors = unstored, unstored_colors
        self.stored_price, self.stored_colors = stored, stored_colors

    def _update(self, use: Use) -> None:
        price, colors = self.serve(use, use.serving, False)
        stored, stored_colors = self.serve(use, use.serving, True)
        if stored <= price:
            price, colors = stored, stored_colors | (colors if stored == price else i64(0))
        self.unstored_price, self.unstored_colors, self.stored_colors = price, colors, 0
        self.slot_price = min(self.slot_price + use.slot_fold_price, IMPOSSIBLE)
        self.nowhere_price = min(price, self.slot_price)

    def _write(self, use: Use) -> None:
        before, colors = self.nowhere_price, use.serving
        price = before + use.miss_price if colors else IMPOSSIBLE
        if colors & use.hint and use.miss_price:
            price, colors = before, use.hint
        self.unstored_price = self.stored_price = price
        self.unstored_colors, self.stored_colors = colors, colors if use.is_undefined else i64(0)
        self.slot_price = before if use.is_undefined else min(before + use.slot_fold_price, IMPOSSIBLE)
        self.nowhere_price = min(min(price, self.slot_price), before + use.erasing_price)
