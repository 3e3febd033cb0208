"""One attempt at a move: lift some routes, lay them anew, and follow with those that they displace."""

import math
from typing import Final, final

from mypy_extensions import i64

from regalloc_ml.machine.numbers import NONE
from regalloc_ml.refine.model.homes import only
from regalloc_ml.refine.model.routes import LIFTED, RECORD, RUN, Leg, Value, Visit
from regalloc_ml.refine.moves.claims import Claims
from regalloc_ml.refine.routing.freedom import Terms
from regalloc_ml.refine.routing.regions import Regions
from regalloc_ml.refine.routing.router import Router

_MAX_VALUES: Final = 16
# How many visits around those that it loses a displaced value may change.
REACH: Final = 8
# A value that waits to be laid is expected to cost at least this share of what it did.
_OPTIMISM: Final = 0.8
# Shares of the frequency where a value lost its home: it claims blocks above the first, and moves above the second.
_CLAIMED_SHARE: Final = 0.5
_MOVED_SHARE: Final = 0.1


@final
class Job:
    def __init__(self, value: Value, region: list[Visit], terms: Terms) -> None:
        self.value = value
        self.region = region
        self.terms = terms
        # What its legs cost before they were lifted, and if it was displaced, the hottest visit that lost its home.
        self.refund = 0.0
        self.lost_visit: i64 = NONE


@final
class Attempt:
    def __init__(self, router: Router) -> None:
        self.router, self.ledger, self.values, self.chance = (
            router,
            router.ledger,
            router.values,
            router.chance,
        )
        self.regions = Regions(self.values)
        self.claims = Claims(self.ledger, self.chance)
        self.jobs: list[Job] = []
        self._mark: i64 = 0
        self._cost = 0.0
        self._chances: i64 = 0

    def begin(self) -> None:
        self.jobs, self._mark, self._cost = [], self.ledger.mark(), self.ledger.cost

    def lift(self, value: Value, region: list[Visit], terms: Terms) -> Job:
        job, before = Job(value, region, terms), self.ledger.cost
        for visit in region:
            self.ledger.lay(visit, LIFTED)
        job.refund = before - self.ledger.cost
        self.router.freedom.is_protected[value.number] = 1
        self.jobs.append(job)
        return job

    def finish(self, ceiling: float, chances: i64) -> bool:
        """Lay all that is lifted. False unless that is possible at a total below `ceiling`, and then call `undo`.

        `chances` is how often a value that finds no good route may displace others in its turn.
        """
        self._chances, done = chances, 0
        while done < len(self.jobs) <= _MAX_VALUES and self._lay(done, ceiling):
            done += 1
        for job in self.jobs:
            self.router.freedom.is_protected[job.value.number] = 0
        return done == len(self.jobs) and self.ledger.total() < ceiling

    def undo(self) -> None:
        self.ledger.undo(self._mark, self._cost)

    def _lay(self, position: i64, ceiling: float) -> bool:
        job, ledger = self.jobs[position], self.ledger
        bound = ceiling - ledger.total()
        for later in range(position + 1, len(self.jobs)):
            bound -= min(self.jobs[later].refund, _OPTIMISM * self.jobs[later].refund)
        # The router's own costs include what breaks its ties.
        bound += (
            math.inf if self.router.is_biased else 1e-3 * (abs(bound) + abs(job.refund)) + self._crumb(job)
        )
        terms = job.terms
        legs = self.router.route(job.value, job.region, terms, bound)
        if not legs and terms.claimed == NONE and self._chances > 0 and job.lost_visit != NONE:
            self._chances -= 1
            terms = self._further_claim(job)
            if terms.claimed != NONE:
                legs = self.router.route(job.value, job.region, terms, bound)
        if not legs:
            return False
        if terms.claimed != NONE:
            self._displace(legs, terms)
        for at in range(len(legs)):
            ledger.lay(job.region[at], legs[at])
        for leg in legs:
            if ledger.is_impossible(leg):
                return False
        return True

    def _crumb(self, job: Job) -> float:
        weight = 0.0
        for visit in job.region:
            weight += self.ledger.weight[visit.block]
        return 8.0 * weight

    def _further_claim(self, job: Job) -> Terms:
        terms, visit = job.terms.without_claim(), self.values.visits[job.lost_visit]
        terms.claimed_frequency = self.values.function.blocks.relative_frequency[visit.block] * _CLAIMED_SHARE
        self.values.focus(job.value)
        terms.claimed = self.claims.cheapest(job.value, job.region, terms)
        return terms

    def _displace(self, legs: list[Leg], terms: Terms) -> None:
        ledger, home = self.ledger, terms.claimed
        losers: dict[int, list[Visit]] = {}
        last: i64 = NONE
        for leg in legs:
            records = leg.records
            for at in range(0, len(records), RECORD):
                if records[at] != RUN or records[at + 1] != home:
                    continue
                for point in range(records[at + 2], records[at + 3] + 1):
                    if ledger.occupied[point] & only(home) and ledger.occupant(home, point).number != last:
                        loser = ledger.occupant(home, point)
                        last = loser.number
                        losers.setdefault(loser.value, []).append(loser)
        # The short ones have the fewest ways out, so they go first.
        for number in sorted(
            losers, key=lambda number: self.values.all[number].visit_end - self.values.all[number].first_visit
        ):
            self._lift_loser(self.values.all[number], losers[number], terms.without_claim())

    def _lift_loser(self, value: Value, seeds: list[Visit], terms: Terms) -> None:
        frequencies = self.values.function.blocks.relative_frequency
        coldest = hottest = seeds[0]
        for visit in seeds:
            coldest = visit if frequencies[visit.block] < frequencies[coldest.block] else coldest
            hottest = visit if frequencies[visit.block] > frequencies[hottest.block] else hottest
        region = self.regions.around(value, seeds, _MOVED_SHARE * frequencies[coldest.block], REACH)
        self.lift(value, region, terms).lost_visit = hottest.number
