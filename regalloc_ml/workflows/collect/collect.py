"""Development mode: allocate as release mode does, and write MLGO training logs."""

import collections
import hashlib
import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from regalloc_ml.decisions.answers import Choice, Number
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.episode.corpus import Places
from regalloc_ml.episode.recording import Recorder, Recording
from regalloc_ml.episode.settings import Settings
from regalloc_ml.policy.policy import FrozenPolicy, Policy
from regalloc_ml.policy.sampled import SampledPolicy, Sampling
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.outputs import own_folder
from regalloc_ml.support.progress import track
from regalloc_ml.trace.columns import TraceError
from regalloc_ml.trace.files import SUFFIX, find_traces, read_header, read_trace
from regalloc_ml.workers.interface import Failure, Resident, Rollout, Work
from regalloc_ml.workers.local import open_rollout
from regalloc_ml.workflows.allocate import PolicyChoice, PolicyLike
from regalloc_ml.workflows.backends import (
    TWIN,
    OnMessage,
    check_backend,
    map_modules,
    raise_error,
    relative_names,
)
from regalloc_ml.workflows.collect.from_llvm import Unverified, record_module
from regalloc_ml.workflows.collect.log_folder import Entry, LogFolder

_Results = Iterable[Recording | Unverified | Failure]


class Collected(NamedTuple):
    """One module's logs. The counts are 0 if they were there already, and so were `skipped`."""

    trace: Path
    policy: str
    evict_log: Path
    priority_log: Path
    skipped: bool = False
    functions: int = 0
    evict_decisions: int = 0
    priority_decisions: int = 0
    # The heuristic's evictions that were carried out but not logged, because a model could not make them.
    masked: int = 0
    # Functions that are not in the logs: they failed, or the compiler did not confirm the twin's answers.
    left_out: int = 0


class _Module(NamedTuple):
    trace: Path
    target: str
    entry: Entry


class _Task:
    """Holds the policy for each target, and makes its recorder in the process that needs it."""

    def __init__(self, policies: dict[str, Policy], settings: Settings) -> None:
        self.policies = policies
        self.settings = settings
        self._recorders: dict[str, Recorder] = {}

    def recorder(self, target: str) -> Recorder:
        if target not in self._recorders:
            self._recorders[target] = Recorder(self.policies[target], self.settings)
        return self._recorders[target]

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_recorders": {}}

    def __call__(self, resident: Resident, target: str) -> Recording:
        return self.recorder(target).run(resident.function)

    def compile(self, trace: Path) -> list[Recording | Unverified]:
        return record_module(trace, self.recorder(_target(trace)))


def collect(
    traces: Places,
    output: str | os.PathLike[str],
    policy: PolicyLike = None,
    *,
    sampling: Sampling | None = None,
    backend: str = TWIN,
    settings: Settings | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
    on_note: OnMessage = lambda message: None,
    on_error: OnMessage = raise_error,
) -> list[Collected]:
    """Write OUTPUT/MODULE.evict.log and MODULE.priority.log for each trace, unless they are there already.

    A model answers greedily unless there is a `sampling`. Traces from several folders keep their folders.
    With `on_error`, a bad trace or a failing function does not stop the rest.
    """
    choice, settings = PolicyChoice(policy), settings or Settings()
    if sampling:
        sampling.check()
    task = _Task({}, settings)
    recipes: dict[str, str] = {}
    notes: dict[str | None, None] = {}
    modules = []
    for trace, name in _log_names(find_traces([traces] if isinstance(traces, str | os.PathLike) else traces)):
        try:
            target = _target(trace)
        except TraceError as error:
            on_error(str(error))
            continue
        if target not in recipes:
            chosen = task.policies[target] = _sampled(choice.for_target(target), sampling)
            check_backend(backend, [chosen], settings, ray_address)
            recipes[target] = _recipe(task.recorder(target), backend)
            notes |= dict.fromkeys([f"policy {chosen.describe()}", chosen.target_note(target or None)])
            if sampling and not isinstance(chosen, SampledPolicy):
                notes[f"the policy {chosen.name} has no model, so there is nothing to sample"] = None
        modules.append(_Module(trace, target, Entry(name, recipes[target], _digest(trace.read_bytes()))))
    if sampling and modules:
        _check_sampling(sampling, task.policies.values())
    for note in filter(None, notes):
        on_note(note)

    with own_folder(Path(output)), open_rollout(workers, ray_address) as rollout:
        folder = LogFolder(Path(output), {kind for target in recipes for kind in task.recorder(target).kinds})

        def described(module: _Module) -> Collected:
            logs = (folder.log_path(module.entry.name, decision) for decision in (EVICT, PRIORITY))
            return Collected(module.trace, task.policies[module.target].name, next(logs), next(logs))

        done = {}
        for module in () if overwrite else modules:
            folder.check_replaceable(module.entry)
            if folder.is_done(module.entry):
                done[module] = described(module)._replace(skipped=True)
        pending = [module for module in modules if module not in done]
        folder.prepare(module.entry for module in pending)
        run = _run_twin if backend == TWIN else _run_compiler
        for module, results in run(
            rollout, task, track(pending, "Collecting" if progress else None), on_error
        ):
            counts = _write(folder, module, task.recorder(module.target), results, on_note, on_error)
            done[module] = Collected(*described(module)[:5], *counts)
    return [done[module] for module in modules if module in done]


