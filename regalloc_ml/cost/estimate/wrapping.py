# LLVM's counterpart: ShrinkWrap in ShrinkWrap.cpp.
"""Predict shrink-wrapping: the block that the prologue moves to, where only part of a function needs the frame.

The prologue must dominate all blocks that need the frame, and the epilogue must post-dominate them. Each must
enclose the other, and neither may lie in a loop. LLVM then tries to do better, or to do it at all, by splitting the
epilogue's block: the paths that have needed the frame get a copy of their own.

An access through a pointer of unknown origin needs the frame too, if it may come after a block that does: for all that
LLVM knows, that block let the address of a stack object escape. So no allocation can keep the frame off a hot path that
goes on with such an access after a cold call.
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


def _is_reducible(blocks: Blocks) -> bool:
    """Whether every cycle is a loop with one entry: without the edges back to a dominator, no cycle is left."""
    waits_for = filled(len(blocks.start), 0)
    for block in blocks.layout:
        for successor in blocks.successors[block]:
            waits_for[successor] += 0 if blocks.dominates(successor, block) else 1
    ready = vec[Block]([block for block in blocks.layout if not waits_for[block]])
    left: i64 = len(blocks.layout)
    while len(ready):
        ready, block = pop(ready)
        left -= 1
        for successor in blocks.successors[block]:
            if not blocks.dominates(successor, block):
                waits_for[successor] -= 1
                if not waits_for[successor]:
                    ready = append(ready, successor)
    return left == 0


@final
class ShrinkWrapping:
    """`aliasing_blocks` are the blocks that access memory which, for all that LLVM knows, may lie in the frame."""

    def __init__(self, blocks: Blocks, aliasing_blocks: vec[Block]) -> None:
        self._blocks = blocks
        self._entry = blocks.layout[0]
        self._is_reducible = _is_reducible(blocks)
        exits = vec[Block]([block for block in blocks.layout if len(blocks.successors[block]) == 0])
        self._post_dominators = DominatorTree(exits, blocks.predecessors, blocks.successors)
        self._aliasing_blocks = aliasing_blocks
        self._loop_headers = vec[Block]([block for block in blocks.layout if blocks.loop[block] == block])
        # The exit that all paths end in, or else the last block that they share.
        self._last = self._entry
        while (
            self._post_dominators.parent[self._last] != NONE
            and self._post_dominators.parent[self._last] != self._post_dominators.root
        ):
            self._last = self._post_dominators.parent[self._last]

    def prologue(self, frame_blocks: vec[Block], top: Block) -> Block:
        """`top` is the nearest block that dominates all those that need the frame."""
        blocks, after = self._blocks, self._post_dominators
        if not self._is_reducible:
            return self._entry
        bottom = frame_blocks[0]
        for block in frame_blocks:
            bottom = after.common(bottom, block)
        # LLVM visits each block once, and assumes the worst of a predecessor that is yet to come.
        may_have_escaped = _reached(extend(frame_blocks[:], self._loop_headers), blocks.successors)
        for block in self._aliasing_blocks:
            if may_have_escaped[block]:
                top, bottom = blocks.common_dominator(top, block), after.common(bottom, block)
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
            elif blocks.loop_depth[restore]:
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
            if len(blocks.successors[block]) > 2:
                # LLVM cannot analyze the branch through a jump table.
                return NONE
            if not is_dirty[block]:
                clean = append(clean, block)
            else:
                save = block if save == NONE else blocks.common_dominator(save, block)
        while save != NONE and (blocks.loop_depth[save] or _any_of(blocks.predecessors[save], is_dirty)):
            save = blocks.immediate_dominator[save]
        if save == NONE or len(clean) == 0 or _any_of(clean, _reached(vec[Block]([save]), blocks.successors)):
            return NONE
        return save
