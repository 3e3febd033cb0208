"""The cheapest placement for one value through some of its blocks, while everything else stays as it is.

Each block's entry and exit is a node, with a few locations as its options; an edge that does not branch or join makes
its two ends one node. A sweep prices each block for each pair of options, and elimination chooses among them.
"""

import math
from typing import Final, final

from librt.vecs import append, extend, vec
from mypy_extensions import i64

from regalloc_ml.machine.numbers import NONE, Row, filled
from regalloc_ml.refine.model.colors import MAX_COLORS, Color, ColorSet, add_to_each, lowest, only
from regalloc_ml.refine.model.prices import BYTE_PRICE, IMPOSSIBLE
from regalloc_ml.refine.model.ranges import (
    NO_LIVE_BLOCK,
    NOWHERE,
    OCCUPY,
    READS,
    RECORD,
    STORED,
    BlockPlacement,
    LiveBlock,
    Location,
    Value,
    color_of,
    covers,
    in_color,
)
from regalloc_ml.refine.model.solution import Solution
from regalloc_ml.refine.placement.availability import Availability, Constraints
from regalloc_ml.refine.placement.backtrace import Backtrace
from regalloc_ml.refine.placement.elimination import FORBIDDEN, MAX_OPTIONS, Elimination
from regalloc_ml.refine.placement.sweep import Sweep
from regalloc_ml.refine.random_generator import RandomGenerator

# What holding a color at a node costs, in units of price. It only keeps a value from holding one for nothing.
_HOLDING_PRICE: Final = 0.01
# In choosing candidates a copy counts as 1.5, and with this a byte as 0.5.
_SURCHARGE_SHARE: Final = 0.5 / BYTE_PRICE


