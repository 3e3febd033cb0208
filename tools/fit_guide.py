"""Fit the search's guide, models/guide/guide.json, or measure the search with and without it.

    python tools/fit_guide.py fit corpus/traces/*-O2/train
    python tools/fit_guide.py measure corpus/traces/x86-64-O2/validation

`fit` searches a sample of the functions, taking steps at random, and notes what each saved and how long it took. Two
Poisson regressions estimate both, so the difference of their weights estimates the logarithm of the yield. A
strategy is credited only with what is left of its gain after refining.
"""

import argparse
import collections
import itertools
import json
import random
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.cost.work import WorkWeights
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.corpus import stream_work
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.episode.outcome import Outcome
from regalloc_ml.episode.settings import Settings
from regalloc_ml.episode.work import Resident, Work
from regalloc_ml.greedy.allocator import prepare
from regalloc_ml.machine.function import Function
from regalloc_ml.refine import refine
from regalloc_ml.search.allocators import DEFAULT_EFFORT, SearchAllocator
from regalloc_ml.search.guide import REFINE, Features, LearnedGuide
from regalloc_ml.search.loop import Search
from regalloc_ml.search.steps import Refine, TryStrategies
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.workers.interface import Failure
from regalloc_ml.support.workers.local import open_pool
from regalloc_ml.training.tasks import log_ratio

SETTINGS: Final = Settings(weights=WorkWeights())
# The chance that a strategy is tried.
TAKES: Final = 0.7
REFINING_EFFORT: Final = 2
# One lucky step must not decide a weight.
LARGEST_GAIN: Final = 0.05
RIDGE: Final = 30.0
# Stands for a mean that is not positive, which has no logarithm.
LEAST_MEAN: Final = 1e-9


class Step(NamedTuple):
    kind: str
    features: Features
    gain: float
    seconds: float


class Mark(NamedTuple):
    """A question to the guide, and the best of greedy's outcomes at that time."""

    kind: str
    features: Features
    is_taken: bool
    asked_at: float
    best: Outcome


class Recorder(LearnedGuide):
    """A guide that tries strategies at random, and always refines."""

    def __init__(self, function: Function) -> None:
        super().__init__(function, SETTINGS.weights, {})
        self.marks: list[Mark] = []
        self._chance = random.Random(function.name)
        self.search = Search(prepare(function, SETTINGS.options), SETTINGS, self)

    def takes(self, step: str, features: Features) -> bool:
        is_taken = step == REFINE or self._chance.random() < TAKES
        best = min((run.outcome for run in self.search.runs), key=lambda each: each.score)
        self.marks.append(Mark(step, features, is_taken, time.process_time(), best))
        return is_taken


def record_steps(resident: Resident, argument: None) -> list[Step]:
    function, recorder = resident.function, Recorder(resident.function)
    recorder.search.run([TryStrategies(DEFAULT_EFFORT + 1), Refine(1, REFINING_EFFORT)])
    ended, last = time.process_time(), recorder.marks[-1]
    gain = log_ratio(last.best.score, recorder.search.best.score)
    steps = [Step(REFINE, last.features, gain, ended - last.asked_at)]
    for mark, following in itertools.pairwise(recorder.marks):
        if mark.is_taken:
            pair = mark.best, following.best
            before, after = (
                (refine(function, each.code, SETTINGS.weights, REFINING_EFFORT).after for each in pair)
                if pair[0] is not pair[1]
                else (1.0, 1.0)
            )
            seconds = following.asked_at - mark.asked_at
            steps.append(Step(mark.kind, mark.features, log_ratio(before, after), seconds))
    return steps


