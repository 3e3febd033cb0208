"""A user's Keras model, method and teacher."""

import subprocess
import sys

import numpy as np
import pytest
from episode_samples import PARSER, ROOT
from training_samples import FEW, last_checkpoint, rounds_of, run

import regalloc_ml as ra
from regalloc_ml.policy.frozen import load_policy
from regalloc_ml.training.framework import keras

ATTENTION = ra.Networks(evict=lambda inputs: ra.attention(inputs, width=8, heads=1))


def test_attention_trains_with_every_method_resumes_and_runs_without_tensorflow(tmp_path):
    stages = (
        ra.Cloning(rounds=1, steps=100, batch_size=32, learning_rate=0.02),
        ra.Forking(rounds=2, validate_every=1, functions=4, answers=2, steps=2, batch_size=16),
        ra.Ppo(rounds=1, functions=2, epochs=1, batches=1),
        ra.Evolution(rounds=1, perturbations=4),
    )
    first, cloned, *_ = run(tmp_path / "whole", *stages, networks=ATTENTION, workers=2)
    assert cloned.validation - 1 < (first.validation - 1) / 2
    checkpoints = sorted((tmp_path / "whole/checkpoints").iterdir())
    assert len({load_policy(each).models["evict"].weights for each in checkpoints}) == 6

    stopped = rounds_of(tmp_path / "resumed", *stages, networks=ATTENTION)
    assert [next(stopped).number for _ in range(3)] == [0, 1, 2]
    stopped.close()
    run(tmp_path / "resumed", *stages, networks=ATTENTION)
    resumed, whole = map(load_policy, (last_checkpoint(tmp_path / "resumed"), checkpoints[-1]))
    assert resumed.models["evict"].weights == whole.models["evict"].weights

    code = "import sys, regalloc_ml as ra; print(len(list(ra.allocate(*sys.argv[1:]))), 'tensorflow' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code, PARSER, tmp_path / "whole"], text=True)
    assert printed.split() == [str(len(ra.read_trace(PARSER).stored)), "False"]
    with pytest.raises(ra.RegallocError, match="distil it"):
        ra.export(tmp_path / "whole", tmp_path / "export")
    for networks, cause in (
        (ra.Networks(), "give its factory"),
        (ra.Networks(ra.attention), "has other weights"),
    ):
        with pytest.raises(ra.RegallocError, match=cause):
            run(tmp_path / cause, ra.Ppo(), start=str(tmp_path / "whole"), networks=networks)


def test_a_stored_keras_model_still_opens():
    function = ra.read_trace(PARSER).function("nearest_key")
    outcome = ra.run_episode(function, load_policy(ROOT / "tests/fixtures/policy-v2"))
    assert (outcome.decisions, outcome.score) == (21, pytest.approx(53294.2625))


def test_a_feature_with_a_shape_reaches_a_factory_for_a_number_and_a_dense_export(tmp_path):
    @ra.feature("tokens", shape=(3,))
    def tokens(column):
        return [len(column.ranges) % 4, column.candidate.stage % 4, column.register % 4]

    def embedded(inputs):
        sequence = keras.layers.Embedding(4, 2)(inputs["tokens"])
        return keras.layers.Dense(1)(inputs["rows"]) + keras.layers.Dense(1)(keras.ops.mean(sequence, axis=2))

    settings, stage = ra.Settings(features=[tokens]), ra.Cloning(("evict", "priority"), rounds=1, steps=3)
    run(tmp_path / "run", stage, settings=settings, networks=ra.Networks((4,), embedded))
    models = load_policy(last_checkpoint(tmp_path / "run")).models
    assert [each.inputs[-1].feature for each in models.values()] == ["tokens[2]"] * 2
    exported = ra.export(
        last_checkpoint(tmp_path / "run"), tmp_path / "out", priority="densest", traces=FEW[:1]
    )
    assert {each.artifact for each in exported} >= {"evict/model.tflite", "evict/saved_model.pb"}


