"""Measure the twin's speed beside LLVM's, each pair in one run and in CPU time.

    python benchmarks/speed.py corpus/traces/x86-64-O2/train corpus/traces/x86-64-O2/validation

The traces must have been captured from bitcode that is still there, as `regalloc-ml corpus` leaves it.
"""

import argparse
import functools
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from regalloc_ml.checker import check
from regalloc_ml.commands.capture import capture
from regalloc_ml.commands.measure.shell import children_seconds
from regalloc_ml.cost.work import WorkWeights
from regalloc_ml.decisions.asker import Asker, Script
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.evict.advisor import AskingEvictionAdvisor
from regalloc_ml.decisions.kinds.evict.observer import EvictionObserver
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.episode import Episode, run_episode
from regalloc_ml.features.tensor_spec import LLVM_COLUMNS
from regalloc_ml.greedy.advisors import EvictionAdvisor
from regalloc_ml.greedy.allocator import prepare
from regalloc_ml.llvm.channel import run_compiler
from regalloc_ml.llvm.command.invocation import Invocation
from regalloc_ml.llvm.jobs import compiler_command, job_from_origin
from regalloc_ml.llvm.toolchain import find_toolchain
from regalloc_ml.machine.function import Function
from regalloc_ml.policy.network.dense import DenseNetwork
from regalloc_ml.policy.policy import FrozenPolicy
from regalloc_ml.refine import refine
from regalloc_ml.search.registry import resolve_policy
from regalloc_ml.trace.files import find_traces, read_trace

_TIMED_PASS = re.compile(r"^(.*%\))\s+(?:Greedy Register Allocator|Virtual Register Rewriter)( #\d+)?$", re.M)


class Pair(NamedTuple):
    measure: str
    ours: float
    theirs: float
    unit: str = "s"


def cpu_seconds(work: Callable[[], object]) -> float:
    """Ours and our children's."""

    before = time.process_time() + children_seconds()
    work()
    return time.process_time() + children_seconds() - before


def greedy_seconds(report: str) -> float:
    """User and system time of greedy and the rewriter in the output of -time-passes: its last but one column."""
    return sum(float(re.findall(r"([\d.]+) \(", line)[-2]) for line, _ in _TIMED_PASS.findall(report))


def allocate_command(places: Sequence[Path], *flags: str) -> Callable[[], object]:
    command = [sys.executable, "-m", "regalloc_ml.cli", "allocate", *map(str, places), *flags]
    return lambda: subprocess.run(command, check=True, capture_output=True)


