"""Measure what refining gains over LLVM's heuristic, and what it takes.

    python benchmarks/refining_gain.py corpus/traces/x86-64-O2/validation --effort 1 --effort 8
    python benchmarks/refining_gain.py --llvm corpus/traces/x86-64-O2/validation

Changes are geometric means over functions. With `--llvm` they are of final work: each allocation is applied in the
stock compiler, under its machine verifier. CPU time is relative to the twin's greedy on the same functions.
"""

import argparse
import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from regalloc_ml.cost.model import CostModel
from regalloc_ml.cost.score import ScoreWeights
from regalloc_ml.cost.work import WorkWeights
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.llvm.apply.session import Answer
from regalloc_ml.llvm.backend import apply_job
from regalloc_ml.llvm.jobs import LLC, job_from_origin
from regalloc_ml.machine.function import Function
from regalloc_ml.plan.edits import EditsError, write_edits
from regalloc_ml.refine import DEFAULT_EFFORT, Refinement, refine
from regalloc_ml.trace.files import find_traces, read_trace


class Result(NamedTuple):
    rows: int
    meets_decision: bool
    # The cost after refining over the cost before.
    ratio: float
    seconds: float
    greedy_seconds: float
    note: str


GROUPS: dict[str, Callable[[Result], bool]] = {
    "All": lambda result: True,
    "With a decision": lambda result: result.meets_decision,
    "Without": lambda result: not result.meets_decision,
    "Under 50 rows": lambda result: result.rows < 50,
    "50 to 199": lambda result: 50 <= result.rows < 200,
    "200 to 999": lambda result: 200 <= result.rows < 1000,
    "1,000 and more": lambda result: result.rows >= 1000,
}


def final_work(path: Path, edits: dict[bytes, bytes]) -> dict[str, float]:
    """By name. A function without an edit list gets LLVM's own allocation."""
    job = job_from_origin(read_trace(path).origin, path)
    if edits:
        prefix = () if job.compiler == LLC else ("-mllvm",)
        job = dataclasses.replace(job, flags=(*job.flags, *prefix, "-verify-machineinstrs"))
    prices, refused = apply_job(
        job, lambda request: Answer(request.digest, edits.get(request.digest, b"")), ["apply"]
    )
    for unserved in refused:
        print(f"LLVM refused {unserved}")
    return {name: WorkWeights().of_work(priced.work).score for name, priced in prices}


def edit_lists(functions: Sequence[Function], refinements: Sequence[Refinement]) -> dict[bytes, bytes]:
    edits = {}
    for function, refinement in zip(functions, refinements, strict=True):
        try:
            if refinement.moves:
                edits[function.digest] = write_edits(function, refinement.code)
        except EditsError as error:
            print(f"{function.name} has no edit list: {error}")
    return edits


def measure(path: Path, efforts: Sequence[int], weights: CostModel, llvm: bool) -> list[list[Result]]:
    """For each effort, the results of the trace's functions."""
    functions = list(read_trace(path))
    outcomes = [run_episode(function) for function in functions]
    stock = final_work(path, {}) if llvm else {}
    results = []
    for effort in efforts:
        refinements, seconds = [], []
        for function, outcome in zip(functions, outcomes, strict=True):
            started = time.process_time()
            refinements.append(refine(function, outcome.code, weights, effort))
            seconds.append(time.process_time() - started)
        ours = final_work(path, edit_lists(functions, refinements)) if llvm else {}
        own = []
        for function, outcome, refinement, spent in zip(
            functions, outcomes, refinements, seconds, strict=True
        ):
            before, after = (
                (stock[function.name], ours[function.name]) if llvm else (refinement.before, refinement.after)
            )
            ratio = after / before if before and after else 1.0
            own.append(
                Result(
                    function.row_count, outcome.decisions > 0, ratio, spent, outcome.seconds, refinement.note
                )
            )
        results.append(own)
    return results


def mean_change(ratios: Sequence[float]) -> str:
    return f"{math.exp(sum(map(math.log, ratios)) / len(ratios)) - 1:+.1%}"


def report(effort: int, results: Sequence[Result]) -> None:
    print(f"\nEffort {effort}\n| Functions | Count | Change | Made worse | Change without those | CPU time |")
    print("|---" * 6 + "|")
    for name, belongs in GROUPS.items():
        if group := [result for result in results if belongs(result)]:
            ratios = [result.ratio for result in group]
            worse = sum(ratio > 1 + 1e-9 for ratio in ratios) / len(group)
            slowdown = sum(result.seconds for result in group) / sum(
                result.greedy_seconds for result in group
            )
            vetoed = mean_change([min(ratio, 1.0) for ratio in ratios])
            print(
                f"| {name} | {len(group):,} | {mean_change(ratios)} | {worse:.1%} | {vetoed} | {slowdown:.1f}x |"
            )
    notes = [result.note for result in results if result.note]
    for note in sorted(set(notes)):
        print(f"Left alone, because {note}: {notes.count(note)}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("traces", nargs="*", help="files or folders; by default the bundled traces")
    parser.add_argument("--effort", type=int, action="append", help="may be repeated")
    parser.add_argument("--score", action="store_true", help="lower LLVM's score rather than work")
    parser.add_argument("--llvm", action="store_true", help="judge by final work in the stock compiler")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth trace")
    arguments = parser.parse_args()
    efforts = arguments.effort or [1, DEFAULT_EFFORT]
    weights = ScoreWeights() if arguments.score else WorkWeights()
    by_trace = [
        measure(path, efforts, weights, arguments.llvm)
        for path in find_traces(arguments.traces)[:: arguments.every]
    ]
    for position, effort in enumerate(efforts):
        report(effort, [result for results in by_trace for result in results[position]])


if __name__ == "__main__":
    main()
