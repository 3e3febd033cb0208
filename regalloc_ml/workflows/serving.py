"""Give a compiler's functions their allocations under a policy: from its plan, or from the twin."""

import dataclasses
import functools
from typing import TYPE_CHECKING

from regalloc_ml.llvm.apply.session import NOT_IN_PLAN, Answer, Request, UnservedError
from regalloc_ml.policy.planned import PlanPolicy, take_mismatches
from regalloc_ml.policy.policy import Policy

if TYPE_CHECKING:
    from regalloc_ml.episode.agent import Agent
    from regalloc_ml.episode.settings import Settings
    from regalloc_ml.machine.function import Function


class Server:
    """It imports the twin only once it needs it, which a plan of allocations never does."""

    def __init__(self, policy: Policy, settings: "Settings | None" = None) -> None:
        self._policy, self._settings = policy, settings
        self._plan = policy.plan if isinstance(policy, PlanPolicy) else None

    @property
    def passes(self) -> list[str]:
        """Those of the plugin that it relies on."""
        return ["capture", "apply"] if self._plan is None or self._plan.needs_capture else ["apply"]

    def __call__(self, request: Request) -> Answer:
        if plan := self._plan:
            if (edits := plan.allocations.get(request.digest)) is not None:
                return Answer(request.digest, edits)
            if not plan.needs_capture:
                raise UnservedError(NOT_IN_PLAN)
            identity = request.capture().identity
            if (edits := plan.allocations.get(identity)) is not None:
                return Answer(identity, edits)
            if all(entry.edits is not None for entry in plan.named(request.name)):
                raise UnservedError(NOT_IN_PLAN)
        return self._allocate(request)

    @functools.cached_property
    def _agent(self) -> "Agent":
        from regalloc_ml.episode.agent import Agent

        return Agent(self._policy, self._settings)

    def _allocate(self, request: Request) -> Answer:
        from regalloc_ml.checker import CheckError
        from regalloc_ml.edits import EditsError, write_edits
        from regalloc_ml.episode.episode import run_episode
        from regalloc_ml.greedy.allocator import AllocationError
        from regalloc_ml.trace.columns import TraceError

        try:
            function = request.capture().decode()
            if self._policy.searches:
                return self._search(function)
            code = run_episode(function, self._agent).code
            if isinstance(self._policy, PlanPolicy) and take_mismatches(self._policy):
                raise UnservedError(NOT_IN_PLAN)
            return Answer(function.digest, write_edits(function, code))
        except (AllocationError, CheckError, EditsError, TraceError) as error:
            raise UnservedError(str(error).removeprefix(f"{request.name}: ")) from None

    def _search(self, function: "Function") -> Answer:
        from regalloc_ml.edits import write_edits
        from regalloc_ml.episode.episode import run_episode

        settings = self._agent.settings
        finished = self._policy.finish(function, settings.options, settings.weights)
        # Under what-if settings, LLVM's own allocation is no alternative.
        if not settings.is_as_in_llvm or (finished is not None and not finished.is_offer):
            return Answer(
                function.digest, write_edits(function, (finished or run_episode(function, self._agent)).code)
            )
        if finished is None or not finished.moves:
            return Answer(function.digest, b"")
        weights = dataclasses.astuple(self._policy.cost_model(settings.weights))
        return Answer(function.digest, write_edits(function, finished.code), weights)
