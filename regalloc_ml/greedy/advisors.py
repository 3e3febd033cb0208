# LLVM's counterpart: the advisors in RegAllocEvictionAdvisor.h and RegAllocPriorityAdvisor.h.
"""The questions that greedy leaves to advisors. The base classes are their protocols.

An advisor serves one allocation of one function. It reads the state, and never changes it.
"""

from typing import Any, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from regalloc_ml.greedy.liveness.ranges import LiveInterval
from regalloc_ml.greedy.order import AllocationOrder
from regalloc_ml.greedy.split.planner import SplitPlanner
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.numbers import PhysReg, VirtReg


@mypyc_attr(allow_interpreted_subclasses=True)
class DecisionAdvisor:
    def __init__(self) -> None:
        # The questions so far that had a legal answer: those that a model would be asked.
        self.decisions: i64 = 0

    def fork(self) -> "DecisionAdvisor":
        """One for a copy of the allocation. `Advisors` carries the count of decisions over."""
        raise NotImplementedError


@mypyc_attr(allow_interpreted_subclasses=True)
class EvictionAdvisor(DecisionAdvisor):
    def choose(
        self,
        state: State,
        interval: LiveInterval,
        order: AllocationOrder,
        cost_limit: i64,
        pinned: vec[VirtReg],
    ) -> PhysReg:
        """The register whose occupants make way for `interval`, or NO_REGISTER to evict nothing."""
        raise NotImplementedError


@mypyc_attr(allow_interpreted_subclasses=True)
class RangeAdvisor(DecisionAdvisor):
    def advise(self, state: State, interval: LiveInterval) -> float:
        """The answer to a question about one range: a number, or a column."""
        raise NotImplementedError


@mypyc_attr(allow_interpreted_subclasses=True)
class SplitAdvisor(DecisionAdvisor):
    def choose(self, planner: SplitPlanner, physical: PhysReg) -> i64:
        """A column, for the range that the planner looks at. `physical` is the register in question, if any."""
        raise NotImplementedError


@mypyc_attr(allow_interpreted_subclasses=True)
class RefiningAdvisor(DecisionAdvisor):
    def is_heard(self) -> bool:
        """If not, it would make no move."""
        raise NotImplementedError

    def improve(
        self, state: State, weights: Any, phases: "list[RefiningAdvisor]"
    ) -> tuple[Code, tuple[Any, ...]]:
        """The state's rewritten code or cheaper code, and the moves. Each of the phases leads refining in turn."""
        raise NotImplementedError

    def lead(self, state: State, refiner: Any) -> bool:
        """Whether it has tried any move."""
        raise NotImplementedError


@final
class Advisors:
    """An advisor for each kind of decision, by the kind's name. `weights` is the cost model, for refining."""

    def __init__(self, by_kind: dict[str, Any], weights: Any = None) -> None:
        self.by_kind = by_kind
        self.weights = weights
        self.eviction: EvictionAdvisor = by_kind["evict"]
        # From 0 to 2^32-1. The highest leaves the queue first, and of equals the lowest register.
        self.priority: RangeAdvisor = by_kind["priority"]
        # Any other may be missing. Its question is then not put, and the allocator does as LLVM does.
        self.spill_weight: RangeAdvisor | None = by_kind.get("spill_weight")
        self.refining: list[RefiningAdvisor] = [
            by_kind[kind] for kind in ("refine", "explore") if kind in by_kind
        ]
        # What refining did.
        self.moves: tuple[Any, ...] = ()

    def refine(self, state: State) -> Code:
        phases = [phase for phase in self.refining if phase.is_heard()]
        if not phases:
            return state.code
        code, self.moves = phases[0].improve(state, self.weights, phases)
        return code

    def about_split(self, kind: str) -> SplitAdvisor | None:
        advisor: SplitAdvisor | None = self.by_kind.get(kind)
        return advisor

    def asks(self, kind: str) -> bool:
        return kind in self.by_kind

    def advise(self, kind: str, state: State, interval: LiveInterval) -> float:
        """Ask a kind of decision about one range. The episode must be one that `asks` it."""
        advisor: RangeAdvisor = self.by_kind[kind]
        return advisor.advise(state, interval)

    def fork(self) -> "Advisors":
        clones: dict[str, Any] = {}
        advisor: DecisionAdvisor
        for kind, advisor in self.by_kind.items():
            clone = clones[kind] = advisor.fork()
            clone.decisions = advisor.decisions
        forked = Advisors(clones, self.weights)
        forked.moves = self.moves
        return forked
