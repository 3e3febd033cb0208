"""The cheapest route for one value through some of its blocks, while everything else stays as it is.

Each block's entry and exit is a node, with a few places as its options; an edge that does not branch or join makes its
two ends one node. A sweep prices the way through a block for each pair of options, and elimination chooses among them.
"""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.machine.numbers import NONE, filled
from regalloc_ml.refine.model.homes import MAX_HOMES, Home, HomeSet, lowest, only
from regalloc_ml.refine.model.ledger import Ledger
from regalloc_ml.refine.model.prices import IMPOSSIBLE
from regalloc_ml.refine.model.routes import (
    NOWHERE,
    READS,
    RECORD,
    RUN,
    STORED,
    Leg,
    Place,
    Value,
    Visit,
    covers,
    home_of,
    in_home,
)
from regalloc_ml.refine.routing.chance import Chance
from regalloc_ml.refine.routing.elimination import FORBIDDEN, MAX_OPTIONS, Elimination
from regalloc_ml.refine.routing.freedom import Freedom, Terms
from regalloc_ml.refine.routing.retrace import Retracing
from regalloc_ml.refine.routing.sweep import Sweep

# What holding a home at a node costs, in units of price. It only keeps a value from holding one for nothing.
_RENT: Final = 0.01


@final
class Router:
    def __init__(self, ledger: Ledger, chance: Chance) -> None:
        self.ledger, self.values, self.chance = ledger, ledger.values, chance
        self.blocks = ledger.values.function.blocks
        self.freedom = Freedom(ledger)
        self.sweep = Sweep(self.freedom)
        self.retracing = Retracing(self.sweep, chance)
        self.elimination = Elimination()
        # By block: what the router takes a price there to cost.
        self.weight = ledger.weight
        self.is_biased = False
        # Of the last route, with what breaks its ties.
        self.cost = 0.0
        self._stamp: i64 = 0
        self._candidates = vec[Home]()
        self._merits = vec[float]([0.0] * MAX_HOMES)
        # By node: how many options it has, the homes that can be had there, and the option that it had before.
        self._counts = vec[i64]()
        self._available = vec[HomeSet]()
        self._former = vec[Place]()
        self._may_be_nowhere = vec[i64]()
        # By node and option.
        self._places = vec[Place]()
        self._local_cost = 0.0

    def bias_toward_size(self, frequency: float) -> None:
        """Take each block to run so much more often than it does, which favours few instructions over cold ones."""
        self.weight = vec[float](
            [weight + frequency * self.ledger.prices.unit for weight in self.ledger.weight]
        )
        self.is_biased = True

    def route(self, value: Value, region: list[Visit], terms: Terms, bound: float) -> list[Leg]:
        """A leg for each visit of the region, whose own must be lifted. None at all unless they cost below `bound`."""
        values, sweep = self.values, self.sweep
        values.focus(value)
        values.detail(value)
        self.freedom.begin(value, terms)
        self._stamp += 1
        self.ledger.steps += 10
        for visit in region:
            visit.stamp, visit.entry_node, visit.exit_node = self._stamp, NONE, NONE
            self.freedom.survey(value, visit)
        self._make_nodes(value, region)
        if len(self._former):
            self._choose_candidates(value, region, terms)
            self._list_options(value, terms, self._stays_stored(value, region))
        self._local_cost = 0.0
        for visit in region:
            self._price_block(value, visit)
            if visit.is_live_out or visit.is_live_in:
                self._price_edges(value, visit)
        cost = self.cost = self._local_cost + (self.elimination.solve() if len(self._former) else 0.0)
        legs: list[Leg] = []
        if cost < min(bound, FORBIDDEN / 2):
            self.retracing.claimed = i64(0) if terms.claimed == NONE else only(terms.claimed)
            for visit in region:
                sweep.begin(value, visit)
                self.retracing.favoured = _first_home(visit.latest)
                legs.append(
                    self.retracing.leg(visit, self._chosen(visit.entry_node), self._chosen(visit.exit_node))
                )
        return legs

    def _chosen(self, node: i64) -> Place:
        return NOWHERE if node == NONE else self._places[node * MAX_OPTIONS + self.elimination.choice[node]]

    # Nodes and their options.

    def _make_nodes(self, value: Value, region: list[Visit]) -> None:
        visits = self.values.visits
        self._available, self._former, self._may_be_nowhere = vec[HomeSet](), vec[Place](), vec[i64]()
        for visit in region:
            if not visit.is_live_out:
                continue
            only_one, count = NONE, i64(0)
            for block in self.blocks.successors[visit.block]:
                if self.values.entering(value, block) != NONE:
                    only_one, count = self.values.entering(value, block), count + 1
            if count == 1 and visits[only_one].stamp == self._stamp:
                visit.exit_node = self._entry_node(visits[only_one])
                self._available[visit.exit_node] &= visit.leaving
                continue
            visit.exit_node = self._add_node(visit.leaving, visit.latest.exit, visit.stretch.source != NONE)
            for block in self.blocks.successors[visit.block]:
                number = self.values.entering(value, block)
                if (
                    number != NONE
                    and visits[number].stamp == self._stamp
                    and len(self.blocks.predecessors[block]) == 1
                ):
                    visits[number].entry_node = visit.exit_node
        for visit in region:
            if visit.is_live_in:
                self._entry_node(visit)

    def _entry_node(self, visit: Visit) -> i64:
        if visit.entry_node == NONE:
            has_mentions = visit.first_mention < visit.mention_end
            stretch = self.values.mentions[visit.first_mention].stretch if has_mentions else visit.stretch
            visit.entry_node = self._add_node(visit.entering, visit.latest.entry, stretch.source != NONE)
        return visit.entry_node

    def _add_node(self, available: HomeSet, former: Place, may_be_nowhere: bool) -> i64:
        self._available, self._former = append(self._available, available), append(self._former, former)
        self._may_be_nowhere = append(self._may_be_nowhere, i64(may_be_nowhere))
        return len(self._former) - 1

    def _choose_candidates(self, value: Value, region: list[Visit], terms: Terms) -> None:
        """Each candidate is the home that best serves the blocks and the copies that those before it do not."""
        merits, mentions = self._merits, self.values.mentions
        self._candidates = vec[Home](capacity=terms.width)
        taken: HomeSet = 0
        if terms.claimed != NONE:
            self._candidates, taken = append(self._candidates, terms.claimed), only(terms.claimed)
        offered: HomeSet = 0
        for homes in self._available:
            offered |= homes
        while len(self._candidates) < terms.width and offered & ~taken:
            self._credit(offered & ~taken, 0.0, True)
            for visit in region:
                weight = self.weight[visit.block]
                if visit.clear & offered != offered:
                    self._credit(
                        visit.clear & offered & ~taken, weight * (0.05 if visit.clear & taken else 2.0), False
                    )
                if not visit.clear:
                    self._credit((visit.entering | visit.leaving) & offered & ~taken, 0.01 * weight, False)
                for number in range(visit.first_mention, visit.mention_end):
                    mention = mentions[number]
                    self._credit(mention.liked & mention.serving & offered & ~taken, 1.5 * weight, False)
            best, most, homes = NONE, -1.0, offered & ~taken
            while homes:
                home = lowest(homes)
                homes &= homes - 1
                merit = merits[home] * (
                    0.7 + 0.3 * self.chance.fraction() if self.retracing.scatters else 1.0
                )
                if merit > most:
                    best, most = home, merit
            self._candidates, taken = append(self._candidates, best), taken | only(best)
            self.ledger.steps += 2 + len(region)

    def _credit(self, homes: HomeSet, merit: float, replaces: bool) -> None:
        merits = self._merits
        while homes:
            home = lowest(homes)
            merits[home] = merit if replaces else merits[home] + merit
            homes &= homes - 1

    def _stays_stored(self, value: Value, region: list[Visit]) -> bool:
        """Whether it is stored wherever it enters the region, and not written there. That halves the options."""
        values = self.values
        for visit in region:
            for number in range(visit.first_mention, visit.mention_end):
                if values.mentions[number].kind != READS:
                    return False
            for block in self.blocks.predecessors[visit.block]:
                before = values.visits[values.visit_in(value, block)]
                if before.stamp != self._stamp and not before.leg.exit & STORED:
                    return False
        return True

    def _list_options(self, value: Value, terms: Terms, stays_stored: bool) -> None:
        """A node's first option is the one that it is held to, if it must be: as close as can be to what it had."""
        count = len(self._former)
        self._counts, self._places = filled(count, 0), filled(count * MAX_OPTIONS, NOWHERE)
        may_spill = terms.may_spill and not value.is_constant
        for node in range(count):
            available, former = self._available[node], self._former[node]
            stored = STORED if stays_stored else former & STORED if may_spill else NOWHERE
            homes: i64 = 0
            for position in range(-2, len(self._candidates)):
                home = (
                    terms.claimed
                    if position == -2
                    else home_of(former)
                    if position == -1
                    else self._candidates[position]
                )
                if home != NONE and available & only(home) and homes < terms.width:
                    available, homes = available & ~only(home), homes + 1
                    self._add_option(node, in_home(home) | stored)
                    if may_spill and not stays_stored:
                        self._add_option(node, in_home(home) | (STORED - stored))
                if position == -1:
                    if not stays_stored and (self._may_be_nowhere[node] or not may_spill):
                        self._add_option(node, NOWHERE)
                    if may_spill or stays_stored:
                        self._add_option(node, STORED)
            # With none of the candidates to be had, any home is better than none.
            if not homes and available:
                self._add_option(node, in_home(lowest(available)) | stored)
        self.elimination.begin(self._counts)

    def _add_option(self, node: i64, place: Place) -> None:
        self._places[node * MAX_OPTIONS + self._counts[node]] = place
        self._counts[node] += 1

    # Tables.

    def _price_block(self, value: Value, visit: Visit) -> None:
        sweep, elimination, places = self.sweep, self.elimination, self._places
        entry, exit, weight = visit.entry_node, visit.exit_node, self.weight[visit.block]
        entries = i64(1) if entry == NONE else self._counts[entry]
        exits = i64(1) if exit == NONE else self._counts[exit]
        at = elimination.add_table(entry, exit) if entry != NONE and exit != NONE and entry != exit else NONE
        self.ledger.steps += entries * (1 + visit.mention_end - visit.first_mention)
        sweep.begin(value, visit)
        for first in range(entries):
            sweep.run(visit, NOWHERE if entry == NONE else places[entry * MAX_OPTIONS + first])
            for second in range(exits):
                place = NOWHERE if exit == NONE else places[exit * MAX_OPTIONS + second]
                price = sweep.price_of(visit, place)
                cost = FORBIDDEN if price >= IMPOSSIBLE // 2 else weight * float(price)
                if place > STORED:
                    cost += weight * _RENT
                if at != NONE:
                    elimination.entries[at] = cost
                    at += 1
                elif entry != NONE:
                    if exit == NONE or first == second:
                        elimination.own[entry * MAX_OPTIONS + first] += cost
                elif exit != NONE:
                    elimination.own[exit * MAX_OPTIONS + second] += cost
                else:
                    self._local_cost += cost

    def _price_edges(self, value: Value, visit: Visit) -> None:
        """Those within the region that join two nodes, and those that lead in or out, whose other end stays."""
        visits, elimination, places = self.values.visits, self.elimination, self._places
        node = visit.entry_node
        if node != NONE:
            for block in self.blocks.predecessors[visit.block]:
                before = visits[self.values.visit_in(value, block)]
                for option in range(0 if before.stamp == self._stamp else self._counts[node]):
                    if not covers(before.leg.exit, places[node * MAX_OPTIONS + option]):
                        elimination.own[node * MAX_OPTIONS + option] = FORBIDDEN
        node = visit.exit_node
        if node == NONE:
            return
        for block in self.blocks.successors[visit.block]:
            number = self.values.entering(value, block)
            if number == NONE:
                continue
            after = visits[number]
            if after.stamp != self._stamp:
                for option in range(self._counts[node]):
                    if not covers(places[node * MAX_OPTIONS + option], after.leg.entry):
                        elimination.own[node * MAX_OPTIONS + option] = FORBIDDEN
            elif after.entry_node != node:
                at = elimination.add_table(node, after.entry_node)
                entries, needs = elimination.entries, after.entry_node * MAX_OPTIONS
                for option in range(node * MAX_OPTIONS, node * MAX_OPTIONS + self._counts[node]):
                    for need in range(needs, needs + self._counts[after.entry_node]):
                        entries[at] = 0.0 if covers(places[option], places[need]) else FORBIDDEN
                        at += 1


def _first_home(leg: Leg) -> HomeSet:
    """One of the homes that the leg uses, or none."""
    for at in range(0, len(leg.records), RECORD):
        if leg.records[at] == RUN:
            return only(leg.records[at + 1])
    return 0
