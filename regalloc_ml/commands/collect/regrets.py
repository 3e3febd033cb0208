"""Fork sampled decisions, and store what each answer to them costs."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Final, NamedTuple

import msgspec
import numpy as np

from regalloc_ml.commands.backends import map_functions
from regalloc_ml.commands.collect.regret_folder import ForkedModule, hashed, prepare_folders, read_module
from regalloc_ml.cost.heat import heat_of
from regalloc_ml.cost.named import as_it_stands
from regalloc_ml.decisions.answers import Choice
from regalloc_ml.decisions.kind import DecisionKind
from regalloc_ml.decisions.registry import load_kind
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.allocator import Allocator
from regalloc_ml.episode.corpus import read_each
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.episode.forks import Forker
from regalloc_ml.episode.settings import Settings
from regalloc_ml.episode.work import PerTarget, Resident
from regalloc_ml.features.spec_json import SpecJson, spec_to_json
from regalloc_ml.logs.regrets import (
    OBSERVATION,
    PartHeader,
    Row,
    require_parquet,
    write_part,
)
from regalloc_ml.policy.sampled import SampledPolicy, Sampling
from regalloc_ml.search.registry import AllocatorChoice, PolicyLike
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.numbers import check_number, check_seed
from regalloc_ml.support.outputs import own_folder
from regalloc_ml.support.reporter import OnMessage, Reporter, ignore, raise_error
from regalloc_ml.support.workers.interface import Failure
from regalloc_ml.support.workers.local import open_pool
from regalloc_ml.trace.files import find_traces
from regalloc_ml.trace.places import IN_MEMORY, Places, trace_in_memory
from regalloc_ml.training.digests import digest_of_users_code

DEFAULT_SAMPLES: Final = 8


class CollectedRegrets(NamedTuple):
    """One module's part of a data set.

    Attributes:
        trace, policy: What it was made of, and the policy's name.
        files: By kind of decision.
        skipped: Whether they were all there already. The counts are of what was written.
        functions: How many were forked.
        rows: By kind of decision.
        forks: The answers that were tried beside the policy's.
        left_out: Functions that failed.
    """

    trace: Path
    policy: str
    files: Mapping[str, Path]
    skipped: bool = False
    functions: int = 0
    rows: Mapping[str, int] = {}
    forks: int = 0
    left_out: int = 0


@dataclasses.dataclass
class _Collector:
    """Makes the rows of one target's functions."""

    allocator: Allocator
    settings: Settings
    asked: Sequence[str]
    samples: int
    answers: int | None
    seed: int

    def __post_init__(self) -> None:
        self.agent = self._agent_of(self.allocator)
        self.settings = self.agent.settings
        self.kinds = self.asked or tuple(self.agent.layouts)
        told = (
            self.allocator.identity(),
            self.allocator.with_cost(self.settings).weights,
            self.settings.weights,
        )
        signatures = {name: layout.signature for name, layout in self.agent.layouts.items()}
        self.recipe = hashed(
            told,
            self.settings.options,
            sorted(signatures.items()),
            (self.samples, self.answers, self.seed),
            digest_of_users_code(self.settings, self.allocator),
        )

    def _agent_of(self, allocator: Allocator) -> Agent:
        agent = Agent(allocator, self.settings)
        agent.watches_priorities = False
        return agent

    def header(self, kind: str, module: ForkedModule) -> PartHeader:
        layout = self.agent.layouts[kind]
        return PartHeader(
            kind=kind,
            is_choice=isinstance(layout.kind.answers, Choice),
            signature=msgspec.convert(list(map(spec_to_json, layout.signature)), list[SpecJson]),
            target=module.target,
            cost_model=repr(self.settings.weights),
            is_by_model=kind in self.agent.policy.unsampled().models,
            recipe=self.recipe,
            is_for_testing=module.is_for_testing,
            place=module.place,
        )

    def rows(self, resident: Resident, kinds: Sequence[str]) -> list[Row]:
        function, identity = resident.function, resident.stored.identity.hex()
        start = resident.prepared(self.settings.options)
        policy, rules = self.allocator.teach(start, self.settings, self.agent.layouts.keys())
        agent = self.agent if policy is self.allocator.policy else self._agent_of(Allocator(policy))
        forker = Forker(start, agent, self.samples, self.answers, rules, verifies=True)
        heuristic = run_episode(start, Agent(None, self.settings))
        shared = {
            "function": function.name,
            "identity": identity,
            "target": function.target,
            "policy": self.allocator.name,
            "cost_model": self.settings.weights.name,
            "instructions": function.code.count_instructions(),
            "calls": None if function.entry_count is None else min(function.entry_count, 2**63 - 1),
            "heat": heat_of(function, heuristic.code),
            "heuristic_cost": heuristic.score,
        }
        rows: list[Row] = []
        for kind in kinds:
            # So the sample depends on neither the worker nor the other functions and kinds.
            forked = forker.run(kind, np.random.default_rng(int(hashed(self.seed, identity, kind), 16)))
            counts = {"kind": kind, "decisions": forked.decisions, "samples": len(forked.sampled)}
            for ordinal, observation, answers, costs in forked.sampled:
                own = {"answer": answers[0], "cost": costs[0], "regret": costs[0] - min(costs)}
                tried = {"ordinal": ordinal, OBSERVATION: observation, "answers": answers, "costs": costs}
                rows.append(shared | counts | own | tried)
        return rows


