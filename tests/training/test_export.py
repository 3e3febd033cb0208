"""What `export` writes, and that its check can fail."""

import dataclasses
import json

import numpy as np
import pytest
from policy_samples import observation
from training_samples import FEW, last_checkpoint, run

from regalloc_ml.cli.main import main
from regalloc_ml.commands.export import export
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.episode.settings import Settings
from regalloc_ml.features.records import as_records
from regalloc_ml.features.specs import llvm_signature
from regalloc_ml.policy.frozen import load_policy
from regalloc_ml.policy.network.dense import DenseNetwork
from regalloc_ml.policy.network.layers import NetworkInput, dense
from regalloc_ml.policy.policy import FrozenPolicy
from regalloc_ml.search.registry import resolve_policy
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import bundled
from regalloc_ml.training.config import Cloning
from regalloc_ml.training.export import cpp, graph
from regalloc_ml.training.export.probes import Probes
from regalloc_ml.training.framework import tf

needs_compiler = pytest.mark.skipif(cpp.find_compiler() is None, reason="needs a C++ compiler")


@pytest.fixture(scope="module")
def probes():
    return Probes(resolve_policy("x86-64"), EVICT, Settings(), FEW)


@needs_compiler
def test_a_trained_policy_with_an_extra_feature_is_exported_for_both_decisions(tmp_path):
    stage = Cloning(decisions=(EVICT, PRIORITY), rounds=1, steps=20)
    run(tmp_path / "run", stage, settings=Settings(features=["calls_crossed"]))
    source, folder, notes = last_checkpoint(tmp_path / "run"), tmp_path / "out", []
    checked = {each.artifact: each for each in export(source, folder, traces=FEW, on_note=notes.append)}
    assert len(checked) == 6
    assert checked["evict/model.inc"].differences == checked["priority/model.inc"].differences == 0
    assert "calls_crossed" in notes[0]
    assert load_policy(folder).models == load_policy(source).models
    assert sorted(path.name for path in folder.iterdir()) == ["evict", "policy.json", "priority"]
    for decision, name, element in [(EVICT, "index_to_evict", "int64_t"), (PRIORITY, "priority", "float")]:
        action = tf.saved_model.load(str(folder / decision), tags=["serve"]).signatures["action"]
        shapes = {key: tuple(spec.shape) for key, spec in action.structured_input_signature[1].items()}
        assert shapes.pop("calls_crossed")
        assert shapes == {spec.name: spec.shape for spec in llvm_signature(decision)}
        assert list(action.structured_outputs) == [name]
        (entry,) = json.loads((folder / decision / "output_spec.json").read_text())
        spec = entry["tensor_spec"]
        assert (entry["logging_name"], spec["type"], spec["shape"]) == (name, element, [1])


@needs_compiler
@pytest.mark.parametrize("name", ["x86-64", "aarch64", "riscv64"])
def test_the_shipped_files_agree_with_the_shipped_policy(name):
    policy = resolve_policy(name)
    assert (policy.trained_for, policy.twin_only_features) == (name, ())
    for decision in policy.decisions:
        probes = Probes(policy, decision, Settings(), [bundled("traces") / name])
        for runner in (graph.run_saved_model, graph.run_tflite, cpp.run_cpp):
            answers = runner(probes.model, bundled("models") / name / decision, probes.records)
            assert probes.judge(runner.__name__, answers) < len(answers) / 20


def test_an_export_has_no_constant_that_litert_would_find_unaligned(probes, tmp_path):
    from ai_edge_litert import schema_py_generated as schema

    graph.write_saved_model(probes.model, tmp_path)
    graph.write_tflite(probes.model, tmp_path)
    flat = schema.ModelT.InitFromPackedBuf((tmp_path / "model.tflite").read_bytes(), 0)
    constants = [each for each in flat.subgraphs[0].tensors if flat.buffers[each.buffer].data is not None]
    assert constants and not [each.name for each in constants if each.type == schema.TensorType.INT64]


def test_the_check_sees_nan_and_refuses_wrong_ties_and_illegal_columns(probes):
    assert np.isnan(probes.records["use_def_density"]).any()
    right = probes.outputs.argmax(axis=1)
    assert probes.judge("right", right) == 0
    highest_of_ties = 32 - probes.outputs[:, ::-1].argmax(axis=1)
    for wrong in (highest_of_ties, [31, *right[1:]], [-1, *right[1:]], [np.nan, *right[1:]]):
        with pytest.raises(RegallocError, match="more than rounding"):
            probes.judge("wrong", wrong)


def test_the_check_refuses_priorities_that_are_slightly_off():
    model = DenseNetwork(
        PRIORITY, llvm_signature(PRIORITY), (NetworkInput("li_size", roots=2),), (dense([[1]], [0]),)
    )
    probes = Probes(FrozenPolicy("by size", [model]), PRIORITY, Settings(), FEW)
    assert probes.judge("rounded", probes.outputs[:, 0] + 1) == len(probes.records)
    with pytest.raises(RegallocError, match="more than rounding"):
        probes.judge("off", probes.outputs[:, 0] * 1.0001)


def test_a_graph_that_mishandles_nan_is_not_exported(tmp_path, monkeypatch):
    write = graph.write_saved_model

    def forget_nan(model, folder):
        write(
            dataclasses.replace(model, inputs=tuple(item._replace(nan=item.low) for item in model.inputs)),
            folder,
        )

    monkeypatch.setattr(graph, "write_saved_model", forget_nan)
    with pytest.raises(RegallocError, match=r"evict/saved_model\.pb differs"):
        export("linear", tmp_path, traces=FEW)
    assert not list(tmp_path.iterdir())


def test_a_policy_is_replaced_only_on_request_and_its_card_stays(tmp_path, capsys):
    (tmp_path / "priority").mkdir()
    (tmp_path / "README.md").write_text("card")
    command = ["export", "linear", "--output", str(tmp_path), "--traces", FEW[0]]
    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert main([*command, "--overwrite"]) == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["README.md", "evict", "policy.json"]


def test_the_priority_network_may_come_from_another_policy(tmp_path, capsys):
    command = ["export", "linear", "--output", str(tmp_path), "--traces", FEW[0], "--priority"]
    assert main([*command, "riscv64"]) == 1
    assert "riscv64 has no priority network" in capsys.readouterr().err
    assert main([*command, "densest"]) == 0
    assert (
        resolve_policy(tmp_path).models == resolve_policy("linear").models | resolve_policy("densest").models
    )


def test_a_policy_without_a_network_is_refused(tmp_path):
    with pytest.raises(RegallocError, match="heuristic has no network"):
        export("heuristic", tmp_path)


@needs_compiler
def test_the_cpp_model_gives_a_legal_column_even_if_its_outputs_are_nan(tmp_path):
    signature = llvm_signature(EVICT)
    layers = (dense([[1e38, 1e38]], [0, 0]), dense([[1], [-1]], [0]))
    model = DenseNetwork(EVICT, signature, (NetworkInput("progress"),), layers)
    cpp.write_cpp(model, tmp_path)
    records = as_records(observation(signature, mask={5: 1, 9: 1}, progress=100), signature)
    assert cpp.run_cpp(model, tmp_path, records) == [5]


def test_a_features_name_stays_text_in_cpp():
    assert cpp.c_string('a_b"};\n') == r'"a_b\042\175\073\012"'
