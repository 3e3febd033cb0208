# LLVM's counterpart: ShrinkWrap in ShrinkWrap.cpp.
"""Predict shrink-wrapping: the block that the prologue moves to, where only part of a function needs the frame.

The prologue must dominate all blocks that need the frame, and the epilogue must post-dominate them. Each must
enclose the other, and neither may lie in a loop. LLVM then tries to do better, or to do it at all, by splitting the
epilogue's block: the paths that have needed the frame get a copy of their own.
"""

from typing import final

from librt.vecs import append, extend, pop, vec
from mypy_extensions import i64

from regalloc_ml.machine.blocks import Blocks, DominatorTree
from regalloc_ml.machine.numbers import NONE, Block, filled


def _reached(starts: vec[Block], neighbours: vec[vec[Block]]) -> vec[i64]:
    """By block: 1 if it is among the starts, or can be reached from one."""
    is_reached = filled(len(neighbours), 0)
    waiting = starts[:]
    for block in starts:
        is_reached[block] = 1
    while len(waiting):
        waiting, block = pop(waiting)
        for other in neighbours[block]:
            if not is_reached[other]:
                is_reached[other] = 1
                waiting = append(waiting, other)
    return is_reached


def _any_of(blocks: vec[Block], flags: vec[i64]) -> bool:
    for block in blocks:
        if flags[block]:
            return True
    return False


@final
class ShrinkWrapping:
    """`aliasing_blocks` are the blocks that access memory which, for all that LLVM knows, may lie in the frame."""

    def __init__(self, blocks: Blocks, aliasing_blocks: vec[Block]) -> None:
        self._blocks = blocks
        self._entry = blocks.layout[0]
        exits = vec[Block]([block for block in blocks.layout if len(blocks.successors[block]) == 0])
        self._post_dominators = DominatorTree(exits, blocks.predecessors, blocks.successors)
        self._aliasing_blocks = aliasing_blocks
        self._leads_to_aliasing = _reached(aliasing_blocks, blocks.predecessors)
        # The exit that all paths end in, or else the last block that they share.
        self._last = self._entry
        while (
            self._post_dominators.parent[self._last] != NONE
            and self._post_dominators.parent[self._last] != self._post_dominators.root
        ):
            self._last = self._post_dominators.parent[self._last]

    def prologue(self, frame_blocks: vec[Block], top: Block) -> Block:
        """`top` is the nearest block that dominates all those that need the frame."""
        bottom = top
        for block in frame_blocks:
            bottom = self._post_dominators.common(bottom, block)
        save, restore = self._enclosing(top, bottom)
        if restore == NONE or save == restore or restore in frame_blocks or restore in self._aliasing_blocks:
            return save
        later = self._with_split_epilogue(extend(frame_blocks[:], self._aliasing_blocks), restore)
        return save if later == NONE else later

    def _enclosing(self, save: Block, restore: Block) -> tuple[Block, Block]:
        """The blocks of the prologue and the epilogue. The second is NONE if there are several."""
        blocks, after = self._blocks, self._post_dominators
        while save != NONE and save != self._entry and restore != after.root:
            if not blocks.dominates(save, restore):
                save = blocks.common_dominator(save, restore)
            elif after.common(restore, save) != restore:
                restore = after.common(restore, save)
            elif blocks.loop_depth[save] > blocks.loop_depth[restore]:
                save = blocks.immediate_dominator[save]
            elif blocks.loop_depth[restore] or _any_of(blocks.successors[restore], self._leads_to_aliasing):
                restore = after.parent[restore]
            else:
                return save, restore
        return self._entry, NONE if len(blocks.successors[self._last]) else self._last

    def _with_split_epilogue(self, dirty: vec[Block], restore: Block) -> Block:
        """A block that lies on all the dirty paths to `restore`, and on none of the clean ones; or NONE."""
        blocks = self._blocks
        is_dirty = _reached(dirty, blocks.successors)
        clean = vec[Block]()
        save: Block = NONE
        for block in blocks.predecessors[restore]:
            if not is_dirty[block]:
                clean = append(clean, block)
            else:
                save = block if save == NONE else blocks.common_dominator(save, block)
        while save != NONE and _any_of(blocks.predecessors[save], is_dirty):
            save = blocks.immediate_dominator[save]
        if save == NONE or len(clean) == 0 or _any_of(clean, _reached(vec[Block]([save]), blocks.successors)):
            return NONE
        return save
