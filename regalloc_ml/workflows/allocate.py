"""Release mode: allocate, check and score traces under a policy."""

import os
from collections.abc import Callable, Iterator

from regalloc_ml.checker import CheckError, check
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.corpus import Places, stream_work
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.episode.settings import Settings
from regalloc_ml.policy.planned import mismatch_note, take_mismatches
from regalloc_ml.policy.policy import Policy
from regalloc_ml.policy.registry import resolve_policy
from regalloc_ml.report.allocation import Allocation
from regalloc_ml.scoring.score import Counts
from regalloc_ml.workers.interface import Failure, Resident, Work
from regalloc_ml.workers.local import open_rollout

PolicyLike = Policy | str | os.PathLike[str] | None


class PolicyChoice:
    """The policy for each target: the one that was asked for, or else the target's default."""

    def __init__(self, policy: PolicyLike) -> None:
        self._given = policy if policy is None or isinstance(policy, Policy) else resolve_policy(policy)
        self._defaults: dict[str, Policy] = {}

    def for_target(self, target: str) -> Policy:
        if self._given is not None:
            return self._given
        if target not in self._defaults:
            self._defaults[target] = resolve_policy(None, target)
        return self._defaults[target]


class _Task:
    def __init__(self, choice: PolicyChoice, settings: Settings, checks: bool, baseline: bool) -> None:
        self.choice = choice
        self.settings = settings
        self.checks = checks
        self.baseline = baseline
        self._agents: dict[str | None, Agent] = {}

    def _agent(self, target: str | None) -> Agent:
        if target not in self._agents:
            self._agents[target] = Agent(self.choice.for_target(target) if target else None, self.settings)
        return self._agents[target]

    def __call__(
        self, resident: Resident, argument: None
    ) -> tuple[float, Counts, int, bool | None, float, float | None, str | None, bool]:
        function = resident.function
        agent = self._agent(function.target)
        outcome = run_episode(function, agent)
        valid = error = baseline = None
        if self.checks:
            try:
                check(function, outcome.code)
                valid = True
            except CheckError as problem:
                valid, error = False, str(problem)
        if self.baseline:
            baseline = (
                run_episode(function, self._agent(None)).score if agent.policy.decisions else outcome.score
            )
        mismatch = bool(take_mismatches(agent.policy))
        return (
            outcome.score,
            outcome.counts,
            outcome.decisions,
            valid,
            outcome.seconds,
            baseline,
            error,
            mismatch,
        )


def allocate(
    traces: Places = (),
    policy: PolicyLike = None,
    *,
    settings: Settings | None = None,
    workers: int | None = None,
    check: bool = True,
    baseline: bool = False,
    progress: bool = False,
    on_note: Callable[[str], None] | None = None,
    on_error: Callable[[str], None] | None = None,
) -> Iterator[Allocation]:
    """Yield a result for every function in these files and folders, in order; the bundled ones by default.

    `on_note` hears which policy really runs. With `on_error`, an unreadable trace does not stop the rest.
    """
    choice, settings = PolicyChoice(policy), settings or Settings()
    names: dict[str, str] = {}

    def announced(work: Iterator[Work]) -> Iterator[Work]:
        for piece in work:
            target = piece.function.target
            if target not in names:
                chosen = choice.for_target(target)
                # A policy that does not fit fails here, once, and its C is compiled before the workers want it.
                Agent(chosen, settings)
                if on_note and chosen.name not in names.values():
                    on_note(f"policy {chosen.describe()}")
                if on_note and (note := chosen.target_note(target)):
                    on_note(note)
                names[target] = chosen.name
            yield piece

    work = announced(stream_work(traces, "Allocating" if progress else None, on_error))
    mismatches: list[str] = []
    with open_rollout(workers) as rollout:
        for piece, result in rollout.map(_Task(choice, settings, check, baseline), work):
            target = piece.function.target
            known = (piece.label.path, piece.label.module, piece.function.name, target, names[target])
            if isinstance(result, Failure):
                yield Allocation(*known, error=result.message)
            else:
                allocation = Allocation._make(known + result)
                mismatches += [allocation.function] * allocation.mismatch
                yield allocation
    if mismatches and on_note:
        on_note(mismatch_note(names[target], mismatches))
