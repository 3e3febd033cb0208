"""What a finished episode tells about where to try next: which questions it met, and what its allocation costs."""

import functools
import random
from typing import Final

import numpy as np

from regalloc_ml.cost.model import CostModel
from regalloc_ml.greedy.liveness.indexes import EARLY_CLOBBER_SLOT
from regalloc_ml.greedy.liveness.ranges import LiveInterval
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.flags import COPY, IDENTITY
from regalloc_ml.machine.numbers import NONE
from regalloc_ml.search.race.steered import (
    BIAS,
    DEFERRED,
    KINDS,
    OWN_BIAS,
    EvictionQuestion,
    SteeredEvictionAdvisor,
    SteeredPriorityAdvisor,
)

# A blocker is the lightest of this many, drawn at random.
_BLOCKER_DRAWS: Final = 2


# Whether each kind of instruction reads and writes memory: roughly, which is enough to aim by.
_ACCESSES: Final = [
    (bool(reads), bool(writes)) for reads, writes in ((0, 0), (0, 0), (1, 0), (0, 1), (1, 1), (0, 0), (1, 0))
]


class Findings:
    """Registers here are the input's: a piece stands for the register that it descends from."""

    def __init__(
        self,
        state: State,
        eviction: SteeredEvictionAdvisor,
        priority: SteeredPriorityAdvisor,
        cost: CostModel,
    ) -> None:
        self._state = state
        self._evictions = eviction.questions
        self._keys, self._steps = np.asarray(priority.keys), np.asarray(priority.steps)
        self._registers = self._keys // KINDS
        answers, is_deferred = np.asarray(priority.answers), self._keys % KINDS == DEFERRED
        self.first_round_priorities: list[int] = answers[~is_deferred].tolist()
        self.deferred_priorities: list[int] = answers[is_deferred].tolist()

        # By register: the eviction questions with a choice that it had a part in.
        self.contests: dict[int, list[EvictionQuestion]] = {}
        for question in self._evictions:
            for register in set().union(*question.occupants) if len(question.columns) > 1 else ():
                self.contests.setdefault(register, []).append(question)

        code, function = state.code, state.function
        form, block, flags = np.asarray(code.form), np.asarray(code.block), np.asarray(code.flags)
        is_ours = (np.asarray(code.slot) != NONE) | (np.asarray(code.origin) != np.arange(len(form)))
        is_emitted = (form != NONE) & (block != NONE) & (flags & IDENTITY == 0)
        self._rows = np.flatnonzero(is_emitted & (is_ours | (flags & COPY != 0)))
        cost = cost.steering()[0]
        by_kind = [
            0.0,
            *(cost.price_instruction(kind, *_ACCESSES[kind]) for kind in range(1, len(_ACCESSES))),
        ]
        prices = np.array(by_kind)[np.asarray(function.forms.kind)[form[self._rows]]]
        frequencies = np.asarray(function.blocks.relative_frequency)[block[self._rows]]
        self._costs = np.cumsum(prices if cost.counts_bytes else prices * frequencies)

    def priority_keys(self, register: int) -> list[int]:
        return sorted(set(self._keys[self._registers == register].tolist()))

    def first_step(self, key: int) -> int | None:
        """The first step that an override bears on; None if there is none."""
        register, kind = divmod(key, KINDS)
        if kind <= DEFERRED:
            return next(iter(self._steps[self._keys == key].tolist()), None)
        if kind in (BIAS, OWN_BIAS):
            return next((question.step for question in self.contests.get(register, ())), None)
        return next((question.step for question in self._evictions if question.key == key), None)

    def draw_contested(self, generator: random.Random) -> int:
        return int(generator.choice(sorted(self.contests) or self._registers.tolist()))

    def draw_costly(self, generator: random.Random) -> tuple[int, int] | None:
        """A spill, reload, copy or rematerialization, drawn by its cost: its row and its register."""
        if not len(self._costs) or not 0 < self._costs[-1] < np.inf:
            return None
        row = int(self._rows[np.searchsorted(self._costs, generator.random() * self._costs[-1])])
        code, intervals = self._state.code, self._state.intervals.all
        if code.slot[row] in self._slot_owners:
            return row, self._slot_owners[code.slot[row]]
        operands = range(code.first_operand[row], code.operand_end[row])
        registers = [code.virtual[operand] for operand in operands if code.virtual[operand] != NONE]
        return (row, intervals[generator.choice(registers[:2])].original) if registers else None

    def draw_blocker(self, generator: random.Random, row: int, costly: int) -> int | None:
        """A rather light register that, at this row, sits where `costly` could."""
        state = self._state
        units, index = state.registers.units, state.indexes.base[row] + EARLY_CLOBBER_SLOT
        wanted = {units[physical][0] for physical in state.class_of(costly).order}
        live = [
            interval
            for unit in sorted(wanted)
            for interval in self._assigned.get(unit, ())
            if interval.is_live_at(index) and interval.original != costly
        ]
        if not live:
            return None
        return min(generator.choices(live, k=_BLOCKER_DRAWS), key=lambda interval: interval.weight).original

    @functools.cached_property
    def _slot_owners(self) -> dict[int, int]:
        return {each.slot: each.original for each in self._state.intervals.all if each.slot != NONE}

    @functools.cached_property
    def _assigned(self) -> dict[int, list[LiveInterval]]:
        """By the first unit of their register."""
        assigned: dict[int, list[LiveInterval]] = {}
        units = self._state.registers.units
        for interval in self._state.intervals.all:
            if interval.physical:
                assigned.setdefault(units[interval.physical][0], []).append(interval)
        return assigned
