"""The native, NumPy and seeded runners."""

import collections
import math
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from policy_samples import observation, random_model, random_observation

from regalloc_ml.decisions.answers import Mask, ModelError
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import MAX_PRIORITY, PRIORITY
from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.features.specs import llvm_signature
from regalloc_ml.features.tensor_spec import ELEMENT_SIZES, FLOAT, TensorSpec
from regalloc_ml.policy.network import library
from regalloc_ml.policy.network.codegen import generate_c
from regalloc_ml.policy.network.dense import DenseNetwork
from regalloc_ml.policy.network.layers import CANDIDATE, DIFFERENCE, IS_CANDIDATE, NetworkInput, dense
from regalloc_ml.policy.policy import FrozenPolicy
from regalloc_ml.policy.seeded import SamplingRunner
from regalloc_ml.search.registry import resolve_policy
from regalloc_ml.support.errors import RegallocError

EVICTION = llvm_signature(EVICT)
PRIORITIES = llvm_signature(PRIORITY)

needs_compiler = pytest.mark.needs("cc")


@pytest.fixture(params=[pytest.param("native", marks=needs_compiler), "numpy"])
def engine(request, monkeypatch):
    monkeypatch.setenv("REGALLOC_ML_RUNNER", request.param)
    return request.param


def saturate_priority(value):
    return find_kind(PRIORITY).answers.domain(()).accept(b"", value)


def runner_for(model, signature=None):
    policy = FrozenPolicy("test", [model])
    return policy.runner(model.decision, signature or model.signature)


def both_runners(model, monkeypatch):
    for name in ("native", "numpy"):
        monkeypatch.setenv("REGALLOC_ML_RUNNER", name)
        yield runner_for(model)


def one_input(decision, item, weight=1.0, **fields):
    return DenseNetwork(decision, llvm_signature(decision), (item,), (dense([[weight]], [0]),), **fields)


@needs_compiler
@pytest.mark.parametrize("hidden", [(), (80, 40), (1, 129, 16, 300)])
def test_native_and_numpy_logits_are_equal_to_the_bit(hidden, monkeypatch):
    native, reference = both_runners(random_model(EVICT, hidden), monkeypatch)
    assert type(native) is not type(reference)
    random = np.random.default_rng(1)
    for _ in range(200):
        sample = random_observation(EVICTION, random)
        logits = native.outputs(sample)
        assert logits == reference.outputs(sample)
        assert native.choose(sample) == reference.choose(sample) == logits.index(max(logits))


@needs_compiler
def test_native_and_numpy_priorities_are_equal_to_the_bit(monkeypatch):
    native, reference = both_runners(random_model(PRIORITY), monkeypatch)
    random = np.random.default_rng(2)
    samples = [random_observation(PRIORITIES, random) for _ in range(300)]
    priorities = [native.choose(sample) for sample in samples]
    assert priorities == [reference.choose(sample) for sample in samples]
    assert len({int(priority) for priority in priorities}) > 200


@needs_compiler
@pytest.mark.parametrize("compiler", ["cc", pytest.param("clang", marks=pytest.mark.llvm)])
@pytest.mark.parametrize("tuned", [True, False])
def test_every_element_type_compiler_and_vector_width(compiler, tuned, monkeypatch, tmp_path, request):
    if compiler == "clang":
        compiler = str(request.getfixturevalue("llvm").clang)
    monkeypatch.setenv("REGALLOC_ML_CACHE", str(tmp_path))
    monkeypatch.setattr(library, "_COMPILERS", (compiler,))
    if not tuned:
        monkeypatch.setattr(library, "_processor_features", str)
    signature = [TensorSpec(name, name, (1, 5)) for name in ELEMENT_SIZES]
    signature.append(TensorSpec("mask", "int64_t", (1, 5)))
    native, reference = both_runners(random_model(EVICT, signature=signature), monkeypatch)
    random = np.random.default_rng(3)
    for _ in range(50):
        sample = random_observation(signature, random)
        assert native.outputs(sample) == reference.outputs(sample)


