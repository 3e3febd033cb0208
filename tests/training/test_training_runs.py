"""Run folders, resuming, and the command line of `train`."""

import errno
import json
import os
import random
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from processes import PROGRAM
from training_samples import DATA, FEW, last_checkpoint, rounds_of, run

from regalloc_ml.cli.main import main
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.episode.settings import Settings
from regalloc_ml.policy.frozen import load_policy
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.reporter import Reporter
from regalloc_ml.support.workers.local import open_pool
from regalloc_ml.trace.files import write_trace
from regalloc_ml.trace.module import Trace
from regalloc_ml.training.config import Cloning, Data, Evolution, Forking, Networks, Ppo
from regalloc_ml.training.corpus import load_corpora
from regalloc_ml.training.framework import tf
from regalloc_ml.training.run_folder import RunFolder, progress_of

FIXTURES = Path(__file__).parents[1] / "fixtures"
TINY = Evolution(rounds=2, validate_every=1, perturbations=4)
STAGES = (
    Cloning(rounds=2, validate_every=1, steps=5),
    Forking(rounds=3, validate_every=2, functions=4, steps=5, memory=40),
    Ppo(decisions=(EVICT, PRIORITY), rounds=2, validate_every=1, functions=3),
    TINY,
)


def curve(folder, tag):
    events = [
        tf.compat.v1.Event.FromString(record.numpy())
        for record in tf.data.TFRecordDataset(sorted(map(str, folder.glob("tensorboard/*"))))
    ]
    return sorted(
        (one.step, each.simple_value) for one in events for each in one.summary.value if each.tag == tag
    )


