"""Score the same functions under several policies, in the twin or in a stock compiler."""

import collections
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from regalloc_ml.checker import InheritedFaultError, check
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.corpus import Places, stream_work
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.episode.settings import Settings
from regalloc_ml.greedy.allocator import prepare
from regalloc_ml.llvm.backend import compile_job
from regalloc_ml.llvm.jobs import job_from_origin
from regalloc_ml.policy.planned import mismatch_note, take_mismatches
from regalloc_ml.policy.policy import HEURISTIC, Policy
from regalloc_ml.report.comparison import Comparison
from regalloc_ml.report.comparison_scores import Measurement
from regalloc_ml.scoring.score import Cost
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.progress import track
from regalloc_ml.trace.columns import TraceError
from regalloc_ml.trace.files import find_traces, read_header, read_trace
from regalloc_ml.workers.interface import Failure, Resident, Rollout
from regalloc_ml.workers.local import open_rollout
from regalloc_ml.workflows.allocate import PolicyChoice, PolicyLike
from regalloc_ml.workflows.backends import (
    TWIN,
    OnMessage,
    check_backend,
    compiled_costs,
    map_modules,
    raise_error,
    relative_names,
)
from regalloc_ml.workflows.repeats import function_identity


class _Scored(NamedTuple):
    # Under the heuristic.
    deciding: bool
    # Under each policy.
    costs: list[Cost]
    # The names of the plans that do not fit the function.
    misfits: list[str]
    identity: bytes
    # Why its scores mean nothing: under some policy, LLVM's allocator breaks it.
    fault: str | None


class _Task:
    def __init__(self, policies: dict[str, list[Policy]], settings: Settings) -> None:
        # By target.
        self.policies = policies
        self.settings = settings
        self._agents: dict[str, list[Agent]] = {}

    def __call__(self, resident: Resident, argument: None) -> _Scored:
        function = resident.function
        if function.target not in self._agents:
            policies = self.policies[function.target]
            self._agents[function.target] = [Agent(policy, self.settings) for policy in policies]
        state = prepare(function, self.settings.options)
        own = run_episode(state, Agent(None, self.settings))
        costs, fault = [], None
        for agent in self._agents[function.target]:
            try:
                outcome = run_episode(state, agent) if agent.policy.decisions else own
                costs.append(Cost(outcome.score, outcome.parts))
                check(function, outcome.code)
            except InheritedFaultError as error:
                fault = fault or f"under {agent.policy.name}: {error}"
            except RegallocError as error:
                raise RegallocError(f"under {agent.policy.name}: {error}") from None
        misfits = [policy.name for policy in self.policies[function.target] if take_mismatches(policy)]
        return _Scored(own.decisions > 0, costs, misfits, function_identity(resident.stored), fault)

    def compile(self, path: Path) -> tuple[str, list[tuple[str, _Scored]]]:
        trace = read_trace(path)
        if trace.target is None:
            return trace.module, []
        job = job_from_origin(trace.origin, path)
        costs = [
            compiled_costs(trace, compile_job(job, policy, rows=trace.most_rows), self.settings)
            for policy in self.policies[trace.target]
        ]
        mismatches = {policy.name: set(take_mismatches(policy)) for policy in self.policies[trace.target]}
        functions = []
        for number, function in enumerate(trace.stored):
            misfits = [plan for plan, names in mismatches.items() if function.name in names]
            # A stock compiler shows neither its heuristic's decisions nor its faults, so the twin says those.
            scored = self(Resident(function), None)._replace(
                costs=[each[number] for each in costs], misfits=misfits
            )
            functions.append((function.name, scored))
        return trace.module, functions


def compare(
    traces: Places = (),
    policies: Sequence[PolicyLike] = (None,),
    *,
    baseline: PolicyLike = HEURISTIC,
    backend: str = TWIN,
    settings: Settings | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
    progress: bool = False,
    on_note: OnMessage = lambda message: None,
    on_error: OnMessage = raise_error,
) -> Comparison:
    """Compare policies with a baseline on these files and folders; the bundled ones by default.

    None stands for each target's default policy. A function's project is its trace's folder. With `on_error`,
    a bad trace, or a function that fails under any policy, is left out for all of them.
    """
    settings = settings or Settings()
    given = [policies] if isinstance(policies, str | os.PathLike | Policy) else policies
    choices = [PolicyChoice(policy) for policy in dict.fromkeys([baseline, *given])]
    targets: dict[Path, str] = {}
    for path in find_traces([traces] if isinstance(traces, str | os.PathLike) else traces):
        try:
            targets[path] = str(read_header(path).get("target") or "")
        except TraceError as error:
            on_error(str(error))
    chosen = {
        target: [choice.for_target(target) for choice in choices]
        for target in sorted(set(targets.values()) - {""}) or [""]
    }
    notes: dict[str | None, None] = {}
    for target, own in chosen.items():
        check_backend(backend, own, settings, ray_address)
        for policy in own:
            # A policy that does not fit fails here, once, and its C is compiled before the workers want it.
            Agent(policy, settings)
            notes[policy.target_note(target or None)] = None
    for note in filter(None, notes):
        on_note(note)

    paths = list(targets)
    folders = list(dict.fromkeys(Path(os.path.abspath(path)).parent for path in paths))
    projects = dict(zip(folders, _project_names(folders), strict=True))
    run = _run_twin if backend == TWIN else _run_compiler
    measurements: list[Measurement] = []
    mismatches: dict[str, list[str]] = {}
    with open_rollout(workers, ray_address) as rollout:
        results = run(rollout, _Task(chosen, settings), paths, "Comparing" if progress else None, on_error)
        for path, module, function, (deciding, costs, misfits, identity, fault) in results if paths else ():
            if fault:
                on_note(f"{path}: left out, since {fault}")
                continue
            project = projects[Path(os.path.abspath(path)).parent]
            measurements.append(Measurement(project, module, function, deciding, costs, identity))
            for plan in misfits:
                mismatches.setdefault(plan, []).append(function)
    for plan, functions in mismatches.items():
        on_note(mismatch_note(plan, functions))
    return Comparison(
        _policy_names(list(chosen.values())), measurements, settings.weights.part_names(), backend
    )


def _project_names(folders: Sequence[Path]) -> list[str]:
    # The root has no parent to be named below.
    if Path("/") in folders:
        return list(map(str, folders))
    return list(map(str, relative_names(folders)))


def _policy_names(by_target: list[list[Policy]]) -> list[str]:
    """Distinct, even for two lambdas or two folders' policies of one name."""
    seen: collections.Counter[str] = collections.Counter()
    names = []
    for policies in zip(*by_target, strict=True):
        name = policies[0].name if len({policy.name for policy in policies}) == 1 else "default"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def _run_twin(
    rollout: Rollout, task: _Task, paths: list[Path], description: str | None, on_error: OnMessage
) -> Iterator[tuple[Path, str, str, _Scored]]:
    for piece, result in rollout.map(task, stream_work(paths, description, on_error)):
        if isinstance(result, Failure):
            on_error(f"{piece.label.path}: {result.message}")
        else:
            yield piece.label.path, piece.label.module, piece.function.name, result


def _run_compiler(
    rollout: Rollout, task: _Task, paths: list[Path], description: str | None, on_error: OnMessage
) -> Iterator[tuple[Path, str, str, _Scored]]:
    for path, result in map_modules(rollout, task.compile, track(paths, description)):
        if isinstance(result, Failure):
            on_error(result.message)
        else:
            module, functions = result
            yield from ((path, module, name, scored) for name, scored in functions)
