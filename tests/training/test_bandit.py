"""Learning which turns of refining are worth their time."""

import pytest
from training_samples import FEW, last_checkpoint, run

import regalloc_ml as ra
from regalloc_ml.policy.frozen import load_policy

WORK = ra.Settings(cost="work")


def trained(folder, kind, price):
    stage = ra.Bandit(decisions=[kind], rounds=2, functions=10, steps=40, batch_size=64, step_price=price)
    run(folder, stage, settings=WORK)
    return load_policy(last_checkpoint(folder))


def turns_and_work(policy, kind):
    agent = ra.Agent(policy, WORK)
    episodes = [ra.Episode(each, agent, ()) for path in ra.find_traces(FEW) for each in ra.read_trace(path)]
    work = sum(episode.finish().score for episode in episodes)
    return sum(len(episode.greedy.advisors.by_kind[kind].turns) for episode in episodes), work


@pytest.mark.parametrize("kind", ["refine", "explore"])
def test_a_lower_price_buys_more_turns_and_less_work(tmp_path, kind):
    cheap, dear = (turns_and_work(trained(tmp_path / str(price), kind, price), kind) for price in (1e-8, 1))
    assert dear[0] < cheap[0] / 10 and cheap[1] < dear[1]


@pytest.mark.parametrize("decisions", [["evict"], ["refine", "explore"]])
def test_it_takes_one_kind_of_refining(decisions):
    with pytest.raises(ra.RegallocError, match=r"Bandit.decisions must be \['refine'\] or \['explore'\]"):
        ra.Bandit(decisions=decisions)
