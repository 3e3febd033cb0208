"""Score the same functions under several policies, in the twin or in a stock compiler."""

import collections
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from regalloc_ml.commands.backends import TWIN, check_backend, map_functions, map_modules, relative_names
from regalloc_ml.commands.compare import scores
from regalloc_ml.commands.compare.comparison import Comparison
from regalloc_ml.commands.compare.origins import Subject, standard_split, whole_projects
from regalloc_ml.commands.compare.scores import FUNCTIONS, PROJECTS, ScoredFunction
from regalloc_ml.commands.compare.scoring import Scorer
from regalloc_ml.commands.compare.tables import seen_notes
from regalloc_ml.episode.corpus import read_each
from regalloc_ml.episode.settings import Settings
from regalloc_ml.optimal.solve import has_bound, require_solver
from regalloc_ml.policy.policy import HEURISTIC, Policy
from regalloc_ml.policy.priority_order import tell_lost_order
from regalloc_ml.policy.replay import mismatch_note
from regalloc_ml.search.registry import AllocatorChoice, PolicyLike, one_or_more
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.reporter import OnMessage, Reporter, ignore, raise_error
from regalloc_ml.support.workers.interface import Failure
from regalloc_ml.support.workers.local import open_pool
from regalloc_ml.trace.files import find_traces, read_header
from regalloc_ml.trace.places import IN_MEMORY, Places, as_paths, trace_in_memory
from regalloc_ml.training.seen import Seen, seen_by
from regalloc_ml.training.validation_list import read_validation_list