def test_the_layers_are_dense_with_relu_between(engine):
    layers = (dense([[1, -1], [2, 3]], [0.5, -20]), dense([[-2], [100]], [1]))
    model = DenseNetwork(EVICT, EVICTION, (NetworkInput("nr_urgent"), NetworkInput("progress")), layers)
    sample = observation(EVICTION, mask={1: 1, 2: 1}, nr_urgent={1: 4, 2: -16}, progress=2)
    assert runner_for(model).outputs(sample)[:3] == [-math.inf, -16, 201]


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        (NetworkInput("nr_urgent", nan=7, low=-100, high=100), [16, 7, 100, -81, 4]),
        (
            NetworkInput("nr_urgent", nan=1, low=-16, high=256, roots=2, shift=1, scale=2),
            [2, 0, 6, -6, 2 * 2**0.5 - 2],
        ),
        (NetworkInput("nr_urgent", CANDIDATE), [4, 4, 4, 4, 4]),
        (NetworkInput("nr_urgent", DIFFERENCE, high=50), [12, 0, 50, -85, 0]),
        (NetworkInput(IS_CANDIDATE), [0, 0, 0, 0, 1]),
    ],
)
def test_preprocessing(item, expected, engine):
    values = {0: 16, 1: math.nan, 2: math.inf, 3: -81, 32: 4}
    logits = runner_for(one_input(EVICT, item)).outputs(observation(EVICTION, mask=1, nr_urgent=values))
    assert [logits[column] for column in values] == pytest.approx(expected)


def test_ties_go_to_the_lowest_legal_column_even_at_minus_infinity(engine):
    runner = runner_for(one_input(EVICT, NetworkInput("nr_urgent"), -1e30))
    for value in (1, 1e30):
        assert runner.choose(observation(EVICTION, mask={5: 1, 9: 1}, nr_urgent={5: value, 9: value})) == 5


def test_bad_observations_are_errors(engine):
    runner = runner_for(one_input(EVICT, NetworkInput("nr_urgent")))
    with pytest.raises(RegallocError, match="every column"):
        runner.choose(observation(EVICTION))
    with pytest.raises(RegallocError, match="has 3 bytes"):
        runner.choose(b"abc")


def test_a_nan_output_is_a_model_error(engine):
    layers = (dense([[1e38, 1e38]], [0, 0]), dense([[1], [-1]], [0]), dense([[1]], [0]))
    with pytest.raises(ModelError, match="NaN"):
        runner_for(DenseNetwork(EVICT, EVICTION, (NetworkInput("progress"),), layers)).choose(
            observation(EVICTION, mask=1, progress=100)
        )
    with pytest.raises(ModelError, match="NaN"):
        runner_for(DenseNetwork(PRIORITY, PRIORITIES, (NetworkInput("weight"),), layers)).choose(
            observation(PRIORITIES, weight=100)
        )


def test_priorities_saturate(engine):
    runner = runner_for(one_input(PRIORITY, NetworkInput("weight"), scaling=(2, 0)))
    cases = {-1: 0, -math.inf: 0, 21: 21, 2**32 - 1: MAX_PRIORITY, 1e20: MAX_PRIORITY, math.inf: MAX_PRIORITY}
    for value, expected in cases.items():
        assert runner.choose(observation(PRIORITIES, weight=value / 2)) == expected
        assert saturate_priority(value) == expected
    assert int(np.float32(MAX_PRIORITY)) < 2**32
    assert saturate_priority(2**24 + 1) == 2**24


def test_features_are_bound_by_name_at_any_width(engine):
    wide = (
        TensorSpec("extra", "int8_t", (3,)),
        *(item.spec(70) for item in reversed(find_kind(EVICT).features)),
    )
    runner = resolve_policy("linear").eviction_runner(wide)
    assert runner.choose(observation(wide, mask={3: 1, 50: 1, 69: 1}, use_def_density={3: 1, 69: 0.5})) == 50


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (TensorSpec("other", FLOAT, (1, 33)), "'nr_broken_hints' is needed"),
        (
            TensorSpec("nr_broken_hints", "int64_t", (1, 33)),
            r"float\[1, 33\] in the model but int64_t\[1, 33\]",
        ),
        (TensorSpec("nr_broken_hints", FLOAT, (1,)), r"but float\[1\] in the observation"),
    ],
)
def test_a_signature_that_does_not_fit_is_named(replacement, message):
    signature = [replacement if spec.name == "nr_broken_hints" else spec for spec in EVICTION]
    with pytest.raises(RegallocError, match=f"linear does not fit: .*{message}"):
        resolve_policy("linear").eviction_runner(signature)


@pytest.mark.parametrize(
    ("weights", "broken_hints", "expected"),
    [
        ({0: 0.5, 1: 0.25, 32: 1}, {}, 1),
        ({0: 0.5, 1: 0.25, 32: 1}, {1: 1}, 0),
        ({0: 1, 1: 0.25, 32: 0.5}, {1: 1}, 1),
        ({0: 1, 1: 0.5, 32: 0.5}, {32: 1}, 32),
        ({0: 2e-9, 1: 1e-9, 2: 1, 32: 3e-9}, {}, 1),
        ({0: math.nan, 32: 0}, {}, 32),
        ({0: math.nan, 1: 0}, {}, 1),
    ],
)
def test_linear_follows_its_rule(weights, broken_hints, expected, engine):
    sample = observation(
        EVICTION, mask=dict.fromkeys(weights, 1), use_def_density=weights, nr_broken_hints=broken_hints
    )
    policy = resolve_policy("linear")
    assert policy.eviction_runner(EVICTION).choose(sample) == expected
    assert policy.runner(PRIORITY, PRIORITIES) is None
    assert policy.describe() == f"linear (eviction: {engine}, priority: heuristic)"


