"""Features that LLVM lacks: their values, and their way into logs and frozen policies."""

import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest
from episode_samples import PARSER, ROOT, allocation, crowded, toy_corpus

from regalloc_ml import (
    EVICT,
    Advisor,
    Agent,
    Allocator,
    Reader,
    RegallocError,
    Settings,
    feature,
    read_trace,
    run_episode,
)
from regalloc_ml.decisions.extra_features import shipped_features
from regalloc_ml.decisions.registry import BUILT_IN
from regalloc_ml.features.specs import llvm_signature
from regalloc_ml.features.tensor_spec import FLOAT, TensorSpec
from regalloc_ml.policy.frozen import load_policy, save_policy
from regalloc_ml.policy.network.dense import DenseNetwork
from regalloc_ml.policy.network.layers import NetworkInput, dense
from regalloc_ml.policy.policy import FrozenPolicy

SHIPPED = list(shipped_features())


def smallest(name):
    """A frozen policy that takes the column where this feature is smallest."""
    signature = (*llvm_signature(EVICT), TensorSpec(name, FLOAT, (1, 33)))
    return FrozenPolicy(
        "smallest", [DenseNetwork(EVICT, signature, (NetworkInput(name),), (dense([[-1.0]], [0.0]),))]
    )


def test_the_values_of_the_shipped_features():
    queued, evictions = [], []
    run_episode(crowded().build(), Advisor(evictions.append, queued.append, features=SHIPPED))
    names = ["loop_depth", "calls_crossed", "register_pressure", "spill_cost"]
    values = [[float(seen[name]) for name in names] for seen in queued[:7]]
    # Seven values compete for four registers. Each is loaded once, and read 1, 2 or 3 times in the loop;
    # the first is also stored after the call.
    assert values == [[1, 1, 1.75, 10], *([1, 0, 1.75, cost] for cost in (17, 25, 9, 17, 25, 9))]
    first = evictions[0]
    assert {first["spill_cost"][column] for column in first.legal} <= {9, 10, 17, 25}
    assert not first["spill_cost"][first["mask"] == 0].any()
    assert not any(seen["within_block"] or seen["hint_is_placed"] or seen["copy_cost"] for seen in queued[:7])
    assert np.diff([seen["slots_to_end"] for seen in queued[:7]]).tolist() == [-16] * 6


def test_the_features_of_copies_and_of_the_prologue():
    seen, names = [], ["hint_is_placed", "copy_cost", "least_prologue_runs", "prologue_runs"]
    advisor = Advisor(priority=seen.append, callee_saved=seen.append, features=names)
    for function in read_trace(PARSER):
        run_episode(function, advisor)
    hinted = [each["copy_cost"] for each in seen if each.get("hint_is_placed")]
    assert np.median(hinted) > 0
    extra = np.array(
        [each["prologue_runs"] - each["least_prologue_runs"] for each in seen if "prologue_runs" in each]
    )
    assert extra.min() == 0 < extra.max()


def test_observing_them_changes_no_allocation():
    function = crowded().build()
    observed = run_episode(function, Agent(None, Settings(features=SHIPPED)), lambda *decision: None)
    assert allocation(observed) == allocation(run_episode(function))


def test_a_frozen_policy_switches_its_feature_on_and_needs_a_host(tmp_path):
    save_policy(smallest("spill_cost"), tmp_path / "policy")
    frozen = load_policy(tmp_path / "policy")
    assert frozen.twin_only_features == ("spill_cost",)
    by_hand = Advisor(
        lambda seen: min(seen.legal, key=seen["spill_cost"].__getitem__), features=["spill_cost"]
    )
    function = crowded().build()
    assert allocation(run_episode(function, frozen)) == allocation(run_episode(function, by_hand))
    assert Allocator(frozen).library() is None


