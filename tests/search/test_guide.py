"""The search's learned guide, and the script that fits it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import regalloc_ml as ra
from regalloc_ml.search.guide import EXPLORE, PROLOGUE, REFINE, SITE, STRATEGY, GuidedSearch, shipped_guide
from regalloc_ml.support.files import bundled

TRACES = bundled("traces") / "x86-64"
WORK = ra.Settings(weights=ra.WorkWeights())


def searched(guide, effort=8):
    functions = ra.read_trace(TRACES / "parser.trace")
    return [GuidedSearch(each, WORK.options, WORK.weights, effort, guide).run() for each in functions]


def refusing(*steps):
    return {
        step: weights | {"1": -1e3} if step in steps else weights for step, weights in shipped_guide().items()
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
    usual = searched(shipped_guide())
    assert any(best.score < heuristic.score for heuristic, best, _ in usual)
    assert all(best is heuristic for heuristic, best, _ in searched(refusing(STRATEGY)))
    refined = {(heuristic.decisions > 0, each.steps > 0) for heuristic, _, each in searched(refusing(REFINE))}
    assert refined == {(False, False), (True, True)}
    for steps in ([EXPLORE], [SITE, PROLOGUE]):
        assert 0 < steps_taken(searched(refusing(*steps))) < steps_taken(usual) / 2


def test_more_effort_takes_more_steps():
    light, usual, heavy = (steps_taken(searched(shipped_guide(), effort)) for effort in (1, 8, 32))
    assert light < usual < heavy


@pytest.mark.parametrize("name", ["unguided:0", "unguided:x"])
def test_a_bad_effort_is_refused(name):
    with pytest.raises(ra.RegallocError, match=r"effort|EFFORT"):
        ra.resolve_policy(name)


def test_the_script_fits_a_guide_that_leads_a_search(tmp_path):
    script, output = Path(__file__).parents[2] / "scripts" / "fit_guide.py", tmp_path / "guide.json"
    words = ["fit", TRACES, "--functions", "45", "--max-rows", "800", "--output", output]
    subprocess.run([sys.executable, script, *words], check=True)
    guide = json.loads(output.read_text())
    assert {step: list(weights) for step, weights in guide.items()} == {
        step: list(weights) for step, weights in shipped_guide().items()
    }
    assert guide[SITE]["failures"] < 0
    assert any(refined.after < heuristic.score for heuristic, _, refined in searched(guide))
