"""The cheapest ways through one block, for all homes at once.

Within a block every copy costs the same. So a home is either among the cheapest for the value to be in, or one copy
dearer, and a price with a set of homes says it all. The sweep carries two such pairs, for the value being stored
or not, and two prices for its being in no register.
"""

from typing import final

from mypy_extensions import i64

from regalloc_ml.refine.model.homes import HomeSet, only
from regalloc_ml.refine.model.prices import IMPOSSIBLE
from regalloc_ml.refine.model.routes import (
    NOWHERE,
    READS,
    STORED,
    WRITES,
    Mention,
    Place,
    Stretch,
    Value,
    Visit,
    home_of,
)
from regalloc_ml.refine.routing.freedom import Freedom


@final
class Sweep:
    """It leaves on each stretch the prices at its first point, from which the way back can be found."""

    def __init__(self, freedom: Freedom) -> None:
        self.freedom, self.mentions = freedom, freedom.mentions
        self.copy_price = freedom.prices.of(freedom.timeline.function.forms.copy) + 1
        self.spill_price = IMPOSSIBLE
        self.reload_price = IMPOSSIBLE
        # At the present point.
        self.unstored_price = IMPOSSIBLE
        self.unstored_homes: HomeSet = 0
        self.stored_price = IMPOSSIBLE
        self.stored_homes: HomeSet = 0
        self.slot_price = IMPOSSIBLE
        self.nowhere_price = IMPOSSIBLE
        # At the end of a stretch: the prices of entering any of the `late` homes in its last gap.
        self.late: HomeSet = 0
        self.late_unstored_price = IMPOSSIBLE
        self.late_stored_price = IMPOSSIBLE
        # At the block's exit, or end of the value.
        self.final_slot_price = IMPOSSIBLE
        self.final_nowhere_price = IMPOSSIBLE
        self._late_tolls: i64 = 0

    def begin(self, value: Value, visit: Visit) -> None:
        may_spill, prices = self.freedom.may_spill(value, visit), self.freedom.prices
        self.spill_price = prices.of(value.spill) + 1 if may_spill else IMPOSSIBLE
        self.reload_price = prices.of(value.reload) + 1 if may_spill else IMPOSSIBLE

    def run(self, visit: Visit, entry: Place) -> None:
        """Afterwards `price_of` answers for any exit."""
        homes = only(home_of(entry)) if entry > STORED else i64(0)
        self.unstored_price = self.stored_price = self.nowhere_price = 0
        self.unstored_homes, self.stored_homes = (i64(0), homes) if entry & STORED else (homes, i64(0))
        self.slot_price = i64(0) if entry & STORED else IMPOSSIBLE
        for number in range(visit.first_mention, visit.mention_end):
            mention = self.mentions[number]
            if mention.kind == WRITES:
                self._write(mention)
                continue
            self._enter(mention.stretch)
            if mention.kind == READS:
                self._read(mention)
            else:
                self._update(mention)
        if visit.is_live_out:
            self._enter(visit.stretch)
        self.final_slot_price, self.final_nowhere_price = self.slot_price, self.nowhere_price
        self._late_tolls = 0
        # After the last gap a dearer home can no longer be reached, so the exits in homes are priced before it.
        if visit.first_late < visit.mention_end:
            self.cross(self.mentions[visit.first_late].stretch)
            for number in range(visit.first_late, visit.mention_end):
                self._late_tolls += self.mentions[number].toll

    def price_of(self, visit: Visit, exit: Place) -> i64:
        if exit <= STORED:
            return self.final_nowhere_price if exit == NOWHERE else self.final_slot_price
        home = only(home_of(exit)) & visit.leaving
        price = self.stored_in(home)
        return self._late_tolls + (price if exit & STORED else min(price, self.unstored_in(home)))

    def unstored_in(self, homes: HomeSet) -> i64:
        price = self.unstored_price if self.unstored_homes & homes else IMPOSSIBLE
        return min(price, self.late_unstored_price) if self.late & homes else price

    def stored_in(self, homes: HomeSet) -> i64:
        price = self.stored_price if self.stored_homes & homes else IMPOSSIBLE
        return min(price, self.late_stored_price) if self.late & homes else price

    def _enter(self, stretch: Stretch) -> None:
        stretch.unstored_price, stretch.unstored_homes = (
            self.unstored_price,
            self.unstored_homes & stretch.early,
        )
        stretch.stored_price, stretch.stored_homes = self.stored_price, self.stored_homes & stretch.early
        stretch.slot_price, stretch.nowhere_price = self.slot_price, self.nowhere_price
        self.cross(stretch)

    def after_spilling(self, stretch: Stretch) -> tuple[i64, HomeSet]:
        """The stored pair after the first gap, where a spill is as good as anywhere in the stretch."""
        price, homes = stretch.stored_price if stretch.stored_homes else IMPOSSIBLE, stretch.stored_homes
        spilled = stretch.unstored_price + self.spill_price
        if not stretch.unstored_homes or spilled > price or stretch.first_gap > stretch.last_gap:
            return price, homes
        return spilled, stretch.unstored_homes | (homes if spilled == price else i64(0))

    def cross(self, stretch: Stretch) -> None:
        """Go from the prices noted at the stretch's first point to those at its last."""
        price, homes = self.after_spilling(stretch)
        self.slot_price, self.nowhere_price = min(stretch.slot_price, price), stretch.nowhere_price
        self.stored_price, self.stored_homes = self._travel(stretch, price, homes)
        self.unstored_price, self.unstored_homes = self._travel(
            stretch, stretch.unstored_price, stretch.unstored_homes
        )
        self.late = stretch.late
        self.late_unstored_price = min(
            self.unstored_price + self.copy_price, self.nowhere_price + stretch.source_price
        )
        self.late_stored_price = min(
            self.stored_price + self.copy_price,
            self.slot_price + min(self.reload_price, stretch.source_price),
        )

    def _travel(self, stretch: Stretch, price: i64, homes: HomeSet) -> tuple[i64, HomeSet]:
        """Staying as long as any of the homes lasts takes the fewest copies."""
        if homes & stretch.through:
            return price, homes & stretch.through
        if not homes or not stretch.late:
            return IMPOSSIBLE, 0
        staying = self.freedom.staying
        for gap in range(stretch.first_gap, stretch.last_gap + 1):
            homes &= staying[gap]
            if not homes:
                homes, price = staying[gap] & ~self.freedom.blocked[2 * gap], price + self.copy_price
                if not homes:
                    return IMPOSSIBLE, 0
        return price, homes

    def serve(self, mention: Mention, wanted: HomeSet, is_stored: bool) -> tuple[i64, HomeSet]:
        """The least price of serving a mention in one of some homes, and those that have it."""
        price, homes = (
            (self.stored_price, self.stored_homes)
            if is_stored
            else (self.unstored_price, self.unstored_homes)
        )
        late_price = self.late_stored_price if is_stored else self.late_unstored_price
        homes, late = homes & wanted, self.late & wanted
        liked_price = price if homes & mention.liked else IMPOSSIBLE
        if late & mention.liked:
            liked_price = min(liked_price, late_price)
        if not homes or (late and late_price < price):
            price, homes = late_price, late
        elif late_price == price:
            homes |= late
        if not homes or price >= IMPOSSIBLE // 2:
            return IMPOSSIBLE, 0
        # The copy that a route adds pays 1 more than the input's own, and still ties with it here.
        price += mention.toll
        if liked_price < price:
            return liked_price, mention.liked
        return price, homes | (mention.liked if liked_price <= price + 1 else i64(0))

    def _read(self, mention: Mention) -> None:
        unstored, unstored_homes = self.serve(mention, mention.lasting, False)
        stored, stored_homes = self.serve(mention, mention.lasting, True)
        last_unstored, last_stored = unstored, stored
        if mention.lasting != mention.serving:
            last_unstored = self.serve(mention, mention.serving, False)[0]
            last_stored = self.serve(mention, mention.serving, True)[0]
        folded = self.slot_price + min(mention.slot_fold_price, mention.source_fold_price)
        self.slot_price = min(last_stored, folded)
        self.nowhere_price = min(
            min(self.slot_price, last_unstored), self.nowhere_price + mention.source_fold_price
        )
        self.unstored_price, self.unstored_homes = unstored, unstored_homes
        self.stored_price, self.stored_homes = stored, stored_homes

    def _update(self, mention: Mention) -> None:
        price, homes = self.serve(mention, mention.serving, False)
        stored, stored_homes = self.serve(mention, mention.serving, True)
        if stored <= price:
            price, homes = stored, stored_homes | (homes if stored == price else i64(0))
        self.unstored_price, self.unstored_homes, self.stored_homes = price, homes, 0
        self.slot_price = min(self.slot_price + mention.slot_fold_price, IMPOSSIBLE)
        self.nowhere_price = min(price, self.slot_price)

    def _write(self, mention: Mention) -> None:
        before, homes = self.nowhere_price, mention.serving
        price = before + mention.toll if homes else IMPOSSIBLE
        if homes & mention.liked and mention.toll:
            price, homes = before, mention.liked
        self.unstored_price = self.stored_price = price
        self.unstored_homes, self.stored_homes = homes, homes if mention.is_undefined else i64(0)
        self.slot_price = (
            before if mention.is_undefined else min(before + mention.slot_fold_price, IMPOSSIBLE)
        )
        self.nowhere_price = min(min(price, self.slot_price), before + mention.erasing_price)
