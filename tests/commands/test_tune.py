"""Searching for a plan, and replaying it in the twin and in the compiler."""

import json
import shutil
from pathlib import Path

import pytest

from regalloc_ml.cli.main import main
from regalloc_ml.commands.allocate.allocate import allocate
from regalloc_ml.commands.cc.launch import launch
from regalloc_ml.commands.collect.collect import collect
from regalloc_ml.commands.compare.compare import compare
from regalloc_ml.commands.fidelity import fidelity
from regalloc_ml.commands.tune import share_time, tune
from regalloc_ml.cost.score import ScoreWeights
from regalloc_ml.episode.episode import Episode, run_episode
from regalloc_ml.episode.settings import Settings
from regalloc_ml.greedy.allocator import prepare
from regalloc_ml.llvm.toolchain import TARGET_FLAGS
from regalloc_ml.logs.reader import Reader
from regalloc_ml.plan.storage import PLAN_FILE, load_plan, save_plan
from regalloc_ml.search.guide import Guide
from regalloc_ml.search.loop import Search
from regalloc_ml.search.race.race import Race
from regalloc_ml.search.race.trial import Trial
from regalloc_ml.search.registry import resolve_policy
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import bundled
from regalloc_ml.trace.files import read_trace

SPARSE = bundled("traces") / "x86-64" / "sparse.trace"
FIXTURES = Path(__file__).parents[1] / "fixtures"
SCORE, WORK = Settings(cost="score"), Settings(cost="work")


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plan")
    tune([SPARSE], folder, 24, settings=SCORE, workers=1)
    return folder


def scores(traces, policy, settings=SCORE):
    results = list(allocate([traces], policy, settings=settings, workers=1))
    assert all(result.valid for result in results)
    return {result.function: result.score for result in results}


def answered_scores(plan):
    """By greedy under the plan's answers, without refining."""
    policy = resolve_policy(plan)
    return {function.name: Episode(function, policy, ()).finish().score for function in read_trace(SPARSE)}


def test_a_plan_gains_never_loses_and_replays_exactly(plan):
    entries = load_plan(plan)
    assert {entry.name: entry.score for entry in entries} == scores(SPARSE, plan)
    assert {entry.name: entry.heuristic_score for entry in entries} == scores(SPARSE, "heuristic")
    assert all(entry.score <= entry.heuristic_score for entry in entries)
    assert sum(entry.score < entry.heuristic_score for entry in entries) >= 3
    assert {entry.episodes for entry in entries} == {24}


def test_forked_episodes_score_as_fresh_ones_do(monkeypatch):
    function = max(read_trace(SPARSE), key=lambda function: run_episode(function).decisions)
    search = Search(prepare(function), SCORE, Guide(function, SCORE.weights))
    race = Race(search, "seed").for_episodes(128)
    forked, vary = [], Trial.vary

    def checked_vary(parent, steering, step):
        child = vary(parent, steering, step)
        assert child.score == Trial(parent.start, parent.agent, steering).score
        forked.append(bool(child._checkpoints))
        return child

    monkeypatch.setattr(Trial, "vary", checked_vary)
    search.run([race])
    assert race.episodes == 128 and sum(forked) > 20
    assert search.best.score < run_episode(function).score


def test_one_episode_starts_from_both_the_heuristic_and_the_shipped_policy(tmp_path):
    entries = tune([SPARSE], tmp_path, 1, settings=SCORE, workers=1).searched
    own, shipped = scores(SPARSE, "heuristic"), scores(SPARSE, "x86-64")
    deciding = [function.name for function in read_trace(SPARSE) if run_episode(function).decisions]
    answered = answered_scores(tmp_path)
    assert [answered[name] for name in deciding] == [min(own[name], shipped[name]) for name in deciding]
    assert all(entry.score <= answered[entry.name] for entry in entries)
    assert any(entry.score < answered[entry.name] < entry.heuristic_score for entry in entries)


