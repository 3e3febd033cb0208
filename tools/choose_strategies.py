"""Choose the lists of strategies in regalloc_ml/search/strategies.py, or measure those that are there.

    python tools/choose_strategies.py choose corpus/traces/x86-64-O2/train
    python tools/choose_strategies.py measure corpus/traces/x86-64-O2/validation

`choose` runs random strategies on a sample of the functions, and picks greedily the one that adds most to those
before it. Then it varies the picks, and picks again. A gain is the change of the geometric mean, and the functions
that meet a decision count as much as all together.
"""

import argparse
import random
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.cost.score import ScoreWeights
from regalloc_ml.cost.work import WorkWeights
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.episode.settings import Settings
from regalloc_ml.greedy.allocator import prepare
from regalloc_ml.machine.function import Function
from regalloc_ml.search.guide import Guide
from regalloc_ml.search.loop import Search
from regalloc_ml.search.steps import TryStrategies
from regalloc_ml.search.strategies import (
    HEURISTIC,
    Strategy,
    StrategyRun,
    run_strategy,
    strategies_for,
)
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.trace.files import find_traces, read_trace
from regalloc_ml.training.tasks import log_ratio

MODELS: Final = {"FOR_WORK": Settings(weights=WorkWeights()), "FOR_SCORE": Settings()}
# A value that is listed twice is drawn twice as often.
VALUES: Final[dict[str, Sequence[Any]]] = {
    "spare": (0.0, 0.5, 1.5, 2.125, 2.125, 3.125, 5.0),
    "avoid": (0.0, 1.125, 1.625, 2.125, 3.125, 4.5, 8.0),
    "hint": (None, None, 1.5, 3.0, 6.0, 20.0),
    "way": (0, 1, 1, 2, 3, 4, 5),
    "size": (0.0, 0.5, 1.0, 1.0),
    "piece": (0.0, 0.0, -1.0, 1.0),
    "remat": (0.0, -1.5),
    "copies": (1.0, 1.0, 0.25, 2.0),
    "writes": (1.0, 1.0, 0.25),
    "first_round": (0, 0, 0, 2, 2, 3, 5),
    "deferred": (0, 0, 0, 1, 3),
}


def distinct_functions(places: Sequence[Path]) -> list[Function]:
    """A C++ template recurs in many modules, but counts once."""
    functions = (function for path in find_traces(places) for function in read_trace(path))
    return list({(each.target, each.name, each.row_count): each for each in functions}.values())


class Table:
    """The logarithm of each strategy's cost over the heuristic's: by function, and then by model."""

    def __init__(self, functions: Sequence[Function]) -> None:
        self._agent = Agent(None, MODELS["FOR_WORK"])
        self._starts = [prepare(function) for function in functions]
        self._runs = [[run_strategy(start, self._agent, HEURISTIC)] for start in self._starts]
        self.decides = np.array([runs[0].outcome.decisions > 0 for runs in self._runs])
        self.ratios: dict[Strategy, NDArray[np.float64]] = {}

    def add(self, strategy: Strategy) -> None:
        if strategy not in self.ratios:
            self.ratios[strategy] = np.array([self._ratios(at, strategy) for at in range(len(self._runs))])

    def _ratios(self, at: int, strategy: Strategy) -> list[float]:
        runs = self._runs[at]
        run = next((run for run in runs if run.stands_for(strategy)), None)
        if run is None:
            run = run_strategy(self._starts[at], self._agent, strategy)
            # Only the costs are needed, and all that code would not fit in memory.
            runs.append(run._replace(outcome=run.outcome._replace(code=runs[0].outcome.code)))
        return [log_ratio(*pair) for pair in zip(_costs(run), _costs(runs[0]), strict=True)]

    def pick(self, model: int, length: int) -> list[tuple[Strategy, NDArray[np.float64]]]:
        """Each with the ratios of the best so far."""
        best, picks = np.zeros(len(self.decides)), []
        for _ in range(length):
            reached = {each: np.minimum(best, ratios[:, model]) for each, ratios in self.ratios.items()}
            strategy, best = min(
                reached.items(), key=lambda pair: pair[1].mean() + pair[1][self.decides].mean()
            )
            picks.append((strategy, best))
        return picks


