"""ONNX, TFLite and SavedModel files as policies."""

import json
import shutil
import sys

import numpy as np
import onnx
import pytest
from cc_runs import HASH, cc, run
from episode_samples import PARSER, ROOT, allocation
from onnx import numpy_helper, parser

import regalloc_ml as ra

FUNCTION = ra.read_trace(PARSER).function("nearest_key")
FEWEST_READS = ra.Advisor(
    lambda seen: min(seen.legal, key=lambda column: seen["weighed_reads_by_max"][column])
)
CHOICE = """(int64[1, 33] mask, float[N, 33] weighed_reads_by_max) => (int64[1] index_to_evict) {
    legal = Cast<to = 9>(mask)
    worst = Constant<value = float {9}>()
    costs = Where(legal, weighed_reads_by_max, worst)
    index_to_evict = ArgMin<axis = 1, keepdims = 0>(costs)
}"""
LOGITS = "(float[33] weighed_reads_by_max) => (float[33] logits) { logits = Neg(weighed_reads_by_max) }"
PRIORITY = "(int64[1] li_size) => (float[1] priority) { priority = Cast<to = 1>(li_size) }"


def write_onnx(path, text):
    onnx.save(parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> graph {text}'), path)
    return path


def allocated(policy):
    return allocation(
        ra.run_episode(FUNCTION, policy if isinstance(policy, ra.Policy) else ra.resolve_policy(policy))
    )


@pytest.mark.parametrize("text", [CHOICE, LOGITS], ids=["answer", "logits"])
def test_an_onnx_file_allocates_as_the_same_rule_in_python(tmp_path, text):
    path = write_onnx(tmp_path / "mine.onnx", text)
    assert allocated(path) == allocated(FEWEST_READS) != allocated("heuristic")
    comparison = ra.compare(PARSER, [path], baseline=FEWEST_READS, workers=2)
    assert comparison.figures(str(path)).ties == comparison.figures(str(path)).functions > 0
    ra.collect(PARSER, tmp_path / "logs", path, sampling=ra.Sampling(1), workers=1)
    log = ra.read_dataframe(tmp_path / "logs", by_column=True)
    assert len(log) and np.isfinite(log.groupby(["function", "observation"])["logits"].max()).all()


WEIGHTED = """(float[33] weighed_reads_by_max) => (float[33] logits) <float[1] unused = {7}, float[1] sign = {-1}> {
    shape = Constant<value = int64[1] {33}>()
    flat = Reshape(weighed_reads_by_max, shape)
    yes = Constant<value = bool {1}>()
    logits = If(yes) <
        then_branch = one () => (float[33] a) <float[1] two = {2}> { b = Mul(sign, two) a = Mul(flat, b) },
        else_branch = other () => (float[33] c) { c = Identity(flat) }
    >
}"""


def write_with_weights(path, location, sign=-1):
    """Those of the graph, an attribute and a subgraph go to `location`, or without one each to its own file."""
    (path.parent / (location or "")).parent.mkdir(parents=True, exist_ok=True)
    path.parent.mkdir(exist_ok=True)
    model = onnx.load(write_onnx(path, WEIGHTED.replace("{-1}", f"{{{sign}}}")))
    shape, _, _, branches = model.graph.node
    for tensor in (*model.graph.initializer, shape.attribute[0].t, *branches.attribute[0].g.initializer):
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name or "shape"))
    options = {"size_threshold": 0, "convert_attribute": True, "all_tensors_to_one_file": bool(location)}
    onnx.save(model, str(path), save_as_external_data=True, location=location, **options)
    return path


@pytest.mark.parametrize("location", ["evict.onnx.data", "weights.bin", "deep/weights", None])
def test_weights_in_other_files_are_those_beside_the_model(tmp_path, monkeypatch, location):
    right, other = (write_with_weights(tmp_path / f"{sign}/evict.onnx", location, sign) for sign in (-1, 1))
    (tmp_path / "link.onnx").symlink_to(right)
    monkeypatch.chdir(other.parent)
    assert allocated(right) == allocated(tmp_path / "link.onnx") == allocated(FEWEST_READS)
    assert allocated("evict.onnx") != allocated(FEWEST_READS)
    assert right.read_bytes() == other.read_bytes()
    assert ra.resolve_policy(right).identity() != ra.resolve_policy(other).identity()


@pytest.mark.parametrize("fault", ["is missing", "beyond the end", "outside the model's folder"])
def test_weights_that_cannot_be_read_are_named(tmp_path, fault):
    path = write_with_weights(tmp_path / "model/evict.onnx", "my-weights")
    weights = path.with_name("my-weights")
    if fault == "beyond the end":
        weights.write_bytes(weights.read_bytes()[:-1])
    else:
        weights.rename(tmp_path / "weights")
    if fault.startswith("outside"):
        path.write_bytes(path.read_bytes().replace(b"my-weights", b"../weights"))
    with pytest.raises(ra.RegallocError, match=f"evict.onnx: the weights .*{fault}"):
        ra.resolve_policy(path)


def test_a_folder_holds_a_model_for_each_kind(tmp_path):
    write_onnx(tmp_path / "evict.onnx", LOGITS)
    write_onnx(tmp_path / "priority.onnx", PRIORITY)
    both = ra.Advisor(FEWEST_READS._functions["evict"], lambda seen: seen["li_size"])
    assert allocated(tmp_path) == allocated(both) != allocated(FEWEST_READS)


