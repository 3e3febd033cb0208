"""A setting that is given takes effect, or the user hears that it does not."""

import json
from pathlib import PurePosixPath

import gin
import pytest
from training_samples import FEW, run

import regalloc_ml as ra
from regalloc_ml.cli.main import main
from regalloc_ml.training.record import described
from regalloc_ml.training.unused import unused_settings


def tiny(rounds=1, **fields):
    return ra.Evolution(rounds=rounds, perturbations=2, **fields)


def recorded(folder):
    return json.loads((folder / "run.json").read_text())["networks"]


@pytest.mark.parametrize(
    ("start", "decision", "networks", "cause"),
    [
        ("x86-64", "evict", {"evict": (64, 32)}, r"Networks.evict is \[64, 32\].*widths \[48\]"),
        ("x86-64", "evict", {"priority": (4,)}, r"Networks.priority is \[4\].*widths \[2\]"),
        ("linear", "evict", {"evict": ra.attention}, r"Networks.evict is attention.*widths \[\]"),
        ("x86-64-full", "refine", {"other": (8,)}, r"Networks.other is \[8\].*refine.*\[24\]"),
    ],
)
def test_another_shape_than_the_starts_is_refused(tmp_path, start, decision, networks, cause):
    with pytest.raises(ra.RegallocError, match=cause):
        run(tmp_path / "run", tiny(decisions=[decision]), start=start, networks=ra.Networks(**networks))
    assert not (tmp_path / "run").exists()


def test_the_real_shapes_are_recorded_and_may_be_named_on_resuming(tmp_path):
    run(tmp_path, tiny(), start="x86-64")
    assert recorded(tmp_path) == {"evict": [48], "priority": [2]}
    assert len(run(tmp_path, tiny(2), start="x86-64", networks=ra.Networks((48,)))) == 1
    with pytest.raises(ra.RegallocError, match="whose networks is"):
        run(tmp_path, tiny(3), start="x86-64", networks=ra.Networks((8,)))


def test_a_run_that_recorded_an_ignored_shape_still_resumes(tmp_path):
    run(tmp_path, tiny(), start="linear")
    record = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(
        json.dumps(record | {"networks": {"evict": [64, 32], "priority": [16]}})
    )
    assert len(run(tmp_path, tiny(2), start="linear", networks=ra.Networks((64, 32), (16,), (32,)))) == 1
    assert len(run(tmp_path, tiny(3), start="linear")) == 1


def test_settings_without_effect_are_named(tmp_path):
    notes = []
    stages = (
        ra.Ppo(rounds=1, functions=2, epochs=1, batches=1, priority_deviation=1),
        ra.Cloning(rounds=1, steps=1, teacher="densest"),
    )
    run(tmp_path, *stages, score_share=0.5, on_note=notes.append)
    named = [note.partition(" has no effect")[0] for note in notes if "has no effect" in note]
    assert named == ["Networks.priority", "Training.score_share", "Ppo.priority_deviation"]
    assert "the teacher densest does not answer evict, so stage 2 clones the heuristic" in notes
    assert recorded(tmp_path) == {"evict": [8]}


def test_bindings_that_no_stage_gets_are_named(tmp_path, capsys):
    bindings = [
        f"Data.traces = {list(FEW)}",
        "Training.stages = [@late/Evolution()]",
        *("Evolution.perturbations = 2", "Evolution.rounds = 9", "late/Evolution.rounds = 1", "Ppo.clip = 1"),
    ]
    try:
        status = main(
            ["train", f"--output={tmp_path}", "--workers=1", *(f"--gin_param={b}" for b in bindings)]
        )
    finally:
        gin.clear_config()
    assert status == 0
    assert "no stage or network gets them: Evolution.rounds, Ppo.clip\n" in capsys.readouterr().err


def test_a_run_records_its_cost_and_resumes_only_under_it(tmp_path, capsys):
    def train(folder, *flags):
        try:
            return main(["train", f"--output={tmp_path / folder}", "--workers=1", *flags])
        finally:
            gin.clear_config()

    def cost(folder):
        return json.loads((tmp_path / folder / "run.json").read_text())["cost"]

    bindings = [f"Data.traces = {list(FEW)}", "Training.stages = [@Evolution()]", "Training.start = 'linear'"]
    flags = [
        f"--gin_param={each}" for each in (*bindings, "Evolution.rounds = 1", "Evolution.perturbations = 2")
    ]
    assert train("plain", *flags) == train("work", *flags, "--cost=work") == 0
    assert train("again", f"--gin_file={tmp_path}/work/config.gin") == 0
    assert (cost("plain"), cost("work"), cost("again")) == ("score", "work", "work")
    assert (
        ra.resolve_policy(tmp_path / "again").origin["run"]
        == ra.resolve_policy(tmp_path / "work").origin["run"]
    )
    assert train("work", *flags) == 1
    assert "whose cost is 'work', not 'score'" in capsys.readouterr().err
    assert train("plain", *flags, "--cost=work") == 1
    assert "whose cost is 'score', not 'work'" in capsys.readouterr().err


def test_a_run_that_recorded_only_its_weights_keeps_its_cost(tmp_path):
    work = ra.Settings(cost="work")
    run(tmp_path, tiny(), start="linear", settings=work)
    record = json.loads((tmp_path / "run.json").read_text())
    del record["cost"]
    (tmp_path / "run.json").write_text(json.dumps(record))
    with pytest.raises(ra.RegallocError, match="whose cost is 'work', not 'score'"):
        run(tmp_path, tiny(2), start="linear")
    assert len(run(tmp_path, tiny(2), start="linear", settings=work)) == 1


def test_choosing_the_score_changes_what_a_search_teaches(tmp_path):
    stage = ra.Cloning(rounds=1, steps=1, teacher="fixed")
    run(tmp_path, stage, start="linear")
    with pytest.raises(ra.RegallocError, match="the cost that stage 1's teacher lowers has changed"):
        run(tmp_path, stage, start="linear", settings=ra.Settings(cost="score"))


def test_a_start_without_a_network_is_refused(tmp_path):
    with pytest.raises(ra.RegallocError, match="the policy search has no network to start from"):
        run(tmp_path, tiny(), start="search")


def test_only_policies_and_allocators_are_recorded_by_their_names():
    values = [ra.resolve_policy("linear"), ra.resolve_policy("search:2"), PurePosixPath("a/b"), tiny]
    assert described(values) == ["linear", "search:2", "PurePosixPath", "tiny"]


def test_an_allocator_that_does_not_teach_is_named():
    class Mine(ra.Allocator):
        def allocate(self, function, settings, greedy):
            return greedy()

    stages = [ra.Cloning(teacher=teacher) for teacher in ("search", "heuristic", Mine(name="mine"))]
    notes = list(unused_settings(ra.Training(stages), ra.Settings(), ["evict"]))
    assert notes == ["the teacher mine does not answer evict, so stage 3 clones the heuristic"]
