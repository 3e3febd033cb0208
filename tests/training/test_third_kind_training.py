"""Every method trains a kind of decision that a user declares, and the result is stored and exported."""

import dataclasses

import numpy as np
import pytest
import rehome
from training_samples import FEW, last_checkpoint, run

import regalloc_ml as ra
from regalloc_ml.commands.export import export
from regalloc_ml.decisions.registry import OPTIONAL
from regalloc_ml.policy.frozen import load_policy, save_policy
from regalloc_ml.policy.network.dense import DenseNetwork
from regalloc_ml.policy.network.layers import NetworkInput, dense
from regalloc_ml.policy.policy import FrozenPolicy
from regalloc_ml.training.config import Cloning, Evolution, Forking, Ppo
from regalloc_ml.training.export import cpp

REHOME = ("rehome",)
SETTINGS = ra.Settings(decisions=[rehome.REHOME])


def ask_offsets(allocator):
    for interval in allocator.state.intervals.all:
        if interval.physical:
            allocator.advisors.advise("offset", allocator.state, interval)


# A number, whose answer changes nothing.
OFFSET = ra.declare_decision(
    ra.DecisionKind(
        name="offset",
        noun="offset",
        features=(ra.Feature("hints", "int64_t", "how many, up to 2", per_column=False),),
        answers=ra.Number("offset", -50, 20, scale=10, offset=-20),
        advisor=ra.RangeRule(
            lambda state, interval: {"hints": min(len(interval.hints), 2)},
            default=lambda state, interval: 15 * min(len(interval.hints), 2) - 30,
        ),
        finishing_pass=ask_offsets,
    )
)


def answers(policy, decision):
    heard = []
    for function in ra.read_trace(FEW[0]):
        ra.run_episode(function, policy, lambda kind, *pair: kind == decision and heard.append(pair))
    return heard


@pytest.mark.parametrize(
    ("stage", "workers"),
    [
        (Cloning(decisions=REHOME, rounds=1, steps=5), 1),
        (Ppo(decisions=REHOME, rounds=1, functions=8), 2),
        (Evolution(decisions=REHOME, rounds=1, perturbations=16, deviation=1.0), 1),
        (Forking(decisions=REHOME, rounds=1, functions=8, steps=5), 1),
    ],
    ids=["Cloning", "Ppo", "Evolution", "Forking"],
)
def test_a_method_trains_it_and_the_saved_policy_answers_it(tmp_path, stage, workers):
    run(tmp_path, stage, settings=SETTINGS, workers=workers)
    first, last = (
        load_policy(tmp_path / "checkpoints" / "round-000000"),
        load_policy(last_checkpoint(tmp_path)),
    )
    assert last.decisions == REHOME
    assert last.models["rehome"].layers != first.models["rehome"].layers
    assert any(answer for _, answer in answers(last, "rehome")), "the default is always column 0"


def test_the_shipped_kinds_train_together(tmp_path):
    run(
        tmp_path,
        Ppo(decisions=OPTIONAL, rounds=1, functions=16),
        settings=ra.Settings(weights=ra.WorkWeights()),
    )
    first, last = (
        load_policy(tmp_path / "checkpoints" / "round-000000"),
        load_policy(last_checkpoint(tmp_path)),
    )
    assert set(last.decisions) == set(OPTIONAL)
    assert all(last.models[kind].layers != first.models[kind].layers for kind in OPTIONAL)
    assert all(result.valid for result in ra.allocate(FEW, last, workers=1))


def test_forking_learns_it_and_the_result_is_exported(tmp_path):
    stage = Forking(decisions=REHOME, rounds=4, functions=16, steps=30, batch_size=64, learning_rate=0.02)
    first, *_, last = run(tmp_path / "run", stage, settings=SETTINGS)
    assert first.validation > 1.01
    assert last.validation - 1 < (first.validation - 1) / 10
    notes = []
    checked = export(tmp_path / "run", tmp_path / "out", traces=FEW, on_note=notes.append)
    assert {"rehome/saved_model.pb", "rehome/model.tflite"} <= {each.artifact for each in checked}
    assert "LLVM does not ask for rehoming decisions" in notes


def test_cloning_fits_a_number_in_its_declared_units(tmp_path):
    run(tmp_path, Cloning(decisions=("offset",), rounds=2, steps=150, batch_size=32, learning_rate=0.02))
    policy = load_policy(last_checkpoint(tmp_path))
    assert policy.models["offset"].scaling == (10, -20)
    given = {int(np.frombuffer(seen, np.int64)[0]): answer for seen, answer in answers(policy, "offset")}
    assert given == pytest.approx({0: -30, 1: -15, 2: 0}, abs=1)


@pytest.mark.parametrize("engine", ["", "numpy"])
def test_a_number_saturates_at_its_declared_bounds(tmp_path, monkeypatch, engine):
    monkeypatch.setenv("REGALLOC_ML_RUNNER", engine)
    model = DenseNetwork("offset", OFFSET.signature(), (NetworkInput("hints"),), (dense([[5]], [-4]),))
    runner = model.runner(model.signature)
    assert [runner.choose(np.int64(hints).tobytes()) for hints in range(3)] == [-50, -10, 20]


def test_a_number_is_exported(tmp_path):
    model = DenseNetwork("offset", OFFSET.signature(), (NetworkInput("hints"),), (dense([[5]], [-4]),))
    save_policy(FrozenPolicy("steep", [dataclasses.replace(model, scaling=(11, -20))]), tmp_path / "policy")
    checked = export(tmp_path / "policy", tmp_path / "out", traces=FEW)
    assert [each.differences for each in checked] == [0] * (3 if cpp.find_compiler() else 2)
