"""The shipped kinds that LLVM does not ask: each is logged, forked, answered from Python and explained."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import regalloc_ml as ra
from regalloc_ml.decisions.registry import OPTIONAL, REFINING, find_kind
from regalloc_ml.support.files import bundled

TRACES = bundled("traces")
PARSER = TRACES / "x86-64" / "parser.trace"
WORK = ra.WorkWeights()
CHOICES = [kind for kind in OPTIONAL if isinstance(find_kind(kind).answers, ra.Choice)]


def other_answer(seen):
    if "waiting" in seen and seen.ordinal >= 12:
        return 0
    return seen.legal[-1] if "mask" in seen else 4.0 * (seen.ordinal % 3 - 1)


def questions(function, kind):
    heard = []
    agent = ra.Agent(None, ra.Settings(decisions=[kind]))
    ra.run_episode(function, agent, lambda asked, *_: heard.append(asked))
    return heard.count(kind)


@pytest.fixture(scope="module")
def functions():
    return [each for path in ra.find_traces([TRACES / "x86-64"]) for each in ra.read_trace(path)]


def test_these_are_shipped():
    assert OPTIONAL == ("callee_saved", "explore", "hint_split", "refine", "spill_weight", "split")


def test_shipped_kinds_and_features_travel_by_name():
    settings = ra.Settings(decisions=["evict", *OPTIONAL], features=["loop_depth", "saving_work"])
    sent = pickle.loads(pickle.dumps(settings))
    assert (sent.decisions, sent.extras) == (settings.decisions, settings.extras)


def test_the_kinds_that_llvm_asks_are_declared_without_loading_the_allocator():
    code = "import sys, regalloc_ml.decisions.registry; print('regalloc_ml.greedy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


@pytest.mark.parametrize("target", ["x86-64", "aarch64", "riscv64"])
def test_the_default_answers_are_llvms(target):
    agent, heard = ra.Agent(None, ra.Settings(decisions=OPTIONAL)), set()
    for path in ra.find_traces([TRACES / target]):
        for function in ra.read_trace(path):
            own = ra.run_episode(function)
            asked = ra.run_episode(function, agent, lambda kind, *_: heard.add(kind))
            assert (asked.score, list(asked.code.physical)) == (own.score, list(own.code.physical))
    assert heard >= set(OPTIONAL)


@pytest.mark.parametrize("target", ["x86-64", "aarch64", "riscv64"])
def test_random_answers_to_all_give_valid_code(target):
    results = list(
        ra.allocate([TRACES / target], "random", settings=ra.Settings(decisions=OPTIONAL), workers=1)
    )
    assert results and all(result.valid for result in results)


@pytest.mark.parametrize("kind", OPTIONAL)
def test_an_advisors_answers_change_the_code_and_are_logged(kind, tmp_path):
    advisor, settings = ra.Advisor(**{kind: other_answer}), ra.Settings(features=["loop_depth"])
    figures = ra.compare([TRACES / "x86-64"], [advisor], workers=1).figures(advisor.name)
    assert figures.wins + figures.losses > 0
    ra.collect([TRACES / "x86-64"], tmp_path, advisor, settings=settings, workers=1)
    logged = [function for path in tmp_path.rglob(f"*.{kind}.log") for function in ra.Reader(path)]
    answer = ra.Settings(decisions=[kind]).kinds[kind].answers.spec.name
    assert any(function.records[answer].any() for function in logged)
    for function in logged:
        assert all(np.isfinite(function.records[name]).all() for name in function.records.dtype.names)


@pytest.mark.parametrize("kind", CHOICES)
def test_a_fork_ends_as_a_whole_episode_with_that_answer_does(kind, functions):
    function = min(
        (each for each in functions if questions(each, kind)), key=lambda each: abs(each.row_count - 150)
    )
    settings = ra.Settings(weights=WORK, decisions=[kind])
    episode = ra.Episode(function, ra.Agent(ra.Advisor(**{kind: other_answer}), settings), [kind])
    assert episode.decision
    while episode.decision:
        ordinal, column = episode.decision.ordinal, episode.legal_columns()[0]
        once = ra.Advisor(
            **{
                kind: lambda seen, at=ordinal, column=column: (
                    column if seen.ordinal == at else other_answer(seen)
                )
            }
        )
        assert episode.fork().finish(column).score == ra.run_episode(function, ra.Agent(once, settings)).score
        episode.answer()


@pytest.mark.parametrize("kind", OPTIONAL)
def test_it_is_explained(kind):
    path, function = next(
        (path, each)
        for path in ra.find_traces([TRACES / "x86-64"])
        for each in ra.read_trace(path)
        if questions(each, kind)
    )
    advisor = ra.Advisor(**{kind: other_answer})
    explanation = ra.explain(path, function.name, advisor, budget=20)
    (history,) = explanation.histories
    assert {each.kind for each in history.others} == {kind}
    assert history.score == ra.run_episode(function, advisor).score
    assert function.name in str(explanation)


@pytest.mark.parametrize("kind", REFINING)
def test_refining_in_any_order_makes_no_function_worse(functions, kind):
    advisor = ra.Advisor(**{kind: lambda seen: seen.legal[-1] if seen.ordinal < 100 else 0})
    agent = ra.Agent(advisor, ra.Settings(weights=WORK))
    ratios = [
        ra.run_episode(each, agent).score / WORK.price(each, ra.run_episode(each).code).score
        for each in functions
    ]
    assert max(ratios) <= 1 and min(ratios) < 0.9


@pytest.mark.parametrize("kind", OPTIONAL)
def test_it_has_an_environment(kind):
    pytest.importorskip("gymnasium")
    env = ra.DecisionEnv(kind, [TRACES / "x86-64"])
    observation, _ = env.reset(seed=0)
    done = False
    while not done:
        assert env.observation_space.contains(observation)
        action = np.flatnonzero(observation["mask"])[-1] if kind in CHOICES else env.action_space.high
        observation, _, done, _, info = env.step(action)
    assert info["score"] > 0


def test_explain_and_collect_name_the_kind(tmp_path):
    never = ra.Advisor(split=other_answer, name="other")
    function = max(ra.read_trace(PARSER), key=lambda each: questions(each, "split"))
    settings = ra.Settings(decisions=["split"])
    explanation = ra.explain(PARSER, function.name, ["heuristic", never], settings=settings, budget=0)
    assert explanation.parting.kind == "split" and "by their priorities" not in str(explanation)
    (collected,) = ra.collect([PARSER], tmp_path, "heuristic", settings=settings, workers=1)
    assert collected.other_decisions == {
        "split": sum(questions(each, "split") for each in ra.read_trace(PARSER))
    }
