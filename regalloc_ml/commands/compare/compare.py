"""Score the same functions under several policies, in the twin or in a stock compiler."""

import collections
import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from regalloc_ml.checker import InheritedFaultError, check
from regalloc_ml.commands.backends import (
    TWIN,
    check_backend,
    compiled_costs,
    map_functions,
    map_modules,
    relative_names,
)
from regalloc_ml.commands.cc.routes import why_not_on_channel
from regalloc_ml.commands.compare.comparison import Comparison
from regalloc_ml.commands.compare.familiar import familiarity, standard_split
from regalloc_ml.commands.compare.projects import whole_projects
from regalloc_ml.commands.compare.scores import FUNCTIONS, PROJECTS, Measurement
from regalloc_ml.commands.compare.seeds import group_seeds
from regalloc_ml.commands.compare.subject import Subject
from regalloc_ml.commands.compare.tables import seen_notes
from regalloc_ml.commands.serving import Server
from regalloc_ml.cost.estimate.executed import estimate_work
from regalloc_ml.cost.model import Cost
from regalloc_ml.cost.work import WorkWeights
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.allocator import Allocator
from regalloc_ml.episode.corpus import Places, list_traces, read_each
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.episode.settings import Settings
from regalloc_ml.episode.work import PerTarget, Resident
from regalloc_ml.greedy.allocator import prepare
from regalloc_ml.llvm.apply.session import NOT_IN_PLAN
from regalloc_ml.llvm.backend import Priced, apply_job, compile_job
from regalloc_ml.llvm.jobs import Job, job_from_origin
from regalloc_ml.policy.policy import HEURISTIC, Policy
from regalloc_ml.policy.priority_order import lost_orders, tell_lost_order
from regalloc_ml.policy.replay import mismatch_note
from regalloc_ml.search.registry import AllocatorChoice, PolicyLike, one_or_more
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.reporter import OnMessage, Reporter, ignore, raise_error
from regalloc_ml.support.workers.interface import Failure
from regalloc_ml.support.workers.local import open_pool
from regalloc_ml.trace.files import read_header, read_trace
from regalloc_ml.trace.module import Trace
from regalloc_ml.training.seen import seen_by
from regalloc_ml.training.validation_list import read_validation_list


class _Scored(NamedTuple):
    function: str
    # Under the heuristic.
    deciding: bool
    # Under each policy.
    costs: list[Cost]
    # Whether it is a plan that does not fit the function.
    stale: list[bool]
    heat: float
    identity: bytes
    # Why its scores mean nothing: under some policy, LLVM's allocator breaks it.
    fault: str | None
    # Under each policy, whether its priorities lost their order.
    lost_order: list[bool]
    final_work: Sequence[float] = ()
    notes: Sequence[str] = ()


