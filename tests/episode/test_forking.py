"""An episode that pauses, forks and resumes is the straight run."""

import math

import pytest
from episode_samples import PARSER, ROOT, allocation, crowded, network, transcript
from random_functions import random_function

from regalloc_ml import (
    EVICT,
    PRIORITY,
    Advisor,
    Agent,
    Episode,
    Options,
    RegallocError,
    Sampling,
    Settings,
    read_trace,
    resolve_policy,
    tune,
)
from regalloc_ml.checker import check
from regalloc_ml.decisions.answers import ModelError
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.policy.sampled import SampledPolicy
from regalloc_ml.support.files import bundled

PAUSES = [(EVICT,), (PRIORITY,), (EVICT, PRIORITY)]
POLICIES = {
    "heuristic": lambda: resolve_policy("heuristic"),
    "linear": lambda: resolve_policy("linear"),
    "random": lambda: resolve_policy("random:3"),
    "sampled": lambda: SampledPolicy(network(), Sampling(1)),
    "partial": lambda: Advisor(
        evict=lambda seen: seen.legal[0] if seen.ordinal % 3 == 1 else None,
        priority=lambda seen: seen.ordinal if seen.ordinal % 2 else None,
    ),
}


def assert_pausing_changes_nothing(function, agent, pause, fork_every):
    straight, heard = transcript(function, agent)
    episode, asked, forks = Episode(function, agent, pause), [], []
    while episode.decision:
        asked.append((episode.decision.kind, episode.decision.observation))
        if len(asked) % fork_every == 0:
            forks.append(episode.fork())
        # Going on in the copy shows state that a fork drops; finishing the others, state that they share.
        episode = episode.fork()
        episode.answer()
    # The heuristic's masked choices are asked, but not heard.
    remaining = iter(asked)
    assert all((kind, observation) in remaining for kind, observation, _ in heard if kind in pause)
    assert EVICT not in pause or sum(kind == EVICT for kind, _ in asked) == straight.decisions
    for each in (episode, *forks):
        assert allocation(each.finish()) == allocation(straight)


@pytest.mark.parametrize("pause", PAUSES, ids="+".join)
@pytest.mark.parametrize("policy", POLICIES)
def test_pausing_at_every_decision_of_random_functions(policy, pause):
    agent = Agent(POLICIES[policy]())
    for seed in range(12):
        assert_pausing_changes_nothing(random_function(seed), agent, pause, fork_every=17)


@pytest.mark.parametrize("target", ["x86-64", "aarch64", "riscv64"])
@pytest.mark.parametrize("policy", ["heuristic", "linear", "random"])
def test_pausing_at_every_decision_of_real_functions(policy, target):
    function = read_trace(ROOT / "traces" / target / PARSER.name).function("nearest_key")
    agent = Agent(POLICIES[policy](), Settings(Options(register_limit=8), features=["register_pressure"]))
    for pause in PAUSES:
        assert_pausing_changes_nothing(function, agent, pause, fork_every=61)


@pytest.mark.parametrize("seed", range(6))
def test_another_answer_gives_what_a_straight_run_with_it_gives(seed):
    function = random_function(seed)
    episode = Episode(function)
    while episode.decision:
        ordinal, column = episode.decision.ordinal, episode.legal_columns()[-1]
        if ordinal % 5 == 0:
            advisor = Advisor(lambda seen, at=ordinal, column=column: column if seen.ordinal == at else None)
            outcome = episode.fork().finish(column)
            assert allocation(outcome) == allocation(run_episode(function, advisor))
            check(function, outcome.code)
        episode.answer()
    assert allocation(episode.finish()) == allocation(run_episode(function))


def test_skipping_reaches_the_same_decision():
    function, agent = random_function(2), Agent(resolve_policy("random"))
    _, heard = transcript(function, agent)
    decision = Episode(function, agent, [EVICT, PRIORITY]).answer(skip=29)
    assert (decision.kind, decision.observation) == heard[30][:2]


@pytest.mark.parametrize(
    ("kind", "answer"), [(EVICT, 20), (EVICT, 2**70), (EVICT, 0.0), (PRIORITY, math.nan)]
)
def test_a_refused_answer_leaves_the_episode_where_it_was(kind, answer):
    function = crowded().build()
    episode = Episode(function, pause=[kind])
    for give in (episode.answer, episode.finish):
        with pytest.raises(ModelError, match=f"{kind} decision 0 of crowded"):
            give(answer)
    assert allocation(episode.finish()) == allocation(run_episode(function))
    with pytest.raises(RegallocError, match="not at a decision"):
        episode.finish(0)


def test_an_episode_does_not_go_on_from_the_middle_of_a_step():
    episode = Episode(crowded().build(), Advisor(evict=lambda seen: 99), [PRIORITY])
    with pytest.raises(ModelError, match="evict decision 0 of crowded"):
        episode.answer(skip=1000)
    with pytest.raises(RegallocError, match="cannot go on"):
        episode.finish()


def test_finishing_a_fork_leaves_its_parent_on_its_plan(tmp_path):
    trace = bundled("traces") / "x86-64" / "hash.trace"
    tune([trace], tmp_path, budget=8, workers=1)
    function, plan = read_trace(trace).function("absorb_blocks"), resolve_policy(tmp_path)
    planned = Episode(function, plan, ()).finish().score
    episode = Episode(function, plan)
    episode.answer(skip=2)
    assert episode.fork().finish(episode.legal_columns()[0]).score != planned
    assert episode.fork().finish().score == planned == episode.finish().score
