"""The user hears when saturation erases the order of a policy's priorities."""

import dataclasses

import pytest
from episode_samples import PARSER, ROOT, crowded

import regalloc_ml as ra
from regalloc_ml.cli.main import main
from regalloc_ml.policy.network.dense import DenseNetwork
from regalloc_ml.policy.network.layers import NetworkInput, dense
from regalloc_ml.policy.policy import FrozenPolicy
from regalloc_ml.support.errors import RegallocWarning

LOST = "lose their order"
NEGATIVE = ra.Advisor(priority=lambda seen: -seen["li_size"], name="negative")


def network(weight):
    signature = ra.Settings().signature(ra.PRIORITY)
    model = DenseNetwork(ra.PRIORITY, signature, (NetworkInput("li_size"),), (dense([[weight]], [0]),))
    return FrozenPolicy("network", [dataclasses.replace(model, scaling=(1, 0))])


@pytest.mark.parametrize(
    ("policy", "is_lost"),
    [
        (NEGATIVE, True),
        (ra.Advisor(priority=lambda seen: 1 / seen["li_size"]), True),
        (ra.Advisor(priority=lambda seen: 7 + 1 / seen["li_size"]), True),
        (ra.Advisor(priority=lambda seen: 10**400 + int(seen["li_size"])), True),
        (network(-1), True),
        (network(1e-9), True),
        (network(1), False),
        (ra.Advisor(priority=lambda seen: seen["li_size"] + seen["weight"]), False),
        (ra.Advisor(priority=lambda seen: 0), False),
        (ra.Advisor(priority=lambda seen: None), False),
        ("x86-64", False),
        ("random", False),
    ],
)
def test_allocate_says_it_once(policy, is_lost):
    notes = []
    assert all(each.valid for each in ra.allocate(PARSER, policy, workers=1, on_note=notes.append))
    assert sum(LOST in note for note in notes) == is_lost


def test_it_comes_back_from_workers_under_the_policys_name(tmp_path):
    notes = []
    ra.compare(PARSER, ["densest", NEGATIVE], workers=2, on_note=notes.append)
    ra.collect(PARSER, tmp_path, NEGATIVE, workers=2, on_note=notes.append)
    ra.explain(PARSER, "nearest_key", NEGATIVE, budget=2, on_note=notes.append)
    assert [note.partition(LOST)[0] for note in notes if LOST in note] == ["the priorities of negative "] * 3


def test_a_caller_that_hears_no_notes_is_warned_and_the_rule_stays():
    function = crowded().build()
    with pytest.warns(RegallocWarning, match=LOST):
        score = ra.run_episode(function, NEGATIVE).score
    assert score == ra.run_episode(function, ra.Advisor(priority=lambda seen: 0)).score
    with pytest.warns(RegallocWarning, match=LOST):
        ra.compare(PARSER, [NEGATIVE], workers=1)


@pytest.mark.needs("import tensorflow")
def test_train_says_it_of_a_teacher(tmp_path):
    stage, notes = ra.Cloning(decisions=["priority"], rounds=1, steps=1, teacher=NEGATIVE), []
    list(ra.train(ra.Training([stage], data=ra.Data(str(PARSER))), tmp_path, workers=1, on_note=notes.append))
    assert sum(LOST in note for note in notes) == 1


@pytest.mark.llvm
def test_cc_and_plugin_say_it(tmp_path, capfd, llvm):
    advisor = tmp_path / "advisor.py"
    advisor.write_text(
        "import regalloc_ml as ra\nmine = ra.Advisor(priority=lambda seen: -seen['li_size'])\n"
    )
    command = [llvm.clang, "-O2", "-c", ROOT / "traces/src/parser.c", "-o", tmp_path / "parser.o"]
    assert main(["cc", f"--policy={advisor}:mine", "--", *map(str, command)]) == 0
    assert capfd.readouterr().err.count(f"regalloc-ml: the priorities of <lambda> {LOST}") == 1
    with pytest.warns(RegallocWarning, match=LOST):
        ra.plugin(network(-1), tmp_path / "network.so")
