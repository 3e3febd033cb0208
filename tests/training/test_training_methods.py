"""Each method learns, from any start; and the preprocessing is the runners'."""

import numpy as np
import pytest
from training_samples import DATA, FEW, last_checkpoint, run

from regalloc_ml.commands.collect.collect import collect
from regalloc_ml.cost.work import WorkWeights
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.episode import Episode, run_episode
from regalloc_ml.episode.settings import Settings
from regalloc_ml.features.records import as_records
from regalloc_ml.features.specs import llvm_signature
from regalloc_ml.features.tensor_spec import FLOAT, TensorSpec
from regalloc_ml.logs.reader import Reader
from regalloc_ml.logs.writer import answer_bytes, log_features, write_log
from regalloc_ml.policy.frozen import load_policy, save_policy
from regalloc_ml.policy.network.arrays import legal_mask
from regalloc_ml.policy.network.dense import DenseNetwork
from regalloc_ml.policy.network.layers import IS_CANDIDATE, NetworkInput, dense
from regalloc_ml.policy.policy import FrozenPolicy
from regalloc_ml.search.registry import resolve_policy
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.reporter import Reporter
from regalloc_ml.support.workers.local import open_pool
from regalloc_ml.training.config import Cloning, Evolution, Forking, Ppo
from regalloc_ml.training.corpus import load_corpora
from regalloc_ml.training.demonstrations import Demonstrations
from regalloc_ml.training.inputs import preprocess
from regalloc_ml.training.network import Network, new_model
from regalloc_ml.training.tasks import Fork, Record

BOTH = (EVICT, PRIORITY)


@pytest.fixture(scope="module")
def corpus():
    with open_pool(1) as pool:
        yield load_corpora(DATA, pool, Settings(), Reporter())[0]


@pytest.mark.parametrize(
    "stage",
    [
        Cloning(rounds=1, steps=100, batch_size=32, learning_rate=0.02),
        Forking(rounds=10, functions=16, steps=20, batch_size=64, learning_rate=0.01, temperature=0.02),
        Ppo(rounds=15, functions=16, learning_rate=0.04, batches=2),
        # Two networks share one noisy reward, so each round takes a single step, on a large batch.
        Ppo(decisions=BOTH, rounds=20, functions=48, samples=200, learning_rate=0.05, epochs=1, batches=1),
        Evolution(rounds=10, perturbations=60, learning_rate=0.1),
        Evolution(decisions=BOTH, rounds=10, perturbations=60, learning_rate=0.1, any_function_share=0.1),
    ],
    ids=lambda stage: "-".join([type(stage).__name__, *stage.decisions]),
)
def test_a_method_closes_half_of_a_random_networks_gap_to_the_heuristic(tmp_path, stage):
    first, *_, last = run(tmp_path, stage)
    assert first.validation > 1.01
    assert last.validation - 1 < (first.validation - 1) / 2


@pytest.mark.parametrize(
    "stage",
    [
        Ppo(
            decisions=(PRIORITY,),
            rounds=12,
            functions=64,
            samples=500,
            learning_rate=0.1,
            epochs=1,
            batches=1,
        ),
        Evolution(decisions=(PRIORITY,), rounds=10, perturbations=60, learning_rate=0.3, deviation=0.3),
    ],
    ids=["Ppo", "Evolution"],
)
def test_a_method_learns_to_queue_heavy_ranges_first_where_nothing_is_evicted(tmp_path, stage):
    never = DenseNetwork(EVICT, llvm_signature(EVICT), (NetworkInput(IS_CANDIDATE),), (dense([[1]], [0]),))
    weight = NetworkInput("weight", high=1e4, roots=4, shift=0.8, scale=5)
    lightest_first = DenseNetwork(PRIORITY, llvm_signature(PRIORITY), (weight,), (dense([[-0.1]], [0]),))
    save_policy(FrozenPolicy("start", [never, lightest_first]), tmp_path / "start")
    first, *_, last = run(tmp_path / "run", stage, start=str(tmp_path / "start"))
    assert last.validation - 1 < (first.validation - 1) / 2
    assert load_policy(tmp_path / "run").models[EVICT].layers == never.layers