def collect_regrets(
    traces: Places,
    output: str | os.PathLike[str],
    policy: PolicyLike = None,
    *,
    decisions: Sequence[str | DecisionKind] | str = (),
    samples: int = DEFAULT_SAMPLES,
    answers: int | None = None,
    seed: int = 0,
    sampling: Sampling | None = None,
    settings: Settings | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
    on_note: OnMessage = ignore,
    on_error: OnMessage = raise_error,
) -> list[CollectedRegrets]:
    """Write a Parquet file to OUTPUT/KIND for each trace and kind of decision, unless it is there already.

    Args:
        traces: Files, folders or functions; the bundled traces if there are none.
        output: The data set's folder.
        policy: Answers all but the one decision that a fork changes; by default each target's own. An allocator such
            as `search` answers as it does for `Cloning.teacher`.
        decisions: The kinds to fork, named as in `Settings`; by default all that the episodes ask.
        samples: Decisions of each kind to fork in a function.
        answers: Answers to try at each, the policy's included; by default all legal columns, or seven numbers.
        seed: Chooses the decisions and the answers.
        sampling: How the policy draws its answers around a model's. Without it, a model answers greedily.
        settings: What the episodes run with, and the cost model.
        workers: How many processes; by default one for each core.
        ray_address: The HOST:PORT of a Ray cluster to run the workers on, or `auto`.
        overwrite: First remove all that the data set holds of these kinds.
        progress: Show a progress bar on a terminal.
        on_note: Hears which policy really runs, of kinds that the cost cannot judge, and of other traces' files.
        on_error: Hears of a bad trace or a failing function, which then does not stop the rest.
    """
    check_number("samples", samples, whole=True, low=1)
    if answers is not None:
        check_number("answers", answers, whole=True, low=2)
    check_seed(seed)
    require_parquet()
    reporter, choice, folder = Reporter(on_note, on_error, progress), AllocatorChoice(policy), Path(output)
    given = settings or Settings()
    asked = {
        kind.name: kind for kind in map(load_kind, [decisions] if isinstance(decisions, str) else decisions)
    }
    added = (kind for name, kind in asked.items() if name not in given.kinds)
    asking = dataclasses.replace(
        given, weights=as_it_stands(given.weights), decisions=(*given.decisions, *added)
    )
    numbers = int(samples), answers and int(answers), int(seed)
    collectors = PerTarget(
        lambda target: _Collector(
            _answering(choice.for_target(target), sampling), asking, tuple(asked), *numbers
        )
    )

    # Copies of a trace would write the same files.
    found = dict(read_each(read_module, reporter.track(find_traces(traces), "Reading traces"), reporter))
    firsts: dict[str, tuple[Path, ForkedModule]] = {}
    for path, module in found.items():
        if module.target:
            firsts.setdefault(module.file_name, (path, module))
    modules = dict(firsts.values())
    targets = dict.fromkeys(module.target for module in modules.values())
    for note in dict.fromkeys(note for each in targets for note in _notes(collectors[each], each, sampling)):
        reporter.note(note)

    def described(path: Path, *outcome: Any) -> CollectedRegrets:
        collector, name = collectors[modules[path].target], modules[path].file_name
        files = {kind: folder / kind / name for kind in collector.kinds}
        return CollectedRegrets(path, collector.allocator.name, files, *outcome)

    def task(resident: Resident, kinds: Sequence[str]) -> list[Row]:
        return collectors[resident.function.target].rows(resident, kinds)

    with own_folder(folder), open_pool(workers, ray_address) as pool:
        kinds = sorted({kind for target in targets for kind in collectors[target].kinds})
        finished = prepare_folders(
            [folder / kind for kind in kinds],
            found.values(),
            lambda target: collectors[target].recipe,
            overwrite,
            reporter.note,
        )
        done = {path: described(path, True) for path in modules}
        missing = {
            path: {kind: file for kind, file in done[path].files.items() if file not in finished}
            for path in done
        }
        pending = reporter.track([path for path in modules if missing[path]], "Forking")
        for path, results in map_functions(pool, task, pending, reporter, lambda path: tuple(missing[path])):
            module = modules[path]
            counts = _write(path, module, missing[path], collectors[module.target], results, reporter)
            done[path] = described(path, False, *counts)
    return list(done.values())


