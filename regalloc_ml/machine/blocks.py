"""The control flow graph, which allocation never changes."""

from typing import final

from librt.vecs import append, vec
from mypy_extensions import i64, u64

from regalloc_ml.machine.numbers import NONE, Block, PhysReg, Row, filled


@final
class Blocks:
    """Columns indexed by LLVM's block numbers, which break ties. An unused number has start NONE."""

    def __init__(self) -> None:
        # The boundary rows around each block. A block ends where the next in the layout starts.
        self.start = vec[Row]()
        self.end = vec[Row]()
        self.layout = vec[Block]()
        self.flags = vec[i64]()
        self.predecessors = vec[vec[Block]]()
        self.successors = vec[vec[Block]]()
        self.live_in_registers = vec[vec[PhysReg]]()

        self.entry_frequency: u64 = 1
        self.frequency = vec[u64]()
        self.relative_frequency = vec[float]()

        # The innermost loop is named by its header; NONE outside loops.
        self.loop = vec[Block]()
        self.loop_depth = vec[i64]()
        self.immediate_dominator = vec[Block]()
        # A block dominates those whose preorder number lies in its subtree's range.
        self._preorder = vec[i64]()
        self._subtree_size = vec[i64]()

    def number_dominator_tree(self) -> bool:
        """Prepare `dominates`. False if the immediate dominators do not form a tree."""
        count = len(self.start)
        first_child, next_sibling = filled(count, NONE), filled(count, NONE)
        order = vec[i64](capacity=count)
        for block in range(count):
            parent = self.immediate_dominator[block]
            if parent == NONE:
                order = append(order, block)
            else:
                next_sibling[block] = first_child[parent]
                first_child[parent] = block
        visited: i64 = 0
        while visited < len(order):
            child = first_child[order[visited]]
            visited += 1
            while child != NONE:
                order = append(order, child)
                child = next_sibling[child]

        sizes = filled(count, 1)
        for position in range(len(order) - 1, -1, -1):
            parent = self.immediate_dominator[order[position]]
            if parent != NONE:
                sizes[parent] += sizes[order[position]]
        preorder, next_free = filled(count, 0), filled(count + 1, 0)
        for block in order:
            above = self.immediate_dominator[block] + 1
            preorder[block] = next_free[above]
            next_free[above] += sizes[block]
            next_free[block + 1] = preorder[block] + 1
        self._preorder, self._subtree_size = preorder, sizes
        return len(order) == count

    def dominates(self, above: Block, below: Block) -> bool:
        offset = self._preorder[below] - self._preorder[above]
        return offset >= 0 and offset < self._subtree_size[above]

    def common_dominator(self, first: Block, second: Block) -> Block:
        while first != NONE and not self.dominates(first, second):
            first = self.immediate_dominator[first]
        return first


@final
class DominatorTree:
    """By the iteration of Cooper, Harvey and Kennedy. `root`, which is no block, leads to all the entries.

    With the exits as entries and the edges reversed, it holds the post-dominators.
    """

    def __init__(
        self, entries: vec[Block], successors: vec[vec[Block]], predecessors: vec[vec[Block]]
    ) -> None:
        self.root: Block = len(successors)
        # NONE for a block that cannot be reached.
        self.parent = filled(self.root + 1, NONE)
        self._rank = filled(self.root + 1, NONE)
        self._rank[self.root] = 0
        for block in entries:
            self.parent[block], self._rank[block] = self.root, 1
        order, visited = entries[:], i64(0)
        while visited < len(order):
            block = order[visited]
            visited += 1
            for other in successors[block]:
                if self._rank[other] == NONE:
                    self.parent[other], self._rank[other] = block, len(order) + 1
                    order = append(order, other)
        # The reachable blocks, breadth first, so each comes after all that dominate it.
        self.order = order
        has_changed = True
        while has_changed:
            has_changed = False
            for position in range(len(entries), len(order)):
                block = order[position]
                parent = self.parent[block]
                for other in predecessors[block]:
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
