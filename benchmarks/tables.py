"""Measure what the six shipped tables cost an episode, in CPU time and in memory, at each kind of decision.

    python benchmarks/tables.py [TRACES ...] [--largest N | --sample N] [--kinds evict priority ...]

Each function is run in turn with nothing observed, with the kind's own features, and with the tables too. The times are
the least of some repeats, summed over the functions that meet such a decision.
"""

import argparse
import heapq
import random
import time
import tracemalloc
from collections.abc import Iterable

import regalloc_ml as ra
from regalloc_ml.decisions.extra_features import shipped_features
from regalloc_ml.decisions.registry import known_kinds
from regalloc_ml.episode.corpus import stream_work
from regalloc_ml.features.records import as_records
from regalloc_ml.trace.module import StoredFunction

TABLES = [name for name, each in shipped_features().items() if each.is_table]


def seconds(function: ra.Function, agent: ra.Agent, kind: str | None) -> float:
    start = time.process_time()
    listener = (lambda *decision: None) if kind else None
    ra.Episode(function, agent, (), listener=listener, heard=[kind] if kind else []).finish()
    return time.process_time() - start


def sizes(function: ra.Function, agent: ra.Agent, kind: str) -> list[int]:
    heard: list[int] = []
    ra.Episode(
        function, agent, (), listener=lambda _, seen, __: heard.append(len(seen)), heard=[kind]
    ).finish()
    return heard


def batch_memory(function: ra.Function, agent: ra.Agent, kind: str) -> str:
    """Of all decisions of one function as flat arrays, against what padding each table to its longest would take."""
    heard: list[bytes] = []
    ra.Episode(function, agent, (), listener=lambda _, seen, __: heard.append(seen), heard=[kind]).finish()
    tracemalloc.start()
    records = as_records(b"".join(heard), agent.settings.signature(kind))
    tables = [ra.Ragged.of(records[name]) for name in TABLES]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    flat = sum(values.nbytes + offsets.nbytes for values, offsets in tables)
    padded = sum(len(records) * max(each.nbytes for each in records[name]) for name in TABLES)
    return f"{flat / 1e6:.1f} MB flat, {peak / 1e6:.1f} MB at the peak of batching, {padded / 1e6:.1f} MB if padded"


def measure(functions: list[ra.Function], kind: str, repeats: int) -> None:
    without, with_tables = (
        ra.Agent(None, ra.Settings(features=each, decisions=[kind])) for each in ([], TABLES)
    )
    met = [(function, heard) for function in functions if (heard := sizes(function, with_tables, kind))]
    if not met:
        return
    cases = ((without, None), (without, kind), (with_tables, kind))
    times = []
    for function, _ in met:
        runs = [[seconds(function, *case) for case in cases] for _ in range(repeats)]
        times.append(list(map(min, zip(*runs, strict=True))))
    bare, plain, tabled = map(sum, zip(*times, strict=True))
    fixed = sum(spec.size for spec in without.settings.signature(kind))
    added = [size - fixed for _, heard in met for size in heard]
    print(
        f"{kind:<12} {len(met):>5} functions {len(added):>7} decisions: {tabled / plain:.2f} times the episode without "
        f"tables (worst {max(each[2] / each[1] for each in times):.2f}), {tabled / bare:.2f} times the unobserved one; "
        f"{sum(added) / len(added):,.0f} bytes a decision (most {max(added):,})"
    )
    heaviest = max(met, key=lambda each: sum(each[1]))[0]
    print(f"{'':<12} most in one function: {batch_memory(heaviest, with_tables, kind)}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("traces", nargs="*", help="by default the bundled ones")
    parser.add_argument("--largest", type=int, help="only so many, with the most instructions")
    parser.add_argument("--sample", type=int, help="only so many, at random")
    parser.add_argument("--kinds", nargs="+", default=list(known_kinds()))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    generator = random.Random(0)
    stored: Iterable[StoredFunction] = (work.function for work in stream_work(options.traces))
    if count := options.largest or options.sample:
        stored = iter(
            heapq.nlargest(count, stored, lambda each: each.rows if options.largest else generator.random())
        )
    chosen = list(stored)
    print(
        f"{len(chosen)} functions of {min(each.rows for each in chosen)} to {max(each.rows for each in chosen)} rows"
    )
    functions = [each.decode() for each in chosen]
    for kind in options.kinds:
        measure(functions, kind, options.repeats)


if __name__ == "__main__":
    main()