def test_a_users_feature_flows_from_gin_to_logs_and_frozen_policies(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import regalloc_ml as ra\n"
        "@ra.feature('pieces', decisions=['evict'])\n"
        "def count(column):\n"
        "    return len(column.ranges) + 0.5\n"
    )
    save_policy(smallest("pieces"), tmp_path / "policy")
    toy_corpus(tmp_path / "traces")
    command = [
        sys.executable,
        "-m",
        "regalloc_ml.cli",
        "collect",
        "traces",
        "--policy=policy",
        "--output=logs",
    ]
    refused = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert refused.returncode == 1 and "'pieces', which is not declared" in refused.stderr
    binding = "--gin_param=Settings.features = ['mine.py:count']"
    subprocess.run([*command, binding, "--workers=2"], cwd=tmp_path, check=True)
    records = next(iter(Reader(tmp_path / "logs" / "a" / "one.evict.log"))).records
    assert records.dtype.names[-3:] == ("pieces", "logits", "index_to_evict")
    assert (records["logits"] == -records["pieces"])[records["mask"] == 1].all()
    assert records["pieces"][0, 0, 32] == 1.5
    with Reader(tmp_path / "logs" / "a" / "one.priority.log") as reader:
        assert "pieces" not in [spec.name for spec in reader.header.features]


def test_settings_carry_their_features_to_a_worker():
    @feature("huge")
    def huge(column):
        return -1e300

    settings = pickle.loads(cloudpickle.dumps(Settings(features=[huge, "loop_depth"])))
    seen = []
    run_episode(crowded().build(), Agent(Advisor(priority=seen.append), settings))
    assert (seen[0]["huge"], seen[0]["loop_depth"]) == (float("-inf"), 1)


@pytest.mark.parametrize("name", ["mask", "weight", "loop_depth", "logits", "two words", len])
def test_a_taken_or_bad_name_is_refused(name):
    with pytest.raises(RegallocError, match="name"):
        feature(name)


def test_the_manual_lists_the_declarations():
    declared = [
        f"| `{each.name}` | {each.type} | {each.meaning} |"
        for kind in BUILT_IN.values()
        for each in kind.features
    ]
    declared += [
        f"| `{each.name}` | {FLOAT} | {each.meaning} |"
        for each in shipped_features().values()
        if not each.is_table
    ]
    lines = (ROOT / "docs" / "features.md").read_text().partition("## The view")[0].splitlines()
    assert [line for line in lines if line.startswith("| `") and line.count(" | ") == 2] == declared


def saves(names, target="x86-64"):
    seen = []
    for function in read_trace(PARSER.parent.parent / target / PARSER.name):
        run_episode(function, Advisor(callee_saved=seen.append, features=names))
    return seen


def test_a_save_costs_a_push_and_a_pop_or_completes_a_pair():
    assert max(each["saving_work"] for each in saves(["saving_work"])) >= 6
    paired = {
        (int(each["saves_odd"]), float(each["saving_work"])) for each in saves(["saving_work"], "aarch64")
    }
    assert {(0, 0.0), (1, 0.0)} & paired and {(0, 6.0), (1, 6.0)} & paired


def test_the_prologue_only_rises_as_registers_are_given_out():
    seen = saves(["least_prologue_runs", "prologue_runs_so_far"])
    risen = [each["prologue_runs_so_far"] - each["least_prologue_runs"] for each in seen]
    assert max(risen) > 0
    untouched = (not each["saved_registers"] and not each["has_spill_slots"] for each in seen)
    assert {rise for rise, is_first in zip(risen, untouched, strict=True) if is_first} == {0}


def test_only_rivals_have_a_cost():
    seen = saves(["heirs_cost", "rivals_cost"])
    assert all((each["heirs_cost"] + each["rivals_cost"] > 0) == (each["rivals"] > 0) for each in seen)
    assert any(each["heirs_cost"] for each in seen) and any(each["rivals_cost"] for each in seen)


@pytest.mark.parametrize("name", ["stranded_cost", "contested_cost"])
def test_an_evictions_narrower_costs_are_parts_of_its_spill_cost(name):
    seen = []
    for function in read_trace(PARSER):
        run_episode(function, Advisor(seen.append, features=["spill_cost", name]))
    shares = np.array([each[name][at] / each["spill_cost"][at] for each in seen for at in each.legal])
    assert shares.min() == 0 < shares.max() <= 1
