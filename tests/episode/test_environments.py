"""The Gymnasium environments."""

import copy
import pickle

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


NAMES = ["Eviction", "Priority", "SpillWeight", "Split", "CalleeSaved", "HintSplit", "Refine"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [f"{name}-v1" for name in NAMES])
def test_gymnasiums_checker_accepts(name):
    settings = Settings(features=["loop_depth"])
    check_env(
        gymnasium.make(f"Regalloc{name}", traces=[PARSER], settings=settings, render_mode=None).unwrapped
    )


def test_an_environment_shows_an_advisors_arrays_without_huge_values():
    function, advised, seen = read_trace(PARSER).function("nearest_key"), [], []
    run_episode(function, Advisor(priority=lambda seen: advised.append(seen.arrays()) or 0))
    play(
        PriorityEnv(PARSER),
        lambda observation, info: seen.append(observation) or 0.0,
        options={"function": "nearest_key"},
    )
    np.testing.assert_equal(seen, advised)
    weights = np.concatenate([each["weight"] for each in seen])
    assert weights.min() == -1 and weights.max() < 1e9


def test_version_1_is_the_only_one():
    assert EvictionEnv(PARSER, version=1).observation_space == EvictionEnv(PARSER).observation_space
    with pytest.raises(RegallocError, match="only version 1, not 0"):
        EvictionEnv(PARSER, version=0)
    assert [name for name in gymnasium.registry if name.startswith("Regalloc") and "-v0" in name] == []


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_on_from_the_same_step_by_itself(duplicate):
    env = EvictionEnv(PARSER, "linear")
    env.reset(seed=0, options={"function": "nearest_key"})
    env.step(int(np.argmax(env.action_masks())))

    def finish(each):
        while not (step := each.step(int(np.argmax(each.action_masks()))))[2]:
            pass
        return step[4]["score"], each.reset()[1]["function"]

    other = duplicate(env)
    assert finish(other) == finish(env)


def test_a_vector_environment_never_shows_an_empty_mask(tmp_path):
    envs = gymnasium.make_vec("RegallocEviction-v1", 2, traces=toy_corpus(tmp_path))
    observations, _ = envs.reset(seed=0)
    endings = 0
    for _ in range(40):
        observations, _, ended, _, info = envs.step(observations["mask"].argmax(axis=1))
        assert observations["mask"].any(axis=1).all() and info["action_mask"].any(axis=1).all()
        endings += ended.sum()
    assert endings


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
