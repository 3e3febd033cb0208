"""A kind of decision that is declared in one file works everywhere, with no other change."""

import pytest
import rehome
from episode_samples import crowded

import regalloc_ml as ra
from regalloc_ml.support.files import bundled

PARSER = bundled("traces") / "x86-64" / "parser.trace"
SETTINGS = ra.Settings(decisions=[rehome.REHOME])


def last_home(seen):
    return seen.legal[-1]


def test_its_default_changes_no_allocation():
    for function in ra.read_trace(PARSER):
        assert ra.run_episode(function, ra.Agent(None, SETTINGS)).score == ra.run_episode(function).score


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_an_advisor_answers_it(monkeypatch, start):
    monkeypatch.setattr("regalloc_ml.support.workers.local.start_method", lambda: start)
    # A lambda travels by value, so the worker does not import this file, and with it the declaration.
    moved = list(ra.allocate([PARSER], ra.Advisor(rehome=lambda seen: seen.legal[-1]), workers=2))
    assert all(result.valid for result in moved)
    assert sum(result.score for result in moved) > sum(
        ra.run_episode(each).score for each in ra.read_trace(PARSER)
    )


def test_it_is_logged(tmp_path):
    settings = ra.Settings(decisions=[f"{rehome.__file__}:REHOME"], features=["loop_depth"])
    ra.collect([PARSER], tmp_path, ra.Advisor(rehome=last_home), settings=settings, workers=2)
    functions = list(ra.Reader(tmp_path / "parser.rehome.log"))
    assert functions
    for function in functions:
        masks, homes = function.records["mask"][:, 0], function.records["home"][:, 0]
        assert masks.shape[1] == rehome.HOMES and function.records["loop_depth"].shape[1:] == (1,)
        assert homes.tolist() == [max(mask.nonzero()[0]) for mask in masks]


def test_it_is_forked():
    function = ra.read_trace(PARSER).function("main")
    episode, scores = ra.Episode(function, ra.Agent(None, SETTINGS), ["rehome"]), set()
    while episode.decision:
        ordinal, column = episode.decision.ordinal, episode.legal_columns()[-1]
        once = ra.Advisor(
            rehome=lambda seen, at=ordinal, column=column: column if seen.ordinal == at else None
        )
        scores.add(score := episode.fork().finish(column).score)
        assert score == ra.run_episode(function, once).score
        episode.answer()
    assert len(scores) > 1 and episode.finish().score == ra.run_episode(function).score


def test_it_has_an_environment():
    pytest.importorskip("gymnasium")
    env = ra.DecisionEnv("rehome", [PARSER])
    env.reset(seed=0, options={"function": "main"})
    done = False
    while not done:
        _, reward, done, _, info = env.step(0)
    assert (env.action_space.n, reward, info["score"]) == (rehome.HOMES, 0, info["baseline"])


def test_it_reaches_a_stock_compiler_but_not_by_the_channel(llvm, tmp_path):
    command = [str(llvm.clang), "-O2", "-c", str(bundled("traces") / "src" / "hash.c"), "-o"]
    for name, policy in (("own.o", "heuristic"), ("moved.o", ra.Advisor(rehome=last_home))):
        assert ra.launch([*command, str(tmp_path / name)], policy, strict=True) == 0
    assert (tmp_path / "own.o").read_bytes() != (tmp_path / "moved.o").read_bytes()
    with pytest.raises(ra.RegallocError, match="no channel for rehoming"):
        ra.launch([*command, str(tmp_path / "a.o")], ra.Advisor(rehome=last_home), route="channel")


def test_a_choice_among_registers_has_the_columns_of_the_settings():
    def observe(state, interval):
        return {"mask": [0, 1, 0, 0, 1], "size": 7}

    def ask_once(allocator):
        allocator.advisors.advise("among_registers", allocator.state, allocator.state.intervals.all[0])

    features = (ra.Feature("mask", "int64_t", ""), ra.Feature("size", "int64_t", "", per_column=False))
    rule = ra.RangeRule(observe, default=lambda state, interval: 1)
    kind = ra.DecisionKind("among_registers", "choice", features, ra.Choice("register"), rule, ask_once)
    agent = ra.Agent(None, ra.Settings(columns=5, decisions=[kind]))
    seen = ra.Episode(crowded().build(), agent, [kind.name]).features()
    assert (seen.legal, seen["size"]) == ([1, 4], 7)
