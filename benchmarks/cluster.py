"""Ray against the local pool on the same cores, and what a round costs the driver.

    python benchmarks/cluster.py [--pairs N] TRACES...

It starts two nodes, with half of the cores each, on loopback. Both sets of workers stay up and take turns at the
same work, so that a change in the machine's speed hits both. It needs the `ray` and `train` extras.
"""

import argparse
import collections
import contextlib
import functools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Final
from unittest import mock

from regalloc_ml.commands import tune
from regalloc_ml.commands.collect import collect
from regalloc_ml.commands.compare import compare
from regalloc_ml.episode.corpus import stream_work
from regalloc_ml.support.cores import usable_cores
from regalloc_ml.support.workers.cluster import RayTransport
from regalloc_ml.support.workers.local import ProcessTransport
from regalloc_ml.support.workers.pool import Answered, Event, ScheduledPool, Transport
from regalloc_ml.trace.files import find_traces, read_header
from regalloc_ml.training.config import Data, Evolution, Forking, Ppo, Stage, Training

WORKLOADS: Final = ["collect", "compare", "tune", "ppo", "evolution", "forking"]
# Training rounds are short, so this many make one turn.
ROUNDS: Final = 2
# tune searches one module in this many, with this budget.
TUNED_PART: Final = 6
TUNED_BUDGET: Final = 32
# A word in a process's command line, and what it is then. All others are Ray's daemons.
KINDS: Final = {b"ray::Actor": "workers", b"workers.relay": "relay", b"multiprocessing": "workers"}

Meters = collections.defaultdict[str, float]


class MeteredPool(ScheduledPool):
    """Sums the time from the start of each map to its end, and the bytes before compression."""

    def __init__(self, transport: Transport) -> None:
        super().__init__(transport)
        self.meters: Meters = collections.defaultdict(float)
        send, receive = transport.send, transport.receive

        def count_sent(worker: int, task: bytes | None, batch: bytes) -> None:
            self.meters["task bytes"] += len(task or b"")
            self.meters["batch bytes"] += len(batch)
            send(worker, task, batch)

        def count_received(wait: bool) -> Iterator[Event]:
            for event in receive(wait):
                self.meters["reply bytes"] += len(event.reply) if isinstance(event, Answered) else 0
                yield event

        vars(transport).update(send=count_sent, receive=count_received)

    def map(self, task: Any, work: Iterable[Any], **options: bool) -> Iterator[Any]:
        started, used = time.perf_counter(), time.process_time()
        yield from super().map(task, work, **options)
        self.meters["seconds"] += time.perf_counter() - started
        self.meters["driver in maps"] += time.process_time() - used

    def __exit__(self, *exception: object) -> None:
        """The commands borrow it."""


def machine_meters() -> Meters:
    """CPU seconds by kind of process, and the bytes on loopback. The namespaces hold nothing else."""
    meters: Meters = collections.defaultdict(float, driver=time.process_time())
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            command = (folder / "cmdline").read_bytes()
            ticks = sum(map(int, (folder / "stat").read_text().rpartition(")")[2].split()[11:13]))
            if int(folder.name) != os.getpid():
                kind = next((kind for word, kind in KINDS.items() if word in command), "ray")
                meters[kind] += ticks / os.sysconf("SC_CLK_TCK")
    meters["wire bytes"] = int(Path("/proc/net/dev").read_text().partition("lo:")[2].split()[0])
    return meters


def turn(pool: MeteredPool, step: Callable[[], object]) -> Meters:
    pool.meters.clear()
    before, started = machine_meters(), time.perf_counter()
    with contextlib.ExitStack() as stack:
        for module in (
            "commands.collect.collect",
            "commands.compare.compare",
            "commands.tune",
            "training.loop",
        ):
            stack.enter_context(mock.patch(f"regalloc_ml.{module}.open_pool", return_value=pool))
        step()
    whole = {"whole seconds": time.perf_counter() - started}
    changes = {name: value - before[name] for name, value in machine_meters().items()}
    return collections.defaultdict(float, changes | pool.meters | whole)


