"""The view of an allocation, and features with shapes."""

import itertools

import numpy as np
import pytest
from episode_samples import PARSER, crowded, write_module

import regalloc_ml as ra
from regalloc_ml.policy.frozen import load_policy, save_policy
from regalloc_ml.policy.network.dense import DenseNetwork
from regalloc_ml.policy.network.layers import DIFFERENCE, NetworkInput, dense
from regalloc_ml.policy.policy import FrozenPolicy

FUNCTION = ra.read_trace(PARSER).function("nearest_key")
KINDS = ["evict", "priority", "spill_weight", "split", "callee_saved", "hint_split", "refine"]


@ra.feature("pairs", shape=(2, 2))
def pairs(column):
    return [[len(column.ranges), column.register], [sum(each.weight < 1 for each in column.ranges), 7]]


def test_the_tables_describe_the_function():
    view = ra.Episode(crowded(values=7).build(), pause=[ra.PRIORITY]).view()
    assert view.blocks["frequency"].tolist() == [1, 8, 1] and view.blocks["loop_depth"].tolist() == [0, 1, 0]
    assert sorted(view.edges.tolist()) == [[0, 1], [1, 1], [1, 2]]
    assert view.instructions["is_call"].sum() == 1 and view.blocks["end"][-1] == len(view.instructions)
    assert view.interference.tolist() == list(map(list, itertools.combinations(range(7), 2)))
    with pytest.raises(ValueError, match="read-only"):
        view.ranges["weight"] = 0


@pytest.mark.parametrize("kind", KINDS)
def test_views_are_consistent_and_change_nothing(kind):
    views = []

    def look(seen):
        if seen.ordinal % 7 == 0:
            views.append(seen.view())

    for function in ra.read_trace(PARSER):
        assert ra.run_episode(function, ra.Advisor(**{kind: look})).score == ra.run_episode(function).score
    assert views
    for view in views:
        # Ranges that share a register never interfere, and each range is live where it is written.
        first, second = view.ranges["register"][view.interference.T]
        assert not ((first == second) & (first != 0)).any()
        written = view.operands[view.operands["writes"] & (view.operands["range"] >= 0)]
        covers = (view.segments["range"] == written["range"][:, None]) & (
            view.segments["start"] // 4 == written["instruction"][:, None]
        )
        assert covers.any(axis=1).all()


def test_a_column_holds_the_ranges_that_the_view_shows_in_its_register():
    episode, checked = ra.Episode(FUNCTION), 0
    while episode.decision:
        view, seen = episode.view(), episode.features()
        rivals = np.setdiff1d(
            view.interference[(view.interference == view.subject).any(axis=1)], view.subject
        )
        for column in set(seen.legal) - {seen.candidate}:
            if view.column_registers[column] in view.ranges["register"][rivals]:
                assert not seen["is_free"][column] and seen["nr_defs_and_uses"][column] > 0
                checked += 1
        episode.answer()
    assert checked > 20
    with pytest.raises(ra.RegallocError, match="too late"):
        seen.view()


def test_a_shape_reaches_advisors_environments_logs_and_explain(tmp_path):
    trace, settings = write_module(tmp_path / "one.trace", crowded()), ra.Settings(features=[pairs])
    seen = ra.Episode(crowded().build(), ra.Agent(None, settings), [ra.EVICT]).features()
    assert seen["pairs"].shape == (33, 2, 2) and set(seen["pairs"][seen.legal, 1, 1]) == {7}
    np.testing.assert_equal(ra.EvictionEnv(trace, settings=settings).reset()[0], seen.arrays())
    assert ra.PriorityEnv(trace, settings=settings).reset()[0]["pairs"].shape == (2, 2)

    ra.collect(trace, tmp_path / "logs", "heuristic", settings=settings, workers=2)
    first = ra.read_dataframe(tmp_path / "logs", by_column=True).iloc[0]
    np.testing.assert_equal(first["pairs"], seen["pairs"][first["column"]])

    advisor = ra.Advisor(lambda each: each.legal[0], lambda each: each["pairs"][1, 0], features=[pairs])
    assert "crowded" in str(ra.explain(trace, "crowded", [advisor]))
    assert (
        len([each for each in ra.feature_importance(trace, advisor).features if each.feature == "pairs"]) == 2
    )


def test_a_value_of_another_shape_is_named():
    wrong = ra.feature("wrong", shape=(3,))(lambda column: [1, 2])
    with pytest.raises(ra.RegallocError, match=r"'wrong' has the shape \(3,\), but its value has \(2,\)"):
        ra.run_episode(FUNCTION, ra.Advisor(lambda seen: None, features=[wrong]))


@pytest.mark.parametrize("engine", ["", "numpy"])
def test_a_dense_network_reads_elements(tmp_path, monkeypatch, engine):
    monkeypatch.setenv("REGALLOC_ML_RUNNER", engine)
    signature = ra.Settings(features=[pairs]).signature(ra.EVICT)
    inputs = (NetworkInput("pairs[1]"), NetworkInput("pairs[2]", DIFFERENCE))
    save_policy(
        FrozenPolicy("", [DenseNetwork(ra.EVICT, signature, inputs, (dense([[1], [1000]], [0]),))]), tmp_path
    )
    agent = ra.Agent(load_policy(tmp_path))
    episode = ra.Episode(FUNCTION, agent)
    seen = episode.features()
    expected = seen["pairs"][:, 0, 1] + 1000 * (seen["pairs"][:, 1, 0] - seen["pairs"][-1, 1, 0])
    outputs = np.array(agent.runners[ra.EVICT].outputs(episode.decision.observation))
    assert (outputs[seen.legal] == expected[seen.legal]).all()