class _Task:
    def __init__(self, choices: list[AllocatorChoice], settings: Settings) -> None:
        self.settings = settings
        self.agents = PerTarget(lambda target: [Agent(each.for_target(target), settings) for each in choices])

    def __call__(self, resident: Resident, argument: None, agents: list[Agent] | None = None) -> _Scored:
        function = resident.function
        agents = self.agents[function.target] if agents is None else agents
        state = prepare(function, self.settings.options)
        own = run_episode(state, Agent(None, self.settings))
        costs, lost_order, fault = [], [], None
        for agent in agents:
            try:
                with lost_orders() as lost:
                    outcome = run_episode(state, agent) if not agent.allocator.is_heuristic else own
                lost_order.append(bool(lost))
                costs.append(Cost(outcome.score, outcome.parts))
                check(function, outcome.code)
            except InheritedFaultError as error:
                fault = fault or f"under {agent.policy.name}: {error}"
            except RegallocError as error:
                raise RegallocError(f"under {agent.policy.name}: {error}") from None
        stale = [bool(agent.policy.take_mismatches()) for agent in agents]
        # A profile that never saw the function gives it no heat.
        heat = WorkWeights().of_work(estimate_work(function, own.code)).score * (function.entry_count != 0)
        return _Scored(
            function.name, own.decisions > 0, costs, stale, heat, resident.stored.identity, fault, lost_order
        )

    def compile(self, path: Path) -> list[_Scored]:
        trace = read_trace(path)
        if trace.target is None:
            return []
        job = job_from_origin(trace.origin, path)
        policies = [agent.allocator for agent in self.agents[trace.target]]
        prices, unserved, lost = zip(*(self._price(job, trace, policy) for policy in policies), strict=True)
        on_channel = [at for at, policy in enumerate(policies) if self._is_on_channel(policy)]
        costs = [compiled_costs(trace, each, self.settings.weights) for each in prices]
        works = [compiled_costs(trace, each, WorkWeights()) for each in prices]
        functions = []
        for number, function in enumerate(trace.stored):
            causes = [each.get(function.name) for each in unserved]
            notes = [
                f"under {policy.name}, {function.name} gets LLVM's own allocation: {cause}"
                for policy, cause in zip(policies, causes, strict=True)
                if cause not in (None, NOT_IN_PLAN)
            ]
            # A stock compiler shows neither its heuristic's decisions nor its faults, so the twin says those.
            scored = self(Resident(function), None, [self.agents[trace.target][at] for at in on_channel])
            in_twin = dict(zip(on_channel, scored.lost_order, strict=False))
            functions.append(
                scored._replace(
                    costs=[each[number] for each in costs],
                    stale=[cause == NOT_IN_PLAN for cause in causes],
                    lost_order=[in_twin.get(at, function.name in each) for at, each in enumerate(lost)],
                    final_work=[each[number].score for each in works],
                    notes=notes,
                )
            )
        return functions

    def _is_on_channel(self, allocator: Allocator) -> bool:
        """There LLVM's own greedy makes the allocation, which is the stronger test of the twin."""
        is_data = allocator.is_greedy and not allocator.has_users_code
        return is_data and self.settings.is_as_in_llvm and not why_not_on_channel(allocator)

    def _price(
        self, job: Job, trace: Trace, allocator: Allocator
    ) -> tuple[list[tuple[str, Priced]], dict[str, str], list[str]]:
        """Also why functions were not served, by their names, and in which the priorities lost their order."""
        if self._is_on_channel(allocator):
            # The twin tells of lost orders for such a policy.
            with lost_orders():
                prices = compile_job(job, allocator.policy, rows=trace.most_rows)
            return prices, {}, []
        server = Server(allocator, self.settings)
        with lost_orders() as lost:
            prices, unserved = apply_job(job, server, server.passes)
        return prices, dict(unserved), lost