@final
class Placer:
    def __init__(self, solution: Solution, random: RandomGenerator) -> None:
        self.solution, self.values, self.random = solution, solution.values, random
        self.blocks = solution.values.function.blocks
        self.availability = Availability(solution)
        self.sweep = Sweep(self.availability)
        self.backtrace = Backtrace(self.sweep, random)
        self.elimination = Elimination()
        # By block: what the placer takes a price there to cost.
        self.weight = solution.weight
        self.is_biased = False
        self._stamp: i64 = 0
        self._candidates = vec[Color]()
        # By node: how many options it has, the colors that can be had there, and the option that it had before.
        self._counts = vec[i64]()
        self._available = vec[ColorSet]()
        self._former = vec[Location]()
        self._may_be_nowhere = vec[i64]()
        # By node and option.
        self._locations = vec[Location]()
        self._local_cost = 0.0

    def bias_toward_size(self, frequency: float) -> None:
        """Take each block to run so much more often than it does, which favours few instructions over cold ones."""
        self.weight = vec[float](
            [weight + frequency * self.solution.prices.unit for weight in self.solution.weight]
        )
        self.is_biased = True

    def place_value(
        self, value: Value, region: list[LiveBlock], constraints: Constraints, bound: float
    ) -> list[BlockPlacement]:
        """A placement for each live block of an unassigned region, or none unless they cost below `bound`."""
        values, sweep = self.values, self.sweep
        values.focus(value)
        values.detail(value)
        self.availability.begin(value, constraints)
        self._stamp += 1
        self.solution.steps += 10
        for live_block in region:
            live_block.stamp, live_block.entry_node, live_block.exit_node = self._stamp, NONE, NONE
            self.availability.survey(value, live_block)
        self._make_nodes(value, region)
        if len(self._former):
            self._choose_candidates(value, region, constraints)
            self._list_options(value, constraints, self._stays_stored(value, region))
        self._local_cost = 0.0
        for live_block in region:
            self._price_block(value, live_block)
            self._price_edges(value, live_block)
        cost = self._local_cost + (self.elimination.solve() if len(self._former) else 0.0)
        placements: list[BlockPlacement] = []
        if cost < min(bound, FORBIDDEN / 2):
            self.backtrace.claimed = i64(0) if constraints.claimed == NONE else only(constraints.claimed)
            for live_block in region:
                sweep.begin(value, live_block)
                self.backtrace.favoured = _first_color(live_block.latest)
                entry, exit = self._chosen(live_block.entry_node), self._chosen(live_block.exit_node)
                placements.append(self.backtrace.placement(live_block, entry, exit))
        return placements

    def _chosen(self, node: i64) -> Location:
        return (
            NOWHERE if node == NONE else self._locations[node * MAX_OPTIONS + self.elimination.choice[node]]
        )

    # Nodes and their options.

    def _make_nodes(self, value: Value, region: list[LiveBlock]) -> None:
        self._available, self._former, self._may_be_nowhere = vec[ColorSet](), vec[Location](), vec[i64]()
        for live_block in region:
            if live_block.is_live_out:
                live_block.exit_node = self._exit_node(value, live_block)
        for live_block in region:
            if live_block.is_live_in:
                self._entry_node(live_block)

    def _exit_node(self, value: Value, live_block: LiveBlock) -> i64:
        successors = self.blocks.successors[live_block.block]
        only_one, count = NO_LIVE_BLOCK, i64(0)
        for block in successors:
            after = self.values.live_block_in(value, block)
            if after.is_live_in:
                only_one, count = after, count + 1
        if count == 1 and only_one.stamp == self._stamp:
            node = self._entry_node(only_one)
            self._available[node] &= live_block.leaving
            return node
        node = self._add_node(live_block.leaving, live_block.latest.exit, live_block.segment.source)
        for block in successors:
            after = self.values.live_block_in(value, block)
            if after.is_live_in and after.stamp == self._stamp and len(self.blocks.predecessors[block]) == 1:
                after.entry_node = node
        return node

    def _entry_node(self, live_block: LiveBlock) -> i64:
        if live_block.entry_node == NONE:
            former = live_block.latest.entry
            live_block.entry_node = self._add_node(live_block.entering, former, live_block.source)
        return live_block.entry_node

    def _add_node(self, available: ColorSet, former: Location, source: Row) -> i64:
        self._available, self._former = append(self._available, available), append(self._former, former)
        self._may_be_nowhere = append(self._may_be_nowhere, i64(source != NONE))
        return len(self._former) - 1

    def _choose_candidates(self, value: Value, region: list[LiveBlock], constraints: Constraints) -> None:
        """Each candidate is the color that best serves the blocks and the copies that those before it do not."""
        uses = self.values.uses
        self._candidates = vec[Color](capacity=constraints.width)
        taken: ColorSet = 0
        if constraints.claimed != NONE:
            self._candidates, taken = append(self._candidates, constraints.claimed), only(constraints.claimed)
        offered: ColorSet = 0
        for colors in self._available:
            offered |= colors
        while len(self._candidates) < constraints.width and offered & ~taken:
            benefits, left = vec[float]([0.0] * MAX_COLORS), offered & ~taken
            for live_block in region:
                weight, clear = self.weight[live_block.block], live_block.clear
                if clear & offered != offered:
                    add_to_each(benefits, clear & left, weight * (0.05 if clear & taken else 2.0))
                if not clear:
                    add_to_each(benefits, (live_block.entering | live_block.leaving) & left, 0.01 * weight)
                for number in range(live_block.first_use, live_block.use_end):
                    add_to_each(benefits, uses[number].hint & uses[number].serving & left, 1.5 * weight)
                for color in range(len(live_block.surcharges)):
                    benefits[color] -= weight * _SURCHARGE_SHARE * float(live_block.surcharges[color])
            best, most = NONE, -math.inf
            while left:
                color = lowest(left)
                left &= left - 1
                noise = 0.7 + 0.3 * self.random.fraction() if self.backtrace.is_randomized else 1.0
                if benefits[color] * noise > most:
                    best, most = color, benefits[color] * noise
            self._candidates, taken = append(self._candidates, best), taken | only(best)
            self.solution.steps += 2 + len(region)

    def _stays_stored(self, value: Value, region: list[LiveBlock]) -> bool:
        """Whether it is stored wherever it enters the region, and not written there. That halves the options."""
        values = self.values
        for live_block in region:
            for number in range(live_block.first_use, live_block.use_end):
                if values.uses[number].kind != READS:
                    return False
            for block in self.blocks.predecessors[live_block.block]:
                before = values.live_block_in(value, block)
                if before.stamp != self._stamp and not before.placement.exit & STORED:
                    return False
        return True

    def _list_options(self, value: Value, constraints: Constraints, stays_stored: bool) -> None:
        """A node's first option is the one that it is held to, if it must be: as close as can be to what it had."""
        count = len(self._former)
        self._counts, self._locations = filled(count, 0), filled(count * MAX_OPTIONS, NOWHERE)
        may_spill = constraints.may_spill and not value.is_constant
        # The claimed color, the one that the node had, and the candidates.
        preferred = extend(vec[Color]([constraints.claimed, NONE]), self._candidates)
        for node in range(count):
            available, former = self._available[node], self._former[node]
            stored = STORED if stays_stored else former & STORED if may_spill else NOWHERE
            colors: i64 = 0
            preferred[1] = color_of(former)
            for position in range(len(preferred)):
                color = preferred[position]
                if color != NONE and available & only(color) and colors < constraints.width:
                    available, colors = available & ~only(color), colors + 1
                    self._add_option(node, in_color(color) | stored)
                    if may_spill and not stays_stored:
                        self._add_option(node, in_color(color) | (STORED - stored))
                if position == 1:
                    if not stays_stored and (self._may_be_nowhere[node] or not may_spill):
                        self._add_option(node, NOWHERE)
                    if may_spill or stays_stored:
                        self._add_option(node, STORED)
            # With none of the candidates to be had, any color is better than none.
            if not colors and available:
                self._add_option(node, in_color(lowest(available)) | stored)
        self.elimination.begin(self._counts)

    def _add_option(self, node: i64, location: Location) -> None:
        self._locations[node * MAX_OPTIONS + self._counts[node]] = location
        self._counts[node] += 1

    # Tables.

    def _price_block(self, value: Value, live_block: LiveBlock) -> None:
        sweep, elimination, locations = self.sweep, self.elimination, self._locations
        entry, exit, weight = live_block.entry_node, live_block.exit_node, self.weight[live_block.block]
        entries = i64(1) if entry == NONE else self._counts[entry]
        exits = i64(1) if exit == NONE else self._counts[exit]
        at = elimination.add_table(entry, exit) if entry != NONE and exit != NONE and entry != exit else NONE
        self.solution.steps += entries * (1 + live_block.use_end - live_block.first_use)
        sweep.begin(value, live_block)
        for first in range(entries):
            start = NOWHERE if entry == NONE else locations[entry * MAX_OPTIONS + first]
            sweep.run(live_block, start)
            for second in range(exits):
                location = NOWHERE if exit == NONE else locations[exit * MAX_OPTIONS + second]
                price = sweep.price_of(live_block, location)
                # The sweep takes all colors to be alike. The one at an end is taken to serve the whole block.
                if len(live_block.surcharges) and max(start, location) > STORED:
                    price += live_block.surcharges[color_of(location if location > STORED else start)]
                cost = FORBIDDEN if price >= IMPOSSIBLE // 2 else weight * float(price)
                if location > STORED:
                    cost += weight * _HOLDING_PRICE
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

    def _price_edges(self, value: Value, live_block: LiveBlock) -> None:
        """Those within the region that join two nodes, and those that lead in or out, whose other end stays."""
        elimination, locations = self.elimination, self._locations
        node = live_block.entry_node
        if node != NONE:
            for block in self.blocks.predecessors[live_block.block]:
                before = self.values.live_block_in(value, block)
                for option in range(0 if before.stamp == self._stamp else self._counts[node]):
                    if not covers(before.placement.exit, locations[node * MAX_OPTIONS + option]):
                        elimination.own[node * MAX_OPTIONS + option] = FORBIDDEN
        node = live_block.exit_node
        if node == NONE:
            return
        for block in self.blocks.successors[live_block.block]:
            after = self.values.live_block_in(value, block)
            if not after.is_live_in:
                continue
            if after.stamp != self._stamp:
                for option in range(self._counts[node]):
                    if not covers(locations[node * MAX_OPTIONS + option], after.placement.entry):
                        elimination.own[node * MAX_OPTIONS + option] = FORBIDDEN
            elif after.entry_node != node:
                at = elimination.add_table(node, after.entry_node)
                entries, needs = elimination.entries, after.entry_node * MAX_OPTIONS
                for option in range(node * MAX_OPTIONS, node * MAX_OPTIONS + self._counts[node]):
                    for need in range(needs, needs + self._counts[after.entry_node]):
                        entries[at] = 0.0 if covers(locations[option], locations[need]) else FORBIDDEN
                        at += 1


def _first_color(placement: BlockPlacement) -> ColorSet:
    """One of the colors that the placement uses, or none."""
    for at in range(0, len(placement.records), RECORD):
        if placement.records[at] == OCCUPY:
            return only(placement.records[at + 1])
    return 0
