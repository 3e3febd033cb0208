"""The package's pool against the standard library's, and against itself without each of its parts.

    python benchmarks/workers.py [--copies N] [--runs N] [TRACES...]

Each way runs in a fresh process, with two workers, and the least of its runs counts. `stream` scores every function
once, as `allocate` does. `rounds` comes back to random functions for a few episodes each, as training does.
"""

import argparse
import json
import multiprocessing.connection
import random
import resource
import subprocess
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, Final
from unittest import mock

from regalloc_ml.episode.corpus import stream_work
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.episode.work import Resident, Work
from regalloc_ml.greedy.options import Options
from regalloc_ml.support.workers import pool as pool_module
from regalloc_ml.support.workers import schedule
from regalloc_ml.support.workers.local import open_pool
from regalloc_ml.support.workers.worker import encode_calls

WORKERS: Final = 2
ROUNDS, FUNCTIONS, EPISODES = 8, 64, 4
# The standard library's pool, by its `chunksize`.
CHUNKS: Final = {"executor": 1, "executor, chunks of 32": 32}
WAYS: Final = {
    "stream": ["ours", "no sharing", "no batches", *CHUNKS],
    "rounds": ["ours", "no sharing", "no routing", "no keeping", *CHUNKS],
}


def score(resident: Resident, argument: None = None) -> float:
    return run_episode(resident.prepared(Options())).score


def maps(workload: str, traces: list[str], copies: int) -> Iterator[Iterable[Work]]:
    if workload == "stream":
        yield (piece for _ in range(copies) for piece in stream_work(traces))
        return
    corpus, draws = list(stream_work(traces)), random.Random(0)
    yield corpus
    for _ in range(ROUNDS):
        yield [piece for piece in draws.choices(corpus, k=FUNCTIONS) for _ in range(EPISODES)]


def measure(workload: str, way: str, traces: list[str], copies: int) -> list[float]:
    """The caller's and the workers' CPU seconds, the MB sent, and the caller's peak MB."""
    sent, send = [], vars(multiprocessing.connection.Connection)["_send_bytes"]

    def counted(connection: Any, data: bytes) -> None:
        sent.append(len(data))
        send(connection, data)

    mock.patch.object(multiprocessing.connection.Connection, "_send_bytes", counted).start()
    if way == "no batches":
        batch = schedule.Schedule._batch

        def single(*arguments: Any) -> list[schedule.Bundle]:
            with mock.patch.object(schedule, "BATCH_COST", 1):
                return batch(*arguments)

        mock.patch.object(schedule.Schedule, "_batch", single).start()
    if way == "no routing":

        def unrouted(work: Iterable[Work], keep: bool, ordered: bool, holders: object) -> schedule.Schedule:
            return schedule.Schedule(work, keep, ordered, lambda _: ())

        mock.patch.object(pool_module, "Schedule", unrouted).start()
    if way == "no sharing":
        mock.patch.object(pool_module, "encode_calls", lambda calls, _: encode_calls(calls, {})).start()
    before = resource.getrusage(resource.RUSAGE_SELF)
    if way in CHUNKS:
        with ProcessPoolExecutor(WORKERS) as executor:
            for work in maps(workload, traces, copies):
                list(executor.map(score, (piece.item for piece in work), chunksize=CHUNKS[way]))
    else:
        with open_pool(WORKERS) as pool:
            for work in maps(workload, traces, copies):
                for _, result in pool.map(score, work, keep=workload == "rounds" and way != "no keeping"):
                    assert isinstance(result, float), result
    own, workers = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return [sum(own[:2]) - sum(before[:2]), sum(workers[:2]), sum(sent) / 1e6, own.ru_maxrss / 1e3]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", nargs="*")
    parser.add_argument("--copies", type=int, default=10, help="how often `stream` reads the traces")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--inside", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.inside:
        workload, way = arguments.inside
        print(json.dumps(measure(workload, way, arguments.traces, arguments.copies)))
        return
    for workload, ways in WAYS.items():
        runs: dict[str, list[list[float]]] = {way: [] for way in ways}
        for way in ways * arguments.runs:
            command = [sys.executable, *sys.argv, "--inside", workload, way]
            runs[way].append(json.loads(subprocess.check_output(command)))
        for way, figures in runs.items():
            caller, workers, sent, peak = map(min, zip(*figures, strict=True))
            print(
                f"{workload}, {way}: caller {caller:.2f} s, workers {workers:.2f} s, "
                f"{sent:.1f} MB sent, peak {peak:.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    main()
