"""The second of two roles. A policy answers greedy's questions; an allocator returns a whole allocation.

`--policy` takes either, and `as_allocator` is the one place that tells them apart. `cc` imports this module for every
call, so the twin is imported only where it runs.
"""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.registry import REFINING
from regalloc_ml.llvm.apply.session import NOT_IN_PLAN, Answer, Request, UnservedError
from regalloc_ml.plan.entry import STEP, recorded_moves
from regalloc_ml.policy.policy import Policy
from regalloc_ml.policy.replay import PlanReplay

if TYPE_CHECKING:
    from regalloc_ml.cost.model import CostModel
    from regalloc_ml.episode.outcome import Outcome
    from regalloc_ml.episode.settings import Settings
    from regalloc_ml.greedy.advisors import DecisionAdvisor
    from regalloc_ml.greedy.state import State
    from regalloc_ml.llvm.plugin.library import Library
    from regalloc_ml.machine.function import Function


class Allocator:
    """Returns a function's allocation. This class runs greedy under its policy; a subclass overrides `allocate`.

    Args:
        policy: Who answers greedy's questions, also in episodes that pause. By default it is the heuristic.
        name: What reports call it, if it has no policy.

    Attributes:
        needs_capture: Whether a compiler must describe its functions, rather than only give their digests.
    """

    needs_capture = True

    def __init__(self, policy: Policy | None = None, name: str | None = None) -> None:
        self.policy = policy or Policy()
        if name and not policy:
            self.policy.name = name
        self.name = self.policy.name

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    def allocate(
        self, function: "Function", settings: "Settings", greedy: Callable[[], "Outcome"]
    ) -> "Outcome":
        """The allocation, priced by the settings' cost model. Calling `greedy` gives the one under its policy."""
        return greedy()

    @property
    def is_greedy(self) -> bool:
        """Whether its policy's answers make all of the allocation."""
        return type(self).allocate is Allocator.allocate

    @property
    def is_heuristic(self) -> bool:
        return self.is_greedy and not self.policy.decisions

    @property
    def only_improves(self) -> bool:
        """Whether it leaves LLVM's allocation unless it has moves, as in a function that the profile never saw run."""
        return self.is_greedy and self.policy.refines and set(self.policy.decisions) <= set(REFINING)

    def needs_trial(self, function: "Function") -> bool:
        """Whether a compiler keeps LLVM's allocation unless this one has less final work and, under -Os, no more code.

        Refining promises not to lengthen such code, and can only estimate that.
        """
        return self.policy.refines and function.optimizes_for_size

    @property
    def has_answers(self) -> bool:
        """Whether its policy can stand for it in a log or on a channel."""
        return self.is_greedy or bool(self.policy.decisions)

    @property
    def has_users_code(self) -> bool:
        """Whether its allocations depend on code that `identity` does not cover."""
        return self.policy.has_users_code or not type(self).__module__.startswith("regalloc_ml.")

    def identity(self) -> str:
        """Equal for two allocators only if they give the same allocations."""
        return self.policy.identity()

    def describe(self) -> str:
        return self.policy.describe()

    def with_cost(self, settings: "Settings") -> "Settings":
        """The settings with the cost model that it lowers, which also prices its moves."""
        from regalloc_ml.cost.work import WorkWeights

        has_learned_work = self.policy.refines and self.policy.trained_cost == WorkWeights.name
        return settings.by_default(WorkWeights()) if has_learned_work else settings

    def lowers(self, settings: "Settings") -> str:
        """What reports call the cost that its moves save."""
        return self.with_cost(settings).weights.noun

    def cost_note(self, settings: "Settings") -> str | None:
        """A remark if it is judged by another cost model than the one that it lowers."""
        own: CostModel = self.with_cost(settings).weights
        if own == settings.weights:
            return None
        return (
            f"{self.name} lowers {own.noun}, and {settings.weights.noun} may rise; "
            f"`--cost {own.name}` shows that, and `--cost {settings.weights.name}` lowers this"
        )

    def teach(
        self, start: "State", settings: "Settings", kinds: Collection[str]
    ) -> "tuple[Policy, dict[str, DecisionAdvisor]]":
        """Who answers these kinds in an episode that a network learns from, and which rules replace LLVM's there."""
        return self.policy, {}

    @property
    def teaches_rules(self) -> bool:
        """Whether `teach` gives more than its policy."""
        return type(self).teach is not Allocator.teach

    def look_up(self, request: Request) -> Answer | None:
        """A compiler's function's allocation, if that needs no twin."""
        return None

    def library(self) -> "Library | None":
        """What a compiler can load in its place, if it needs no twin."""
        from regalloc_ml.llvm.plugin.library import network_library

        return network_library(self.policy) if self.is_greedy and not self.has_users_code else None


class PlanAllocator(Allocator):
    """Takes allocations from a plan. Where that holds only answers, greedy replays them."""

    def __init__(self, replay: PlanReplay) -> None:
        super().__init__(replay)
        self._replay, self._plan = replay, replay.plan
        self.needs_capture = replay.plan.needs_capture

    def allocate(
        self, function: "Function", settings: "Settings", greedy: Callable[[], "Outcome"]
    ) -> "Outcome":
        from regalloc_ml.episode.outcome import Outcome
        from regalloc_ml.plan.edits import read_edits

        edits = self._plan.allocations.get(function.digest)
        if not edits or settings.options != type(settings.options)():
            return greedy()
        code = read_edits(function, edits)
        for entry in self._replay.entries_for(function):
            evictions = len(entry.steps[EVICT]) // STEP.size
            return Outcome.of(function, code, settings.weights, evictions, recorded_moves(entry))
        return Outcome.of(function, code, settings.weights)

    def lowers(self, settings: "Settings") -> str:
        return "the plan's cost"

    def look_up(self, request: Request) -> Answer | None:
        plan = self._plan
        if (edits := plan.allocations.get(request.digest)) is not None:
            return Answer(request.digest, edits)
        if plan.needs_capture:
            identity = request.capture().identity
            if (edits := plan.allocations.get(identity)) is not None:
                return Answer(identity, edits)
            if any(entry.edits is None for entry in plan.named(request.name)):
                return None
        raise UnservedError(NOT_IN_PLAN)

    def library(self) -> "Library | None":
        from regalloc_ml.llvm.plugin.library import plan_library

        return None if self.needs_capture else plan_library(self._plan)


def as_allocator(given: Allocator | Policy | None) -> Allocator:
    if isinstance(given, Allocator):
        return given
    return PlanAllocator(given) if isinstance(given, PlanReplay) else Allocator(given)
