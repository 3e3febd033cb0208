"""A frozen graph network, without TensorFlow."""

import numpy as np
import pytest
from cc_runs import HASH, cc, run
from episode_samples import PARSER, ROOT

import regalloc_ml as ra
from regalloc_ml.features.records import as_bytes, as_records
from regalloc_ml.features.tensor_spec import tables_in
from regalloc_ml.policy.frozen import load_policy, save_policy

pytestmark = pytest.mark.needs("import ai_edge_litert")

STORED = ROOT / "tests/fixtures/policy-v3-tables"
FUNCTION = ra.read_trace(PARSER).function("nearest_key")


def test_a_stored_graph_network_switches_its_tables_on_among_others(tmp_path):
    policy = load_policy(STORED)
    for settings in (None, ra.Settings(features=["basic_blocks", "column_ranges", "loop_depth"])):
        outcome = ra.run_episode(FUNCTION, ra.Agent(policy, settings))
        assert (outcome.decisions, outcome.score) == (27, pytest.approx(53248.0125))
    save_policy(policy, tmp_path)
    assert '"version": 3' in (tmp_path / "policy.json").read_text()


def test_each_table_has_a_say_and_may_be_empty():
    agent = ra.Agent(load_policy(STORED))
    runner, signature = agent.runners[ra.EVICT], agent.settings.signature(ra.EVICT)
    observation = ra.Episode(FUNCTION, agent).decision.observation
    records, outputs = as_records(observation, signature), [runner.outputs(observation)]
    for name in ("interference_edges", "range_uses", "column_ranges", "live_ranges"):
        records[name][0] = records[name][0][:0]
        outputs.append(runner.outputs(as_bytes(records)))
    # Nothing refers to the ranges once the other tables are empty.
    assert len(np.unique(outputs, axis=0)) == 4 and runner.outputs(observation) == outputs[0]
    with pytest.raises(ra.RegallocError, match="bytes, but its signature has"):
        runner.choose(observation + b"!")


def test_a_table_of_another_width_does_not_fit():
    policy = load_policy(STORED)
    signature = policy.models[ra.EVICT].signature
    last = tables_in(signature)[-1]
    with pytest.raises(ra.RegallocError, match=r"'column_ranges' is float\[-1, 2\] in the model"):
        policy.runner(ra.EVICT, (*signature[:-1], last._replace(shape=(-1, 3))))


@pytest.mark.needs("clang-22")
def test_it_compiles_a_program(llvm, tmp_path):
    command = ["clang-22", "-O2", HASH, "-o"]
    assert cc(STORED, *command, tmp_path / "guided").returncode == 0
    assert run(*command, tmp_path / "stock").returncode == 0
    guided, stock = run(tmp_path / "guided"), run(tmp_path / "stock")
    assert (guided.returncode, guided.stdout) == (0, stock.stdout) and stock.stdout
    assert (tmp_path / "guided").read_bytes() != (tmp_path / "stock").read_bytes()
