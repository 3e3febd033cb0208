"""Hold the solver's bounds against the allocations that the product finds, and count the functions that it proves.

    python tools/check_bounds.py corpus/traces/*-O2/validation --output sound.jsonl --rivals
    python tools/check_bounds.py corpus/traces/x86-64-O2/test --output proved.jsonl

Each function runs under `optimal:SECONDS`. With --rivals it also runs under the heuristic, random policies,
`search:256` and `tune`'s search, and each result is refined as well. One allocation below its bound makes the exit
status 1. The output gets a line for each function, so the same command goes on where it was stopped.
"""

import argparse
import contextlib
import functools
import itertools
import json
import random
import sys
import time
from pathlib import Path
from typing import Any, Final

import regalloc_ml as ra
from regalloc_ml.checker import CheckError, check
from regalloc_ml.episode.work import Resident, Work
from regalloc_ml.greedy.allocator import AllocationError
from regalloc_ml.optimal.solve import TOLERANCE, is_proved
from regalloc_ml.refine import refine
from regalloc_ml.search.tuning import TuningTask
from regalloc_ml.support.workers.interface import Failure
from regalloc_ml.support.workers.local import open_pool

SIZES: Final = (0, 25, 50, 100, 200, 400, 1000, sys.maxsize)
POLICIES: Final = ("heuristic", "fixed", "random:1", "random:2", "random:3")

Record = dict[str, Any]


def rival_costs(resident: Resident, settings: ra.Settings, budget: int) -> dict[str, float]:
    function, cost = resident.function, settings.weights
    costs = {"tune": TuningTask(settings, 0)(resident, (None, budget)).score}
    for name in (*POLICIES, f"search:{budget}"):
        # What LLVM's own faults break may cost too little.
        with contextlib.suppress(AllocationError, CheckError):
            outcome = ra.run_episode(function, ra.Agent(ra.resolve_policy(name), settings))
            check(function, outcome.code)
            costs[name] = outcome.score
            costs[f"{name}, refined"] = refine(function, outcome.code, cost).after
    return costs


def examine(arguments: argparse.Namespace, resident: Resident, _: None) -> Record:
    function, settings = resident.function, ra.Settings(cost=arguments.cost)
    llvm, search = (
        ra.run_episode(function, ra.Agent(ra.resolve_policy(name), settings))
        for name in ("heuristic", "search")
    )
    agent = ra.Agent(ra.resolve_policy(f"optimal:{arguments.seconds:f}"), settings)
    started = time.monotonic()
    outcome = ra.run_episode(function, agent)
    return {
        "function": function.name,
        "target": function.target,
        "instructions": function.code.count_instructions(),
        "wall": time.monotonic() - started,
        "cpu": outcome.seconds,
        "llvm": llvm.score,
        "bound": outcome.bound,
        "costs": {"search": search.score, "optimal": outcome.score}
        | (rival_costs(resident, settings, arguments.budget) if arguments.rivals else {}),
    }


def report(records: list[Record]) -> int:
    """Returns the number of faults."""
    print(
        "| Instructions | Functions | Proved | Cheaper than `search` | Bound below LLVM | `search` | `optimal` |"
    )
    print("|---|---|---|---|---|---|---|")
    spans = [*itertools.pairwise(SIZES), (0, sys.maxsize)]
    for low, high in spans:
        if own := [each for each in records if low <= each["instructions"] < high]:
            name = f"{low} to {high - 1}" if high < sys.maxsize else f"{low:,} and more" if low else "All"
            proved = sum(is_proved(each["costs"]["optimal"], each["bound"]) for each in own)
            cheaper = sum(each["costs"]["optimal"] < each["costs"]["search"] for each in own)
            means = (
                sum(1 - (each["costs"] | each)[key] / each["llvm"] for each in own if each["llvm"]) / len(own)
                for key in ("bound", "search", "optimal")
            )
            shares = " | ".join(f"{mean:.2%}" for mean in means)
            print(
                f"| {name} | {len(own):,} | {proved / len(own):.0%} | {cheaper / len(own):.0%} | {shares} |"
            )
    if proofs := [each for each in records if is_proved(each["costs"]["optimal"], each["bound"])]:
        largest = max(proofs, key=lambda each: each["instructions"])
        print(
            f"The largest proved: {largest['function']} ({largest['target']}), {largest['instructions']:,} instructions"
        )
    longest, cpu = max(each["wall"] for each in records), sum(each["cpu"] for each in records)
    print(f"The longest took {longest:.2f} s, and all together {cpu:,.0f} CPU seconds")
    faults = [
        f"{each['function']} ({each['target']}) costs {cost} under {name}, below its bound of {each['bound']}"
        for each in records
        for name, cost in each["costs"].items()
        if cost < each["bound"] * (1 - TOLERANCE)
    ]
    print(
        *faults,
        f"{len(faults)} of {sum(len(each['costs']) for each in records):,} allocations are below their bound",
        sep="\n",
    )
    return len(faults)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", nargs="+")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--cost", choices=["work", "score"], default="work")
    parser.add_argument("--seconds", type=float, default=5.0, help="default: 5")
    parser.add_argument("--rivals", action="store_true")
    parser.add_argument("--budget", type=int, default=256, help="of the rival searches; default: 256")
    parser.add_argument("--functions", type=int, help="only a random sample, which a larger one starts with")
    parser.add_argument("--most_rows", type=int, default=sys.maxsize, help="leave out larger functions")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()

    stored = {
        each.identity: each
        for path in ra.find_traces(arguments.traces)
        for each in ra.read_trace(path).stored
    }
    order = random.Random(0).sample(sorted(stored), len(stored))
    chosen = [stored[each] for each in order if stored[each].rows <= arguments.most_rows][
        : arguments.functions
    ]
    run = f"{arguments.cost} {arguments.seconds} {arguments.rivals * arguments.budget}"
    keys = {f"{each.identity.hex()} {run}": each for each in chosen}
    lines = arguments.output.read_text().splitlines(keepends=True) if arguments.output.exists() else []
    records = {
        record["key"]: record for record in (json.loads(line) for line in lines if line.endswith("}\n"))
    }
    work, failures = (Work(each, None, key) for key, each in keys.items() if key not in records), 0
    with open_pool(arguments.workers) as pool, arguments.output.open("a") as output:
        for piece, result in pool.map(functools.partial(examine, arguments), work):
            if isinstance(result, Failure):
                print(result.message, file=sys.stderr)
                failures += 1
            else:
                records[piece.label] = {"key": piece.label, **result}
                print(json.dumps(records[piece.label]), file=output, flush=True)
    done = [records[key] for key in keys if key in records]
    return int(not done or report(done) + failures > 0)


if __name__ == "__main__":
    sys.exit(main())