def test_cloning_learns_both_decisions_from_the_logs_of_collect(tmp_path):
    collect(FEW, tmp_path / "logs", "linear", workers=1)
    stage = Cloning(decisions=BOTH, logs=(str(tmp_path / "logs"),), rounds=2, steps=60, learning_rate=0.03)
    last = run(tmp_path / "run", stage)[-1]
    assert last.metrics["evict/agreement"] > 0.8
    assert last.metrics["priority/agreement"] > 0.7
    # A checkpoint serves as a policy in its turn.
    collect(FEW, tmp_path / "again", last_checkpoint(tmp_path / "run"), workers=1)
    assert sum(each.decisions for path in tmp_path.glob("again/*.evict.log") for each in Reader(path)) > 100


def write_trajectory(path, records, answers):
    """As LLVM's development mode logs it, with tensors that no policy reads."""
    extras = [TensorSpec("action_discount", FLOAT, (1,)), TensorSpec("action_step_type", "int32_t", (1,))]
    with write_log(path, log_features(EVICT, llvm_signature(EVICT), extras)) as writer:
        writer.begin_function("only")
        for record, answer in zip(records, answers, strict=True):
            writer.write_observation(record.tobytes(), bytes(8), answer_bytes(EVICT, int(answer)))
        writer.end_function(1.0)


def test_cloning_follows_a_single_trajectory_of_llvms_rather_than_the_heuristic(tmp_path, corpus):
    records = Demonstrations(EVICT, corpus).sample(3, np.random.default_rng(0))
    records = records[records["mask"][:, 0, -1] == 1]
    write_trajectory(tmp_path / "one.log", records, [32] * len(records))
    run(
        tmp_path / "run",
        Cloning(logs=(str(tmp_path / "one.log"),), rounds=1, steps=100, batch_size=16, learning_rate=0.02),
    )
    runner = Agent(load_policy(last_checkpoint(tmp_path / "run"))).runners[EVICT]
    assert {runner.choose(record.tobytes()) for record in records} == {32}


@pytest.mark.parametrize(("answers", "cause"), [([], "hold no evict decision"), ([31], "not legal")])
def test_useless_logs_are_refused_before_anything_is_written(tmp_path, corpus, answers, cause):
    records = Demonstrations(EVICT, corpus).sample(1, np.random.default_rng(0))
    write_trajectory(tmp_path / "bad.log", records[: len(answers)], answers)
    with pytest.raises(RegallocError, match=cause):
        run(tmp_path / "run", Cloning(logs=(str(tmp_path),)))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("decision", BOTH)
@pytest.mark.parametrize("count", [1, 200])
def test_keras_and_the_runner_agree_despite_nan_infinite_and_constant_features(corpus, decision, count):
    random, signature = np.random.default_rng(0), llvm_signature(decision)
    records = Demonstrations(decision, corpus).sample(20, random)[:200].copy()
    weight = "use_def_density" if decision == EVICT else "weight"
    records[weight][::3], records[weight][1::7], records[weight][2::7] = np.nan, np.inf, -np.inf
    records["max_stage" if decision == EVICT else "stage"] = 1
    model = new_model(decision, signature, records[:count], (8,), random)
    choices = preprocess(model, records)
    assert np.abs(choices.rows).max() <= 6.01
    agent = Agent(FrozenPolicy("new", [model]))
    if decision == EVICT:
        expected = np.array([agent.runners[EVICT].outputs(record.tobytes()) for record in records])[
            choices.mask
        ]
    else:
        priorities = np.array([agent.runners[PRIORITY].choose(record.tobytes()) for record in records])
        expected = (priorities - 2**23) / 2**16
    np.testing.assert_allclose(Network(model).outputs(choices.rows), expected, atol=1e-4)


