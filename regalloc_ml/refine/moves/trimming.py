"""Moves for the prologue's sake: vacate callee-saved registers, or clear the blocks that keep it from sinking."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.machine.numbers import NONE
from regalloc_ml.refine.model.homes import MAX_HOMES, Home, HomeSet, lowest, only
from regalloc_ml.refine.model.routes import FOLDS_SLOT, RECORD, RELOAD, RUN, SPILL, Visit
from regalloc_ml.refine.move import SANK_PROLOGUE, VACATED
from regalloc_ml.refine.moves.keeper import Keeper
from regalloc_ml.refine.routing.freedom import Terms

# A home with more values than this is seldom worth vacating.
_MAX_TENANTS: Final = 12
# How many visits around those that it must leave a value may change.
_REACH: Final = 64
# How many places for the prologue are tried, and how many failures end a pass.
_TRIES: Final = 3


@final
class Trimming:
    def __init__(self, keeper: Keeper) -> None:
        self.keeper, self.ledger, self.chance = keeper, keeper.ledger, keeper.chance
        self.values, self.prologue = self.ledger.values, self.ledger.prologue

    def vacatable(self) -> HomeSet:
        return self.prologue.saved & ~self.prologue.always_saved

    def run_pass(self) -> None:
        """The least used homes first. Then several together, since saves come in pairs and slots share a frame."""
        keeper = self.keeper
        if not self.prologue.cost():
            return
        self._sink(0)
        failures: i64 = 0
        for home in self._by_use():
            if failures < _TRIES and keeper.budget() and not self._vacate(only(home), 0, -keeper.rounding):
                failures += 1
        homes: HomeSet = 0
        for home in self._by_use()[: _TRIES + 1]:
            homes |= only(home)
            if homes != only(home) and keeper.budget() and self._vacate(homes, 0, -keeper.rounding):
                homes = 0

    def try_one(self, chances: i64, heat: float) -> None:
        homes, chance = self._by_use(), self.chance
        if self.prologue.may_sink and chance.below(3) == 0:
            self._sink(chances)
        elif len(homes):
            chosen = only(homes[min(chance.below(len(homes)), chance.below(len(homes)))])
            while chance.below(3) == 0:
                chosen |= only(homes[min(chance.below(len(homes)), chance.below(len(homes)))])
            self._vacate(chosen, chances, self.keeper.rounding + heat * self.prologue.runs())

    def _by_use(self) -> vec[Home]:
        """The vacatable homes, by how often instructions name them."""
        ledger, remaining = self.ledger, self.vacatable()
        uses, ordered = vec[float]([0.0] * MAX_HOMES), vec[Home]()
        ledger.steps += 10 + (len(ledger.service) >> 4)
        for number in range(len(ledger.service)):
            home = ledger.service[number]
            if home >= 0 and remaining & only(home):
                uses[home] += ledger.weight[ledger.timeline.block[self.values.mentions[number].step]]
        while remaining:
            least, others = lowest(remaining), remaining
            while others:
                least = lowest(others) if uses[lowest(others)] <= uses[least] else least
                others &= others - 1
            ordered, remaining = append(ordered, least), remaining & ~only(least)
        return ordered

    def _vacate(self, homes: HomeSet, chances: i64, slack: float) -> bool:
        ledger, terms = self.ledger, self.keeper.terms()
        terms.banned |= homes
        tenants: dict[int, list[Visit]] = {}
        last: i64 = NONE
        ledger.steps += ledger.points >> 4
        for point in range(ledger.points):
            held = ledger.occupied[point] & homes
            while held:
                visit = ledger.occupant(lowest(held), point)
                held &= held - 1
                if visit.number != last:
                    last = visit.number
                    tenants.setdefault(visit.value, []).append(visit)
                    if len(tenants) > _MAX_TENANTS:
                        return False
        return self._move_out(
            tenants, terms, chances, slack, VACATED, NONE if homes & (homes - 1) else lowest(homes)
        )

    def _move_out(
        self, tenants: dict[int, list[Visit]], terms: Terms, chances: i64, slack: float, kind: str, home: Home
    ) -> bool:
        if not tenants:
            return False
        attempt, numbers = self.keeper.attempt, list(tenants)
        attempt.begin()
        while numbers:
            value = self.values.all[numbers.pop(self.chance.below(len(numbers)))]
            seeds = tenants[value.number]
            attempt.lift(value, attempt.regions.around(value, seeds, 0.0, _REACH), terms).lost_visit = seeds[
                0
            ].number
        return self.keeper.conclude(kind, home, slack, chances)

    def _sink(self, chances: i64) -> None:
        keeper, prologue = self.keeper, self.prologue
        if not prologue.may_sink:
            return
        needy = [block for block in self.values.function.blocks.layout if prologue.needs[block]]
        for level in sorted({prologue.runs_for(block) for block in needy if keeper.budget()})[:_TRIES]:
            if level >= prologue.runs() or not keeper.budget():
                return
            terms = keeper.terms()
            terms.prologue_runs = level
            tenants: dict[int, list[Visit]] = {}
            for visit in self.values.visits:
                if (
                    prologue.needs[visit.block]
                    and prologue.runs_for(visit.block) > level
                    and self._is_needy(visit)
                ):
                    tenants.setdefault(visit.value, []).append(visit)
            self.ledger.steps += len(self.values.visits) >> 3
            if self._move_out(tenants, terms, chances, -keeper.rounding, SANK_PROLOGUE, NONE):
                return

    def _is_needy(self, visit: Visit) -> bool:
        records, callee_saved = visit.leg.records, self.ledger.timeline.homes.callee_saved
        for at in range(0, len(records), RECORD):
            kind, home = records[at], records[at + 1]
            if (
                kind == SPILL
                or kind == RELOAD
                or home == FOLDS_SLOT
                or (kind == RUN and only(home) & callee_saved)
            ):
                return True
        return False