def compare(
    traces: Places = (),
    policies: Sequence[PolicyLike] = (None,),
    *,
    baseline: PolicyLike = HEURISTIC,
    backend: str = TWIN,
    groups: Mapping[str, Sequence[PolicyLike]] | None = None,
    resample: str = FUNCTIONS,
    validation_of: str | os.PathLike[str] | None = None,
    bound: float | None = None,
    settings: Settings | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
    progress: bool = False,
    on_note: OnMessage = ignore,
    on_error: OnMessage = raise_error,
) -> Comparison:
    """Score the same functions under several policies, and find their work too.

    Args:
        traces: Files, folders or functions; by default the bundled traces. A function's project is its trace's folder.
        policies: Policies, or what `resolve_policy` takes. None stands for each target's default.
        baseline: The policy to compare them with.
        backend: `twin`, which estimates work, or `llvm` to run each trace's recorded compiler command again.
        groups: Further policies that are seeds of one method, by its name. Runs that differ only in their seed are
            grouped anyway.
        resample: What the intervals resample: `functions`, or `projects` for a claim about other programs. The
            folders of one project's optimization levels and targets are drawn together.
        validation_of: A run; only its validation functions count. Without `traces`, they are read where it found them.
        bound: Give the solver so many seconds for each function's bound, and find the `gap` that each policy closes.
        settings: What the episodes run with. The score is their cost.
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
    if bound is not None:
        require_solver(bound)
        if not has_bound(settings.weights):
            reporter.note(f"there is no bound for {settings.weights.noun}, so the gap is shown only for work")
    groups = groups or {}
    wanted = list(
        dict.fromkeys([baseline, *given, *(each for members in groups.values() for each in members)])
    )
    choices = list(map(AllocatorChoice, wanted))
    files, identities = (
        _validation(Path(validation_of), traces) if validation_of else (find_traces(traces), None)
    )
    headers = dict(read_each(read_header, files, reporter))
    targets = sorted({header["target"] for header in headers.values() if header.get("target")}) or [""]
    chosen = [[choice.for_target(target).policy for choice in choices] for target in targets]
    scorer = Scorer(choices, settings, bound)
    notes: list[str | None] = []
    check_backend(backend, ray_address)
    for target in targets:
        # A policy that does not fit fails here, once, and its C is compiled before the workers want it.
        notes += [agent.policy.target_note(target or None) for agent in scorer.agents[target]]
        notes += [agent.allocator.cost_note(settings) for agent in scorer.agents[target]]
    for note in filter(None, dict.fromkeys(notes)):
        reporter.note(note)

    names, projects = _policy_names(chosen), _projects(headers)
    seen = {target: list(map(seen_by, policies)) for target, policies in zip(targets, chosen, strict=True)}
    functions: list[ScoredFunction] = []
    with open_pool(workers, ray_address) as pool:
        paths = reporter.track(list(headers), "Comparing")
        for path, results in (
            map_functions(pool, scorer.in_twin, paths, reporter)
            if backend == TWIN
            else map_modules(pool, scorer.in_compiler, paths, reporter)
        ):
            header = headers[path]
            split = standard_split(path, header)
            for result in results:
                if isinstance(result, Failure):
                    reporter.error(f"{path}: {result.message}")
                elif identities is not None and result.identity.hex() not in identities:
                    continue
                elif result.fault:
                    reporter.note(f"{path}: left out, since {result.fault}")
                else:
                    for name, own in zip(names, result.results, strict=True):
                        if own.refusal:
                            kept = f"{result.function} gets LLVM's own allocation"
                            reporter.note(f"{path}: under {name}, {kept}: {own.refusal}")
                    known = [_how_seen(each, result.identity, split) for each in seen[header["target"]]]
                    functions.append(
                        result._replace(project=projects[path], module=header["module"], seen=known)
                    )
    for number, name in enumerate(names):
        if stale := [each.function for each in functions if each.results[number].is_stale]:
            reporter.note(mismatch_note(name, stale))
        tell_lost_order(
            reporter.note, name, [each.function for each in functions if each.results[number].lost_order]
        )
        if any(each[number].is_partial for each in seen.values()):
            reporter.note(
                f"{name} does not record all the functions of its training, so these may be among them"
            )
    found = [each.identity for each in functions]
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
        functions,
        settings.weights,
        backend,
        groups={**named, **_group_seeds(free)},
        resample=resample,
        subject=Subject.of(headers.values(), found),
        whole_projects=whole_projects(
            projects, headers, ((each.project, each.module, each.function) for each in functions)
        ),
    )
    for note in seen_notes(comparison):
        reporter.note(note)
    if comparison.resample != resample:
        reporter.note("the traces are all of one project, so the intervals resample functions")
    return comparison


def _validation(run: Path, traces: Places) -> tuple[list[Path], set[str]]:
    """The traces that hold a run's validation functions, and those functions' identities."""
    listed = read_validation_list(run)
    given = as_paths(traces)
    if not given and any(Path(each.trace).parent.name == IN_MEMORY for each in listed):
        raise RegallocError(f"{run} was validated on functions in memory; give them as the traces")
    recorded = sorted({(run / each.trace).resolve() for each in listed})
    return find_traces(given or recorded), {each.identity for each in listed}


def _projects(traces: Iterable[Path]) -> dict[Path, str]:
    """For each trace, the name of its folder."""
    projects = dict.fromkeys(traces, IN_MEMORY)
    folders = {path: Path(os.path.abspath(path)).parent for path in projects if trace_in_memory(path) is None}
    # The root has no parent to be named below.
    names = folders.values() if Path("/") in folders.values() else relative_names(list(folders.values()))
    return projects | dict(zip(folders, map(str, names), strict=True))


def _how_seen(seen: Seen, identity: bytes, split: str | None) -> str:
    if seen.training.has(identity):
        return scores.TRAINED
    if split in seen.training.splits:
        return scores.TRAINED_ON_SPLIT
    if seen.validation.has(identity):
        return scores.VALIDATED
    return scores.VALIDATED_ON_SPLIT if split in seen.validation.splits else scores.UNSEEN


def _policy_names(by_target: list[list[Policy]]) -> list[str]:
    """Distinct, even for two lambdas or two folders' policies of one name."""
    seen: collections.Counter[str] = collections.Counter()
    names = []
    for policies in zip(*by_target, strict=True):
        name = policies[0].name if len({policy.name for policy in policies}) == 1 else "default"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def _group_seeds(policies: Mapping[str, Policy]) -> dict[str, tuple[str, ...]]:
    """The policies that are seeds of one method. Each group is called by what its names start with."""
    by_method: dict[str, dict[object, list[str]]] = {}
    for name, policy in policies.items():
        if found := policy.method_and_seed():
            by_method.setdefault(found[0], {}).setdefault(found[1], []).append(name)
    groups: dict[str, tuple[str, ...]] = {}
    for by_seed in by_method.values():
        members = tuple(name for own in by_seed.values() for name in own)
        # Two policies with one seed are checkpoints of one run.
        if len(members) == len(by_seed) > 1:
            label = os.path.commonprefix(members) + "*"  # noqa: RUF071
            groups[label if label != "*" and label not in groups else "+".join(members)] = members
    return groups
