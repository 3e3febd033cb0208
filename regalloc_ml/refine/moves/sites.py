"""The places where the routes cost something, and a draw among them by what could be gained there."""

from typing import final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.machine.numbers import NONE, VirtReg
from regalloc_ml.refine.model.homes import Home
from regalloc_ml.refine.model.ledger import Ledger
from regalloc_ml.refine.model.routes import COPY_TO, ERASED, READS, RECORD, RUN, SERVE, Mention, Value
from regalloc_ml.refine.model.timeline import Step
from regalloc_ml.refine.model.values import ELSEWHERE
from regalloc_ml.refine.moves.sampler import Sampler
from regalloc_ml.refine.routing.chance import Chance


@final
class Sites:
    def __init__(self, ledger: Ledger, chance: Chance) -> None:
        self.ledger, self.values, self.chance = ledger, ledger.values, chance
        # By site. Its mention is NONE for an instruction of the route's own.
        self.visit = vec[i64]()
        self.step = vec[Step]()
        self.cost = vec[float]()
        self._mention = vec[i64]()
        self._home = vec[Home]()
        self._is_copy = vec[i64]()
        self._cumulative = vec[float]()
        # By visit: the attempts at its sites since the last that gained.
        self._failures = vec[float]([0.0] * len(self.values.visits))

    def _find(self) -> None:
        ledger, timeline = self.ledger, self.ledger.timeline
        self.visit, self.step, self.cost = vec[i64](), vec[Step](), vec[float]()
        self._mention, self._home, self._is_copy = vec[i64](), vec[Home](), vec[i64]()
        ledger.steps += 4 + (len(self.values.visits) + len(self.values.mentions)) // 8
        for visit in self.values.visits:
            records = visit.leg.records
            for at in range(0, len(records), RECORD):
                kind, home, step, number = records[at], records[at + 1], records[at + 2], NONE
                if kind == RUN or home == ERASED:
                    continue
                if kind == SERVE:
                    mention = self.values.mentions[step]
                    if home >= 0 and not self._could_vanish(mention):
                        continue
                    price, step, number = ledger.price_of(mention, home), mention.step, mention.number
                else:
                    price = ledger.prices.of(ledger.form_of(visit, kind, records[at + 3]))
                if price > 0:
                    self.visit, self.step = append(self.visit, visit.number), append(self.step, step)
                    self.cost = append(self.cost, float(price) * ledger.weight[timeline.block[step]])
                    self._mention = append(self._mention, number)
                    is_copy = kind == COPY_TO or (kind == SERVE and home >= 0)
                    self._is_copy = append(self._is_copy, 1 if is_copy else 0)
                    if kind == COPY_TO and self.chance.below(2):
                        home = records[at + 3]
                    self._home = append(self._home, home if kind == COPY_TO else NONE)

    def _could_vanish(self, mention: Mention) -> bool:
        """A copy cannot, if its source lives on beside it, or if its two sides have no home in common."""
        if mention.partner == NONE:
            return (
                0 <= mention.fixed_partner < ELSEWHERE and (mention.allowed >> mention.fixed_partner) & 1 != 0
            )
        partner = self.values.mentions[mention.partner]
        source = mention if mention.kind == READS else partner
        return mention.allowed & partner.allowed != 0 and not (source.is_live_after and source.kind == READS)

    def cost_by_value(self) -> vec[float]:
        self._find()
        costs = vec[float]([0.0] * len(self.values.all))
        for site in range(len(self.cost)):
            costs[self.values.visits[self.visit[site]].value] += self.cost[site]
        return costs

    def leaves_registers(self, value: Value) -> bool:
        for number in range(value.first_visit, value.visit_end):
            records = self.values.visits[number].leg.records
            for at in range(0, len(records), RECORD):
                if records[at] > COPY_TO or records[at + 1] < 0:
                    return True
        return False

    def gather(self, odds: Sampler) -> float:
        """Prepare `draw`. Returns the sum of all sites' odds."""
        self._find()
        self._cumulative, total = vec[float](capacity=len(self.cost)), 0.0
        for site in range(len(self.cost)):
            total += self.odds_of(site, odds)
            self._cumulative = append(self._cumulative, total)
        return total

    def odds_of(self, site: i64, odds: Sampler) -> float:
        visit, number = self.values.visits[self.visit[site]], self._mention[site]
        is_copy = self._is_copy[site] != 0
        value, failures = self.values.all[visit.value], self._failures[visit.number]
        return odds.of_site(value, self.cost[site], failures, is_copy, number != NONE)

    def draw(self) -> i64:
        low, high = i64(0), len(self._cumulative) - 1
        target = self.chance.fraction() * self._cumulative[high]
        while low < high:
            middle = (low + high) >> 1
            if self._cumulative[middle] < target:
                low = middle + 1
            else:
                high = middle
        return low

    def note(self, site: i64, has_gained: bool) -> None:
        visit = self.visit[site]
        self._failures[visit] = 0.0 if has_gained else self._failures[visit] + 1.0

    def liked(self, site: i64) -> Home:
        """A home in which the site's copy would vanish; negative if it is no copy."""
        number = self._mention[site]
        return self._home[site] if number == NONE else self.ledger.partner_of(self.values.mentions[number])

    def partner(self, site: i64) -> VirtReg:
        """The value on the other side of the site's copy, or NONE."""
        number = self._mention[site]
        other = NONE if number == NONE else self.values.mentions[number].partner
        return NONE if other == NONE else self.values.mentions[other].value
