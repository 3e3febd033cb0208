"""Evolution tunes a rule's numbers, and searches for its form."""

import contextlib
import itertools

import pytest
from training_samples import last_checkpoint, rounds_of, run

import regalloc_ml as ra
from regalloc_ml.policy.network.library import RUNNER_VARIABLE


@pytest.fixture(autouse=True)
def _without_compiles(monkeypatch):
    monkeypatch.setenv(RUNNER_VARIABLE, "numpy")


def start_from(folder, text):
    (path := folder / "start.rule").write_text(text)
    return str(path)


def test_tuning_moves_the_numbers_and_keeps_the_form(tmp_path):
    # It would rather evict what is read most.
    start = start_from(
        tmp_path, "evict = (1.2 - 1) * weighed_reads_by_max + (max_stage == 9)\npriority = li_size"
    )
    stage = ra.Evolution(rounds=3, perturbations=24, deviation=0.3, learning_rate=0.2)
    rounds = run(tmp_path / "run", stage, start=start)
    assert rounds[-1].validation < rounds[0].validation
    evict, priority = (tmp_path / "run" / "policy.rule").read_text().splitlines()
    first, _, second = evict.removeprefix("evict = (").partition(")")[0].split()
    assert float(first) < float(second) and evict.endswith(") * weighed_reads_by_max + (max_stage == 9)")
    assert priority == "priority = li_size"


def test_a_search_finds_a_rule_from_nothing_and_resumes_exactly(tmp_path):
    stage = ra.Evolution(rounds=3, validate_every=1, perturbations=16, mutations=4)
    options = {"networks": ra.Networks()}
    rounds = run(tmp_path / "whole", stage, **options)
    assert min(each.validation for each in rounds) < rounds[0].validation
    found = ra.resolve_policy(tmp_path / "whole" / "policy.rule")
    assert (
        found.identity() == ra.resolve_policy(tmp_path / "whole").identity()
        and found.models["evict"].features
    )
    with contextlib.closing(rounds_of(tmp_path / "cut", stage, **options)) as cut:
        list(itertools.islice(cut, 3))
    run(tmp_path / "cut", stage, **options)
    whole, resumed = (
        (last_checkpoint(tmp_path / each) / "policy.rule").read_text() for each in ("whole", "cut")
    )
    assert whole == resumed


def test_a_rule_reads_no_table_and_its_search_is_not_disturbed_by_one(tmp_path):
    stage = ra.Evolution(rounds=1, perturbations=8, mutations=4)
    for name, features in (("plain", []), ("tables", ["live_ranges"])):
        run(tmp_path / name, stage, networks=ra.Networks(), settings=ra.Settings(features=features))
    assert (
        len({(last_checkpoint(tmp_path / name) / "policy.rule").read_text() for name in ("plain", "tables")})
        == 1
    )
    with pytest.raises(ra.RegallocError, match="live_ranges is a table"):
        ra.resolve_policy(start_from(tmp_path, "evict = live_ranges"))


@pytest.mark.parametrize(
    ("start", "stages", "message"),
    [
        ("evict = 2 * mask", [ra.Forking()], "stage 1 cannot train the rule for evict"),
        (None, [ra.Evolution(mutations=2), ra.Ppo()], "stage 2 cannot train the rule for evict"),
        (None, [ra.Cloning(), ra.Evolution(mutations=2)], "in stage 2 evict has a network"),
        ("evict = -use_def_density", [ra.Evolution()], "no number to tune"),
    ],
)
def test_a_stage_that_cannot_train_its_model_is_refused_at_once(tmp_path, start, stages, message):
    with pytest.raises(ra.RegallocError, match=message):
        run(tmp_path / "run", *stages, start=start and start_from(tmp_path, start))
