"""Give a compiler's functions their allocations by an allocator: from its plan, or from the twin."""

import functools
from typing import TYPE_CHECKING

from regalloc_ml.episode.allocator import Allocator
from regalloc_ml.llvm.apply.session import NOT_IN_PLAN, Answer, Request, UnservedError

if TYPE_CHECKING:
    from regalloc_ml.episode.agent import Agent
    from regalloc_ml.episode.settings import Settings


def needs_twin(settings: "Settings | None") -> bool:
    """Whether the settings change greedy or what a policy sees."""
    return settings is not None and not settings.is_as_in_llvm


class Server:
    """It imports the twin only once it needs it, which a plan of allocations never does.

    Attributes:
        passes: Those of the plugin that it relies on.
    """

    def __init__(self, allocator: Allocator, settings: "Settings | None" = None) -> None:
        self._allocator, self._settings = allocator, settings
        self.passes = ["capture", "apply"] if allocator.needs_capture else ["apply"]

    def __call__(self, request: Request) -> Answer:
        return self._allocator.look_up(request) or self._allocate(request)

    @functools.cached_property
    def _agent(self) -> "Agent":
        from regalloc_ml.episode.agent import Agent
        from regalloc_ml.episode.settings import Settings

        return Agent(self._allocator, self._allocator.with_cost(self._settings or Settings()))

    @functools.cached_property
    def _is_as_in_llvm(self) -> bool:
        """Under what-if settings, LLVM's own allocation is no alternative. The policy's own kinds do not count."""
        return not needs_twin(self._settings)

    def load_twin(self) -> None:
        """Import what every allocation needs, so that processes that are forked from this one need not."""
        import regalloc_ml.episode.episode
        import regalloc_ml.plan.edits
        import regalloc_ml.trace.module  # noqa: F401

    def _allocate(self, request: Request) -> Answer:
        from regalloc_ml.checker import CheckError
        from regalloc_ml.episode.episode import run_episode
        from regalloc_ml.greedy.allocator import AllocationError
        from regalloc_ml.plan.edits import EditsError, write_edits
        from regalloc_ml.trace.columns import TraceError

        settings = self._agent.settings
        is_offer = self._allocator.only_improves and self._is_as_in_llvm
        try:
            function = request.capture().decode()
            if is_offer and function.entry_count == 0 and settings.weights.is_for_speed:
                return Answer(function.digest, b"")
            outcome = run_episode(function, self._agent)
            if self._allocator.policy.take_mismatches():
                raise UnservedError(NOT_IN_PLAN)
            if is_offer and not outcome.moves:
                return Answer(function.digest, b"")
            is_tried = self._is_as_in_llvm and self._allocator.needs_trial(function)
            weights = settings.weights.final_weights() if is_tried else ()
            return Answer(function.digest, write_edits(function, outcome.code), weights)
        except (AllocationError, CheckError, EditsError, TraceError) as error:
            raise UnservedError(str(error).removeprefix(f"{request.name}: ")) from None