def compare(
    traces: Places = (),
    policies: Sequence[PolicyLike] = (None,),
    *,
    baseline: PolicyLike = HEURISTIC,
    backend: str = TWIN,
    groups: Mapping[str, Sequence[PolicyLike]] | None = None,
    resample: str = FUNCTIONS,
    validation_of: str | os.PathLike[str] | None = None,
    settings: Settings | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
    progress: bool = False,
    on_note: OnMessage = ignore,
    on_error: OnMessage = raise_error,
) -> Comparison:
    """Score the same functions under several policies.

    Args:
        traces: Files and folders; the bundled ones if there are none. A function's project is its trace's folder.
        policies: Policies, or what `resolve_policy` takes. None stands for each target's default.
        baseline: The policy to compare them with.
        backend: `twin`, or `llvm` to run each trace's recorded compiler command again and also get the final work.
        groups: Further policies that are seeds of one method, by its name. Runs that differ only in their seed are
            grouped anyway.
        resample: What the intervals resample: `functions`, or `projects` for a claim about other programs. The
            folders of one project's optimization levels and targets are drawn together.
        validation_of: A run; only its validation functions count. Without `traces`, they are read where it found them.
        settings: What the episodes run with.
        workers: How many processes; by default one for each core.
        ray_address: The HOST:PORT of a Ray cluster to run the workers on, or `auto`.
        progress: Show a progress bar on a terminal.
        on_note: Hears of policies that do not fit, that have seen these functions or whose priorities lose their
            order, and of functions that LLVM's allocator breaks.
        on_error: Hears of a bad trace, or a function that fails under any policy. It is then left out for all.
    """
    reporter, settings = Reporter(on_note, on_error, progress), settings or Settings()
    given = one_or_more(policies)
    if resample not in (FUNCTIONS, PROJECTS):
        raise RegallocError(f"intervals resample {FUNCTIONS} or {PROJECTS}, not {resample!r}")
    groups = groups or {}
    wanted = list(
        dict.fromkeys([baseline, *given, *(each for members in groups.values() for each in members)])
    )
    choices = list(map(AllocatorChoice, wanted))
    files, identities = (
        _validation(Path(validation_of), traces) if validation_of else (list_traces(traces), None)
    )
    headers = dict(read_each(read_header, files, reporter))
    targets = sorted({header["target"] for header in headers.values() if header.get("target")}) or [""]
    chosen = [[choice.for_target(target).policy for choice in choices] for target in targets]
    task = _Task(choices, settings)
    notes: list[str | None] = []
    check_backend(backend, ray_address)
    for target in targets:
        # A policy that does not fit fails here, once, and its C is compiled before the workers want it.
        notes += [agent.policy.target_note(target or None) for agent in task.agents[target]]
        notes += [agent.allocator.cost_note(settings) for agent in task.agents[target]]
    for note in filter(None, dict.fromkeys(notes)):
        reporter.note(note)

    folders = list(dict.fromkeys(Path(os.path.abspath(path)).parent for path in headers))
    projects = dict(zip(folders, _project_names(folders), strict=True))
    by_project: dict[str, list[Mapping[str, Any]]] = collections.defaultdict(list)
    seen = {target: list(map(seen_by, policies)) for target, policies in zip(targets, chosen, strict=True)}
    lost: list[list[str]] = [[] for _ in choices]
    measurements: list[Measurement] = []
    with open_pool(workers, ray_address) as pool:
        paths = reporter.track(list(headers), "Comparing")
        for path, results in (
            map_functions(pool, task, paths, reporter)
            if backend == TWIN
            else map_modules(pool, task.compile, paths, reporter)
        ):
            project, header = projects[Path(os.path.abspath(path)).parent], headers[path]
            by_project[project].append(header)
            split = standard_split(path, header)
            for result in results:
                if isinstance(result, Failure):
                    reporter.error(f"{path}: {result.message}")
                elif identities is not None and result.identity.hex() not in identities:
                    continue
                elif result.fault:
                    reporter.note(f"{path}: left out, since {result.fault}")
                else:
                    for note in result.notes:
                        reporter.note(f"{path}: {note}")
                    function, deciding, costs, stale, heat, identity, _, lost_order, works, _ = result
                    known = [familiarity(each, identity, split) for each in seen[header["target"]]]
                    place = project, header["module"]
                    measurements.append(
                        Measurement(*place, function, deciding, costs, identity, stale, heat, works, known)
                    )
                    for functions in itertools.compress(lost, lost_order):
                        functions.append(function)
    names = _policy_names(chosen)
    for number, name in enumerate(names):
        if misfits := [each.function for each in measurements if each.stale[number]]:
            reporter.note(mismatch_note(name, misfits))
        tell_lost_order(reporter.note, name, lost[number])
        if any(each[number].is_partial for each in seen.values()):
            reporter.note(
                f"{name} does not record all the functions of its training, so these may be among them"
            )
    found = [each.identity for each in measurements if each.identity]
    if identities and (missing := len(identities) - len(set(found))):
        reporter.note(
            f"{missing:,} of the {len(identities):,} validation functions of {validation_of} were not found"
        )
    named = {
        group: [names[wanted.index(each)] for each in dict.fromkeys(members)]
        for group, members in groups.items()
    }
    grouped = {name for members in named.values() for name in members}
    free = {name: policy for name, policy in zip(names, chosen[0], strict=True) if name not in grouped}
    comparison = Comparison(
        names,
        measurements,
        settings.weights.part_names,
        backend,
        groups={**named, **group_seeds(free)},
        resample=resample,
        subject=Subject.of(headers.values(), found),
        whole_projects=whole_projects(by_project, measurements),
    )
    for note in seen_notes(comparison):
        reporter.note(note)
    if comparison.resample != resample:
        reporter.note("the traces are all of one project, so the intervals resample functions")
    return comparison


def _validation(run: Path, traces: Places) -> tuple[list[Path], set[str]]:
    """The traces that hold a run's validation functions, and those functions' identities."""
    listed = read_validation_list(run)
    given = [traces] if isinstance(traces, str | os.PathLike) else list(traces)
    recorded = sorted({(run / each.trace).resolve() for each in listed})
    return list_traces(given or recorded), {each.identity for each in listed}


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
