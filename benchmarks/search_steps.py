"""Measure what each step of the search gains for its CPU time, under both cost models.

    python benchmarks/search_steps.py corpus/traces/x86-64-O2/validation

It prints a Markdown table. Give it training or validation functions only, since the schedule is chosen by it.
"""

import argparse
import math
import os
import random
import statistics
from collections.abc import Callable
from typing import Final

import regalloc_ml as ra
from regalloc_ml.greedy.allocator import prepare
from regalloc_ml.search.guide import guide_for
from regalloc_ml.search.loop import Search, Step
from regalloc_ml.search.optimal import Solve
from regalloc_ml.search.race.race import Race
from regalloc_ml.search.schedule import first_steps, refining_rounds
from regalloc_ml.search.steps import Refine, TryStrategies
from regalloc_ml.training.tasks import log_ratio

MOST_ROWS: Final = 1200
MOST_OF_A_MODULE: Final = 2

Steps = Callable[[Search], list[Step]]


def after_search(episodes: int, strategies: bool, budget: int) -> Steps:
    return lambda search: [
        *first_steps(search.function, 8, search.settings.weights),
        Race(search, "").for_episodes(episodes),
        *[TryStrategies(budget)] * strategies,
        *refining_rounds(budget, ""),
    ]


ROWS: Final[dict[str, Steps]] = {
    "Refining alone": lambda search: [Refine(1, 14)],
    "`search`: strategies, then refining": lambda search: first_steps(
        search.function, 8, search.settings.weights
    ),
    "Then refining the cheapest alone": lambda search: [
        *first_steps(search.function, 8, search.settings.weights),
        Refine(1, 160, 1),
    ],
    "Then rounds of refining": after_search(0, False, 160),
    "Then strategies and rounds": after_search(0, True, 128),
    "The same, with twice the rounds' budget": after_search(0, True, 256),
    "Strategies and rounds, then the solver for a second": lambda search: [
        *after_search(0, True, 128)(search),
        Solve(1.0),
    ],
    "Then a race, strategies and rounds": after_search(64, True, 64),
}


def sample(traces: list[str], count: int) -> list[ra.Function]:
    generator, paths, functions = random.Random(0), ra.find_traces(traces), []
    for path in generator.sample(paths, len(paths)):
        short = [each.decode() for each in ra.read_trace(path).stored if each.rows < MOST_ROWS]
        deciding = [each for each in short if ra.run_episode(each).decisions]
        functions += generator.sample(deciding, min(len(deciding), MOST_OF_A_MODULE))
    return functions[:count]


def cpu_seconds() -> float:
    """The solver runs in child processes."""
    return sum(os.times()[:4])


def measure(functions: list[ra.Function], settings: ra.Settings, steps: Steps) -> str:
    started, ratios = cpu_seconds(), []
    for function in functions:
        search = Search(prepare(function), settings, guide_for(function, settings.weights))
        search.run(steps(search))
        ratios.append(log_ratio(search.best.score, search.heuristic.score))
    return f"{math.expm1(statistics.fmean(ratios)):+.2%} in {cpu_seconds() - started:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", nargs="+")
    parser.add_argument("--functions", type=int, default=150, help="default: 150")
    arguments = parser.parse_args()
    functions = sample(arguments.traces, arguments.functions)
    print("| Steps | Work | LLVM's score |\n|---|---|---|")
    for name, steps in ROWS.items():
        cells = (measure(functions, ra.Settings(cost=cost), steps) for cost in ("work", "score"))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
