# LLVM's counterpart: ShrinkWrap in ShrinkWrap.cpp.
"""Predict shrink-wrapping: the block that the prologue moves to, where only part of a function needs the frame.

The prologue must dominate all blocks that need the frame, and the epilogue must post-dominate them. Each must
enclose the other, and neither may lie in a loop. Failing that, LLVM can still give the paths through the
prologue a return block of their own.
"""

from typing import final

from librt.vecs import append, pop, vec
from mypy_extensions import i64

from regalloc_ml.machine.blocks import Blocks
from regalloc_ml.machine.numbers import NONE, Block, filled


@final
class PostDominators:
    """By the iteration of Cooper, Harvey and Kennedy. All exits lead to `root`, which is no block."""

    def __init__(self, blocks: Blocks) -> None:
        self.root: Block = len(blocks.start)
        # NONE for a block from which no exit can be reached.
        self.parent = filled(self.root + 1, NONE)
        # A block is found after all that post-dominate it.
        self._rank = filled(self.root + 1, NONE)
        self._rank[self.root] = 0
        order = vec[Block]([block for block in blocks.layout if len(blocks.successors[block]) == 0])
        for block in order:
            self.parent[block], self._rank[block] = self.root, 1
        exits, visited = len(order), i64(0)
        while visited < len(order):
            block = order[visited]
            visited += 1
            for other in blocks.predecessors[block]:
                if self._rank[other] == NONE:
                    self.parent[other], self._rank[other] = block, len(order) + 1
                    order = append(order, other)
        has_changed = True
        while has_changed:
            has_changed = False
            for position in range(exits, len(order)):
                block = order[position]
                parent = self.parent[block]
                for other in blocks.successors[block]:
                    if self._rank[other] != NONE:
                        parent = self.common(parent, other)
                has_changed = has_changed or parent != self.parent[block]
                self.parent[block] = parent

    def common(self, first: Block, second: Block) -> Block:
        rank = self._rank
        if rank[first] == NONE or rank[second] == NONE:
            return self.root
        while first != second:
            if rank[first] > rank[second]:
                first = self.parent[first]
            else:
                second = self.parent[second]
        return first


@final
class ShrinkWrapping:
    """`accesses_memory` is by block. Once the frame exists, LLVM takes any access to be one into it."""

    def __init__(self, blocks: Blocks, accesses_memory: vec[i64]) -> None:
        self._blocks = blocks
        self._entry = blocks.layout[0]
        self._after = PostDominators(blocks)
        self._accesses_memory = accesses_memory
        self._precedes_access = filled(len(blocks.start), 0)
        waiting = vec[Block]([block for block in blocks.layout if accesses_memory[block]])
        while len(waiting):
            block = waiting[len(waiting) - 1]
            waiting = pop(waiting)[0]
            for other in blocks.predecessors[block]:
                if not self._precedes_access[other]:
                    self._precedes_access[other] = 1
                    waiting = append(waiting, other)
        # By block, once known: whether all paths out of what it dominates lead straight to the one return.
        self._is_closed = filled(len(blocks.start), NONE)

    def prologue(self, needy: vec[Block], top: Block) -> Block:
        """`top` is the nearest block that dominates all the needy ones."""
        bottom = top
        for block in needy:
            bottom = self._after.common(bottom, block)
        enclosing = self._enclosing(top, bottom)
        return enclosing if enclosing != self._entry else self._with_own_return(top)

    def _enclosing(self, save: Block, restore: Block) -> Block:
        blocks, after = self._blocks, self._after
        while save != NONE and save != self._entry and restore != after.root:
            if not blocks.dominates(save, restore):
                save = blocks.common_dominator(save, restore)
            elif after.common(restore, save) != restore:
                restore = after.common(restore, save)
            elif blocks.loop_depth[save] > blocks.loop_depth[restore]:
                save = blocks.immediate_dominator[save]
            elif blocks.loop_depth[restore] or self._precedes_access[restore]:
                restore = after.parent[restore]
            else:
                return save
        return self._entry

    def _with_own_return(self, save: Block) -> Block:
        blocks, after = self._blocks, self._after
        last = self._entry
        while after.parent[last] != NONE and after.parent[last] != after.root:
            last = after.parent[last]
        if len(blocks.successors[last]) or self._accesses_memory[last]:
            return self._entry
        while save != NONE and save != self._entry:
            if self._is_closed[save] == NONE:
                self._is_closed[save] = (
                    1 if not blocks.loop_depth[save] and self._leads_only_to(save, last) else 0
                )
            if self._is_closed[save]:
                return save
            save = blocks.immediate_dominator[save]
        return self._entry

    def _leads_only_to(self, top: Block, last: Block) -> bool:
        blocks = self._blocks
        for block in blocks.layout:
            if blocks.dominates(top, block):
                for other in blocks.successors[block]:
                    if other != last and not blocks.dominates(top, other):
                        return False
        return True