def test_a_run_stopped_in_every_method_ends_like_one_that_went_through_on_two_workers(tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    rounds = run(whole, *STAGES, workers=2)
    # Round 3 has no checkpoint, and is done again.
    for stop in (1, 3, 4, 6, 8):
        unfinished = rounds_of(broken, *STAGES)
        next(each for each in unfinished if each.number == stop)
        unfinished.close()
    assert [each.number for each in run(broken, *STAGES)] == [9]
    assert load_policy(last_checkpoint(broken)).models == load_policy(last_checkpoint(whole)).models
    assert load_policy(broken).models == load_policy(whole).models
    validated = [each for each in rounds if each.validation]
    assert progress_of(load_policy(broken)).validation == min(each.validation for each in validated)
    assert curve(broken, "validation") == [
        (each.number, pytest.approx(each.validation)) for each in validated
    ]
    assert len(list(broken.glob("checkpoints/*/state.npz"))) == 1
    assert run(broken, *STAGES) == []


def test_the_best_policy_outlives_worse_rounds_after_a_resume(tmp_path):
    def ruin(rounds):
        stage = Evolution(rounds=rounds, validate_every=1, perturbations=4, deviation=100, learning_rate=1000)
        return run(tmp_path, stage, start="linear")

    first, *later = ruin(1) + ruin(3)
    assert [each.number for each in later] == [1, 2, 3]
    assert later[-1].validation > first.validation
    assert progress_of(load_policy(tmp_path)).rounds == 0


@pytest.mark.parametrize(
    ("start", "stage", "verdict"),
    [
        (
            "'linear'",
            "Evolution",
            "no round beat the start, so {} holds the starting policy, linear (validation",
        ),
        ("None", "Cloning", "the best policy is {}, from round 1 (validation"),
    ],
)
def test_the_command_says_whether_a_round_beat_the_start(tmp_path, start, stage, verdict):
    bindings = [
        *(f"Data.traces = {list(FEW)}", f"Data.validation = {list(FEW)}"),
        *(f"Training.start = {start}", f"Training.stages = [@{stage}()]", f"{stage}.rounds = 1"),
        *("Evolution.perturbations = 4", "Evolution.deviation = 100", "Evolution.learning_rate = 1000"),
    ]
    command = [*PROGRAM, "train", f"--output={tmp_path}", "--workers=1"]
    command += [f"--gin_param={binding}" for binding in bindings]
    messages = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert verdict.format(tmp_path) in messages
    assert ("best" in messages.replace(str(tmp_path), "")) == (stage == "Cloning")


def test_another_run_or_other_files_are_never_overwritten(tmp_path):
    run(tmp_path / "run", TINY)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(RegallocError, match="seed is 0, not 1"):
        run(tmp_path / "run", TINY, seed=1)
    with pytest.raises(RegallocError, match="corpus fingerprint"):
        run(tmp_path / "run", TINY, data=Data(traces=FEW[:1], validation=FEW))
    with pytest.raises(RegallocError, match="neither empty nor a run"):
        run(tmp_path, TINY)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_a_run_takes_one_trainer_and_a_cut_checkpoint_is_named(tmp_path):
    unfinished = rounds_of(tmp_path, TINY)
    next(unfinished)
    with pytest.raises(RegallocError, match="another process"):
        run(tmp_path, TINY)
    unfinished.close()
    state = last_checkpoint(tmp_path) / "state.npz"
    state.write_bytes(state.read_bytes()[:100])
    with pytest.raises(RegallocError, match=r"cannot resume from .*state\.npz"):
        run(tmp_path, TINY)


def resume_first_version(folder):
    trace = (str(FIXTURES / "trace-v1.trace"),)
    stage = Forking(rounds=2, validate_every=1, functions=2, samples=2, steps=2, memory=4)
    return rounds_of(folder, stage, data=Data(trace, trace), networks=Networks(evict=(2,)))


@pytest.fixture
def first_version(tmp_path):
    """A run that was stopped after the first of its two rounds."""
    return Path(shutil.copytree(FIXTURES / "run-v1", tmp_path / "run"))


def test_a_run_of_the_first_version_still_resumes(first_version):
    before = RunFolder(first_version).latest()
    assert [each.number for each in resume_first_version(first_version)] == [2]
    after = RunFolder(first_version).latest()
    # Adam's first variable counts its steps.
    assert (before.state["evict.0"], after.state["evict.0"]) == (2, 4)
    assert after.policy.models != before.policy.models


def edit_json(path, edit):
    document = json.loads(path.read_text())
    edit(document)
    path.write_text(json.dumps(document))


def edit_state(path, save=np.savez, **changes):
    with np.load(path) as arrays:
        changed = {name: array for name, array in (dict(arrays) | changes).items() if array is not None}
    save(path, **changed)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the checkpoint ran code",)


STATE = "checkpoints/round-000001/state.npz"
POLICY = "checkpoints/round-000001/policy.json"


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        (
            "run.json",
            lambda path: path.write_text('{"seed": '),
            "run.json is not the record of a run: it is cut",
        ),
        ("run.json", lambda path: path.write_text("[]"), "not the record of a run"),
        ("run.json", lambda path: edit_json(path, lambda run: run.update(version=2)), "format version 2"),
        ("run.json", lambda path: edit_json(path, lambda run: run.update(digests=[])), r"\$\.digests"),
        ("policy.json", lambda path: path.write_text(""), r"run/policy\.json"),
        (POLICY, lambda path: edit_json(path, lambda policy: policy.update(version=99)), "version 99"),
        (POLICY, lambda path: edit_json(path, lambda policy: policy.update(origin={})), "which round"),
        (POLICY, lambda path: edit_json(path, lambda it: it["origin"]["progress"].update(stage=1)), "stages"),
        (STATE, Path.unlink, "state.npz: No such file"),
        (STATE, lambda path: path.write_bytes(b""), "state.npz: it is cut short"),
        (STATE, lambda path: edit_state(path, costs=np.array([Trap()])), "state.npz: it is cut short"),
        (STATE, lambda path: edit_state(path, np.savez_compressed, bomb=np.zeros(10**6)), "damaged"),
        (STATE, lambda path: edit_state(path, **{"evict.2": None}), "evict.2 is missing"),
        (STATE, lambda path: edit_state(path, rows=np.zeros((3, 1), np.float32)), "another type or shape"),
        (STATE, lambda path: edit_state(path, costs=np.zeros((99, 33), np.float32)), "do not agree"),
    ],
)
def test_a_damaged_or_newer_run_is_named_and_keeps_its_checkpoints(first_version, name, damage, cause):
    def checkpoints():
        return {path: path.read_bytes() for path in first_version.glob("checkpoints/*/*")}

    damage(first_version / name)
    before = checkpoints()
    with pytest.raises(RegallocError, match=cause) as caught:
        list(resume_first_version(first_version))
    assert "\n" not in str(caught.value)
    assert checkpoints() == before


def test_a_state_with_random_damage_is_refused_or_harmless(first_version):
    run_folder, luck = RunFolder(first_version), random.Random(0)
    whole, state = (first_version / STATE).read_bytes(), run_folder.latest().state
    refused = 0
    for _ in range(100):
        damaged = bytearray(whole)
        damaged[luck.randrange(len(whole))] ^= luck.randrange(1, 256)
        (first_version / STATE).write_bytes(damaged)
        try:
            read = run_folder.latest().state
        except RegallocError:
            refused += 1
        else:
            assert all(np.array_equal(array, state[name]) for name, array in read.items())
    assert refused > 50


