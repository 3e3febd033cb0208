"""The part of a value that one move reroutes. It is small, so a move takes as long in any function."""

from typing import final

from mypy_extensions import i64

from regalloc_ml.machine.numbers import NONE, Block, filled
from regalloc_ml.refine.model.routes import Value, Visit
from regalloc_ml.refine.model.values import Values


@final
class Regions:
    def __init__(self, values: Values) -> None:
        self.values, self.blocks = values, values.function.blocks
        self._stamps = filled(len(values.visits), 0)
        self._stamp: i64 = 0

    def whole(self, value: Value) -> list[Visit]:
        return self.values.visits[value.first_visit : value.visit_end]

    def around(self, value: Value, seeds: list[Visit], frequency: float, limit: i64) -> list[Visit]:
        """The seeds and up to `limit` more visits, the nearest first.

        It spreads only from the blocks that run at least so often, so it ends in a rim of colder ones, where a value
        can change places cheaply. For a seed in a loop, that is the loop with the blocks before and after it.
        """
        if value.visit_end - value.first_visit <= len(seeds) + min(limit, 4):
            return self.whole(value)
        self.values.focus(value)
        self._stamp += 1
        region: list[Visit] = []
        for visit in seeds:
            self._add(value, visit.block, region)
        count, at = len(region), 0
        while at < len(region) and len(region) < count + limit:
            visit = region[at]
            if at < count or self.blocks.relative_frequency[visit.block] >= frequency:
                if visit.is_live_in:
                    for block in self.blocks.predecessors[visit.block]:
                        self._add(value, block, region)
                if visit.is_live_out:
                    for block in self.blocks.successors[visit.block]:
                        self._add(value, block, region)
            at += 1
        return region

    def _add(self, value: Value, block: Block, region: list[Visit]) -> None:
        number = self.values.visit_in(value, block)
        if number != NONE and self._stamps[number] != self._stamp:
            self._stamps[number] = self._stamp
            region.append(self.values.visits[number])