def report(name: str, pairs: list[tuple[Meters, Meters]], parts: int) -> None:
    """Of one command, or of one of a turn's `parts` rounds."""

    def mean(meter: str) -> float:
        return statistics.fmean(ray[meter] for _, ray in pairs) / parts

    # Ray's idle daemons also take time from the local pool, which gets it back here.
    ratios = [
        (local["seconds"] - local["ray"] / usable_cores() * local["seconds"] / local["whole seconds"])
        / ray["seconds"]
        for local, ray in pairs
    ]
    # Other programs disturb this less, but it cannot see a worker that waits.
    efforts = [
        (local["workers"] + local["driver in maps"])
        / (ray["workers"] + ray["driver in maps"] + ray["relay"] + ray["ray"])
        for local, ray in pairs
    ]
    feeding, learning = mean("driver in maps") + mean("relay"), mean("driver") - mean("driver in maps")
    print(
        f"{name}: Ray has {statistics.median(ratios):.0%} of the local throughput "
        f"({min(ratios):.0%} to {max(ratios):.0%}), in {mean('seconds'):.2f} s; "
        f"by CPU time {statistics.median(efforts):.0%}\n"
        f"  MB: tasks {mean('task bytes') / 1e6:.3f}, batches {mean('batch bytes') / 1e6:.3f}, "
        f"replies {mean('reply bytes') / 1e6:.3f}; on the wire {mean('wire bytes') / 1e6:.2f}\n"
        f"  CPU seconds: workers {mean('workers'):.2f}, Ray's daemons {mean('ray'):.3f}, "
        f"driver {mean('driver in maps'):.3f} and relay {mean('relay'):.3f} to feed them, "
        f"driver {learning:.3f} for the rest\n"
        f"  workers for one driver: {mean('workers') / feeding:.0f}, "
        f"or {mean('workers') / (feeding + learning):.0f} with the rest",
        flush=True,
    )


def measure(traces: list[str], pair_count: int, only: list[str], address: str, scratch: Path) -> None:
    from regalloc_ml.training.loop import train

    paths, cores = find_traces(traces), usable_cores()
    target = next(filter(None, (read_header(path).get("target") for path in paths)))
    pools = []
    for name, transport in (
        ("local", lambda: ProcessTransport(cores)),
        ("Ray", lambda: RayTransport(address, None)),
    ):
        started = time.perf_counter()
        pools.append(MeteredPool(transport()))
        some = [next(stream_work(paths))] * 4 * cores
        while len({pid for _, pid in pools[-1].map(lambda *_: os.getpid(), some)}) < cores:
            pass
        print(f"{name}: {cores} workers are up after {time.perf_counter() - started:.1f} s", flush=True)

    def alternate(name: str, steps: list[Callable[[], object]], parts: int = 1) -> None:
        pairs = []
        for number in range(pair_count * parts):
            turns = {side: turn(pools[side], steps[side]) for side in (number % 2, 1 - number % 2)}
            pairs.append((turns[0], turns[1]))
        report(name, pairs, parts)

    def in_new_folder(command: Callable[[str], object]) -> None:
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            command(folder)

    commands: dict[str, Callable[[str], object]] = {
        "collect": lambda folder: collect.collect(paths, folder),
        "compare": lambda folder: compare.compare(paths),
        "tune": lambda folder: tune.tune(paths[::TUNED_PART], folder, TUNED_BUDGET),
    }
    for name, command in commands.items():
        if name in only:
            alternate(name, [functools.partial(in_new_folder, command)] * 2)

    def advance(rounds: Iterator[object]) -> None:
        for _ in range(ROUNDS):
            next(rounds)

    endless: dict[str, Any] = {"rounds": 10_000, "validate_every": 10_000}
    stages: list[Stage] = [
        Ppo(**endless),
        Evolution(perturbations=250, **endless),
        Forking(functions=64, **endless),
    ]
    for stage in stages:
        if (name := type(stage).__name__.lower()) not in only:
            continue
        training = Training((stage,), start=target, data=Data(tuple(traces)))
        runs = [train(training, scratch / f"{name}-{side}") for side in range(2)]
        steps: list[Callable[[], object]] = [functools.partial(advance, rounds) for rounds in runs]
        # The first rounds send the functions, and trace TensorFlow's graphs.
        turn(pools[0], steps[0])
        print(f"{name}, at the start: {turn(pools[1], steps[1])['wire bytes'] / 1e6:.1f} MB on the wire")
        alternate(f"{name}, a round", steps, ROUNDS)
        for rounds in runs:
            rounds.close()
    for pool in pools:
        pool.close()


def main() -> int:
    sys.path.append(str(Path(__file__).absolute().parents[1] / "tools"))
    from namespace_cluster import ADDRESS, NamespaceCluster

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", nargs="+")
    parser.add_argument("--pairs", type=int, default=3, help="turns of each side at each command")
    parser.add_argument("--only", action="append", choices=WORKLOADS)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.inside:
        with tempfile.TemporaryDirectory() as scratch:
            measure(arguments.traces, arguments.pairs, arguments.only or WORKLOADS, ADDRESS, Path(scratch))
        return 0
    with NamespaceCluster() as cluster:
        for cpus in (0, usable_cores() // 2, usable_cores() - usable_cores() // 2):
            cluster.add_node(cpus, is_apart=False)
        status: int = cluster.start([sys.executable, __file__, "--inside", *sys.argv[1:]]).wait()
        return status


if __name__ == "__main__":
    sys.exit(main())
