"""Follow a sweep back from a block's exit, and write down the leg that has its price."""

from typing import final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.machine.numbers import NONE
from regalloc_ml.refine.model.homes import Home, HomeSet, lowest, only
from regalloc_ml.refine.model.prices import IMPOSSIBLE
from regalloc_ml.refine.model.routes import (
    COPY_TO,
    ERASED,
    FOLDS_SLOT,
    FOLDS_SOURCE,
    LIFTED,
    NOWHERE,
    READS,
    RELOAD,
    REMATERIALIZE,
    RUN,
    SERVE,
    SPILL,
    STORED,
    WRITES,
    Leg,
    Mention,
    Place,
    Stretch,
    Visit,
    home_of,
    in_home,
)
from regalloc_ml.refine.model.timeline import Point, Step
from regalloc_ml.refine.routing.chance import Chance
from regalloc_ml.refine.routing.sweep import Sweep


@final
class Retracing:
    """Each method is given the place that is needed after something, and returns the one needed before it."""

    def __init__(self, sweep: Sweep, chance: Chance) -> None:
        self.sweep, self.chance = sweep, chance
        # Among equal homes: the one to take if it can be had, and those to take only if they must.
        self.favoured: HomeSet = 0
        self.claimed: HomeSet = 0
        self.scatters = False
        self._callee_saved = sweep.freedom.timeline.homes.callee_saved
        self._leg = LIFTED

    def leg(self, visit: Visit, entry: Place, exit: Place) -> Leg:
        sweep, mentions = self.sweep, self.sweep.mentions
        sweep.run(visit, entry)
        leg = self._leg = Leg(entry, exit)
        place, end = exit, visit.mention_end
        if exit > STORED and visit.first_late < end:
            for number in range(visit.first_late, end):
                leg.add(SERVE, home_of(exit), number, 0)
            end = visit.first_late
            place = self._stretch(mentions[end].stretch, exit, visit.stretch.last)
        elif visit.is_live_out:
            place = self._stretch(visit.stretch, exit, visit.stretch.last)
        for number in range(end - 1, visit.first_mention - 1, -1):
            mention = mentions[number]
            if mention.kind == WRITES:
                self._write(mention, place)
                place = NOWHERE
            else:
                place = self._stretch(mention.stretch, self._read(mention, place), mention.stretch.last)
        leg.entry = place
        return leg

    def _pick(self, homes: HomeSet) -> Home:
        homes = homes & ~self.claimed or homes
        homes = homes & ~self._callee_saved or homes
        if homes & self.favoured:
            return lowest(homes & self.favoured)
        return self.chance.home_among(homes) if self.scatters else lowest(homes)

    def _write(self, mention: Mention, place: Place) -> None:
        service = home_of(place)
        if place == STORED:
            service = ERASED if mention.is_undefined else FOLDS_SLOT
        elif place == NOWHERE:
            homes = mention.serving & mention.liked or mention.serving
            price = IMPOSSIBLE if not homes else i64(0) if homes == mention.liked else mention.toll
            if mention.is_erasable:
                service = ERASED
            else:
                service = self._pick(homes) if price <= mention.slot_fold_price else FOLDS_SLOT
        self._leg.add(SERVE, service, mention.number, 0)
        if service >= 0 and (mention.is_early_clobber or place <= STORED):
            point = 2 * mention.step + 1
            self._leg.add(RUN, service, point - i64(mention.is_early_clobber), point - i64(place > STORED))

    def _read(self, mention: Mention, place: Place) -> Place:
        """Or update."""
        sweep, leg = self.sweep, self._leg
        if place > STORED:
            leg.add(SERVE, home_of(place), mention.number, 0)
            return place
        sweep.cross(mention.stretch)
        price, homes = sweep.serve(mention, mention.serving, True)
        stored = STORED
        if place == NOWHERE:
            unstored, unstored_homes = sweep.serve(mention, mention.serving, False)
            if unstored <= price:
                price, homes, stored = unstored, unstored_homes, NOWHERE
        elif mention.kind != READS:
            price = IMPOSSIBLE
        from_slot = sweep.slot_price + mention.slot_fold_price
        from_source = (
            sweep.slot_price if place == STORED else sweep.nowhere_price
        ) + mention.source_fold_price
        if min(from_slot, from_source) < price:
            leg.add(SERVE, FOLDS_SOURCE if from_source <= from_slot else FOLDS_SLOT, mention.number, 0)
            return place if from_source <= from_slot else STORED
        home = self._pick(homes)
        leg.add(SERVE, home, mention.number, 0)
        if mention.kind != READS:
            leg.add(RUN, home, 2 * mention.step + 1, 2 * mention.step + 1)
        return in_home(home) | stored

    def _stretch(self, stretch: Stretch, place: Place, last: Point) -> Place:
        if place <= STORED:
            return self._in_no_home(stretch, place)
        sweep, leg, home = self.sweep, self._leg, home_of(place)
        sweep.cross(stretch)
        is_stored = place & STORED != 0 or sweep.stored_in(only(home)) < sweep.unstored_in(only(home))
        price, homes = (
            (sweep.stored_price, sweep.stored_homes)
            if is_stored
            else (sweep.unstored_price, sweep.unstored_homes)
        )
        late_price = sweep.late_stored_price if is_stored else sweep.late_unstored_price
        if not homes & only(home) or (late_price < price and stretch.late & only(home)):
            gap = stretch.last_gap
            leg.add(RUN, home, 2 * gap, last)
            before = sweep.slot_price if is_stored else sweep.nowhere_price
            if before + stretch.source_price == late_price:
                leg.add(REMATERIALIZE, home, gap, stretch.source)
                return self._in_no_home(stretch, STORED if is_stored else NOWHERE)
            if is_stored and before + sweep.reload_price == late_price:
                leg.add(RELOAD, home, gap, 0)
                return self._in_no_home(stretch, STORED)
            home, last = self._copy(home, gap, homes), 2 * gap - 1
        price, homes = (
            sweep.after_spilling(stretch) if is_stored else (stretch.unstored_price, stretch.unstored_homes)
        )
        home = self._travel(stretch, homes, home, last)
        if not is_stored:
            return in_home(home)
        if stretch.stored_homes & only(home) and stretch.stored_price == price:
            return in_home(home) | STORED
        leg.add(SPILL, home, stretch.first_gap, 0)
        return in_home(home)

    def _copy(self, home: Home, gap: Step, origins: HomeSet) -> Home:
        origin = self._pick(origins)
        self._leg.add(COPY_TO, home, gap, origin)
        return origin

    def _travel(self, stretch: Stretch, homes: HomeSet, home: Home, last: Point) -> Home:
        """The copies that take the value from one of `homes` at the first point to `home`. Returns that one."""
        if not homes & stretch.through:
            freedom, hops = self.sweep.freedom, vec[i64]()
            for gap in range(stretch.first_gap, stretch.last_gap + 1):
                if homes & freedom.staying[gap]:
                    homes &= freedom.staying[gap]
                else:
                    hops = append(append(hops, gap), homes)
                    homes = freedom.staying[gap] & ~freedom.blocked[2 * gap]
            for at in range(len(hops) - 2, -1, -2):
                self._leg.add(RUN, home, 2 * hops[at], last)
                home, last = self._copy(home, hops[at], hops[at + 1]), 2 * hops[at] - 1
        self._leg.add(RUN, home, stretch.first, last)
        return home

    def _in_no_home(self, stretch: Stretch, place: Place) -> Place:
        if place == NOWHERE or stretch.slot_price <= self.sweep.after_spilling(stretch)[0]:
            return place
        home = self._pick(stretch.unstored_homes)
        self._leg.add(RUN, home, stretch.first, 2 * stretch.first_gap - 1)
        self._leg.add(SPILL, home, stretch.first_gap, NONE)
        return in_home(home)