def _costs(run: StrategyRun) -> tuple[float, float]:
    return run.outcome.score, ScoreWeights().of_counts(run.outcome.counts).score


def _varied(strategy: Strategy, fields: int, chance: random.Random) -> Strategy:
    return strategy._replace(
        **{name: chance.choice(VALUES[name]) for name in chance.sample(list(VALUES), fields)}
    )


def _gains(ratios: NDArray[np.float64], decides: NDArray[np.bool_]) -> str:
    return f"{np.expm1(ratios[decides].mean()):+.2%} with a decision, {np.expm1(ratios.mean()):+.2%} of all"


def choose(functions: Sequence[Function], arguments: argparse.Namespace) -> None:
    chance = random.Random(arguments.seed)
    small = [function for function in functions if function.row_count <= arguments.max_rows]
    table = Table(chance.sample(small, min(arguments.functions, len(small))))
    for number in range(arguments.draws):
        strategy = _varied(HEURISTIC, len(VALUES), chance)
        # The score takes saving a register to be free, so every other draw leaves that to LLVM.
        table.add(strategy._replace(spare=0.0, avoid=0.0) if number % 2 else strategy)
    for _ in range(arguments.rounds):
        for model in range(len(MODELS)):
            picks = [strategy for strategy, _ in table.pick(model, arguments.length)]
            # The first picks are run most often, and get a second try.
            for strategy in (*picks, *picks[:2]):
                table.add(_varied(strategy, 3, chance))
    print(
        f"# {len(table.ratios)} strategies, {len(table.decides)} functions, {table.decides.sum()} with a decision"
    )
    for model, name in enumerate(MODELS):
        print(f"{name}: Final = (")
        for strategy, ratios in table.pick(model, arguments.length):
            own = (
                f"{field}={value}"
                for field, value in strategy._asdict().items()
                if value != getattr(HEURISTIC, field)
            )
            print(f"    Strategy({', '.join(own)}),  # {_gains(ratios, table.decides)}")
        print(")")


def measure(functions: Sequence[Function], arguments: argparse.Namespace) -> None:
    for name, settings in MODELS.items():
        agent, started = Agent(None, settings), time.process_time()
        baselines = [run_episode(function, agent) for function in functions]
        unit = time.process_time() - started
        decides = np.array([each.decisions > 0 for each in baselines])
        print(f"{name}: {len(functions)} functions, {decides.sum()} with a decision")
        for count in sorted({1, 2, 4, len(strategies_for(settings.weights))}):
            started = time.process_time()
            scores = []
            for function in functions:
                search = Search(prepare(function), settings, Guide(function, settings.weights))
                search.run([TryStrategies(2 * count)])
                scores.append(search.best.score)
            took = time.process_time() - started
            ratios = np.array(
                [log_ratio(score, own.score) for score, own in zip(scores, baselines, strict=True)]
            )
            print(f"  {count}: {_gains(ratios, decides)}, in {took / unit:.1f} times the heuristic's time")


def main() -> None:
    actions = {"choose": choose, "measure": measure}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=actions)
    parser.add_argument("traces", nargs="+", type=Path)
    for flag, default, meaning in (
        ("--functions", 900, "the size of the sample"),
        ("--max-rows", 1500, "larger functions stay out of it"),
        ("--draws", 60, "random strategies"),
        ("--rounds", 4, "of varying the picks"),
        ("--length", 8, "of each list"),
        ("--seed", 0, "of all draws"),
    ):
        parser.add_argument(flag, type=int, default=default, help=f"{meaning}; default: {default}")
    arguments = parser.parse_args()
    try:
        actions[arguments.action](distinct_functions(arguments.traces), arguments)
    except RegallocError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
