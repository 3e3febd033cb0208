"""Measure the twin against the installed LLVM."""

import contextlib
import functools
import math
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from regalloc_ml.checker import InheritedFaultError, check
from regalloc_ml.commands.backends import map_modules
from regalloc_ml.commands.capture import capture
from regalloc_ml.commands.cc.routes import why_not_on_channel
from regalloc_ml.commands.transcripts import SCORE_TOLERANCE, DivergenceError, Transcript, replay, transcribe
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.episode.corpus import read_each
from regalloc_ml.llvm.backend import capture_under
from regalloc_ml.llvm.cpp.build import build_plugin
from regalloc_ml.llvm.jobs import job_from_origin
from regalloc_ml.llvm.toolchain import find_toolchain
from regalloc_ml.machine.function import Function
from regalloc_ml.policy.policy import Policy
from regalloc_ml.search.registry import PolicyLike, resolve_allocator
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.process import supervise
from regalloc_ml.support.reporter import OnMessage, Reporter, raise_error
from regalloc_ml.support.workers.interface import Failure
from regalloc_ml.support.workers.local import open_pool
from regalloc_ml.trace.columns import TraceError
from regalloc_ml.trace.files import find_traces, read_header, read_trace
from regalloc_ml.trace.places import SUFFIX

DEFAULT_POLICIES = ("heuristic", "linear", "random")


class Agreement(NamedTuple):
    """One function under one policy.

    Attributes:
        module, function, target, policy: Which function, and the policy's name.
        decisions: Eviction decisions: LLVM's where the policy opens that channel, else the twin's.
        llvm_score: The compiler's.
        score: The twin's; None if the two parted before the end.
        difference: The first one; None if the two agree in everything.
    """

    module: str
    function: str
    target: str
    policy: str
    decisions: int
    llvm_score: float
    score: float | None
    difference: str | None


def fidelity(
    inputs: Sequence[str | os.PathLike[str]] = (),
    policies: Sequence[PolicyLike] = DEFAULT_POLICIES,
    flags: Sequence[str] = (),
    *,
    workers: int | None = None,
    progress: bool = False,
    on_error: OnMessage | None = None,
    on_note: OnMessage = warnings.warn,
) -> Iterator[Agreement]:
    """Compile each input under each policy, give the twin the same answers, check its allocation and compare.

    Args:
        inputs: Whatever `capture` takes, or traces, whose recorded commands are run again; the bundled ones if
            there are none.
        policies: Policies, or what `resolve_policy` takes.
        flags: The compiler's, for sources.
        workers: How many processes; by default one for each core.
        progress: Show a progress bar on a terminal.
        on_error: Hears of a bad input, which then does not stop the rest.
        on_note: As for `capture`.
    """
    reporter = Reporter(on_note, on_error or raise_error, progress)
    chosen = []
    for allocator in map(resolve_allocator, policies):
        if cause := why_not_on_channel(allocator):
            raise RegallocError(
                f"LLVM's own greedy cannot run {allocator.name}: {cause}. "
                "`compare --backend llvm` has the compiler score the twin's allocations instead"
            )
        chosen.append(allocator.policy)
    build_plugin(find_toolchain())
    with supervise() as supervisor:
        folder = supervisor.folder
        paths = [Path(place) for place in inputs]
        captured = [
            path
            for path in paths
            if path.suffix == SUFFIX or (path.is_dir() and any(path.rglob(f"*{SUFFIX}")))
        ]
        listed = _listed(captured, reporter) if captured or not paths else []
        traces = [path for path, _ in read_each(read_header, listed, reporter)]
        sources = [path for path in paths if path not in captured]
        if flags and not sources:
            reporter.note(
                "compiler flags have no effect on a trace, which is compiled with those that it recorded"
            )
        if sources:
            for result in capture(
                sources, folder, flags, workers=workers, progress=progress, on_note=on_note
            ):
                if result.trace:
                    traces.append(result.trace)
                if result.error:
                    reporter.error(result.error)

        with open_pool(workers) as pool:
            task = functools.partial(_compare_module, chosen, folder)
            for _, results in map_modules(pool, task, reporter.track(traces, "Comparing"), reporter):
                for found in results:
                    if isinstance(found, Failure):
                        reporter.error(found.message)
                    else:
                        yield from found


def _listed(places: list[Path], reporter: Reporter) -> list[Path]:
    try:
        return find_traces(places)
    except TraceError as error:
        reporter.error(str(error))
        return []


def _compare_module(
    policies: Sequence[Policy], own_folder: Path, path: Path
) -> list[list[Agreement] | Failure]:
    """A policy that fails does not hide what the others find."""
    trace = read_trace(path)
    job = job_from_origin(trace.origin, path, trusted=path.parent == own_folder)
    results: list[list[Agreement] | Failure] = []
    # Of our own traces, `capture` has just said so.
    if path.parent != own_folder:
        results += [Failure(f"{job.source}: {refusal}") for refusal in trace.refused]
    for policy in policies:
        try:
            transcripts = transcribe(job, policy, trace.most_rows)
        except RegallocError as error:
            results.append(Failure(str(error)))
            continue
        try:
            # The twin's input is what the earlier run leaves, and the policy has a say in that.
            is_changed = policy.decisions and any(function.follows_earlier_run for function in trace)
            inputs = capture_under(job, policy) if is_changed else trace
            pairs = zip(inputs, inputs.align(transcripts), strict=True)
            results.append([_compare(trace.module, function, policy, own) for function, own in pairs])
        except RegallocError as error:
            results.append(Failure(f"{path}: {error}"))
    return results


def _compare(module: str, function: Function, policy: Policy, transcript: Transcript) -> Agreement:
    exchanges = transcript.main_run(function)
    decisions = sum(exchange.kind == EVICT for run in transcript.runs for exchange in run)
    score = difference = None
    try:
        outcome = replay(function, exchanges, policy.decisions)
        score = outcome.score
        decisions = decisions if EVICT in policy.decisions else outcome.decisions
        # To go wrong where LLVM does is to agree with it.
        with contextlib.suppress(InheritedFaultError):
            check(function, outcome.code)
        if not math.isclose(score, transcript.score, rel_tol=SCORE_TOLERANCE):
            difference = f"the score is {score:.7g} in the twin and {transcript.score:.7g} in LLVM"
    except (DivergenceError, RegallocError) as error:
        difference = str(error)
    if difference and function.tracks_lanes:
        difference += " (LLVM tracks the parts of its register tuples apart, and the twin does not)"
    return Agreement(
        module, function.name, function.target, policy.name, decisions, transcript.score, score, difference
    )
