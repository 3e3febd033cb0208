"""The first decision at which two allocations of one function part.

Two priorities that differ change nothing unless they change the order of the queue. So the allocations are the
same until an eviction is answered differently or different ranges come up.
"""

from typing import NamedTuple

from regalloc_ml.commands.explain.report.history import History
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY


class Parting(NamedTuple):
    kind: str
    # How many ranges had left the queue.
    served: int
    # For each policy: the range that is up, and the decision of this kind about it.
    registers: tuple[int, int]
    ordinals: tuple[int, int]


def find_parting(first: History, second: History) -> Parting | None:
    """None if the same ranges come up in the same order, and the same are evicted."""
    served = 0
    for ours, theirs in zip(first.turns, second.turns, strict=False):
        registers = ours.register, theirs.register
        if (ours.register, ours.eviction) != (theirs.register, theirs.eviction):
            # The queue differs or, within one step, the order in which recoloring took its ranges.
            return Parting(PRIORITY, served, registers, (ours.priority, theirs.priority))
        if ours.eviction is None:
            served += 1
        elif first.evictions[ours.eviction].physical != second.evictions[ours.eviction].physical:
            return Parting(EVICT, served, registers, (ours.eviction, ours.eviction))
    return None
