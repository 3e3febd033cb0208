"""Each shipped kind of decision under each method."""

import pytest
from episode_samples import crowded, write_module
from training_samples import FEW, last_checkpoint, run

import regalloc_ml as ra
from regalloc_ml.decisions.registry import OPTIONAL
from regalloc_ml.policy.frozen import load_policy, save_policy
from regalloc_ml.policy.network.dense import DenseNetwork
from regalloc_ml.policy.network.layers import COLUMN, NetworkInput, dense
from regalloc_ml.policy.policy import FrozenPolicy

METHODS = {
    ra.Cloning: {"steps": 2},
    ra.Forking: {"functions": 12, "samples": 3, "answers": 3, "steps": 2},
    ra.Ppo: {"functions": 6, "epochs": 1, "batches": 1},
    ra.Evolution: {"perturbations": 12, "deviation": 1.0},
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", OPTIONAL)
def test_a_kind_trains_alone_or_is_refused_for_its_true_cause(tmp_path, kind, method):
    if (kind, method) == ("spill_weight", ra.Forking):
        with pytest.raises(ra.RegallocError, match="a spill weight has no columns"):
            method(decisions=[kind])
        return
    # LLVM's score does not count the prologue.
    settings = ra.Settings(cost="work" if kind == "callee_saved" else None)
    run(tmp_path, method(decisions=[kind], rounds=1, **METHODS[method]), settings=settings)
    first, last = map(load_policy, (tmp_path / "checkpoints/round-000000", last_checkpoint(tmp_path)))
    assert last.decisions == (kind,) and last.models != first.models


@pytest.mark.parametrize(("cost", "share"), [(None, 0), ("score", 0.5), ("work", 1)])
def test_a_kind_that_the_cost_cannot_see_is_refused(tmp_path, cost, share):
    stages = ra.Ppo(), ra.Forking(decisions=["callee_saved"])
    with pytest.raises(ra.RegallocError, match=r"stage 2 trains callee_saved.*`--cost work`"):
        run(tmp_path / "run", *stages, settings=ra.Settings(cost=cost), score_share=share)
    assert not (tmp_path / "run").exists()


def test_a_new_network_for_refining_sees_what_only_later_turns_show(tmp_path):
    run(tmp_path, ra.Evolution(decisions=["refine"], rounds=1, perturbations=2))
    inputs = load_policy(tmp_path).models["refine"].inputs
    assert {"failures", "saved_share"} <= {each.feature for each in inputs if each.low < each.high}


def test_forking_teaches_a_network_that_stops_at_once_to_refine(tmp_path):
    stops = DenseNetwork(
        "refine", ra.Settings().signature("refine"), (NetworkInput(COLUMN),), (dense([[-0.1]], [0]),)
    )
    save_policy(FrozenPolicy("stops", [stops]), tmp_path / "start")
    stage = ra.Forking(
        decisions=["refine"], rounds=1, functions=12, steps=20, batch_size=32, learning_rate=0.02
    )
    first, last = run(tmp_path / "run", stage, start=str(tmp_path / "start"))
    assert first.validation == 1 and last.validation < 0.99
    policy = load_policy(tmp_path / "run")
    assert all(result.valid for result in ra.allocate(FEW, policy, workers=1))


def test_a_later_stage_whose_kind_no_function_meets_is_refused_at_once(tmp_path):
    toys = [str(write_module(tmp_path / "toys.trace", crowded()))]
    with pytest.raises(ra.RegallocError, match=r"stage 2 has nothing to learn.*'hint_split'"):
        run(tmp_path / "run", ra.Ppo(), ra.Ppo(decisions=["hint_split"]), data=ra.Data(toys, toys))
    assert not (tmp_path / "run").exists()