class TimedAdvisor(EvictionAdvisor):
    """Times all that a learned advisor does: the candidates, the features and the network."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds = 0.0
        self.observations: list[bytes] = []

    def run(self, function: Function, agent: Agent) -> None:
        asker = Asker(agent.layouts[EVICT], Script(), agent.runners[EVICT], None)
        self._advisor = AskingEvictionAdvisor(asker, EvictionObserver(LLVM_COLUMNS))
        Episode(function, None, (), advisors={EVICT: self}).finish()
        self.decisions += self._advisor.decisions
        if len(self.observations) < 5000:
            run_episode(
                function,
                agent,
                lambda kind, seen, _: self.observations.append(seen) if kind == EVICT else None,
            )

    def choose(self, *question: Any) -> Any:
        started = time.thread_time()
        physical = self._advisor.choose(*question)
        self.seconds += time.thread_time() - started
        return physical


class Benchmark:
    def __init__(self, places: list[Path], network: FrozenPolicy, scratch: Path) -> None:
        self.places = places
        self.paths = find_traces(places)
        self.network = network
        self.scratch = scratch

    def functions(self) -> Iterator[Function]:
        for path in self.paths:
            yield from read_trace(path)

    def llc(self, path: Path, *options: str, policy: FrozenPolicy | None = None) -> str:
        job = job_from_origin(read_trace(path).origin, path)
        command = Invocation(compiler_command(job, find_toolchain(), self.scratch)).with_llvm_options(options)
        compilation = run_compiler(command, policy or {}, cwd=job.directory, capture_output=True)
        if compilation.status:
            sys.exit(compilation.stderr.decode())
        return compilation.stderr.decode()

    def heuristic(self) -> Iterator[Pair]:
        agent = Agent()
        allocating = checking = refining = greedy = 0.0
        # Module by module, so that both sides meet the same load on the machine.
        for path in self.paths:
            greedy += greedy_seconds(self.llc(path, "-time-passes"))
            for function in read_trace(path):
                outcome = run_episode(function, agent)
                allocating += outcome.seconds
                started = time.process_time()
                check(function, outcome.code)
                checked = time.process_time()
                refine(function, outcome.code, WorkWeights(), 1)
                checking, refining = checking + checked - started, refining + time.process_time() - checked
        yield Pair("Allocate and score, against greedy and the rewriter", allocating, greedy)
        yield Pair("One pass of refining, against the same", refining, greedy)
        yield Pair("Checker, against allocation", checking, allocating)

    def _llc_seconds(self, path: Path) -> float:
        job = job_from_origin(read_trace(path).origin, path)
        command = compiler_command(job, find_toolchain(), self.scratch)
        return cpu_seconds(functools.partial(subprocess.run, command, cwd=job.directory, check=True))

    def capture(self) -> Iterator[Pair]:
        llc = capturing = 0.0
        for path in self.paths:
            llc += self._llc_seconds(path)
            job = job_from_origin(read_trace(path).origin, path)
            inputs = [job.directory / job.source]
            capturing += cpu_seconds(functools.partial(capture, inputs, self.scratch / "traces", job.flags))
        yield Pair("Capture, against llc", capturing, llc)

    def whole(self) -> Iterator[Pair]:
        llc = sum(map(self._llc_seconds, self.paths))
        for policy in (["--policy", "heuristic"], []):
            ours = cpu_seconds(allocate_command(self.places, "--nocheck", "--workers", "1", *policy))
            yield Pair(" ".join(["allocate --nocheck --workers 1", *policy]) + ", against llc", ours, llc)

    def episodes(self) -> Iterator[Pair]:
        agent = Agent(self.network)
        ours = theirs = 0.0
        for path in self.paths:
            theirs += cpu_seconds(lambda: self.llc(path, policy=self.network))  # noqa: B023 - called at once
            # Training keeps its functions resident and prepared.
            ours += sum(run_episode(prepare(function), agent).seconds for function in read_trace(path))
        yield Pair("An episode of every function, against llc over its channel", ours, theirs)

    def decision(self) -> Iterator[Pair]:
        agent, timer = Agent(self.network), TimedAdvisor()
        for function in self.functions():
            timer.run(function, agent)
        ours = 1e6 * timer.seconds / int(timer.decisions)
        yield Pair("One decision, against LiteRT's invoke", ours, self._litert(timer.observations), "µs")

    def _litert(self, observations: list[bytes]) -> float:
        import numpy as np
        from ai_edge_litert.interpreter import Interpreter

        from regalloc_ml.features.observation import record_type
        from regalloc_ml.policy.foreign import TFLITE_FILE
        from regalloc_ml.training.export.graph import write_saved_model, write_tflite

        model = self.network.models[EVICT]
        assert isinstance(model, DenseNetwork)
        write_saved_model(model, self.scratch)
        write_tflite(model, self.scratch)
        interpreter = Interpreter(model_path=str(self.scratch / TFLITE_FILE), num_threads=1)
        interpreter.allocate_tensors()
        seconds = 0.0
        records = np.frombuffer(b"".join(observations), record_type(model.signature))
        for record in records:
            for detail in interpreter.get_input_details():
                name = detail["name"].removeprefix("action_").removesuffix(":0")
                if name in (records.dtype.names or ()):
                    interpreter.set_tensor(detail["index"], record[name].reshape(detail["shape"]).copy())
            started = time.thread_time()
            interpreter.invoke()
            seconds += time.thread_time() - started
        return 1e6 * seconds / len(records)

    def fork(self) -> Iterator[Pair]:
        """At two random decisions of every function that has any."""
        agent, choice = Agent(self.network), random.Random(0)
        forking: list[float] = []
        fresh: list[float] = []
        for function in self.functions():
            state = prepare(function)
            count = run_episode(state, agent).decisions
            for ordinal in choice.sample(range(count), min(count, 2)):
                started = time.process_time()
                episode = Episode(state, agent)
                if ordinal:
                    episode.answer(skip=ordinal - 1)
                reached = time.process_time()
                episode.fork()
                forking.append(time.process_time() - reached)
                fresh.append(reached - started)
        if not forking:
            raise SystemExit("No function of these traces meets a decision, so there is nothing to fork.")
        means = 1e6 * statistics.fmean(forking), 1e6 * statistics.fmean(fresh)
        yield Pair("A fork, against a fresh episode to its decision", *means, "µs")
        speedup = statistics.geometric_mean(slow / fast for slow, fast in zip(fresh, forking, strict=True))
        print(f"  (decision by decision, the geometric mean of the fork's speed-up is {speedup:.1f})")

    def workers(self) -> Iterator[Pair]:
        """The one measure in wall-clock time: it needs two idle cores."""
        best = {"1": float("inf"), "2": float("inf")}
        for count in 3 * list(best):
            started = time.perf_counter()
            allocate_command(self.places, "--workers", count)()
            best[count] = min(best[count], time.perf_counter() - started)
        yield Pair("allocate with two workers, against one", best["2"], best["1"])


MEASURES = ("heuristic", "capture", "whole", "episodes", "decision", "fork", "workers")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--policy", default="x86-64", help="A frozen policy, whose eviction network is used")
    parser.add_argument("--measure", action="append", choices=MEASURES, help="Repeatable; by default all")
    arguments = parser.parse_args()
    policy = resolve_policy(arguments.policy)
    model = policy.models.get(EVICT) if isinstance(policy, FrozenPolicy) else None
    if not isinstance(model, DenseNetwork):
        sys.exit(f"{arguments.policy} has no eviction network")
    print("Network:", "-".join(map(str, [len(model.inputs), *(layer.width for layer in model.layers)])))
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(arguments.traces, FrozenPolicy(policy.name, [model]), Path(scratch))
        for measure in arguments.measure or MEASURES:
            for name, ours, theirs, unit in getattr(benchmark, measure)():
                if not theirs:
                    sys.exit("LLVM's passes were not timed: capture from bitcode, so that llc compiles it")
                ratios = f"{ours / theirs:.3f} of its time, {theirs / ours:.2f} times as fast"
                print(f"{name}: {ours:.2f} {unit} to {theirs:.2f} {unit}; {ratios}", flush=True)


if __name__ == "__main__":
    main()