@pytest.mark.parametrize(
    ("factory", "cause"),
    [
        (lambda inputs: keras.layers.Dense(2)(inputs["rows"]), r"must give the shape \(None, 33\)"),
        (lambda inputs: inputs["columns"], "cannot be built: KeyError: 'columns'"),
    ],
)
def test_a_factorys_fault_is_named(tmp_path, factory, cause):
    with pytest.raises(ra.RegallocError, match=cause):
        run(tmp_path, ra.Ppo(), networks=ra.Networks(factory))


def test_a_plain_method_improves_the_networks_itself(tmp_path):
    class Climbing(ra.Method):
        def run_round(self, random):
            model, members = self.models["evict"], self.corpus.draw(16, random)
            weights = np.frombuffer(model.weights, np.float32)
            noises = random.normal(0, self.stage.options["deviation"], (4, len(weights))).astype(np.float32)
            tried = [{"evict": model.with_weights((weights + noise).tobytes())} for noise in noises]
            self.models |= min([self.models, *tried], key=lambda models: self.cost(models, members))
            return {}

    first, *_, last = run(tmp_path, ra.Custom(rounds=3, method=Climbing, options={"deviation": 0.3}))
    assert last.method == "climbing" and last.validation < first.validation
    with pytest.raises(ra.RegallocError, match="stage 1 options"):
        run(tmp_path, ra.Custom(rounds=4, method=Climbing, options={"deviation": 0.1}))
    with pytest.raises(ra.RegallocError, match="must be a Method with `run_round`"):
        run(tmp_path / "other", ra.Custom(method=ra.Method))


def test_an_advisor_that_sees_more_is_distilled_into_llvms_features(tmp_path):
    teacher = ra.Advisor(
        lambda seen: seen.legal[-1] if seen["loop_depth"].min() >= 0 else None, features=["loop_depth"]
    )
    run(tmp_path, ra.Cloning(teacher=teacher, rounds=1, steps=100, batch_size=32, learning_rate=0.02))
    student, agreed = load_policy(last_checkpoint(tmp_path)), []
    episode = ra.Episode(ra.read_trace(PARSER).function("nearest_key"), student)
    while episode.decision:
        if episode.features()["mask"][-1]:
            agreed.append(episode.agent.runners["evict"].choose(episode.decision.observation) == 32)
        episode.answer()
    assert student.twin_only_features == () and len(agreed) > 5 and all(agreed)


def test_the_search_teaches_its_strategies_and_its_refining(tmp_path):
    stage = ra.Cloning(
        ("callee_saved", "split", "refine"),
        teacher="search:2",
        rounds=1,
        steps=30,
        batch_size=16,
        learning_rate=0.02,
    )
    last = run(tmp_path, stage, settings=ra.Settings(weights=ra.WorkWeights()))[-1]
    assert last.metrics["refine/agreement"] > 0.7 and last.validation < 0.995


def test_compare_groups_the_seeds_of_a_run_on_its_validation_functions(tmp_path):
    runs = [str(tmp_path / f"seed-{seed}") for seed in (0, 1)]
    stage, data = ra.Evolution(rounds=1, perturbations=2), ra.Data(FEW)
    for seed, folder in enumerate(runs):
        run(folder, stage, seed=seed, data=data)
    comparison = ra.compare((), runs, validation_of=runs[0], workers=1)
    assert comparison.groups == {str(tmp_path / "seed-*"): tuple(runs)}
    validation = load_policy(tmp_path / "seed-0").origin["progress"]["validation"]
    assert comparison.figures(runs[0]).geomean + 1 == pytest.approx(validation, rel=1e-3)
    among_all = ra.compare(FEW, runs, validation_of=runs[0], workers=1)
    assert among_all.subject.corpus == comparison.subject.corpus != ra.compare(FEW, workers=1).subject.corpus
