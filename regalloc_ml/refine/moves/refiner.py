"""Which values to reroute, in which order, and what to let them take from the others."""

import math
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.machine.numbers import NONE, VirtReg
from regalloc_ml.refine.model.homes import MAX_HOMES, only
from regalloc_ml.refine.model.routes import Value
from regalloc_ml.refine.move import DISPLACED, REROUTED
from regalloc_ml.refine.moves.attempt import REACH
from regalloc_ml.refine.moves.keeper import Keeper
from regalloc_ml.refine.moves.sampler import Sampler
from regalloc_ml.refine.moves.sites import Sites
from regalloc_ml.refine.moves.trimming import Trimming
from regalloc_ml.refine.routing.freedom import Terms

# A claim covers the blocks that run at least such a share as often as its site, and so many points to either side.
_SHARES: Final = (0.0, 0.02, 0.2, 0.5, 0.9)
_UNBOUNDED: Final = 1 << 40
_WINDOWS: Final = (_UNBOUNDED, _UNBOUNDED, _UNBOUNDED, 16, 60, 200)
# So many legs after the best allocation, the search goes back to it.
_MAX_DETOUR: Final = 4096
# What the router adds to each block's frequency where size counts: as a rule, and to count little else.
_SIZE_BIAS: Final = 1.0
_STRONG_SIZE_BIAS: Final = 1e12
# At first, a move may cost up to this share of its site's cost more. That falls to 0 with the budget.
_TEMPERATURE: Final = 0.1
# How many visits around its site a value may change, if its claim has no window.
_WIDE_REACH: Final = 32
# A value of at most so many visits may change them all, as an interpreter's loop asks. A longer one does more seldom.
_SHORT_VALUE: Final = 8.0
# The chances that an attempt breaks ties at random, takes the other side of a copy along, claims the home that would
# remove that copy, may open a callee-saved register, and weighs one home fewer at the ends of blocks.
_SCATTERS: Final = 0.5
_TAKES_PARTNER: Final = 0.3
_CLAIMS_LIKED: Final = 0.6
_OPENS: Final = 0.3
_NARROWS: Final = 0.75


def _open_one(terms: Terms, value: Value) -> bool:
    """Allow one more callee-saved home, if there is any."""
    unopened = terms.banned & value.homes
    terms.banned &= ~(unopened & -unopened)
    return unopened != 0