def test_the_plan_does_not_depend_on_the_workers(plan, tmp_path):
    tune([SPARSE], tmp_path, 24, settings=SCORE, workers=2)
    own, other = ({path.name: path.read_bytes() for path in folder.iterdir()} for folder in (tmp_path, plan))
    assert own == other


def test_a_later_run_resumes_improves_and_drops_nothing(plan, tmp_path):
    shutil.copytree(plan, tmp_path, dirs_exist_ok=True)
    before = {entry.name: entry for entry in load_plan(plan)}
    assert tune([SPARSE], tmp_path, 24, settings=SCORE, workers=1).entries == [
        before[stored.name] for stored in read_trace(SPARSE).stored
    ]
    after = tune([SPARSE], tmp_path, 64, workers=1).searched
    assert {entry.episodes for entry in after} == {64}
    assert all(entry.score <= before[entry.name].score for entry in after)
    assert any(entry.score < before[entry.name].score for entry in after)

    parser = FIXTURES / "trace-v1.trace"
    tune([parser], tmp_path, 0, workers=1)
    assert len(load_plan(tmp_path)) == len(before) + len(read_trace(parser))
    # Both modules have a `main`, and each gets its own answers.
    assert scores(SPARSE, tmp_path)["main"] <= before["main"].score
    assert scores(parser, tmp_path) == scores(parser, "search")


def test_time_goes_to_the_hot_functions():
    hot, cold, slow, undecided = share_time([(900, 0.01), (100, 0.01), (100, 0.05), (0, 0.01)], 5)
    assert (hot, cold, slow, undecided) == (300, 100, 20, 0)


def test_without_time_every_function_still_gets_what_search_gives(tmp_path):
    tune([SPARSE], tmp_path, seconds=0.0, workers=1)
    assert scores(SPARSE, tmp_path, WORK) == pytest.approx(scores(SPARSE, "search", WORK))


@pytest.mark.parametrize("settings", [SCORE, WORK])
@pytest.mark.parametrize(("budget", "seed"), [(1, 0), (16, 7)])
def test_a_plan_is_never_worse_than_search(tmp_path, settings, budget, seed):
    searched = scores(SPARSE, "search", settings)
    entries = tune([SPARSE], tmp_path, budget, seed=seed, settings=settings, workers=1).entries
    assert all(entry.score <= searched[entry.name] * (1 + 1e-12) for entry in entries)


def test_the_seed_reaches_refining(tmp_path):
    """Under work, this budget buys no race."""
    found = [
        [each.edits for each in tune([SPARSE], tmp_path / name, 32, seed=seed, workers=1).entries]
        for name, seed in (("one", 1), ("again", 1), ("other", 2))
    ]
    assert found[0] == found[1] != found[2]


def test_a_new_plan_lowers_work_and_an_existing_one_keeps_its_cost(tmp_path):
    trace, costly = FIXTURES / "trace-v3.trace", Settings(weights=ScoreWeights(load=3))
    assert tune([trace], tmp_path / "new", 1, workers=1).cost == WORK.weights
    first = tune([trace], tmp_path / "old", 1, settings=costly, workers=1)
    assert tune([trace], tmp_path / "old", 1, workers=1) == first
    assert tune([trace], tmp_path / "old", 2, workers=1).cost == costly.weights
    assert tune([trace], tmp_path / "old", 2, settings=WORK, workers=1).cost == WORK.weights


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_plan_keeps_llvms_score(tmp_path, version):
    shutil.copytree(FIXTURES / f"plan-v{version}", tmp_path, dirs_exist_ok=True)
    assert tune([FIXTURES / "trace-v1.trace"], tmp_path, 1, workers=1).cost == SCORE.weights


