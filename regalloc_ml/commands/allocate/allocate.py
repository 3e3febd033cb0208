"""Release mode: allocate, check and score traces under a policy."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from regalloc_ml.checker import CheckError, check
from regalloc_ml.cost.counts import Counts
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.corpus import read_work
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.episode.settings import Settings
from regalloc_ml.episode.work import PerTarget, Resident, Work
from regalloc_ml.optimal.solve import is_proved
from regalloc_ml.policy.priority_order import lost_orders, tell_lost_order
from regalloc_ml.policy.replay import mismatch_note
from regalloc_ml.search.registry import AllocatorChoice, PolicyLike
from regalloc_ml.support.reporter import OnMessage, Reporter, ignore, raise_error
from regalloc_ml.support.workers.interface import Failure
from regalloc_ml.support.workers.local import open_pool
from regalloc_ml.trace.files import find_traces
from regalloc_ml.trace.places import Places


class Allocation(NamedTuple):
    """What became of one function.

    Attributes:
        trace, module, function, target, policy: Which function, and the name of the policy that ran.
        score: None if it could not be allocated.
        counts: What LLVM's score counts.
        decisions: The eviction decisions that it met.
        valid: Whether the checker passed it; None if that did not run.
        seconds: The episode's CPU time.
        baseline: The heuristic's score, if it was asked for.
        error: Why it has no score, or is not valid.
        mismatch: Whether the policy is a plan that does not fit it.
        cost: The name of the cost model that the scores are in.
        bound: Under `optimal`, a score that no allocation goes below. None if there is none.
    """

    trace: Path
    module: str
    function: str
    target: str
    policy: str
    score: float | None = None
    counts: Counts | None = None
    decisions: int = 0
    valid: bool | None = False
    seconds: float = 0.0
    baseline: float | None = None
    error: str | None = None
    mismatch: bool = False
    cost: str = "score"
    bound: float | None = None

    @property
    def proved(self) -> bool:
        """Whether its score meets its bound."""
        return self.score is not None and is_proved(self.score, self.bound)

    def record(self) -> dict[str, Any]:
        """What `--json` prints, which has no baseline."""
        fields = {name: value for name, value in self._asdict().items() if name != "baseline"}
        counts = self.counts and self.counts._asdict()
        return fields | {"trace": str(self.trace), "counts": counts, "proved": self.proved}


def _allocate_one(
    agents: PerTarget[Agent],
    heuristic: PerTarget[Agent] | None,
    checks: bool,
    resident: Resident,
    argument: None,
) -> dict[str, Any]:
    """The fields of an `Allocation` that only a worker knows, and whether the priorities lost their order."""
    function = resident.function
    agent = agents[function.target]
    with lost_orders() as lost:
        outcome = run_episode(function, agent)
    found = {name: getattr(outcome, name) for name in ("score", "counts", "decisions", "seconds", "bound")}
    found["valid"] = checks or None
    if checks:
        try:
            check(function, outcome.code)
        except CheckError as problem:
            found.update(valid=False, error=str(problem))
    if heuristic is not None:
        own = (
            run_episode(function, heuristic[function.target]) if not agent.allocator.is_heuristic else outcome
        )
        found["baseline"] = own.score
    return found | {"mismatch": bool(agent.policy.take_mismatches()), "lost_order": bool(lost)}


def allocate(
    traces: Places = (),
    policy: PolicyLike = None,
    *,
    settings: Settings | None = None,
    workers: int | None = None,
    check: bool = True,
    baseline: bool = False,
    progress: bool = False,
    on_note: OnMessage | None = None,
    on_error: OnMessage | None = None,
) -> Iterator[Allocation]:
    """Allocate, check and score every function, and yield the results in order.

    Args:
        traces: Files and folders; the bundled ones if there are none.
        policy: A policy, or what `resolve_policy` takes; by default each target's own.
        settings: What the episodes run with.
        workers: How many processes; by default one for each core.
        check: Prove each allocation equal to its input.
        baseline: Also score each function under the heuristic.
        progress: Show a progress bar on a terminal.
        on_note: Hears which policy really runs, and if its priorities lose their order.
        on_error: Hears of an unreadable trace, which then does not stop the rest.
    """
    reporter = Reporter(on_note or ignore, on_error or raise_error, progress)
    choice, settings = AllocatorChoice(policy), settings or Settings()
    agents = PerTarget(lambda target: Agent(choice.for_target(target), settings))
    heuristic = PerTarget(lambda _: Agent(None, settings)) if baseline else None
    names: dict[str, str] = {}

    def announced(piece: Work) -> Work:
        if (target := piece.function.target) not in names:
            # A policy that does not fit fails here, once, and its C is compiled before the workers want it.
            chosen = agents[target].policy
            if chosen.name not in names.values():
                reporter.note(f"policy {chosen.describe()}")
                if note := agents[target].allocator.cost_note(agents[target].settings):
                    reporter.note(note)
            if note := chosen.target_note(target):
                reporter.note(note)
            names[target] = chosen.name
        return piece

    mismatches: list[str] = []
    lost: dict[str, list[str]] = {}
    with open_pool(workers) as pool:
        work = map(announced, read_work(reporter.track(find_traces(traces), "Allocating"), reporter))
        for piece, result in pool.map(functools.partial(_allocate_one, agents, heuristic, check), work):
            name, target = piece.function.name, piece.function.target
            found: dict[str, Any] = {"error": result.message} if isinstance(result, Failure) else result
            if found.pop("lost_order", False):
                lost.setdefault(names[target], []).append(name)
            allocation = Allocation(
                piece.label.path,
                piece.label.module,
                name,
                target,
                names[target],
                cost=settings.weights.name,
                **found,
            )
            mismatches += [name] * allocation.mismatch
            yield allocation
    if mismatches:
        reporter.note(mismatch_note(names[target], mismatches))
    for name, functions in lost.items():
        tell_lost_order(reporter.note, name, functions)
