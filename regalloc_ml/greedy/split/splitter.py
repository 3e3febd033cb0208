# LLVM's counterpart: RAGreedy::trySplit in RegAllocGreedy.cpp.
"""The ways to split a range, in the order that greedy tries them, and the stages that the pieces start in.

Each works on the range that the planner has last looked at, and appends the pieces to `created`.
"""

from typing import Final, final

from mypy_extensions import i64

from regalloc_ml.greedy.edit import RangeEdit
from regalloc_ml.greedy.insert_points import InsertPoints
from regalloc_ml.greedy.liveness.indexes import row_of
from regalloc_ml.greedy.liveness.ranges import STAGE_NEW, STAGE_SPILL, STAGE_SPLIT_AGAIN, LiveInterval
from regalloc_ml.greedy.order import AllocationOrder
from regalloc_ml.greedy.priority import WorkQueue
from regalloc_ml.greedy.split.editor import SplitEditor
from regalloc_ml.greedy.split.finish import SplitFinisher
from regalloc_ml.greedy.split.local import LocalSearch
from regalloc_ml.greedy.split.pieces import COMPLEMENT
from regalloc_ml.greedy.split.planner import WHOLE, SplitPlanner, Way
from regalloc_ml.greedy.split.region import RegionCut
from regalloc_ml.greedy.split.region_search import Region
from regalloc_ml.greedy.weights import Weigher
from regalloc_ml.machine.numbers import NONE

_FIRST_PIECE: Final = 1
# The values of -split-spill-mode, which shapes the complement of a region or block split. The one between these two,
# `size`, is like `speed`, but merges the copies back into the complement even where that makes them run more often.
_PARTITION: Final = 0  # The complement overlaps no other piece.
_SPEED: Final = 2  # It is expected to be spilled, and may overlap the others to save copies.


@final
class Splitter:
    def __init__(self, queue: WorkQueue, weigher: Weigher, insert_points: InsertPoints) -> None:
        self.queue = queue
        self.state = queue.state
        self.planner = SplitPlanner(self.state, insert_points)
        self.analysis = self.planner.analysis
        self._region_cut = RegionCut(self.planner.bundles)
        self._finisher = SplitFinisher(weigher)
        self._spill_mode = self.state.registers.llvm_option("split-spill-mode", _SPEED)

    def split(self, way: Way, created: list[LiveInterval]) -> bool:
        """Returns whether it split. `way` is for a range that spans blocks."""
        interval = self.analysis.interval
        # During recoloring `created` may hold earlier ranges, and LLVM then skips the second way.
        if self.state.intervals.is_local(interval):
            return self._split_locally(self.planner.order, created) or (
                not created and self._split_instructions(created)
            )
        if way.scope == WHOLE:
            return False
        mode: i64 = _PARTITION if way.partitions else self._spill_mode
        if interval.stage < STAGE_SPLIT_AGAIN:
            regions = self.planner.regions(way)
            if regions:
                self._cut(regions, mode, created)
                return True
            if created:
                return False
        return self._split_blocks(mode, created)

    def split_along(self, region: Region, created: list[LiveInterval]) -> None:
        self._cut([region], self._spill_mode, created)

    def _editor(self, created: list[LiveInterval], spills_complement: bool) -> SplitEditor:
        return SplitEditor(
            RangeEdit(self.queue, self.analysis.interval, created), self.analysis, spills_complement
        )

    def _cut(self, regions: list[Region], mode: i64, created: list[LiveInterval]) -> None:
        editor = self._editor(created, mode != _PARTITION)
        self._region_cut.cut(editor, regions)
        sources = self._finisher.finish(editor, hoists_only_if_colder=mode == _SPEED)
        for number in range(len(sources)):
            interval = editor.edit.get(number)
            stage: i64 = STAGE_NEW
            if sources[number] == COMPLEMENT:
                stage = STAGE_SPILL
            elif sources[number] <= len(self._region_cut.regions):
                # A piece as wide as its parent could be cut the same way for ever, so it moves on a stage.
                is_smaller = self.analysis.count_live_blocks(interval) < self.analysis.live_block_count
                stage = STAGE_NEW if is_smaller else STAGE_SPLIT_AGAIN
            self.state.set_stage_if_new(interval, stage)

    def _split_blocks(self, mode: i64, created: list[LiveInterval]) -> bool:
        editor = self._editor(created, mode != _PARTITION)
        for part in self.analysis.use_blocks:
            if self.analysis.is_worth_isolating(part):
                editor.isolate_block(part)
        if editor.edit.count() == 0:
            return False
        sources = self._finisher.finish(editor, hoists_only_if_colder=mode == _SPEED)
        for number in range(len(sources)):
            stage: i64 = STAGE_SPILL if sources[number] == COMPLEMENT else STAGE_NEW
            self.state.set_stage_if_new(editor.edit.get(number), stage)
        return True

    def _split_locally(self, order: AllocationOrder, created: list[LiveInterval]) -> bool:
        uses = self.analysis.uses
        if len(self.analysis.use_blocks) != 1 or len(uses) <= 2:
            return False
        search = LocalSearch(self.analysis)
        if not search.search(order):
            return False
        editor = self._editor(created, False)
        editor.isolate(uses[search.first], uses[search.last])
        sources = self._finisher.finish(editor)
        if search.gaps_after_split(search.first, search.last) >= search.gap_count:
            for number in range(len(sources)):
                if sources[number] == _FIRST_PIECE:
                    self.state.set_stage(editor.edit.get(number), STAGE_SPLIT_AGAIN)
        return True

    def _split_instructions(self, created: list[LiveInterval]) -> bool:
        """Isolate the instructions that hold the range in a narrow class, so that the rest may inflate."""
        state, register = self.state, self.analysis.interval.register
        if len(self.analysis.uses) <= 1 or not state.is_proper_subclass(state.code.register_class[register]):
            return False
        inflated = state.class_of(register).inflated
        editor = self._editor(created, True)
        for use in self.analysis.uses:
            allowed = state.class_under(row_of(use), register, inflated)
            is_narrow = allowed == NONE or state.order_length(allowed) != state.order_length(inflated)
            if is_narrow and not state.code.is_full_move(row_of(use)):
                editor.isolate(use, use)
        if editor.edit.count() == 0:
            return False
        self._finisher.finish(editor, hoists_only_if_colder=False)
        for number in range(editor.edit.count()):
            state.set_stage_if_new(editor.edit.get(number), STAGE_SPILL)
        return True
