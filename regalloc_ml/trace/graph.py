"""Dominators and natural loops of a hand-made function, as LLVM's analyses would report them."""

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.machine.blocks import DominatorTree
from regalloc_ml.machine.flags import LOOP_EXITING, LOOP_LATCH
from regalloc_ml.machine.numbers import NONE


def _as_vecs(lists: list[list[int]]) -> vec[vec[i64]]:
    return vec[vec[i64]]([vec[i64](items) for items in lists])


class ControlFlowGraph:
    """Its entry is block 0."""

    def __init__(self, successors: list[list[int]]) -> None:
        self.successors = successors
        self.predecessors: list[list[int]] = [[] for _ in successors]
        for block, targets in enumerate(successors):
            for target in targets:
                self.predecessors[target].append(block)
        self._tree = DominatorTree(vec[i64]([0]), _as_vecs(successors), _as_vecs(self.predecessors))
        # The reachable blocks, each after those that dominate it.
        self.order = list(self._tree.order)
        self.immediate_dominators = [NONE, *self._tree.parent[1 : len(successors)]]

    def loops(self) -> tuple[list[int], list[int], list[int]]:
        """By block: its innermost loop's header, its depth, and its flags as a member of that loop."""
        count = len(self.successors)
        headers, depths, flags = [NONE] * count, [0] * count, [0] * count
        # Outer loops come first, and inner ones overwrite them.
        for header in self.order:
            waiting = [
                latch for latch in self.predecessors[header] if self._tree.common(header, latch) == header
            ]
            body = {header} if waiting else set()
            while waiting:
                block = waiting.pop()
                if block not in body:
                    body.add(block)
                    waiting += self.predecessors[block]
            for block in body:
                headers[block] = header
                depths[block] += 1
                is_exiting = not body.issuperset(self.successors[block])
                flags[block] = is_exiting * LOOP_EXITING | (header in self.successors[block]) * LOOP_LATCH
        return headers, depths, flags
