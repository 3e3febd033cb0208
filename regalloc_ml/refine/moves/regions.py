"""The part of a value that one move reassigns. It is small, so a move takes as long in any function."""

from typing import final

from mypy_extensions import i64

from regalloc_ml.machine.numbers import NONE, Block, filled
from regalloc_ml.refine.model.ranges import LiveBlock, Value
from regalloc_ml.refine.model.values import Values


@final
class Regions:
    def __init__(self, values: Values) -> None:
        self.values, self.blocks = values, values.function.blocks
        self._stamps = filled(len(values.live_blocks), 0)
        self._stamp: i64 = 0

    def around(self, value: Value, seeds: list[LiveBlock], frequency: float, limit: i64) -> list[LiveBlock]:
        """The seeds and up to `limit` more live blocks, the nearest first.

        It spreads only from the blocks that run at least so often, so it ends in a rim of colder ones, where a value
        can change its location cheaply. For a seed in a loop, that is the loop with the blocks before and after it.
        """
        if len(value.live_blocks) <= len(seeds) + min(limit, 4):
            return value.live_blocks
        self.values.focus(value)
        self._stamp += 1
        region: list[LiveBlock] = []
        for live_block in seeds:
            self._add(value, live_block.block, region)
        count, at = len(region), 0
        while at < len(region) and len(region) < count + limit:
            live_block = region[at]
            if at < count or self.values.prices.frequency[live_block.block] >= frequency:
                if live_block.is_live_in:
                    for block in self.blocks.predecessors[live_block.block]:
                        self._add(value, block, region)
                if live_block.is_live_out:
                    for block in self.blocks.successors[live_block.block]:
                        self._add(value, block, region)
            at += 1
        return region

    def _add(self, value: Value, block: Block, region: list[LiveBlock]) -> None:
        live_block = self.values.live_block_in(value, block)
        if live_block.number != NONE and self._stamps[live_block.number] != self._stamp:
            self._stamps[live_block.number] = self._stamp
            region.append(live_block)