def _log_names(traces: Sequence[Path]) -> list[tuple[Path, str]]:
    """Named after the files, so nothing that a trace holds can steer a path."""
    named: dict[str, Path] = {}
    for trace, relative in zip(traces, relative_names(traces), strict=True):
        name = str(relative).removesuffix(SUFFIX)
        if named.setdefault(name, trace) != trace:
            raise RegallocError(f"{trace} and {named[name]} would write the same logs")
    return [(trace, name) for name, trace in named.items()]


def _target(trace: Path) -> str:
    """Empty for a module without functions."""
    return str(read_header(trace).get("target") or "")


def _sampled(policy: Policy, sampling: Sampling | None) -> Policy:
    return SampledPolicy(policy, sampling) if sampling and isinstance(policy, FrozenPolicy) else policy


def _check_sampling(sampling: Sampling, policies: Collection[Policy]) -> None:
    """Refuse what would have no effect on any target."""
    sampled = [policy for policy in policies if isinstance(policy, SampledPolicy)]
    shapes = {type(find_kind(kind).answers) for policy in sampled for kind in policy.decisions}
    names = " or ".join(dict.fromkeys(policy.name for policy in policies))
    if not sampled:
        raise RegallocError(f"there is nothing to sample: no model in the policy {names}")
    if Choice not in shapes and sampling.temperature != Sampling().temperature:
        raise RegallocError(f"the temperature has no effect: no eviction model in the policy {names}")
    if Number not in shapes and sampling.deviation != Sampling().deviation:
        raise RegallocError(f"the deviation has no effect: no priority model in the policy {names}")


def _recipe(recorder: Recorder, backend: str) -> str:
    policy, settings = recorder.agent.policy, recorder.agent.settings
    headers = [recorder.features(decision) for decision in recorder.kinds]
    return _digest(ascii((policy.identity(), backend, settings.options, settings.weights, headers)).encode())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _run_twin(
    rollout: Rollout, task: _Task, modules: Iterable[_Module], on_error: OnMessage
) -> Iterator[tuple[_Module, _Results]]:
    # A module without functions gives no result, but gets its logs in its turn all the same.
    read: collections.deque[_Module] = collections.deque()

    def work() -> Iterator[Work]:
        for module in modules:
            try:
                functions = read_trace(module.trace).stored
            except TraceError as error:
                on_error(str(error))
                continue
            read.append(module)
            yield from (Work(function, module.target, module) for function in functions)

    for module, pairs in itertools.groupby(rollout.map(task, work()), lambda pair: pair[0].label):
        while (earlier := read.popleft()) is not module:
            yield earlier, ()
        yield module, (result for _, result in pairs)
    yield from ((module, ()) for module in read)


def _run_compiler(
    rollout: Rollout, task: _Task, modules: Iterable[_Module], on_error: OnMessage
) -> Iterator[tuple[_Module, _Results]]:
    ours, theirs = itertools.tee(modules)
    results = map_modules(rollout, task.compile, (module.trace for module in theirs))
    for (_, result), module in zip(results, ours, strict=True):
        if isinstance(result, Failure):
            on_error(result.message)
        else:
            yield module, result


def _write(
    folder: LogFolder,
    module: _Module,
    recorder: Recorder,
    results: _Results,
    on_note: OnMessage,
    on_error: OnMessage,
) -> tuple[int, int, int, int, int]:
    """Returns the counts of `Collected`."""
    functions = masked = unverified = failures = 0
    decisions: collections.Counter[str] = collections.Counter()
    with folder.write(module.entry, recorder) as writers:
        for result in results:
            if isinstance(result, Failure):
                failures += 1
                on_error(f"{module.trace}: {result.message}")
            elif isinstance(result, Unverified):
                unverified += 1
                on_note(f"{module.trace}: {result.function} is left out: {result.cause}")
            else:
                functions += 1
                masked += result.masked
                for decision, writer in writers.items():
                    writer.write_function(result.function, result.records[decision], result.score)
                    decisions[decision] += len(result.records[decision])
    if not failures:
        folder.mark_done(module.entry)
    return functions, decisions[EVICT], decisions[PRIORITY], masked, unverified + failures
