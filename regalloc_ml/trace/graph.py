"""Dominators and natural loops of a hand-made function, as LLVM's analyses would report them."""

from regalloc_ml.machine.flags import LOOP_EXITING, LOOP_LATCH
from regalloc_ml.machine.numbers import NONE


class Graph:
    """A control flow graph whose entry is block 0."""

    def __init__(self, successors: list[list[int]]) -> None:
        self.successors = successors
        self.predecessors: list[list[int]] = [[] for _ in successors]
        for block, targets in enumerate(successors):
            for target in targets:
                self.predecessors[target].append(block)
        # The reachable blocks.
        self.postorder = self._postorder()

    def _postorder(self) -> list[int]:
        order, seen, path = [], {0}, [(0, iter(self.successors[0]))]
        while path:
            block, targets = path[-1]
            target = next((target for target in targets if target not in seen), None)
            if target is None:
                order.append(block)
                path.pop()
            else:
                seen.add(target)
                path.append((target, iter(self.successors[target])))
        return order

    def immediate_dominators(self) -> list[int]:
        """Intersect the predecessors' paths up the tree until nothing changes. All must be reachable."""
        rank = {block: position for position, block in enumerate(self.postorder)}
        parents = [0] + [NONE] * (len(self.successors) - 1)

        def meet(first: int, second: int) -> int:
            while first != second:
                if rank[first] < rank[second]:
                    first = parents[first]
                else:
                    second = parents[second]
            return first

        has_changed = True
        while has_changed:
            has_changed = False
            for block in reversed(self.postorder[:-1]):
                parent, *others = [other for other in self.predecessors[block] if parents[other] != NONE]
                for other in others:
                    parent = meet(parent, other)
                has_changed |= parents[block] != parent
                parents[block] = parent
        return [NONE, *parents[1:]]

    def loops(self, dominators: list[int]) -> tuple[list[int], list[int], list[int]]:
        """By block: its innermost loop's header, its depth, and its flags as a member of that loop."""
        count = len(self.successors)
        headers, depths, flags = [NONE] * count, [0] * count, [0] * count
        rank = {block: position for position, block in enumerate(self.postorder)}

        def dominates(above: int, below: int) -> bool:
            while rank[below] < rank[above]:
                below = dominators[below]
            return below == above

        # Outer loops come first, and inner ones overwrite them.
        for header in reversed(self.postorder):
            waiting = [
                latch
                for latch in self.predecessors[header]
                if rank[latch] <= rank[header] and dominates(header, latch)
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
