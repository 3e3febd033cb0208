"""The Gymnasium environments."""

import gymnasium
import numpy as np
import pytest
from episode_samples import PARSER, crowded, toy_corpus, write_module
from gymnasium.utils.env_checker import check_env

from regalloc_ml import Advisor, EvictionEnv, PriorityEnv, RegallocError, Settings, read_trace, run_episode


def play(env, act, **reset):
    observation, info = env.reset(**reset)
    rewards, done = [], False
    while not done:
        observation, reward, done, truncated, info = env.step(act(observation, info))
        assert observation in env.observation_space and not truncated
        rewards.append(reward)
    return rewards, info


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["RegallocEviction-v0", "RegallocPriority-v0"])
def test_gymnasiums_checker_accepts(name):
    settings = Settings(features=["loop_depth"])
    check_env(gymnasium.make(name, traces=[PARSER], settings=settings).unwrapped)


def test_an_eviction_episode_is_the_advisors_run():
    function = read_trace(PARSER).function("nearest_key")
    outcome, baseline = (
        run_episode(function, Advisor(lambda seen: seen.legal[0])),
        run_episode(function).score,
    )
    env = EvictionEnv(PARSER, strict=True)

    def first_legal(observation, info):
        assert (env.action_masks() == info["action_mask"]).all()
        return np.argmax(info["action_mask"])

    rewards, info = play(env, first_legal, options={"function": "nearest_key"})
    assert (info["score"], info["baseline"]) == (outcome.score, baseline)
    assert rewards == [0] * (outcome.decisions - 1) + [1 - (outcome.score + 0.01) / (baseline + 0.01)]
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)


def test_a_priority_episode_is_the_advisors_run(tmp_path):
    env = PriorityEnv(write_module(tmp_path / "one.trace", crowded()))
    _, info = play(env, lambda observation, info: 1 / observation["li_size"])
    advisor = Advisor(priority=lambda seen: (2**32 - 256) * (1 / seen["li_size"]))
    assert info["score"] == run_episode(crowded().build(), advisor).score


def test_a_masked_action_is_flagged_or_refused(tmp_path):
    corpus = toy_corpus(tmp_path)
    rewards, info = play(EvictionEnv(corpus), lambda observation, info: 20, seed=0)
    assert info["masked_action"] and rewards[-1] == 0
    for env, action in ((EvictionEnv(corpus, strict=True), 20), (EvictionEnv(corpus), 33)):
        env.reset(options={"function": "hot"})
        with pytest.raises(RegallocError, match=f"evict decision 0 of hot: column {action} is masked"):
            env.step(action)


def test_only_functions_with_a_decision_are_played(tmp_path):
    env = EvictionEnv(toy_corpus(tmp_path))
    names = [env.reset(seed=seed)[1]["function"] for seed in range(20)]
    assert set(names) == {"f", "g", "hot"}
    assert names == [env.reset(seed=seed)[1]["function"] for seed in range(20)]
    with pytest.raises(RegallocError, match="no function named easy"):
        env.reset(options={"function": "easy"})
