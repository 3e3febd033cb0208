# LLVM's counterpart: the debug output of RAGreedy in RegAllocGreedy.cpp.
"""What an allocation tells whoever listens. One that nobody listens to has no sink, and pays a test for None."""

from typing import Any, Final

from mypy_extensions import i64, mypyc_attr

from regalloc_ml.greedy.liveness.ranges import LiveInterval
from regalloc_ml.greedy.order import AllocationOrder

# Why a range is evicted, split or spilled.
NO_ROOM: Final = "no room"  # No register was free or, for an eviction, none that was cheap enough.
HINT: Final = "hint"
CALLEE_SAVED: Final = "callee-saved"  # The free register would have had to be saved in the prologue.
RECOLORING: Final = "recoloring"


@mypyc_attr(allow_interpreted_subclasses=True)
class Events:
    """A sink that ignores everything; override what you want to hear. A sink must not change the state."""

    def considered(self, interval: LiveInterval) -> None:
        """An advisor is about to be asked about its weight, or about splitting it."""

    def answered(self, kind: str, ordinal: i64, observation: bytes, answer: Any) -> None:
        """A decision was observed, and got this answer. None leaves it to the default."""

    def queued(self, interval: LiveInterval, priority: i64) -> None:
        """It waits with this priority, in the queue or among the ranges that recoloring has displaced."""

    def dequeued(self, interval: LiveInterval) -> None:
        """It has left the queue, and still needs a register."""

    def assigned(self, interval: LiveInterval) -> None:
        """It has got its register."""

    def advised(self, interval: LiveInterval, order: AllocationOrder, physical: i64) -> None:
        """The eviction advisor chose this register for it, whose occupants are evicted next; or refused, with 0."""

    def evicted(self, victim: LiveInterval, taker: LiveInterval, reason: str) -> None:
        """The victim is about to lose its register. The reason is NO_ROOM only if the advisor chose it."""

    def requeued(self, interval: LiveInterval) -> None:
        """It is about to lose a use, and with that its register."""

    def separated(self, whole: LiveInterval, piece: LiveInterval) -> None:
        """Removing dead code has cut a piece off it."""

    def split(self, interval: LiveInterval, created: list[LiveInterval], reason: str) -> None:
        """It is gone. `created` has its pieces, and whatever was separated meanwhile."""

    def spilled(self, interval: LiveInterval, created: list[LiveInterval], reason: str) -> None:
        """It is gone, to its slot or by rematerialization. `created` has the ranges that this made."""

    def recolored(self, interval: LiveInterval) -> None:
        """Recoloring has given a displaced range another register, or its own back."""

    def hoisted(self, spills: list[int]) -> None:
        """These rows stored one value, and may have been replaced by fewer or colder spills."""

    def pass_ran(self, number: i64) -> None:
        """The finishing pass with this place in the allocator's list is done."""
