"""Frozen policies on disk, and their names."""

import codecs
import contextlib
import json
import random
import runpy
from pathlib import Path

import pytest
from policy_samples import observation, random_model

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.features.specs import llvm_signature
from regalloc_ml.features.tensor_spec import FLOAT, TensorSpec
from regalloc_ml.policy import registry
from regalloc_ml.policy.frozen import MAX_FILE_SIZE, load_policy, save_policy
from regalloc_ml.policy.policy import FrozenPolicy
from regalloc_ml.policy.registry import default_policy
from regalloc_ml.search.registry import resolve_policy
from regalloc_ml.support.errors import RegallocError

TESTS = Path(__file__).parents[1]


@pytest.fixture
def policy():
    models = [random_model(EVICT, (3,)), random_model(PRIORITY, (3,))]
    return FrozenPolicy("test", models, "aarch64", {"method": "größe [\n1,\n2]", "seeds": [1, 2]})


@pytest.fixture
def manifest(policy, tmp_path):
    save_policy(policy, tmp_path / "policy")
    return tmp_path / "policy" / "policy.json"


def test_a_policy_survives_the_disk_exactly(policy, manifest):
    (manifest.parent / "evict").mkdir()
    (manifest.parent / "evict" / "policy.json").write_text("not read")
    manifest.write_bytes(codecs.BOM_UTF8 + manifest.read_bytes().replace(b"\n", b"\r\n"))
    loaded = resolve_policy(str(manifest.parent))
    assert (loaded.models, loaded.origin, loaded.trained_for) == (policy.models, policy.origin, "aarch64")
    assert loaded.name == str(manifest.parent)
    assert "trained for aarch64, not for x86-64" in loaded.target_note("x86-64")
    assert loaded.target_note("aarch64") is None


def test_the_first_version_stays_readable():
    """The fixture is never regenerated."""
    policy = load_policy(TESTS / "fixtures" / "policy-v1")
    eviction, priority = llvm_signature(EVICT), llvm_signature(PRIORITY)
    sample = observation(eviction, mask={1: 1, 32: 1}, use_def_density={1: 0.5, 32: 0.25})
    assert policy.eviction_runner(eviction).outputs(sample)[1::31] == [0.5, 3.0]
    assert policy.runner(PRIORITY, priority).choose(observation(priority, li_size=16)) == 2**23 + 2**18


@pytest.mark.parametrize(("name", "start"), [("linear", "6fe6db227972f514"), ("densest", "e3bfa2eb68002e68")])
def test_an_identity_stays_what_stored_journals_hold(name, start):
    assert resolve_policy(name).identity().startswith(start)


def test_a_policy_is_not_overwritten_unasked(policy, manifest):
    with pytest.raises(RegallocError, match="already holds a policy"):
        save_policy(policy, manifest.parent)
    save_policy(FrozenPolicy("other", [policy.models[PRIORITY]]), manifest.parent, overwrite=True)
    assert load_policy(manifest.parent).decisions == (PRIORITY,)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("version", 99, "format version 99, but this regalloc-ml reads up to 3"),
        ("format", "plan", "not a frozen policy"),
        ("models", {}, "has one model"),
        ("models/inline", {}, "unknown decision 'inline'"),
        ("models/evict/inputs/1/feature", "colour", "'colour' is not in the model's signature"),
        ("models/evict/inputs/1/view", "sideways", "'sideways'"),
        ("models/evict/inputs/1/roots", 5, "the limit is 4"),
        ("models/evict/inputs/1/low", 1e9, "`low` above `high`"),
        ("models/evict/inputs/1/scale", "big", r"model for evict: Expected `float`.*inputs\[1\]\.scale"),
        ("models/evict/signature/2/type", "float);exit(", "unknown type"),
        ("models/evict/signature/2/shape", [1, 2**40], "larger than the limit"),
        ("models/evict/signature/2/shape", [1, 32], r"'nr_urgent' is float\[1, 32\]"),
        ("models/evict/layers/0/kernel/0/0", float("nan"), "layer 0 holds a number that is not"),
        ("models/evict/layers/0/kernel/0/0", 1e39, "layer 0 holds a number that is not"),
        ("models/evict/layers/0/kernel/0", [1], "as long as its bias"),
        ("models/evict/layers/1/kernel", [[1]], "layer 1 needs a kernel of 3 by 1"),
        ("models/priority/inputs/0/view", "candidate", "has no columns"),
        ("models/priority/layers/1", {"kernel": [[0, 0]] * 3, "bias": [0, 0]}, "2 outputs instead of 1"),
        ("models/priority/layers/0", {"kernel": [[0] * 2000] * 3, "bias": [0] * 2000}, "1 to 1024"),
    ],
)
def test_a_wrong_field_is_named(place, value, message, manifest):
    document = parent = json.loads(manifest.read_text())
    *keys, last = (int(key) if key.isdigit() else key for key in place.split("/"))
    for key in keys:
        parent = parent[key]
    parent[last] = value
    manifest.write_text(json.dumps(document))
    with pytest.raises(RegallocError, match=f"policy.json: .*{message}"):
        load_policy(manifest.parent)


