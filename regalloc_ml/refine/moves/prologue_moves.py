"""Moves that change the prologue: save fewer registers or one more, or clear the blocks that keep it from sinking."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.machine.numbers import NONE
from regalloc_ml.refine.model.colors import MAX_COLORS, Color, ColorSet, lowest, only
from regalloc_ml.refine.model.ranges import FOLDS_SLOT, OCCUPY, RECORD, RELOAD, SPILL, LiveBlock, Value
from regalloc_ml.refine.move import SANK_PROLOGUE, SHARED_SAVE, VACATED
from regalloc_ml.refine.moves.annealer import Annealer
from regalloc_ml.refine.placement.availability import Constraints

# A color with more values than this is seldom worth vacating.
_MAX_OCCUPANTS: Final = 12
# How many live blocks around those that it must leave a value may change.
_REACH: Final = 64
# How many places for the prologue are tried, and how many failures end a pass.
_TRIES: Final = 3
# How many spilled values try to share a save, and the least share of its cost that each is expected to keep.
_SHARING_VALUES: Final = 4
_KEPT_COST: Final = 0.5


@final
class PrologueMoves:
    def __init__(self, annealer: Annealer) -> None:
        self.annealer, self.solution, self.random = annealer, annealer.solution, annealer.random
        self.values, self.prologue = self.solution.values, self.solution.prologue

    def vacatable(self) -> ColorSet:
        return self.prologue.saved & ~self.prologue.always_saved

    def run_pass(self) -> None:
        """The least used colors first. Then several together, since saves come in pairs and slots share a frame."""
        annealer, slack = self.annealer, -self.annealer.rounding
        if not self.prologue.cost():
            return
        self._sink(0)
        failures: i64 = 0
        for color in self._by_use():
            if failures < _TRIES and annealer.budget() and not self._vacate(only(color), 0, slack):
                failures += 1
        colors: ColorSet = 0
        for color in self._by_use()[: _TRIES + 1]:
            colors |= only(color)
            if colors != only(color) and annealer.budget() and self._vacate(colors, 0, slack):
                colors = 0

    def try_one(self, cascades: i64, temperature: float) -> None:
        colors, random = self._by_use(), self.random
        if self.prologue.may_sink and random.below(3) == 0:
            self._sink(cascades)
        elif len(colors):
            chosen = only(colors[min(random.below(len(colors)), random.below(len(colors)))])
            while random.below(3) == 0:
                chosen |= only(colors[min(random.below(len(colors)), random.below(len(colors)))])
            self._vacate(chosen, cascades, self.annealer.rounding + temperature * self.prologue.runs())

    def share_save(self, first: Value, slack: float) -> bool:
        """Save one more register for `first` and a few spilled values, of which none may pay for it alone.

        Returns False if there is no such move to try.
        """
        annealer, constraints = self.annealer, self.annealer.constraints()
        unsaved = first.colors & constraints.banned
        if not unsaved or not self.prologue.slot_bytes:
            return False
        color = lowest(unsaved)
        self.solution.steps += len(self.values.all) >> 3
        spilled = [
            value
            for value in self.values.all
            if self.prologue.has_slot(value.number) and value.colors & only(color) and value is not first
        ]
        if not spilled:
            return False
        chosen = [first]
        while spilled and len(chosen) < _SHARING_VALUES:
            chosen.append(spilled.pop(self.random.below(len(spilled))))
        constraints.banned &= ~only(color)
        annealer.transaction.begin()
        for value in chosen:
            annealer.transaction.unassign(value, value.live_blocks, constraints).old_cost *= _KEPT_COST
        annealer.conclude(SHARED_SAVE, color, slack, 0)
        return True

    def _by_use(self) -> list[Color]:
        """The vacatable colors, by how often instructions name them."""
        solution, vacatable = self.solution, self.vacatable()
        uses = vec[float]([0.0] * MAX_COLORS)
        solution.steps += 10 + (len(solution.service) >> 4)
        for number in range(len(solution.service)):
            color = solution.service[number]
            if color >= 0 and vacatable & only(color):
                uses[color] += solution.weight[solution.timeline.block[self.values.uses[number].step]]
        # Among equals, the last in the allocation order comes first.
        colors = [color for color in range(MAX_COLORS - 1, -1, -1) if vacatable & only(color)]
        return sorted(colors, key=lambda color: uses[color])

    def _vacate(self, colors: ColorSet, cascades: i64, slack: float) -> bool:
        solution, constraints = self.solution, self.annealer.constraints()
        constraints.banned |= colors
        occupants: dict[int, list[LiveBlock]] = {}
        last: i64 = NONE
        solution.steps += solution.points >> 4
        for point in range(solution.points):
            held = solution.occupied[point] & colors
            while held:
                live_block = solution.occupant(lowest(held), point)
                held &= held - 1
                if live_block.number != last:
                    last = live_block.number
                    occupants.setdefault(live_block.value, []).append(live_block)
                    if len(occupants) > _MAX_OCCUPANTS:
                        return False
        if not occupants:
            return False
        self._unassign(occupants, constraints)
        color = NONE if colors & (colors - 1) else lowest(colors)
        return self.annealer.conclude(VACATED, color, slack, cascades)

    def _unassign(self, occupants: dict[int, list[LiveBlock]], constraints: Constraints) -> None:
        """Begin a transaction that moves them, in a random order."""
        transaction, waiting = self.annealer.transaction, list(occupants.values())
        transaction.begin()
        while waiting:
            seeds = waiting.pop(self.random.below(len(waiting)))
            pending = transaction.unassign_around(seeds, 0.0, _REACH, constraints)
            pending.lost_frequency = self.solution.prices.frequency[seeds[0].block]

    def _sink(self, cascades: i64) -> None:
        annealer, prologue = self.annealer, self.prologue
        if not prologue.may_sink:
            return
        layout = self.values.function.blocks.layout
        levels = {prologue.runs_for(block) for block in layout if prologue.needs[block] and annealer.budget()}
        for level in sorted(levels)[:_TRIES]:
            if level >= prologue.runs() or not annealer.budget():
                return
            constraints = annealer.constraints()
            constraints.prologue_runs = level
            occupants: dict[int, list[LiveBlock]] = {}
            for live_block in self.values.live_blocks:
                block = live_block.block
                if (
                    prologue.needs[block]
                    and prologue.runs_for(block) > level
                    and self._needs_frame(live_block)
                ):
                    occupants.setdefault(live_block.value, []).append(live_block)
            self.solution.steps += len(self.values.live_blocks) >> 3
            if occupants:
                self._unassign(occupants, constraints)
                if annealer.conclude(SANK_PROLOGUE, NONE, -annealer.rounding, cascades):
                    return

    def _needs_frame(self, live_block: LiveBlock) -> bool:
        records, callee_saved = live_block.placement.records, self.solution.timeline.colors.callee_saved
        for at in range(0, len(records), RECORD):
            kind, color = records[at], records[at + 1]
            uses_slot = kind == SPILL or kind == RELOAD or color == FOLDS_SLOT
            if uses_slot or (kind == OCCUPY and only(color) & callee_saved):
                return True
        return False