def test_an_action_is_the_environments_and_sees_its_values(tmp_path):
    text = "(float[1, 1] weight) => (float[1, 1] action) { action = Sigmoid(weight) }"
    episode = ra.Episode(FUNCTION, pause=[ra.PRIORITY])
    while np.isfinite(episode.features()["weight"]):
        episode.answer()
    runner = ra.Agent(ra.resolve_policy(write_onnx(tmp_path / "priority.onnx", text))).runners[ra.PRIORITY]
    assert runner.choose(episode.decision.observation) == pytest.approx(2**32 / (1 + np.e), rel=1e-5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CHOICE.replace("weighed_reads_by_max", "reads"), "the feature 'reads'"),
        (
            CHOICE.replace("int64[1, 33]", "int32[1, 33]"),
            r"'mask' is int32\[1, 33\] in the model but int64\[1, 33\]",
        ),
        (LOGITS.replace("33", "32"), r"'weighed_reads_by_max' is float32\[32\] in the model"),
        (
            LOGITS.replace("logits", "scores"),
            "no output named 'index_to_evict', 'action' or 'logits', but scores",
        ),
        (CHOICE.replace("ArgMin", "ArgMax"), "evict decision 0 of nearest_key: column .* is masked"),
    ],
    ids=["name", "type", "shape", "output", "masked"],
)
def test_a_mismatch_is_named(tmp_path, text, cause):
    with pytest.raises(ra.RegallocError, match=cause):
        allocated(write_onnx(tmp_path / "mine.onnx", text))


@pytest.mark.parametrize(
    "name", ["bad.onnx", pytest.param("model.tflite", marks=pytest.mark.needs("import ai_edge_litert"))]
)
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(b"not a model")
    with pytest.raises(ra.RegallocError, match=f"{name}: .* cannot run the model"):
        ra.resolve_policy(tmp_path / name)


@pytest.mark.needs("import ai_edge_litert")
def test_our_own_export_is_such_a_model(tmp_path):
    shutil.copytree(ROOT / "models/riscv64/evict", tmp_path / "copy")
    assert ra.resolve_policy(tmp_path / "copy").engine(ra.EVICT) == "litert"
    assert allocated(tmp_path / "copy") == allocated("riscv64")


@pytest.mark.needs("import tensorflow")
def test_a_model_as_ml_compiler_opt_saves_it(tmp_path):
    from regalloc_ml.training.framework import keras, tf

    module = tf.Module()
    module.weight = tf.Variable(-0.5)
    module.layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
    module.layer.build((1, 33, 1))
    tensors = [(spec.name, spec.shape, spec.numpy_type) for spec in ra.Settings().signature(ra.EVICT)]
    tensors += [("step_type", (1,), "int32"), ("reward", (1,), "float32"), ("discount", (1,), "float32")]

    def action(given):
        logits = (
            module.layer(given["weighed_reads_by_max"][..., None])[..., 0] * module.weight + given["reward"]
        )
        logits = tf.where(given["mask"] != 0, logits, -1e9)
        return {"CategoricalProjectionNetwork_logits": logits, "action": tf.argmax(logits, axis=1)}

    specs = {name: tf.TensorSpec(shape, kind, name) for name, shape, kind in tensors}
    signatures = {
        "action": tf.function(action).get_concrete_function(specs),
        "get_train_step": tf.function(lambda: {"int64": tf.constant(7, tf.int64)}).get_concrete_function(),
    }
    folder = tmp_path / "saved_policy"
    tf.saved_model.save(module, folder, signatures)
    answer = {"name": "StatefulPartitionedCall", "port": 1, "type": "int64_t", "shape": [1]}
    (folder / "output_spec.json").write_text(
        json.dumps([{"logging_name": "index_to_evict", "tensor_spec": answer}])
    )
    assert allocated(folder) == allocated(FEWEST_READS)

    # Its TFLite form keeps every signature. Keras's variables would not survive that.
    module.layer = tf.identity
    signatures["action"] = tf.function(lambda given: action(given)).get_concrete_function(specs)
    tf.saved_model.save(module, folder, signatures)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder))
    (folder / "model.tflite").write_bytes(converter.convert())
    assert ra.resolve_policy(tmp_path).file.name == "model.tflite"
    assert allocated(tmp_path) == allocated(FEWEST_READS)


def test_cc_takes_a_model_and_loads_it_only_to_allocate(llvm, tmp_path):
    path, objects = write_onnx(tmp_path / "mine.onnx", CHOICE), []
    for wanted, taken in (("auto", "plugin"), ("channel", "channel")):
        flags = ["--strict", "--verbose", "--route", wanted]
        result = cc(path, llvm.clang, "-O2", "-c", HASH, "-o", tmp_path / "a.o", flags=flags)
        assert result.returncode == 0
        (only_line,) = result.stderr.splitlines()
        assert only_line.startswith(f"regalloc-ml: route {taken}: ")
        objects.append((tmp_path / "a.o").read_bytes())
    assert run(llvm.clang, "-O2", "-c", HASH, "-o", tmp_path / "a.o").returncode == 0
    assert objects[0] == objects[1] != (tmp_path / "a.o").read_bytes()

    path.write_bytes(b"not a model")
    for flags in (["-O2", "-E", HASH], ["-O0", "-c", HASH], [tmp_path / "a.o", "-lm"]):
        assert cc(path, llvm.clang, *flags, "-o", tmp_path / "out").returncode == 0
    assert "mine.onnx" in cc(path, llvm.clang, "-O2", "-c", HASH, "-o", tmp_path / "out").stderr


def test_a_missing_runtime_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ra.RegallocError, match=r"pip install '.\[onnx\]'"):
        ra.resolve_policy(write_onnx(tmp_path / "mine.onnx", LOGITS))