def test_answers_that_stop_matching_are_counted(plan, tmp_path):
    entries = [entry._replace(edits=None, has_llvm_digest=False) for entry in load_plan(plan)]
    changed = max(entries, key=lambda entry: len(entry.steps["evict"]))
    steps = {kind: packed[:8] + bytes(len(packed) - 8) for kind, packed in changed.steps.items()}
    save_plan([entry._replace(steps=steps) if entry is changed else entry for entry in entries], tmp_path)
    notes = []
    results = list(allocate([SPARSE], tmp_path, workers=2, on_note=notes.append))
    assert all(result.valid for result in results)
    assert [result.function for result in results if result.mismatch] == [changed.name]
    compare([SPARSE], [plan, tmp_path], workers=2, on_note=notes.append)
    counted = f"the plan {tmp_path} does not match 1 of these functions ({changed.name})"
    assert [note.startswith(counted) for note in notes] == [False, True, True]


def test_the_best_trajectories_become_training_logs(plan, tmp_path):
    collect([SPARSE], tmp_path, policy=plan, workers=1)
    logged = list(Reader(tmp_path / "sparse.evict.log"))
    rewards = {function.name: function.rewards[-1] for function in logged if len(function.records)}
    answered = answered_scores(plan)
    assert len(rewards) > 3 and rewards == pytest.approx({name: answered[name] for name in rewards})


def test_the_first_version_still_replays():
    policy = resolve_policy(FIXTURES / "plan-v1")
    expected = {entry.name: entry.score for entry in load_plan(FIXTURES / "plan-v1")}
    assert scores(FIXTURES / "trace-v1.trace", policy) == pytest.approx(expected)
    assert not any(result.mismatch for result in allocate([FIXTURES / "trace-v1.trace"], policy, workers=1))


def test_a_plan_of_another_kind_of_search_is_improved_and_never_made_worse(tmp_path):
    shutil.copy(FIXTURES / "plan-v1" / PLAN_FILE, tmp_path)
    before = {entry.name: entry for entry in load_plan(tmp_path)}
    budget = max(entry.episodes for entry in before.values()) + 1
    after = tune([FIXTURES / "trace-v1.trace"], tmp_path, budget, workers=1).searched
    assert after and all(entry.score <= before[entry.name].score for entry in after)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:-40], "cut or not JSON"),
        (lambda text: "[]", "not a plan"),
        (lambda text: text.replace('"version": 1', '"version": 3'), "version 3"),
        (lambda text: text.replace('"evict": "', '"evict": "AAAA'), "damaged"),
        (lambda text: text.replace('"episodes": 0', '"episodes": "0"'), "damaged"),
    ],
)
def test_a_bad_plan_is_named_and_left_alone(tmp_path, damage, cause):
    text = damage((FIXTURES / "plan-v1" / PLAN_FILE).read_text())
    (tmp_path / PLAN_FILE).write_text(text)
    with pytest.raises(RegallocError, match=rf"plan\.json.*{cause}"):
        tune([SPARSE], tmp_path, 1, workers=1)
    assert (tmp_path / PLAN_FILE).read_text() == text


def test_the_command_prints_each_function(tmp_path, capsys):
    assert main(["tune", str(SPARSE), "--output", str(tmp_path), "--budget=2", "--workers=1", "--json"]) == 0
    output, messages = capsys.readouterr()
    assert [json.loads(line)["function"] for line in output.splitlines()] == list(scores(SPARSE, "heuristic"))
    assert "below the heuristic" in messages


@pytest.mark.llvm
def test_the_compiler_reaches_the_scores_of_the_plans_answers(plan):
    agreements = list(fidelity([SPARSE], [resolve_policy(plan)], workers=1))
    assert [item.difference for item in agreements] == [None] * len(agreements)
    assert {item.function: item.llvm_score for item in agreements} == pytest.approx(answered_scores(plan))


@pytest.mark.parametrize(("level", "matches"), [("-O2", True), ("-Os", False)])
def test_cc_counts_the_functions_that_have_changed(llvm, plan, tmp_path, level, matches):
    notes = []
    source = bundled("traces") / "src" / "sparse.c"
    command = [llvm.clang, *TARGET_FLAGS["x86-64"], level, "-c", source, "-o", tmp_path / "sparse.o"]
    assert launch(list(map(str, command)), plan, note=notes.append) == 0
    assert ["does not match" in note for note in notes] == ([] if matches else [True])
