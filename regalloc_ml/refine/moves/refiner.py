"""Which values to reassign, in which order, and what to let them take from the others."""

import math
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.machine.numbers import NONE, VirtReg
from regalloc_ml.refine.model.colors import MAX_COLORS, only
from regalloc_ml.refine.model.ranges import Value
from regalloc_ml.refine.move import DISPLACED, REASSIGNED
from regalloc_ml.refine.moves.annealer import Annealer
from regalloc_ml.refine.moves.eviction import color_to_claim
from regalloc_ml.refine.moves.prologue_moves import PrologueMoves
from regalloc_ml.refine.moves.sites import Site, Sites, weight_after
from regalloc_ml.refine.moves.transaction import REACH
from regalloc_ml.refine.placement.availability import Constraints

# A claim covers the blocks that run at least such a share as often as its site, and so many points to either side.
_SHARES: Final = (0.0, 0.02, 0.2, 0.5, 0.9)
_UNBOUNDED: Final = 1 << 40
_WINDOWS: Final = (_UNBOUNDED, _UNBOUNDED, _UNBOUNDED, 16, 60, 200)
# After so many changes without a new best solution, exploring goes back to the best one.
_MAX_UNDO: Final = 4096
# What the placer adds to each block's frequency where size counts: as a rule, and to count little else.
_SIZE_BIAS: Final = 1.0
_STRONG_SIZE_BIAS: Final = 1e12
# At first, a move may cost up to this share of its site's cost more. That falls to 0 with the budget.
_INITIAL_TEMPERATURE: Final = 0.1
# How many live blocks around its site a value may change, if its claim has no window.
_WIDE_REACH: Final = 32
# A value with at most so many live blocks may change them all, as an interpreter's loop asks. A longer one seldom may.
_SHORT_VALUE: Final = 8.0
# How likely an attempt is to break ties at random, take the other side of a copy along, claim the color that would
# remove that copy, allow one more callee-saved register, and weigh one color fewer at the ends of blocks.
_RANDOMIZES: Final = 0.5
_TAKES_PARTNER: Final = 0.3
_CLAIMS_HINT: Final = 0.6
_ALLOWS_SAVE: Final = 0.3
_NARROWS: Final = 0.75
# How likely an attempt at a spill or a reload is to share a save, if it runs no more often than the function.
_SHARES_SAVE: Final = 0.3
# How often the values that leave a callee-saved register may evict others in their turn.
_PROLOGUE_CASCADES: Final = 2
# The share of the prologue's cost with which it competes against the sites.
_PROLOGUE_SHARE: Final = 0.3


def _allow_one_more_save(constraints: Constraints, value: Value) -> bool:
    """Allow one more callee-saved register, if there is any."""
    unsaved = constraints.banned & value.colors
    constraints.banned &= ~(unsaved & -unsaved)
    return unsaved != 0


