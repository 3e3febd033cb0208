"""Keras models that read tables."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from episode_samples import PARSER, ROOT
from training_samples import FEW, last_checkpoint, run

import regalloc_ml as ra
from regalloc_ml.features.records import as_records
from regalloc_ml.policy.frozen import load_policy
from regalloc_ml.policy.network.keras_network import KerasNetwork
from regalloc_ml.policy.network.layers import NetworkInput
from regalloc_ml.training.framework import keras
from regalloc_ml.training.inputs import preprocess
from regalloc_ml.training.keras_models import KerasBody, new_keras_network
from regalloc_ml.training.methods.forking import ForkingMethod
from regalloc_ml.training.methods.method import StateError

SETTINGS = ra.Settings(features=["live_ranges", "range_uses", "interference_edges", "column_ranges"])
FUNCTION = ra.read_trace(PARSER).function("nearest_key")


def records_of(kind):
    heard = []
    ra.run_episode(
        FUNCTION, ra.Agent(None, SETTINGS), lambda own, seen, _: own == kind and heard.append(seen)
    )
    return as_records(b"".join(heard), SETTINGS.signature(kind))


def uses_by_column(inputs):
    """With a weight of 1, the instructions that name each column's ranges, less the ranges of the decision."""
    uses = ra.Link(inputs, "range_uses", "range", "live_ranges").sum(
        keras.ops.ones_like(inputs["range_uses"][:, :1])
    )
    members = ra.Link(inputs, "column_ranges", "range", "live_ranges").gather(uses)
    ranges = ra.Link(inputs, "live_ranges").sum(keras.ops.ones_like(inputs["live_ranges"][:, :1]))
    counts = ra.Link(inputs, "column_ranges", "column").sum(members) - keras.ops.expand_dims(ranges, 1)
    return keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")(counts)


def test_links_stay_within_each_decision_of_a_batch():
    records = records_of(ra.EVICT)
    model = new_keras_network(ra.EVICT, SETTINGS.signature(ra.EVICT), records, uses_by_column, 0)
    body, choices, order = KerasBody(model), preprocess(model, records), np.array([7, 0, 7, 3])
    expected = []
    for record in records[order]:
        columns, members = record["column_ranges"].astype(int).T
        uses = np.bincount(record["range_uses"][:, 0].astype(int))[members]
        expected += list(np.bincount(columns, uses)[np.unique(columns)] - len(record["live_ranges"]))
    assert body.outputs(*choices.take(order, choices.starts())).numpy().tolist() == expected
    body.check(model, records)

    joined = choices.after(15).followed_by(choices)
    np.testing.assert_equal(
        joined.arrays(), preprocess(model, np.concatenate([records[15:], records])).arrays()
    )

    corpus = SimpleNamespace(settings=SETTINGS)
    saved, resumed = (ForkingMethod(ra.Forking(), {ra.EVICT: model}, corpus) for _ in range(2))
    saved.choices, saved.costs = saved.choices.followed_by(joined), np.zeros(joined.mask.shape, np.float32)
    resumed.restore(saved.state())
    np.testing.assert_equal(resumed.choices, joined)
    with pytest.raises(StateError, match="do not agree"):
        resumed.restore(saved.state() | {"offsets.0": np.zeros(2, np.int64)})


def test_a_pair_of_priorities_takes_the_tables_of_both():
    records = records_of(ra.PRIORITY)[-8:]
    signature = SETTINGS.signature(ra.PRIORITY)
    model = KerasNetwork(ra.PRIORITY, signature, (NetworkInput("li_size"),), b"", b"", 0)
    pairs = preprocess(model, records)._replace(mask=np.ones((4, 2), bool))
    taken = pairs.take(np.array([3, 0]), pairs.starts())
    np.testing.assert_equal(taken.rows, preprocess(model, records[[6, 7, 0, 1]]).rows)


def test_the_manuals_factory_is_frozen_as_it_computes():
    names, records = {}, records_of(ra.EVICT)
    exec(re.search(r"# by_uses.py\n(.*?)```", (ROOT / "docs/graphs.md").read_text(), re.DOTALL)[1], names)
    model = new_keras_network(ra.EVICT, SETTINGS.signature(ra.EVICT), records, names["by_uses"], 0)
    KerasBody(model).check(model, records)
    for name in SETTINGS.features:
        records[name][1] = records[name][1][:0]
    KerasBody(model).check(model, records[:3])


def test_a_dense_network_is_cloned_from_logs_with_tables_and_exported_without(tmp_path):
    ra.collect(FEW[:1], tmp_path / "logs", "heuristic", settings=SETTINGS, workers=1)
    notes, stage = [], ra.Cloning(logs=str(tmp_path / "logs"), rounds=1, steps=3)
    run(tmp_path / "run", stage, settings=SETTINGS, networks=ra.Networks((4,)), on_note=notes.append)
    assert any("a dense network cannot read it" in note for note in notes)
    policy = load_policy(last_checkpoint(tmp_path / "run"))
    assert policy.twin_only_features == ()
    assert (
        ra.run_episode(FUNCTION, policy).score == ra.run_episode(FUNCTION, ra.Agent(policy, SETTINGS)).score
    )
    assert ra.export(policy, tmp_path / "out", traces=FEW[:1], settings=SETTINGS)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("basic_blocks",), "no table 'basic_blocks'; switch it on"),
        (("column_ranges", "register"), "has the fields column, range, and not 'register'"),
    ],
)
def test_a_bad_link_is_named(arguments, cause):
    with pytest.raises(ra.RegallocError, match=cause):
        new_keras_network(
            ra.EVICT,
            SETTINGS.signature(ra.EVICT),
            records_of(ra.EVICT),
            lambda each: ra.Link(each, *arguments),
            0,
        )
