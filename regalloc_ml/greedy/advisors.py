"""The two questions that greedy leaves to an advisor. The base classes are its protocol.

An advisor serves one allocation of one function. It reads the state, and never changes it.
"""

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from regalloc_ml.greedy.order import AllocationOrder
from regalloc_ml.greedy.state import State
from regalloc_ml.liveness.ranges import LiveInterval


@mypyc_attr(allow_interpreted_subclasses=True)
class EvictionAdvisor:
    def __init__(self) -> None:
        # The questions so far that had a legal answer: those that LLVM would put to a model.
        self.decisions: i64 = 0

    def choose(
        self, state: State, interval: LiveInterval, order: AllocationOrder, cost_limit: i64, pinned: vec[i64]
    ) -> i64:
        """The register whose occupants make way for `interval`, or 0 to evict nothing."""
        raise NotImplementedError


@mypyc_attr(allow_interpreted_subclasses=True)
class PriorityAdvisor:
    def priority(self, state: State, interval: LiveInterval) -> i64:
        """From 0 to 2^32-1. The highest leaves the queue first, and of equals the lowest register."""
        raise NotImplementedError