@final
class Refiner:
    """`first_cost` is that of the whole function as it was given, for one call."""

    def __init__(self, annealer: Annealer, first_cost: float) -> None:
        self.first_cost = first_cost
        self.annealer, self.solution, self.random = annealer, annealer.solution, annealer.random
        self.values, self.transaction = self.solution.values, annealer.transaction
        self.sites = Sites(self.solution, self.random)
        self.prologue_moves = PrologueMoves(annealer)
        # The attempts at the prologue since the last that gained.
        self._prologue_failures = 0.0
        if annealer.keeps_size:
            annealer.placer.bias_toward_size(_SIZE_BIAS)

    def _reassign(self, value: Value, constraints: Constraints, slack: float) -> bool:
        self.transaction.begin()
        self.transaction.unassign(value, value.live_blocks, constraints)
        return self.annealer.conclude(REASSIGNED, NONE, slack, 0)

    def replace_placeholders(self, placeholders: list[Value]) -> vec[VirtReg]:
        """Returns the values that cannot be placed."""
        annealer, to_pin = self.annealer, vec[VirtReg]()
        costs = self.sites.cost_by_value()
        for value in sorted(placeholders, key=lambda value: -costs[value.number]):
            constraints = annealer.constraints()
            constraints.may_spill = self.solution.prologue.slot_bytes != 0
            if not self._reassign_at_any_cost(value, constraints):
                to_pin = append(to_pin, value.number)
            annealer.commit()
        return to_pin

    def _reassign_at_any_cost(self, value: Value, constraints: Constraints) -> bool:
        if self._reassign(value, constraints, math.inf):
            return True
        if not self.annealer.keeps_size:
            return self._reassign(value, Constraints(), math.inf)
        self.annealer.placer.bias_toward_size(_STRONG_SIZE_BIAS)
        is_reassigned = self._reassign(value, constraints, math.inf)
        self.annealer.placer.bias_toward_size(_SIZE_BIAS)
        return is_reassigned

    def costly_values(self, costs: vec[float]) -> list[Value]:
        """The dearest first."""
        costly = [value for value in self.values.all if costs[value.number] > self.annealer.rounding]
        return sorted(costly, key=lambda value: -costs[value.number])

    def descend(self, skips_reassigned: bool) -> None:
        for value in self.costly_values(self.sites.cost_by_value()):
            if not self.annealer.budget():
                return
            self.improve(value, skips_reassigned)

    def improve(self, value: Value, skips_reassigned: bool) -> None:
        """Reassign it among the free registers, and then with one more callee-saved register."""
        annealer = self.annealer
        if not (skips_reassigned and annealer.is_reassigned[value.number]):
            self._reassign(value, annealer.constraints(), -annealer.rounding)
        constraints = annealer.constraints()
        if _allow_one_more_save(constraints, value) and self.sites.leaves_registers(value):
            self._reassign(value, constraints, -annealer.rounding)

    def explore(self, patience: float) -> None:
        """Simulated annealing, until the budget is spent or nothing has any weight left."""
        annealer, random, sites = self.annealer, self.random, self.sites
        budget = float(annealer.budget())
        while annealer.budget():
            weight = sites.gather(patience)
            share = self._weight_of_prologue(patience)
            if weight + share <= annealer.rounding:
                break
            # Finding the sites takes time in proportion to the function, so they serve for as many attempts.
            for _ in range(4 + len(self.values.live_blocks) // 64):
                if not annealer.budget():
                    break
                annealer.placer.backtrace.is_randomized = random.fraction() < _RANDOMIZES
                temperature = _INITIAL_TEMPERATURE * float(annealer.budget()) / budget * random.fraction()
                to_beat = annealer.total - annealer.rounding
                if random.fraction() * (weight + share) < share:
                    self.prologue_moves.try_one(_PROLOGUE_CASCADES, temperature)
                    has_gained = annealer.total < to_beat
                    self._prologue_failures = 0.0 if has_gained else self._prologue_failures + 1.0
                else:
                    site = sites.draw()
                    self._attempt(site, temperature)
                    sites.note(site, annealer.total < to_beat)
            if self.solution.mark() > _MAX_UNDO:
                annealer.return_to_best()
        annealer.placer.backtrace.is_randomized = False
        annealer.return_to_best()

    def explore_value(self, value: Value) -> None:
        """One attempt at one of its sites, which is drawn by cost. It is kept only if it costs no more."""
        sites, drawn = self.sites.of_value(value), 0.0
        for site in sites:
            drawn += site.cost
        drawn *= self.random.fraction()
        for site in sites:
            drawn -= site.cost
            if drawn <= 0.0:
                self.annealer.placer.backtrace.is_randomized = self.random.fraction() < _RANDOMIZES
                self._attempt(site, 0.0)
                return

    def explore_prologue(self) -> None:
        self.annealer.placer.backtrace.is_randomized = self.random.fraction() < _RANDOMIZES
        self.prologue_moves.try_one(_PROLOGUE_CASCADES, 0.0)

    def _weight_of_prologue(self, patience: float) -> float:
        if not self.prologue_moves.vacatable():
            return 0.0
        return _PROLOGUE_SHARE * weight_after(
            self.solution.prologue.cost(), self._prologue_failures, 2 * patience
        )

    def _attempt(self, site: Site, temperature: float) -> None:
        """The move may cost `temperature` times the site's cost more."""
        value, slack = (
            self.values.all[site.live_block.value],
            self.annealer.rounding + temperature * site.cost,
        )
        # A site that runs more often can pay for a save alone.
        may_share = not site.is_copy and self.solution.prices.frequency[site.live_block.block] <= 1.0
        if (
            may_share
            and self.random.fraction() < _SHARES_SAVE
            and self.prologue_moves.share_save(value, slack)
        ):
            return
        self._displace(site, value, slack)

    def _displace(self, site: Site, value: Value, slack: float) -> None:
        """Let the site's value claim a color around it."""
        random, transaction, use = self.random, self.transaction, site.use
        constraints = self._draw_constraints(site, value)
        frequency = constraints.claimed_frequency
        is_local = constraints.last_claimed - constraints.first_claimed < _UNBOUNDED
        reach = i64(REACH if is_local else _WIDE_REACH)
        if not is_local and random.fraction() * float(len(value.live_blocks)) < _SHORT_VALUE:
            reach = _UNBOUNDED
        # The color in which the site's copy would vanish; negative if it is no copy.
        hint = site.color if use is None else self.solution.partner_of(use)
        partner, among = NONE if use is None else use.partner, value.colors
        surcharges = self.solution.surcharges
        if surcharges is not None and use is not None and not use.is_copy():
            partner, shorter = surcharges.other_costly_use(use), surcharges.cheaper_colors(use)
            if random.fraction() < _ALLOWS_SAVE:
                constraints.banned &= ~shorter
            among = shorter if shorter & ~constraints.banned else among
        transaction.begin()
        region = transaction.unassign_around([site.live_block], frequency, reach, constraints).region
        if partner != NONE and random.fraction() < _TAKES_PARTNER:
            other = self.values.all[self.values.uses[partner].value]
            self.values.focus(other)
            seed = self.values.live_block_in(other, site.live_block.block)
            transaction.unassign_around([seed], frequency, REACH, constraints)
        allowed = value.colors & ~constraints.banned
        if 0 <= hint < MAX_COLORS and allowed & only(hint) and random.fraction() < _CLAIMS_HINT:
            constraints.claimed = hint
        else:
            constraints.claimed = color_to_claim(self.solution, value, among, region, constraints, random)
        self.annealer.conclude(DISPLACED, constraints.claimed, slack, 1)

    def _draw_constraints(self, site: Site, value: Value) -> Constraints:
        random, constraints = self.random, self.annealer.constraints()
        if random.fraction() < _ALLOWS_SAVE:
            _allow_one_more_save(constraints, value)
        if random.below(8) == 0:
            constraints.prologue_runs = 1.0
        if random.fraction() < _NARROWS:
            constraints.width -= 1
        frequency = self.solution.prices.frequency[site.live_block.block]
        constraints.claimed_frequency = frequency * _SHARES[random.below(len(_SHARES))]
        point, window = 2 * site.step, _WINDOWS[random.below(len(_WINDOWS))]
        constraints.first_claimed, constraints.last_claimed = point - window, point + window
        return constraints