def test_a_forks_cost_is_that_of_a_whole_episode_with_one_answer_changed(corpus):
    linear, member = resolve_policy("linear"), min(corpus.deciding, key=lambda one: abs(one.decisions - 15))
    (own,) = corpus.map(Record(linear.models, Settings(), [EVICT]), [member])
    (forked,) = corpus.map(Fork(linear.models, Settings(), [EVICT], 4, None), [member], [1])
    seen = [each.tobytes() for each in as_records(own.observations[EVICT], llvm_signature(EVICT))]
    assert len(forked.sampled) == 4 and any(len(set(each.costs)) > 1 for each in forked.sampled)

    class Deviating(Runner):
        def __init__(self, ordinal, column):
            self.runner, self.left, self.column = Agent(linear).runners[EVICT], ordinal + 1, column

        def choose(self, observation):
            self.left -= 1
            return self.runner.choose(observation) if self.left else self.column

    for ordinal, observation, answers, costs in forked.sampled:
        (mask,) = legal_mask(as_records(observation, llvm_signature(EVICT)), is_choice=True)
        assert observation == seen[ordinal] and sorted(answers) == np.flatnonzero(mask).tolist()
        for column, cost in zip(answers, costs, strict=True):
            agent = Agent().with_runners({EVICT: Deviating(ordinal, column)})
            assert run_episode(member.function.decode(), agent).score == cost


@pytest.mark.parametrize("start", ["linear", "x86-64"])
@pytest.mark.parametrize(
    "stage",
    [
        Cloning(rounds=1, steps=2),
        Forking(rounds=1, functions=2, steps=2),
        Ppo(rounds=1, functions=2),
        Evolution(rounds=1, perturbations=16, deviation=1.0),
    ],
    ids=lambda stage: type(stage).__name__,
)
def test_any_method_starts_from_a_frozen_policy(tmp_path, start, stage):
    run(tmp_path, stage, start=start)
    given, first = resolve_policy(start), load_policy(tmp_path / "checkpoints" / "round-000000")
    last = load_policy(last_checkpoint(tmp_path))
    assert first.models == given.models
    assert last.models[EVICT].layers != given.models[EVICT].layers
    assert last.models.get(PRIORITY) == given.models.get(PRIORITY)


def test_an_added_feature_changes_nothing_until_it_is_learned(tmp_path, corpus):
    stage = Forking(rounds=1, functions=4, steps=5)
    first, _ = run(tmp_path, stage, start="linear", settings=Settings(features=["loop_depth"]))
    assert np.log(first.validation) == pytest.approx(corpus.cost(resolve_policy("linear").models))
    learned = load_policy(last_checkpoint(tmp_path))
    assert learned.twin_only_features == ("loop_depth",)
    assert np.frombuffer(learned.models[EVICT].layers[0].kernel, np.float32)[4:].any()


def test_a_share_of_llvms_score_blends_into_every_cost():
    work, models = Settings(weights=WorkWeights()), resolve_policy("linear").models
    with open_pool(1) as pool:
        costs = [
            load_corpora(DATA, pool, settings, Reporter(), score_share=share)[0].cost(models)
            for settings, share in ((work, 0.0), (Settings(), 0.0), (work, 0.25))
        ]
    assert costs[0] != pytest.approx(costs[1], rel=0.05)
    assert costs[2] == pytest.approx(0.75 * costs[0] + 0.25 * costs[1], abs=1e-5)


def test_a_recording_observes_only_its_own_kinds(corpus):
    heard, function = set(), corpus.deciding[0].function.decode()
    episode = Episode(function, None, (), listener=lambda kind, *_: heard.add(kind), heard=[EVICT])
    assert episode.finish().score == run_episode(function).score
    assert heard == {EVICT}
