"""Which moves to attempt, in which order, and which to keep."""

import math
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.machine.numbers import NONE, VirtReg, filled
from regalloc_ml.refine.attempt import Attempt
from regalloc_ml.refine.chance import Chance
from regalloc_ml.refine.freedom import Terms
from regalloc_ml.refine.homes import MAX_HOMES, Home, HomeSet, lowest, only
from regalloc_ml.refine.ledger import Ledger
from regalloc_ml.refine.moves import DISPLACED, REROUTED, SANK_PROLOGUE, VACATED, Move
from regalloc_ml.refine.router import Router
from regalloc_ml.refine.routes import FOLDS_SLOT, RECORD, RELOAD, RUN, SPILL, Value, Visit
from regalloc_ml.refine.sites import Sites
from regalloc_ml.refine.tuning import T
from regalloc_ml.support.signals import heed_signals

# A change of the cost by less than this share of it is rounding.
_ROUNDING: Final = 1e-9
_THRESHOLDS: Final = (0.0, 0.02, 0.2, 0.5, 0.9)
_WINDOWS: Final = (1 << 40, 1 << 40, 1 << 40, 16, 60, 200)


@final
class Search:
    def __init__(self, ledger: Ledger, keeps_size: bool) -> None:
        self.ledger, self.values, self.prologue = ledger, ledger.values, ledger.prologue
        self.frequencies = self.values.function.blocks.relative_frequency
        self.chance = Chance()
        self.router = Router(ledger, self.chance)
        self.attempt = Attempt(self.router)
        self.regions = self.attempt.regions
        self.sites = Sites(ledger, self.chance)
        self.moves: list[Move] = []
        # By value.
        self.is_routed = filled(len(self.values.all), 0)
        self.size_limit = ledger.total_size() if keeps_size else i64(1 << 60)
        self.limit: i64 = 0
        self.total = ledger.total()
        self._size = ledger.total_size()
        # The journal goes back to the best allocation so far. These are its total and cost, and its moves.
        self._best = self.total
        self._best_cost = ledger.cost
        self._best_moves = 0
        self._rounding = _ROUNDING * (abs(self.total) + 1.0)

    def steps(self) -> i64:
        return self.ledger.steps + self.prologue.steps + self.router.elimination.steps

    def has_budget(self) -> bool:
        return self.steps() < self.limit

    def _terms(self, opens: i64) -> Terms:
        """They allow so many callee-saved registers beyond those in use, of each bank."""
        terms = Terms()
        terms.banned = self.prologue.unopened()
        terms.prologue_runs = self.prologue.runs()
        return terms

    def _open(self, terms: Terms, value: Value) -> bool:
        unopened = terms.banned & value.homes
        terms.banned &= ~(unopened & -unopened)
        return unopened != 0

    def _conclude(self, kind: str, home: Home, slack: float, chances: i64) -> bool:
        """Finish the attempt, and keep it if it costs less than `slack` more."""
        ledger, attempt = self.ledger, self.attempt
        before = self.steps()
        is_kept = attempt.finish(self.total + slack, chances)
        T.count(kind + " n", 1.0)
        T.count(kind + " steps", float(self.steps() - before))
        if not is_kept or ledger.total_size() > max(self.size_limit, self._size):
            attempt.undo()
            return False
        saved, self.total, self._size = self.total - ledger.total(), ledger.total(), ledger.total_size()
        for job in attempt.jobs:
            self.is_routed[job.value.number] = 1
        if abs(saved) > self._rounding:
            name = "" if home == NONE else self.values.function.registers.names[ledger.timeline.homes.representative[home]]
            self.moves.append(Move(kind, tuple([int(job.value.number) for job in attempt.jobs]), name, saved))
        if self.total <= self._best + self._rounding:
            self._commit()
        return True

    def _commit(self) -> None:
        self.ledger.commit()
        self._best, self._best_cost, self._best_moves = self.total, self.ledger.cost, len(self.moves)

    def _return_to_best(self) -> None:
        self.ledger.undo(0, self._best_cost)
        self.total, self._size = self.ledger.total(), self.ledger.total_size()
        del self.moves[self._best_moves :]

    # The first pass.

    def replace_stand_ins(self, provisional: list[Value]) -> vec[VirtReg]:
        """Returns the values for which that fails."""
        misfits, limit = vec[VirtReg](), self.size_limit
        self.size_limit = 1 << 60
        costs = self.sites.cost_by_value()
        for value in sorted(provisional, key=lambda value: -costs[value.number]):
            terms = self._terms(0)
            terms.may_spill = self.prologue.slot_bytes != 0
            if not self._reroute(value, terms, math.inf) and not self._reroute(value, Terms(), math.inf):
                misfits = append(misfits, value.number)
            self._commit()
        self.size_limit = limit
        return misfits

    def _reroute(self, value: Value, terms: Terms, slack: float) -> bool:
        self.attempt.begin()
        self.attempt.lift(value, self.regions.whole(value), terms)
        return self._conclude(REROUTED, NONE, slack, 0)

    def descend(self, skipped: vec[i64]) -> None:
        """Reroute each value that costs something through what is free, the dearest first."""
        costs = self.sites.cost_by_value()
        costly = [value for value in self.values.all if costs[value.number] > self._rounding]
        for value in sorted(costly, key=lambda value: -costs[value.number]):
            if not self.has_budget():
                return
            terms = self._terms(0)
            if not skipped[value.number]:
                self._reroute(value, terms, -self._rounding)
            terms = self._terms(0)
            if self.sites.uses_memory(value) and self._open(terms, value):
                self._reroute(value, terms, -self._rounding)

    # Moves for the prologue's sake.

    def trim_prologue(self, chances: i64) -> None:
        if not self.prologue.cost():
            return
        self._sink(chances)
        homes = self._vacatable()
        while homes and self.has_budget():
            home = lowest(homes)
            homes &= homes - 1
            self._vacate(only(home), chances, -self._rounding)
        if self._vacatable() & (self._vacatable() - 1) and self.has_budget():
            self._vacate(self._vacatable(), chances, -self._rounding)

    def _vacatable(self) -> HomeSet:
        return self.prologue.saved & ~self.prologue.always_saved

    def _vacate(self, homes: HomeSet, chances: i64, slack: float) -> bool:
        terms, timeline = self._terms(0), self.ledger.timeline
        terms.banned |= homes
        tenants: dict[int, list[Visit]] = {}
        for block in timeline.function.blocks.layout:
            seen: i64 = NONE
            for point in range(2 * timeline.start[block] + 1, 2 * timeline.end[block] + 1):
                held = self.ledger.occupied[point] & homes
                while held:
                    visit = self.ledger.occupant(lowest(held), point)
                    held &= held - 1
                    if visit.number != seen:
                        seen = visit.number
                        tenants.setdefault(visit.value, []).append(visit)
            if len(tenants) > 12:
                return False
        self.ledger.steps += self.ledger.points >> 3
        return self._move_out(tenants, terms, VACATED, NONE if homes & (homes - 1) else lowest(homes), chances, slack)

    def _move_out(self, tenants: dict[int, list[Visit]], terms: Terms, kind: str, home: Home, chances: i64, slack: float) -> bool:
        if not tenants:
            return False
        self.attempt.begin()
        numbers = list(tenants)
        while numbers:
            value = self.values.all[numbers.pop(self.chance.below(len(numbers)))]
            seeds = tenants[value.number]
            self.attempt.lift(value, self.regions.around(value, seeds, 0.0, 64), terms).lost_visit = seeds[0].number
        return self._conclude(kind, home, slack, chances)

    def _sink(self, chances: i64) -> None:
        """Clear the needy blocks that keep the prologue where it is."""
        prologue, blocks = self.prologue, self.values.function.blocks
        if not prologue.may_sink:
            return
        levels = {prologue.runs_for(block) for block in blocks.layout if prologue.needs[block] and self.has_budget()}
        for level in sorted(levels)[:3]:
            if level >= prologue.runs() or not self.has_budget():
                return
            terms = self._terms(0)
            terms.prologue_runs = level
            tenants: dict[int, list[Visit]] = {}
            for visit in self.values.visits:
                if prologue.needs[visit.block] and prologue.runs_for(visit.block) > level and self._is_needy(visit):
                    tenants.setdefault(visit.value, []).append(visit)
            self.ledger.steps += len(self.values.visits) >> 2
            if self._move_out(tenants, terms, SANK_PROLOGUE, NONE, chances, -self._rounding):
                return

    def _is_needy(self, visit: Visit) -> bool:
        records, callee_saved = visit.leg.records, self.ledger.timeline.homes.callee_saved
        for at in range(0, len(records), RECORD):
            kind, home = records[at], records[at + 1]
            if kind == SPILL or kind == RELOAD or home == FOLDS_SLOT or (kind == RUN and only(home) & callee_saved):
                return True
        return False

    # The search.

    def explore(self) -> None:
        chance, sites, start = self.chance, self.sites, self.steps()
        self.attempt.reach = int(T.reach)
        while self.has_budget():
            heed_signals()
            share = T.vacate * self.prologue.cost() / (1.0 + sites.prologue_failures / T.decay) if self._vacatable() else 0.0
            if sites.prologue_failures > T.patience * 2:
                share = 0.0
            weight = sites.gather()
            if weight + share <= self._rounding:
                break
            for _ in range(4 + len(self.values.visits) // 64):
                if not self.has_budget():
                    break
                self.router.retracing.scatters = chance.fraction() < T.scatter
                heat = T.heat * float(self.limit - self.steps()) / float(self.limit - start) * -math.log(chance.fraction())
                before = self.total
                if chance.fraction() * (weight + share) < share:
                    self._try_prologue(heat)
                    sites.prologue_failures = 0.0 if self.total < before - self._rounding else sites.prologue_failures + 1.0
                else:
                    site = sites.draw()
                    self._displace(site, heat)
                    sites.note(site, self.total < before - self._rounding)
            if self.ledger.mark() > 4096:
                self._return_to_best()
        self.router.retracing.scatters = False
        self._return_to_best()

    def _try_prologue(self, heat: float) -> None:
        homes = self._vacatable()
        self.ledger.steps += 10
        if self.prologue.may_sink and self.chance.below(3) == 0:
            self._sink(int(T.chances))
        elif homes:
            chosen = only(self.chance.home_among(homes))
            if self.chance.below(3) == 0:
                chosen |= only(self.chance.home_among(homes))
            self._vacate(chosen, int(T.chances), self._rounding + heat * self.prologue.runs())

    def _displace(self, site: i64, heat: float) -> None:
        chance, sites, attempt = self.chance, self.sites, self.attempt
        visit = self.values.visits[sites.visit[site]]
        value, frequency, terms = self.values.all[visit.value], self.frequencies[visit.block], self._terms(0)
        if chance.fraction() < T.opening:
            self._open(terms, value)
        if chance.below(8) == 0:
            terms.prologue_runs = 1.0
        window = _WINDOWS[chance.below(len(_WINDOWS))]
        terms.claimed_frequency = frequency * _THRESHOLDS[chance.below(len(_THRESHOLDS))]
        terms.first_claimed, terms.last_claimed = 2 * sites.step[site] - window, 2 * sites.step[site] + window
        attempt.begin()
        region = self.regions.around(value, [visit], terms.claimed_frequency, int(T.lead_reach) if window > 200 else 4 + window // 8)
        liked, partner = sites.liked(site), sites.partner(site)
        attempt.lift(value, region, terms)
        if partner != NONE and chance.fraction() < T.web:
            other = self.values.all[partner]
            self.values.focus(other)
            seed = self.values.visits[self.values.visit_in(other, visit.block)]
            attempt.lift(other, self.regions.around(other, [seed], terms.claimed_frequency, attempt.reach), terms)
        if 0 <= liked < MAX_HOMES and value.homes & ~terms.banned & only(liked) and chance.fraction() < T.liked:
            terms.claimed = liked
        else:
            terms.claimed = attempt.claims.cheapest(value, region, terms)
        self._conclude(DISPLACED, terms.claimed, self._rounding + heat * sites.cost[site], int(T.chances))
