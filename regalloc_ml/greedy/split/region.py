# LLVM's counterpart: RAGreedy::splitAroundRegion in RegAllocGreedy.cpp.
"""Cut a range along the borders of its regions."""

from typing import final

from mypy_extensions import i64

from regalloc_ml.greedy.split.editor import SplitEditor
from regalloc_ml.greedy.split.pieces import COMPLEMENT
from regalloc_ml.greedy.split.placement import EdgeBundles
from regalloc_ml.greedy.split.region_search import Region
from regalloc_ml.machine.numbers import NONE, Block, SlotIndex, filled


@final
class RegionCut:
    """Opens a piece for each region. Where two claim a bundle, the earlier gets it."""

    def __init__(self, bundles: EdgeBundles) -> None:
        self.bundles = bundles
        # Of the last cut. Region n has piece n + 1.
        self.regions: list[Region] = []
        # By bundle and by block. Cuts share these, so that one takes no longer in a large function.
        self._piece = filled(bundles.count, COMPLEMENT)
        self._done_at = filled(len(bundles.entry), 0)
        self._stamp: i64 = 0

    def _open_pieces(self, editor: SplitEditor, regions: list[Region]) -> None:
        for region in self.regions:
            for bundle in region.bundles:
                self._piece[bundle] = COMPLEMENT
        self.regions = []
        for region in regions:
            piece: i64 = NONE
            for bundle in region.bundles:
                if self._piece[bundle] == COMPLEMENT:
                    if piece == NONE:
                        piece = editor.open_piece()
                        self.regions.append(region)
                    self._piece[bundle] = piece

    def cut(self, editor: SplitEditor, regions: list[Region]) -> None:
        self._open_pieces(editor, regions)
        for part in editor.analysis.use_blocks:
            block = part.block
            incoming = self._piece[self.bundles.entry[block]] if part.is_live_in else COMPLEMENT
            outgoing = self._piece[self.bundles.exit[block]] if part.is_live_out else COMPLEMENT
            if incoming and outgoing:
                editor.split_through(
                    block, incoming, self._first(incoming, block), outgoing, self._last(outgoing, block)
                )
            elif incoming:
                editor.split_incoming(part, incoming, self._first(incoming, block))
            elif outgoing:
                editor.split_outgoing(part, outgoing, self._last(outgoing, block))
            elif editor.analysis.is_worth_isolating(part):
                editor.isolate_block(part)

        self._stamp += 1
        for region in self.regions:
            for block in region.through:
                incoming = self._piece[self.bundles.entry[block]]
                outgoing = self._piece[self.bundles.exit[block]]
                if (incoming or outgoing) and self._done_at[block] != self._stamp:
                    self._done_at[block] = self._stamp
                    first, last = self._first(incoming, block), self._last(outgoing, block)
                    editor.split_through(block, incoming, first, outgoing, last)

    def _first(self, piece: i64, block: Block) -> SlotIndex:
        return self.regions[piece - 1].interference.first_in(block) if piece else NONE

    def _last(self, piece: i64, block: Block) -> SlotIndex:
        return NONE if self._first(piece, block) == NONE else self.regions[piece - 1].interference.last[block]