@needs_compiler
def test_new_weights_need_no_new_library(tmp_path, monkeypatch):
    monkeypatch.setenv("REGALLOC_ML_CACHE", str(tmp_path))
    first, second = (runner_for(random_model(EVICT, seed=seed)) for seed in (1, 2))
    sample = observation(EVICTION, mask=1)
    assert first.outputs(sample) != second.outputs(sample)
    assert len(list(tmp_path.glob("policies/*.so"))) == 1


def test_names_do_not_reach_the_c():
    model = random_model(PRIORITY, signature=[TensorSpec('*/ "surprise', FLOAT, (1,))])
    assert "surprise" not in generate_c(model.bind(model.signature))


def describe_linear(**variables):
    code = "from regalloc_ml import resolve_policy; print(resolve_policy('linear').describe())"
    return subprocess.Popen([sys.executable, "-c", code], env=os.environ | variables, stdout=subprocess.PIPE)


@needs_compiler
def test_concurrent_first_uses_and_a_damaged_cache(tmp_path):
    for process in [describe_linear(REGALLOC_ML_CACHE=str(tmp_path)) for _ in range(4)]:
        assert b"native" in process.communicate()[0]
    (built,) = tmp_path.glob("policies/*.so")
    assert b"native" in describe_linear(REGALLOC_ML_CACHE=str(tmp_path), PATH="/nowhere").communicate()[0]
    built.write_bytes(b"damaged")
    assert b"native" in describe_linear(REGALLOC_ML_CACHE=str(tmp_path)).communicate()[0]


def test_numpy_serves_without_a_compiler(tmp_path):
    assert b"numpy" in describe_linear(REGALLOC_ML_CACHE=str(tmp_path), PATH="/nowhere").communicate()[0]


def test_a_used_policy_can_be_pickled():
    policy = FrozenPolicy("test", [random_model(EVICT)])
    sample = observation(EVICTION, mask=1)
    logits = policy.eviction_runner(EVICTION).outputs(sample)
    assert pickle.loads(pickle.dumps(policy)).eviction_runner(EVICTION).outputs(sample) == logits
    assert pickle.loads(pickle.dumps(resolve_policy("random:5"))).seed == 5


def test_random_answers_depend_on_the_seed_the_ordinal_and_the_mask_alone():
    def answers(runner, function, **features):
        runner.begin_function(function)
        return [runner.choose(observation(EVICTION, mask={2: 1, 7: 1, 32: 1}, **features)) for _ in range(60)]

    runner = resolve_policy("random:3").eviction_runner(EVICTION)
    first = answers(runner, "f")
    assert set(first) == {2, 7, 32}
    assert answers(runner, "g", progress=0.5) == first
    assert answers(resolve_policy("random:4").eviction_runner(EVICTION), "f") != first
    runner.ordinal = 30
    assert [runner.choose(observation(EVICTION, mask={2: 1, 7: 1, 32: 1})) for _ in range(30)] == first[30:]


def test_random_priorities_survive_the_channel():
    runner = resolve_policy("random").runner(PRIORITY, PRIORITIES)
    priorities = [runner.choose(b"") for _ in range(100)]
    assert len(set(priorities)) == 100
    assert [saturate_priority(priority) for priority in priorities] == priorities
    runner.begin_function("g")
    assert runner.choose(b"") == priorities[0]


def test_sampling_follows_the_softmax():
    sample = observation(EVICTION, mask={4: 1, 6: 1}, nr_urgent={6: math.log(3), 7: 50})
    runner = SamplingRunner(
        EVICT, runner_for(one_input(EVICT, NetworkInput("nr_urgent"))), seed=1, spread=1.0
    )

    def answers(function):
        runner.begin_function(function)
        return [runner.choose(sample) for _ in range(1000)]

    counts = collections.Counter(answers("f"))
    assert sorted(counts) == Mask(EVICTION).legal_columns(sample)
    assert counts[6] == pytest.approx(750, abs=50)
    assert answers("f") == answers("f") != answers("g")


def test_sampled_priorities_are_normal_around_the_model():
    runner = SamplingRunner(
        PRIORITY, runner_for(one_input(PRIORITY, NetworkInput("weight"))), seed=1, spread=1000
    )
    priorities = [runner.choose(observation(PRIORITIES)) for _ in range(1000)]
    assert np.mean(priorities) == pytest.approx(2**23, abs=120)
    assert np.std(priorities) == pytest.approx(1000, rel=0.1)
