"""Development mode: allocate as release mode does, and write MLGO training logs."""

import collections
import dataclasses
import hashlib
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from regalloc_ml.commands.backends import TWIN, check_backend, map_functions, map_modules, relative_names
from regalloc_ml.commands.cc.routes import why_not_on_channel
from regalloc_ml.commands.collect.from_llvm import Unverified, record_module
from regalloc_ml.commands.collect.log_folder import LogFolder, ModuleLogs
from regalloc_ml.cost.named import as_it_stands
from regalloc_ml.decisions.answers import Choice, Number
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.episode.allocator import Allocator
from regalloc_ml.episode.corpus import read_each, read_target
from regalloc_ml.episode.recording import Recorder, Recording
from regalloc_ml.episode.settings import Settings
from regalloc_ml.episode.work import PerTarget, Resident
from regalloc_ml.policy.policy import Policy
from regalloc_ml.policy.priority_order import tell_lost_order
from regalloc_ml.policy.sampled import SampledPolicy, Sampling
from regalloc_ml.search.registry import AllocatorChoice, PolicyLike
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.outputs import own_folder
from regalloc_ml.support.reporter import OnMessage, Reporter, ignore, raise_error
from regalloc_ml.support.workers.interface import Failure
from regalloc_ml.support.workers.local import open_pool
from regalloc_ml.trace.files import content_of, find_traces
from regalloc_ml.trace.places import SUFFIX, Places
from regalloc_ml.training.digests import digest_of_users_code


class Collected(NamedTuple):
    """One module's logs.

    Attributes:
        trace, policy: What they were made of, and the policy's name.
        evict_log, priority_log: Where they are.
        skipped: Whether they were there already. The counts are then 0.
        functions, evict_decisions, priority_decisions: How many they hold.
        masked: The heuristic's evictions that were carried out but not logged, as a model could not make them.
        left_out: Functions that failed, or for which the compiler did not confirm the twin's answers.
        other_decisions: How many the logs of other kinds hold, by kind.
    """

    trace: Path
    policy: str
    evict_log: Path
    priority_log: Path
    skipped: bool = False
    functions: int = 0
    evict_decisions: int = 0
    priority_decisions: int = 0
    masked: int = 0
    left_out: int = 0
    other_decisions: Mapping[str, int] = {}


def _require_channels(allocator: Allocator, settings: Settings) -> None:
    """A log of LLVM's holds only what its channels show."""
    if cause := why_not_on_channel(allocator):
        raise RegallocError(f"only the twin can log the policy {allocator.name}: {cause}")
    if not settings.is_as_in_llvm:
        raise RegallocError("of the what-if settings, the llvm backend's logs take only the cost model")


def collect(
    traces: Places,
    output: str | os.PathLike[str],
    policy: PolicyLike = None,
    *,
    sampling: Sampling | None = None,
    logits_name: str | None = None,
    backend: str = TWIN,
    settings: Settings | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
    on_note: OnMessage = ignore,
    on_error: OnMessage = raise_error,
) -> list[Collected]:
    """Write OUTPUT/MODULE.evict.log and MODULE.priority.log for each trace, unless they are there already.

    Args:
        traces: Files, folders or functions; the bundled traces if there are none.
        output: The folder for the logs. Traces from several folders keep their folders in it.
        policy: A policy, or what `resolve_policy` takes; by default each target's own.
        sampling: How to draw answers around a model's. Without it, a model answers greedily.
        logits_name: What the logs call a model's logits; by default `logits`.
        backend: `twin`, or `llvm` to run each trace's recorded compiler command again.
        settings: What the episodes run with.
        workers: How many processes; by default one for each core.
        ray_address: The HOST:PORT of a Ray cluster to run the workers on, or `auto`.
        overwrite: Replace the logs that exist.
        progress: Show a progress bar on a terminal.
        on_note: Hears which policy really runs, and which functions the compiler did not confirm.
        on_error: Hears of a bad trace or a failing function, which then does not stop the rest.
    """
    reporter, choice = Reporter(on_note, on_error, progress), AllocatorChoice(policy)
    settings = settings or Settings()
    settings = dataclasses.replace(settings, weights=as_it_stands(settings.weights))
    if sampling:
        sampling.check()
    policies: dict[str, Policy] = {}
    recorders = PerTarget(lambda target: Recorder(policies[target], settings, logits_name))
    recipes: dict[str, str] = {}
    notes: list[str | None] = []
    names = _log_names(find_traces(traces))
    targets = dict(read_each(read_target, names, reporter))
    for target in dict.fromkeys(targets.values()):
        allocator = choice.for_target(target)
        chosen = policies[target] = _sampled(allocator.policy, sampling)
        check_backend(backend, ray_address)
        if not allocator.has_answers:
            raise RegallocError(
                f"{chosen.name} gives whole allocations, and no answers to log; collect a tuned plan"
            )
        if backend != TWIN:
            _require_channels(allocator, settings)
        recipes[target] = _recipe(recorders[target], allocator, backend)
        notes += [f"policy {chosen.describe()}", chosen.target_note(target or None)]
        if logits_name and not allocator.policy.models:
            notes.append(f"the policy {chosen.name} has no model, so there are no logits to name")
        if sampling and not allocator.policy.models:
            notes.append(f"the policy {chosen.name} has no model, so there is nothing to sample")
    if sampling and policies:
        notes += _unused_sampling(sampling, policies.values())
    for note in filter(None, dict.fromkeys(notes)):
        reporter.note(note)
    entries = {
        path: ModuleLogs(names[path], recipes[targets[path]], _digest(content_of(path))) for path in targets
    }

    def in_twin(resident: Resident, argument: None) -> Recording:
        return recorders[resident.function.target].run(resident.function)

    def in_compiler(path: Path) -> list[Recording | Unverified]:
        return record_module(path, recorders[read_target(path)])

    with own_folder(Path(output)), open_pool(workers, ray_address) as pool:
        folder = LogFolder(Path(output), {kind for each in recorders.values() for kind in each.kinds})

        def described(path: Path, *outcome: Any) -> Collected:
            logs = folder.log_path(names[path], EVICT), folder.log_path(names[path], PRIORITY)
            return Collected(path, policies[targets[path]].name, *logs, *outcome)

        done = {}
        lost: dict[str, list[str]] = collections.defaultdict(list)
        for path, entry in () if overwrite else entries.items():
            folder.check_replaceable(entry)
            if folder.is_done(entry):
                done[path] = described(path, True)
        pending = [path for path in entries if path not in done]
        folder.prepare(entries[path] for path in pending)
        paths = reporter.track(pending, "Collecting")
        for path, results in (
            map_functions(pool, in_twin, paths, reporter)
            if backend == TWIN
            else map_modules(pool, in_compiler, paths, reporter)
        ):
            recorder = recorders[targets[path]]
            counts = _write(
                folder, path, entries[path], recorder, results, reporter, lost[recorder.agent.policy.name]
            )
            done[path] = described(path, False, *counts)
    for name, functions in lost.items():
        tell_lost_order(reporter.note, name, functions)
    return [done[path] for path in entries if path in done]