@final
class Refiner:
    def __init__(self, keeper: Keeper) -> None:
        self.keeper, self.ledger, self.chance = keeper, keeper.ledger, keeper.chance
        self.values, self.attempt = self.ledger.values, keeper.attempt
        self.sites = Sites(self.ledger, self.chance)
        self.trimming = Trimming(keeper)
        # The attempts at the prologue since the last that gained.
        self._prologue_failures = 0.0
        if keeper.keeps_size:
            keeper.router.bias_toward_size(_SIZE_BIAS)

    def cost(self) -> float:
        """Of the routes and the prologue as they stand, for one call."""
        return self.keeper.total

    def prologue_cost(self) -> float:
        return self.ledger.prologue.cost()

    def values_cost(self) -> float:
        return sum(self.sites.cost_by_value())

    def move_count(self) -> int:
        return len(self.keeper.moves)

    def _reroute(self, value: Value, terms: Terms, slack: float) -> bool:
        self.attempt.begin()
        self.attempt.lift(value, self.attempt.regions.whole(value), terms)
        return self.keeper.conclude(REROUTED, NONE, slack, 0)

    def replace_stand_ins(self, provisional: list[Value]) -> vec[VirtReg]:
        """At any cost. Returns the values for which that fails."""
        keeper, misfits = self.keeper, vec[VirtReg]()
        costs = self.sites.cost_by_value()
        for value in sorted(provisional, key=lambda value: -costs[value.number]):
            terms = keeper.terms()
            terms.may_spill = self.ledger.prologue.slot_bytes != 0
            if not self._reroute(value, terms, math.inf) and not self._reroute_somehow(value, terms):
                misfits = append(misfits, value.number)
            keeper.commit()
        return misfits

    def _reroute_somehow(self, value: Value, terms: Terms) -> bool:
        if not self.keeper.keeps_size:
            return self._reroute(value, Terms(), math.inf)
        self.keeper.router.bias_toward_size(_STRONG_SIZE_BIAS)
        is_routed = self._reroute(value, terms, math.inf)
        self.keeper.router.bias_toward_size(_SIZE_BIAS)
        return is_routed

    def costly_values(self, costs: vec[float]) -> list[Value]:
        """The dearest first."""
        costly = [value for value in self.values.all if costs[value.number] > self.keeper.rounding]
        return sorted(costly, key=lambda value: -costs[value.number])

    def descend(self, skips_routed: bool) -> None:
        for value in self.costly_values(self.sites.cost_by_value()):
            if not self.keeper.budget():
                return
            self.improve(value, skips_routed)

    def improve(self, value: Value, skips_routed: bool) -> None:
        """Reroute it through what is free, and then with one more callee-saved home."""
        keeper = self.keeper
        if not (skips_routed and keeper.is_routed[value.number]):
            self._reroute(value, keeper.terms(), -keeper.rounding)
        terms = keeper.terms()
        if _open_one(terms, value) and self.sites.leaves_registers(value):
            self._reroute(value, terms, -keeper.rounding)

    def explore(self, odds: Sampler) -> None:
        """Simulated annealing, until the budget is spent or nothing has any odds left."""
        keeper, chance, sites = self.keeper, self.chance, self.sites
        budget = float(keeper.budget())
        while keeper.budget():
            weight = sites.gather(odds)
            share = self._odds_of_prologue(odds) if self.trimming.vacatable() else 0.0
            if weight + share <= odds.negligible:
                break
            # Finding the sites takes time in proportion to the function, so they serve for as many attempts.
            for _ in range(4 + len(self.values.visits) // 64):
                if not keeper.budget():
                    break
                keeper.router.retracing.scatters = chance.fraction() < _SCATTERS
                heat = _TEMPERATURE * float(keeper.budget()) / budget * chance.fraction()
                to_beat, best, steps = keeper.total - keeper.rounding, keeper.best, keeper.steps()
                if chance.fraction() * (weight + share) < share:
                    # Asked again, so that `note` knows which attempt it hears of.
                    self._odds_of_prologue(odds)
                    self.trimming.try_one(2, heat)
                    self._prologue_failures = 0.0 if keeper.total < to_beat else self._prologue_failures + 1.0
                else:
                    site = sites.draw()
                    sites.odds_of(site, odds)
                    self._displace(site, heat)
                    sites.note(site, keeper.total < to_beat)
                odds.note(best - keeper.best, keeper.steps() - steps)
            if self.ledger.mark() > _MAX_DETOUR:
                keeper.return_to_best()
        keeper.router.retracing.scatters = False
        keeper.return_to_best()

    def _odds_of_prologue(self, odds: Sampler) -> float:
        return odds.of_prologue(self.ledger.prologue.cost(), self._prologue_failures, len(self.values.all))

    def _displace(self, site: i64, heat: float) -> None:
        """Let the site's value claim a home around it. The move may cost `heat` times the site's cost more."""
        chance, sites, attempt = self.chance, self.sites, self.attempt
        visit = self.values.visits[sites.visit[site]]
        value, terms = self.values.all[visit.value], self._draw_terms(site)
        is_local = terms.last_claimed - terms.first_claimed < _UNBOUNDED
        reach = i64(REACH if is_local else _WIDE_REACH)
        if not is_local and chance.fraction() * float(value.visit_end - value.first_visit) < _SHORT_VALUE:
            reach = _UNBOUNDED
        liked, partner = sites.liked(site), sites.partner(site)
        attempt.begin()
        region = attempt.regions.around(value, [visit], terms.claimed_frequency, reach)
        attempt.lift(value, region, terms)
        if partner != NONE and chance.fraction() < _TAKES_PARTNER:
            other = self.values.all[partner]
            self.values.focus(other)
            seed = self.values.visits[self.values.visit_in(other, visit.block)]
            attempt.lift(other, attempt.regions.around(other, [seed], terms.claimed_frequency, REACH), terms)
        if (
            0 <= liked < MAX_HOMES
            and value.homes & ~terms.banned & only(liked)
            and chance.fraction() < _CLAIMS_LIKED
        ):
            terms.claimed = liked
        else:
            terms.claimed = attempt.claims.cheapest(value, region, terms)
        self.keeper.conclude(DISPLACED, terms.claimed, self.keeper.rounding + heat * sites.cost[site], 1)

    def _draw_terms(self, site: i64) -> Terms:
        chance, terms, visit = self.chance, self.keeper.terms(), self.values.visits[self.sites.visit[site]]
        if chance.fraction() < _OPENS:
            _open_one(terms, self.values.all[visit.value])
        if chance.below(8) == 0:
            terms.prologue_runs = 1.0
        if chance.fraction() < _NARROWS:
            terms.width -= 1
        frequency = self.values.function.blocks.relative_frequency[visit.block]
        terms.claimed_frequency = frequency * _SHARES[chance.below(len(_SHARES))]
        point, window = 2 * self.sites.step[site], _WINDOWS[chance.below(len(_WINDOWS))]
        terms.first_claimed, terms.last_claimed = point - window, point + window
        return terms
