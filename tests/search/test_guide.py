"""The search's learned guide, and the script that fits it."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fit_guide import poisson_regression

import regalloc_ml as ra
from regalloc_ml.greedy.allocator import prepare
from regalloc_ml.search.guide import REFINE, STRATEGY, LearnedGuide, shipped_weights
from regalloc_ml.search.loop import Search
from regalloc_ml.search.schedule import first_steps
from regalloc_ml.support.files import bundled

TRACES = bundled("traces") / "x86-64"
WORK = ra.Settings(weights=ra.WorkWeights())


class Counting(LearnedGuide):
    def refine(self, outcome, heuristic, effort, seed):
        self.result = heuristic, outcome, super().refine(outcome, heuristic, effort, seed)
        return self.result[2]


def searched(weights, effort=8):
    """For each function: the heuristic's allocation, the best of greedy's, and what refining made of that."""
    guides = [Counting(each, WORK.weights, weights) for each in ra.read_trace(TRACES / "parser.trace")]
    for guide in guides:
        Search(prepare(guide.function), WORK, guide).run(first_steps(guide.function, effort, WORK.weights))
    return [guide.result for guide in guides]


def refusing(*steps):
    return {
        step: weights | {"1": -1e3} if step in steps else weights
        for step, weights in shipped_weights().items()
    }


def steps_taken(results):
    return sum(refinement.steps for *_, refinement in results)


def test_it_keeps_nearly_all_of_the_unguided_gain():
    traces = [TRACES / "parser.trace", TRACES / "sparse.trace"]
    comparison = ra.compare(traces, ["search", "unguided"], settings=WORK, workers=1)
    guided, unguided = comparison.figures("search"), comparison.figures("unguided")
    assert guided.geomean < 0.9 * unguided.geomean < 0
    assert guided.losses == unguided.losses == 0


def test_a_step_that_promises_nothing_is_left_out():
    usual = searched(shipped_weights())
    assert any(best.score < heuristic.score for heuristic, best, _ in usual)
    assert all(best is heuristic for heuristic, best, _ in searched(refusing(STRATEGY)))
    refined = {(heuristic.decisions > 0, each.steps > 0) for heuristic, _, each in searched(refusing(REFINE))}
    assert refined == {(False, False), (True, True)}


def test_more_effort_takes_more_steps():
    lightest, light, usual, heavy = (
        steps_taken(searched(shipped_weights(), effort)) for effort in (1, 2, 8, 32)
    )
    assert lightest < light < usual < heavy


@pytest.mark.parametrize("name", ["unguided:0", "unguided:x"])
def test_a_bad_effort_is_refused(name):
    with pytest.raises(ra.RegallocError, match=r"effort|EFFORT"):
        ra.resolve_policy(name)


def test_the_script_fits_a_guide_that_leads_a_search(tmp_path):
    script, output = Path(__file__).parents[2] / "tools" / "fit_guide.py", tmp_path / "guide.json"
    words = ["fit", TRACES, "--functions", "45", "--max-rows", "800", "--output", output]
    subprocess.run([sys.executable, script, *words], check=True)
    guide = json.loads(output.read_text())
    assert {step: list(weights) for step, weights in guide.items()} == {
        step: list(weights) for step, weights in shipped_weights().items()
    }
    assert all(np.isfinite(list(weights.values())).all() for weights in guide.values())
    assert any(refined.after < heuristic.score for heuristic, _, refined in searched(guide))


def random_rows(count, width):
    rows = np.random.default_rng(0).normal(size=(count, width))
    rows[:, 0] = 1.0
    return rows


def test_the_regression_finds_the_true_weights():
    rows, weights = random_rows(20_000, 3), [-6.0, 0.5, -0.25]
    assert poisson_regression(rows, np.exp(rows @ weights)) == pytest.approx(weights, abs=0.01)


@pytest.mark.parametrize("mean", [1e-2, 1e-3, 1e-4])
def test_the_regression_keeps_the_mean_where_gains_and_losses_nearly_cancel(mean):
    rows = random_rows(250, 22)
    values = 0.01 * (rows[:, 1] - rows[:, 1].mean()) + mean
    weights = poisson_regression(rows, values)
    assert np.exp(rows @ weights).mean() == pytest.approx(mean, rel=1e-3)
    assert weights[1] > 0


@pytest.mark.parametrize("value", [0.0, -0.01])
def test_steps_that_never_gain_promise_nothing(value):
    rows = random_rows(50, 4)
    assert np.exp(rows @ poisson_regression(rows, np.full(50, value))).max() < 1e-8