def _answering(allocator: Allocator, sampling: Sampling | None) -> Allocator:
    if not allocator.has_answers and not allocator.teaches_rules:
        raise RegallocError(f"{allocator.name} gives whole allocations, and no answers to fork")
    if sampling and allocator.policy.models:
        return Allocator(SampledPolicy(allocator.policy, sampling))
    return allocator


def _notes(collector: _Collector, target: str, sampling: Sampling | None) -> Iterable[str]:
    allocator, cost = collector.allocator, collector.settings.weights
    yield f"policy {allocator.describe()}"
    yield from filter(None, [allocator.policy.target_note(target)])
    if sampling and not allocator.policy.unsampled().models:
        yield f"the policy {allocator.name} has no model, so there is nothing to sample"
    for kind in collector.kinds:
        if collector.settings.kinds[kind].shows_only_in_finished_code and not cost.sees_finished_code:
            yield f"{kind} shows its effect only in the finished code, which {cost.noun} misses; use `--cost work`"


def _write(
    trace: Path,
    module: ForkedModule,
    files: Mapping[str, Path],
    collector: _Collector,
    results: Iterable[list[Row] | Failure],
    reporter: Reporter,
) -> tuple[int, dict[str, int], int, int]:
    """Returns the counts of `CollectedRegrets`."""
    project = Path(os.path.abspath(trace)).parent.name if trace_in_memory(trace) is None else IN_MEMORY
    headers = {kind: collector.header(kind, module) for kind in files}
    rows, functions, forks, failures = dict.fromkeys(files, 0), 0, 0, 0
    with contextlib.ExitStack() as stack:
        add = {kind: stack.enter_context(write_part(file, headers[kind])) for kind, file in files.items()}
        for result in results:
            if isinstance(result, Failure):
                failures += 1
                reporter.error(f"{trace}: {result.message}")
                continue
            functions += 1
            for row in result:
                add[row["kind"]]({"project": project, "module": module.name, **row})
                rows[row["kind"]] += 1
                forks += len(row["answers"]) - 1
        for header in headers.values():
            header.left_out = failures
    return functions, rows, forks, failures


def summary(results: Sequence[CollectedRegrets]) -> str:
    counts = {
        "modules written": sum(not result.skipped for result in results),
        "already there": sum(result.skipped for result in results),
        "functions": sum(result.functions for result in results),
        "left out": sum(result.left_out for result in results),
        "forks": sum(result.forks for result in results),
    }
    for result in results:
        for kind, count in result.rows.items():
            counts[f"{kind} rows"] = counts.get(f"{kind} rows", 0) + count
    return ", ".join(
        f"{count:,} {label}" for label, count in counts.items() if count or label.endswith("rows")
    )
