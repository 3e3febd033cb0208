"""Measure how well the work model predicts the final work of the code that a stock LLVM finishes.

    python benchmarks/work_model.py corpus/traces/x86-64-O2/validation

Each function is allocated by the heuristic, by the first strategies of the portfolio for work, and by the best of that
whole portfolio. LLVM applies each allocation. The model's change against the heuristic's allocation is then compared
with that of the final work. An allocation that a function has had already is left out.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Final, NamedTuple

import numpy as np

from regalloc_ml.cost.work import WorkWeights
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.outcome import Outcome
from regalloc_ml.episode.settings import Settings
from regalloc_ml.greedy.allocator import prepare
from regalloc_ml.llvm.apply.session import Answer, Request, UnservedError
from regalloc_ml.llvm.backend import apply_job
from regalloc_ml.llvm.jobs import job_from_origin
from regalloc_ml.machine.function import Function
from regalloc_ml.plan.edits import write_edits
from regalloc_ml.search.guide import Guide
from regalloc_ml.search.loop import Search
from regalloc_ml.search.steps import TryStrategies
from regalloc_ml.search.strategies import FOR_WORK, HEURISTIC, run_strategy
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.trace.files import find_traces, read_trace

WEIGHTS: Final = WorkWeights()
SETTINGS: Final = Settings(weights=WEIGHTS)


class Measured(NamedTuple):
    """One function's allocations: the heuristic's first, and the portfolio's best last."""

    decides: bool
    edits: list[bytes]
    predicted: list[float]
    final: list[float]

    def changes(self) -> Iterator[tuple[float, float]]:
        for at, edits in enumerate(self.edits):
            if edits not in self.edits[:at] and at:
                yield self.predicted[at] / self.predicted[0] - 1, self.final[at] / self.final[0] - 1


def allocations(function: Function, strategies: int) -> list[Outcome]:
    start, agent = prepare(function), Agent(None, SETTINGS)
    fixed = [run_strategy(start, agent, each).outcome for each in (HEURISTIC, *FOR_WORK[:strategies])]
    search = Search(start, SETTINGS, Guide(function, SETTINGS.weights))
    search.run([TryStrategies(2 * len(FOR_WORK))])
    return [*fixed, search.best]


def measure_module(path: Path, strategies: int) -> dict[str, Measured]:
    """By name, the functions that LLVM served every time."""
    job, measured = job_from_origin(read_trace(path).origin, path), dict[str, Measured]()
    for turn in range(strategies + 2):

        def serve(request: Request, turn: int = turn) -> Answer:
            if turn == 0:
                function = request.capture().decode()
                try:
                    outcomes = allocations(function, strategies)
                    edits = [write_edits(function, outcome.code) for outcome in outcomes]
                except RegallocError as error:
                    raise UnservedError(str(error)) from None
                scores = [outcome.score for outcome in outcomes]
                measured[request.name] = Measured(outcomes[0].decisions > 0, edits, scores, [])
            own = measured.get(request.name)
            return Answer(request.digest, own.edits[turn] if own else b"")

        prices, left_out = apply_job(job, serve, ["apply"] if turn else ["capture", "apply"])
        for unserved in left_out:
            print(f"{path}: left out {unserved}", file=sys.stderr)
            measured.pop(unserved.function, None)
        for name, priced in prices:
            if name in measured:
                measured[name].final.append(WEIGHTS.of_work(priced.work).score)
    return measured


def describe(functions: list[Measured]) -> str:
    pairs = [pair for function in functions for pair in function.changes()]
    if len(pairs) < 2:
        return "too few changes"
    predicted, final = np.array(pairs).T
    foreseen = np.log([each.predicted[-1] / each.predicted[0] for each in functions])
    reached = np.log([each.final[-1] / each.final[0] for each in functions])
    return (
        f"{len(functions)} functions, {len(pairs)} changes: r = {np.corrcoef(predicted, final)[0, 1]:.3f}, "
        f"mean error {100 * np.abs(predicted - final).mean():.2f} points; "
        f"the portfolio is predicted {np.expm1(foreseen.mean()):+.2%}, gets {np.expm1(reached.mean()):+.2%}, "
        f"and makes {np.count_nonzero(reached > 1e-9)} worse"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--strategies", type=int, default=2, help="how many to apply as they are; default: 2")
    arguments = parser.parse_args()
    # A C++ template recurs in many modules, but counts once.
    distinct: dict[bytes, Measured] = {}
    try:
        for path in find_traces(arguments.traces):
            distinct |= {each.edits[0]: each for each in measure_module(path, arguments.strategies).values()}
    except RegallocError as error:
        sys.exit(str(error))
    functions = list(distinct.values())
    print("With a decision:", describe([each for each in functions if each.decides]))
    print("Without one:", describe([each for each in functions if not each.decides]))
    print("All:", describe(functions))


if __name__ == "__main__":
    main()