def summary(results: list[Collected]) -> str:
    counts = {
        "modules written": sum(not result.skipped for result in results),
        "already there": sum(result.skipped for result in results),
        "functions": sum(result.functions for result in results),
        "left out": sum(result.left_out for result in results),
        "eviction decisions": sum(result.evict_decisions for result in results),
        "masked choices not logged": sum(result.masked for result in results),
        "priority decisions": sum(result.priority_decisions for result in results),
    }
    for result in results:
        for kind, count in result.other_decisions.items():
            counts[f"{kind} decisions"] = counts.get(f"{kind} decisions", 0) + count
    return ", ".join(f"{count:,} {label}" for label, count in counts.items() if count)


def _log_names(traces: Sequence[Path]) -> dict[Path, str]:
    """Named after the files, so nothing that a trace holds can steer a path."""
    named: dict[str, Path] = {}
    for trace, relative in zip(traces, relative_names(traces), strict=True):
        name = str(relative).removesuffix(SUFFIX)
        if named.setdefault(name, trace) != trace:
            raise RegallocError(f"{trace} and {named[name]} would write the same logs")
    return {trace: name for name, trace in named.items()}


def _sampled(policy: Policy, sampling: Sampling | None) -> Policy:
    return SampledPolicy(policy, sampling) if sampling and policy.models else policy


def _unused_sampling(sampling: Sampling, policies: Collection[Policy]) -> Iterator[str]:
    """Notes on what has no effect on any target."""
    sampled = [policy for policy in policies if policy.unsampled().models]
    shapes = {type(find_kind(kind).answers) for policy in sampled for kind in policy.decisions}
    names = " or ".join(dict.fromkeys(policy.name for policy in policies))
    if sampled and Choice not in shapes and sampling.temperature != Sampling().temperature:
        yield f"the temperature has no effect: no eviction model in the policy {names}"
    if sampled and Number not in shapes and sampling.deviation != Sampling().deviation:
        yield f"the deviation has no effect: no priority model in the policy {names}"


def _recipe(recorder: Recorder, allocator: Allocator, backend: str) -> str:
    policy, settings = recorder.agent.policy, recorder.agent.settings
    headers = [recorder.features(decision) for decision in recorder.kinds]
    told = ascii((policy.identity(), backend, settings.options, settings.weights, headers))
    return _digest((told + digest_of_users_code(settings, allocator)).encode())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _write(
    folder: LogFolder,
    trace: Path,
    entry: ModuleLogs,
    recorder: Recorder,
    results: Iterable[Recording | Unverified | Failure],
    reporter: Reporter,
    lost_orders: list[str],
) -> tuple[int, int, int, int, int, dict[str, int]]:
    """Returns the counts of `Collected`, and adds the functions whose priorities lost their order to the list."""
    functions = masked = unverified = failures = 0
    decisions: collections.Counter[str] = collections.Counter()
    with folder.write(entry, recorder, trace) as writers:
        for result in results:
            if isinstance(result, Failure):
                failures += 1
                reporter.error(f"{trace}: {result.message}")
            elif isinstance(result, Unverified):
                unverified += 1
                reporter.note(f"{trace}: {result.function} is left out: {result.cause}")
            else:
                functions += 1
                masked += result.masked
                lost_orders += [result.function] * result.lost_order
                for decision, writer in writers.items():
                    writer.write_function(result.function, result.records[decision], result.score)
                    decisions[decision] += len(result.records[decision])
    if not failures:
        folder.mark_done(entry)
    others = {kind: count for kind, count in decisions.items() if kind not in (EVICT, PRIORITY)}
    return functions, decisions[EVICT], decisions[PRIORITY], masked, unverified + failures, others