@pytest.mark.parametrize(
    ("content", "count", "message"),
    [
        (b"", 1, "not JSON"),
        (b"\x80\x04pickle", 1, "not JSON"),
        (b"[", 10**6, "nested deeper"),
        (b"[]", 1, "not a frozen policy"),
        (b" ", MAX_FILE_SIZE + 1, "larger than the limit"),
    ],
)
def test_a_foreign_file_is_refused(content, count, message, manifest):
    manifest.write_bytes(content * count)
    with pytest.raises(RegallocError, match=message):
        load_policy(manifest.parent)


def test_damage_gives_only_our_errors(manifest):
    def places(node):
        for key in node if isinstance(node, dict) else range(min(len(node), 2)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    text = manifest.read_text()
    generator = random.Random(0)
    for _ in range(500):
        document = json.loads(text)
        parent, key = generator.choice(list(places(document)))
        parent[key] = generator.choice([None, True, -1, 0, 10**400, 1e300, "", "mask", [], [[]], {}, [None]])
        manifest.write_text(json.dumps(document))
        with contextlib.suppress(RegallocError):
            load_policy(manifest.parent)


def test_a_feature_that_llvm_lacks_makes_a_policy_twin_only(policy):
    signature = (*llvm_signature(PRIORITY), TensorSpec("loop_depth", FLOAT, (1,)))
    assert FrozenPolicy("", [random_model(PRIORITY, signature=signature)]).twin_only_features == (
        "loop_depth",
    )
    assert policy.twin_only_features == ()


def test_names(tmp_path):
    assert resolve_policy("heuristic").eviction_runner(llvm_signature(EVICT)) is None
    assert resolve_policy("random:12").name == "random:12"
    with pytest.raises(RegallocError, match=r"unknown policy 'liner'.*heuristic, random.*linear"):
        resolve_policy("liner")
    with pytest.raises(RegallocError, match="is not a frozen policy"):
        resolve_policy(tmp_path)


def test_the_default_is_the_targets_model(policy, tmp_path, monkeypatch):
    save_policy(policy, tmp_path / "models" / "aarch64")
    monkeypatch.setattr(registry, "bundled", tmp_path.joinpath)
    assert default_policy("aarch64").name == resolve_policy(None, "aarch64").name == "aarch64"
    assert default_policy("riscv64").name == "heuristic"


@pytest.mark.parametrize("name", ["linear", "densest"])
def test_a_hand_set_model_is_what_its_script_writes(name):
    script = runpy.run_path(str(TESTS.parent / "tools" / "write_hand_set_models.py"))
    assert resolve_policy(name).models == script[f"{name}_policy"]().models
