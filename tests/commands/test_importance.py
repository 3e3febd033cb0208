"""Feature importance by permutation."""

import json

import pytest
from episode_samples import PARSER, crowded, write_module

from regalloc_ml import Advisor, RegallocError, feature_importance
from regalloc_ml.cli.main import main
from regalloc_ml.decisions.registry import find_kind


def two_features(seen):
    return min(
        seen.legal, key=lambda column: seen["weighed_reads_by_max"][column] + seen["loop_depth"][column] / 100
    )


KNOWN = Advisor(two_features, lambda seen: seen["li_size"], features=["loop_depth"])


def test_the_features_that_a_policy_reads_come_first_and_the_rest_are_zero():
    found = feature_importance(PARSER, KNOWN, workers=1).features
    evict, priority = ([each for each in found if each.decision == kind] for kind in ("evict", "priority"))
    assert {each.feature for each in evict} == {each.name for each in find_kind("evict").features} - {
        "mask"
    } | {"loop_depth"}
    assert {each.feature for each in priority} == {each.name for each in find_kind("priority").features} | {
        "loop_depth"
    }
    assert [each.feature for each in (*evict[:2], priority[0])] == [
        "weighed_reads_by_max",
        "loop_depth",
        "li_size",
    ]
    assert evict[0].changed > 0.5 > evict[1].changed > 0 and priority[0].changed > 0.3
    assert evict[0].score_change_low < evict[0].score_change < evict[0].score_change_high
    assert {(each.changed, each.score_change) for each in evict[2:] + priority[1:]} == {(0, 0)}


def test_a_good_policy_is_clearly_worse_without_its_main_feature():
    first = feature_importance([PARSER, PARSER.with_stem("hash")], "linear", workers=1).features[0]
    assert first.feature == "use_def_density" and first.score_change_low > 0


def test_the_seed_decides_and_the_workers_do_not():
    def records(seed, workers):
        found = feature_importance(PARSER, "linear", functions=3, seed=seed, workers=workers)
        assert found.functions == 3
        return found.features

    assert records(1, 1) == records(1, 2) != records(2, 1)


def test_a_random_policy_depends_on_nothing(tmp_path, capsys):
    trace = str(write_module(tmp_path / "m.trace", crowded()))
    assert main(["explain", trace, "--importance", "--policy", "random", "--json", "--workers", "1"]) == 0
    records = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert len(records) == 23 and {(each["changed"], each["score_change"]) for each in records} == {(0, 0)}


def test_what_cannot_be_measured_is_refused(tmp_path):
    with pytest.raises(RegallocError, match="heuristic does not read the features"):
        feature_importance(PARSER, "heuristic")
    with pytest.raises(RegallocError, match="name a policy or a target"):
        feature_importance()
    with pytest.raises(RegallocError, match="no function in these traces meets"):
        feature_importance(write_module(tmp_path / "m.trace", crowded("easy", 1)), "linear", workers=1)