def poisson_regression(rows: NDArray[np.float64], values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Newton's method for the weights of the logarithm of the mean. The first column is constant."""
    middle, spread = rows.mean(axis=0), rows.std(axis=0) + 1e-9
    middle[0], spread[0] = 0.0, 1.0
    scaled, unit = (rows - middle) / spread, values.mean()
    weights, penalty = np.zeros(rows.shape[1]), np.diag([0.0] + [RIDGE] * (rows.shape[1] - 1))
    if unit <= LEAST_MEAN:
        weights[0] = np.log(LEAST_MEAN)
        return weights

    def likelihood(trial: NDArray[np.float64]) -> float:
        logarithms = scaled @ trial
        with np.errstate(over="ignore"):
            return float(values / unit @ logarithms - np.exp(logarithms).sum() - trial @ penalty @ trial / 2)

    for _ in range(200):
        means = np.exp(scaled @ weights)
        gradient = scaled.T @ (values / unit - means) - penalty @ weights
        step = np.linalg.solve(scaled.T * means @ scaled + penalty, gradient)
        # Where gains and losses nearly cancel, a whole step overshoots.
        while likelihood(weights + step) < likelihood(weights):
            step /= 2
        weights += step
        if np.abs(step).max() < 1e-9:
            break
    weights /= spread
    weights[0] += np.log(unit) - weights @ middle
    return weights


def fitted(searches: Iterable[list[Step]]) -> dict[str, dict[str, float]]:
    by_kind, guide = collections.defaultdict(list), {}
    for step in itertools.chain.from_iterable(searches):
        by_kind[step.kind].append(step)
    for kind, steps in sorted(by_kind.items()):
        rows = np.array([list(step.features.values()) for step in steps])
        gains = np.clip([step.gain for step in steps], -LARGEST_GAIN, LARGEST_GAIN)
        seconds = np.array([step.seconds for step in steps])
        weights = poisson_regression(rows, gains) - poisson_regression(rows, seconds)
        guide[kind] = dict(zip(steps[0].features, weights.round(3).tolist(), strict=True))
        print(
            f"{kind}: {len(steps)} steps, which saved {gains.mean():.4%} in {1000 * seconds.mean():.2f} ms on average"
        )
    return guide


def fit(work: list[Work], arguments: argparse.Namespace) -> None:
    small = [each for each in work if each.function.rows <= arguments.max_rows]
    sample = random.Random(arguments.seed).sample(small, min(arguments.functions, len(small)))
    guide = fitted(_mapped(record_steps, sample))
    arguments.output.write_text(json.dumps(guide, indent=1) + "\n")


def both_searches(resident: Resident, argument: None) -> list[tuple[float, int, float]]:
    policies = None, SearchAllocator(is_guided=False), SearchAllocator()
    outcomes = (run_episode(resident.function, Agent(policy, SETTINGS)) for policy in policies)
    return [(each.score, each.decisions, each.seconds) for each in outcomes]


def measure(work: list[Work], arguments: argparse.Namespace) -> None:
    scores, decisions, seconds = np.array(list(_mapped(both_searches, work))).T
    decides = decisions[0] > 0
    print(f"{len(work)} functions, {decides.sum()} with a decision")
    for at, name in ((1, "unguided"), (2, "guided")):
        ratios = np.array(list(map(log_ratio, scores[at], scores[0])))
        print(
            f"{name}: {np.expm1(ratios[decides].mean()):+.2%} with a decision, {np.expm1(ratios.mean()):+.2%} of all, "
            f"their sum {scores[at].sum() / scores[0].sum() - 1:+.2%}, in {seconds[at].sum():.1f} s"
        )


def _mapped(task: Any, work: list[Work]) -> Iterator[Any]:
    with open_pool() as pool:
        for _, result in pool.map(task, work):
            if isinstance(result, Failure):
                raise RegallocError(result.message)
            yield result


def main() -> None:
    actions = {"fit": fit, "measure": measure}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=actions)
    parser.add_argument("traces", nargs="+")
    parser.add_argument("--output", type=Path, default=Path("guide.json"), help="default: guide.json")
    for flag, default, meaning in (
        ("--functions", 9000, "the size of the sample"),
        ("--max-rows", 3000, "larger functions stay out of it"),
        ("--seed", 0, "of the sample"),
    ):
        parser.add_argument(flag, type=int, default=default, help=f"{meaning}; default: {default}")
    arguments = parser.parse_args()
    try:
        # A C++ template recurs in many modules, but counts once.
        found = stream_work(arguments.traces, "Reading traces")
        distinct = {(each.function.target, each.function.name, each.function.rows): each for each in found}
        actions[arguments.action](list(distinct.values()), arguments)
    except RegallocError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