def test_a_full_disk_is_named_and_the_run_goes_on_afterwards(first_version, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def refuse_as_tensorflow(*_):
        raise tf.errors.ResourceExhaustedError(
            None, None, "Failed to flush 3 events; No space left on device"
        )

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", refuse)
        with pytest.raises(OSError, match=r"No space left on device.*state\.npz"):
            list(resume_first_version(first_version))
    assert [path.name for path in (first_version / "checkpoints").iterdir()] == ["round-000001"]
    monkeypatch.setattr(tf.summary.experimental, "write_raw_pb", refuse_as_tensorflow)
    with pytest.raises(RegallocError, match=r"tensorboard: No space left on device$"):
        list(resume_first_version(first_version))
    assert RunFolder(first_version).latest().progress.rounds == 2


def test_ctrl_c_inside_tf_data_stays_an_interrupt(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("regalloc_ml.training.methods.cloning._examples", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, Cloning(rounds=1, steps=1), start="linear")


def test_a_corpus_over_the_limit_is_sampled_by_digest():
    with open_pool(1) as pool:
        whole, part = (
            load_corpora(Data(FEW, FEW, function_limit=limit), pool, Settings(), Reporter())[0].members
            for limit in (1000, 10)
        )
    assert len(whole) > 20
    assert [one.digest for one in part] == sorted(one.digest for one in whole)[:10]


def test_a_corpus_without_decisions_is_refused(tmp_path):
    with open_pool(1) as pool:
        quiet = [
            one for one in load_corpora(DATA, pool, Settings(), Reporter())[0].members if not one.decisions
        ]
    write_trace(Trace("quiet", {}, [one.function for one in quiet]), tmp_path / "quiet.trace")
    with pytest.raises(RegallocError, match=f"none of its {len(quiet)} functions meets an eviction decision"):
        run(tmp_path / "run", TINY, data=Data(traces=(str(tmp_path / "quiet.trace"),)))
    assert not (tmp_path / "run").exists()


def test_a_stage_draws_the_functions_that_meet_its_own_kinds():
    kinds = ["spill_weight", "split"]
    with open_pool(1) as pool:
        corpus, _ = load_corpora(DATA, pool, Settings(decisions=kinds), Reporter(), kinds)
    shares = [
        np.mean(["split" in one.kinds for one in corpus.draw(200, np.random.default_rng(0), kinds=[kind])])
        for kind in kinds
    ]
    assert shares[0] < shares[1] == 1


def test_held_out_modules_are_not_trained_on_and_a_moved_corpus_keeps_its_fingerprint(tmp_path):
    for path in FEW:
        shutil.copy(path, tmp_path)
    with open_pool(1) as pool:
        training, validation = load_corpora(Data(traces=FEW), pool, Settings(), Reporter())
        moved, _ = load_corpora(Data(traces=(str(tmp_path),)), pool, Settings(), Reporter())
    assert validation.deciding
    assert not {one.module for one in training.members} & {one.module for one in validation.members}
    assert moved.fingerprint() == training.fingerprint() != validation.fingerprint()


@pytest.mark.parametrize(
    ("binding", "cause"),
    [
        ("Forking.round = 3", "round"),
        ("Forking.rounds = 'many'", "Forking.rounds must be a whole number above 0, not 'many'"),
        ("Forking.decisions = ['priority']", "a priority has no columns"),
        ("Cloning.decisions = ['spill']", "takes 'evict', 'priority' or both"),
        ("Training.stages = [@Forking]", "such as @Forking()"),
        ("Networks.evict = [0]", "Networks.evict must be a whole number above 0"),
    ],
)
def test_a_bad_binding_gives_one_line(tmp_path, binding, cause):
    arguments = ["train", "--gin_file", "quick", "--gin_param", binding, "--output", tmp_path / "run"]
    result = subprocess.run([*PROGRAM, *arguments], capture_output=True, text=True)
    assert result.returncode == 1
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1
    assert not (tmp_path / "run").exists()


def test_the_quick_run_survives_a_kill_and_ends_in_an_export(tmp_path, capsys):
    folder = tmp_path / "run"
    command = [*PROGRAM, "train", "--output", folder, "--json", "--workers", "1", "--gin_file"]
    with subprocess.Popen([*command, "configs/quick.gin"], stdout=subprocess.PIPE, cwd=tmp_path) as process:
        before = [json.loads(process.stdout.readline()) for _ in range(4)]
        process.kill()
    # The operative config alone describes the run.
    # From the checkout, `python -m` would run its uncompiled source rather than the installed package.
    command.append(folder / "config.gin")
    result = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path)
    after = [json.loads(line) for line in result.stdout.splitlines()]
    assert after[0]["number"] > 2
    assert after[-1]["number"] == after[-1]["total"]
    assert after[-1]["validation"] < before[0]["validation"]
    assert all(line.startswith("regalloc-ml: ") for line in result.stderr.splitlines()), result.stderr
    assert {"seed", "corpus fingerprint"} <= json.loads((folder / "run.json").read_text()).keys()
    assert load_policy(folder / "export").models == load_policy(folder).models
    assert (folder / "export" / "evict" / "model.tflite").exists()
    assert main(["allocate", FEW[0], "--policy", str(folder / "export"), "--json", "--workers", "1"]) == 0
    assert all(json.loads(line)["valid"] for line in capsys.readouterr().out.splitlines())
