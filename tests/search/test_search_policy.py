"""`--policy search`, in the twin and in the compiler."""

import subprocess
from pathlib import Path

import pytest
from cc_runs import SOURCES, cc, run

import regalloc_ml as ra
from regalloc_ml.greedy.allocator import prepare
from regalloc_ml.llvm.toolchain import TARGET_FLAGS
from regalloc_ml.search.guide import Guide
from regalloc_ml.search.loop import Search, StopReason
from regalloc_ml.search.steps import Refine, TryStrategies
from regalloc_ml.search.strategies import FOR_WORK, run_strategy
from regalloc_ml.support.files import bundled

TRACES = bundled("traces")
PARSER = TRACES / "x86-64" / "parser.trace"
WORK = ra.Settings(weights=ra.WorkWeights())


@pytest.mark.parametrize("target", TARGET_FLAGS)
def test_it_lowers_work_and_makes_no_function_worse(target):
    comparison = ra.compare([TRACES / target], ["search:1", "search:4"], settings=WORK, workers=1)
    light, heavier = comparison.figures("search:1"), comparison.figures("search:4")
    assert heavier.geomean < light.geomean < 0
    assert light.losses == heavier.losses == 0


def test_fixed_is_the_first_strategy_alone():
    results = {
        result.function: result.score for result in ra.allocate([PARSER], "fixed", settings=WORK, workers=1)
    }
    agent, functions = ra.Agent(None, WORK), list(ra.read_trace(PARSER))
    assert results == {
        each.name: run_strategy(prepare(each, ra.Options()), agent, FOR_WORK[0]).outcome.score
        for each in functions
    }
    assert results != {each.name: ra.run_episode(each, agent).score for each in functions}


def test_leaving_out_strategies_that_would_retrace_a_run_loses_little():
    agent, found, possible = ra.Agent(None, WORK), 0.0, 0.0
    for function in ra.read_trace(PARSER):
        start = prepare(function)
        search = Search(start, WORK, Guide(function, WORK.weights))
        search.run([TryStrategies(2 * len(FOR_WORK))])
        heuristic, best = search.heuristic, search.best
        scores = [run_strategy(start, agent, each).outcome.score for each in FOR_WORK]
        assert heuristic.score == ra.run_episode(function, agent).score
        found, possible = found + best.score, possible + min(heuristic.score, *scores)
    assert found == pytest.approx(possible, rel=0.002)


@pytest.mark.parametrize(
    "name", ["search:0", "search:-1", "search:x", "search:", "search:1.5", "search:99999"]
)
def test_a_bad_effort_is_refused(name):
    with pytest.raises(ra.RegallocError, match=r"effort|EFFORT"):
        ra.resolve_policy(name)


def test_what_the_profile_never_ran_is_left_alone():
    function, agent = ra.read_trace(PARSER).function("main"), ra.Agent(ra.resolve_policy("search"), WORK)
    own = ra.run_episode(function, ra.Agent(None, WORK)).score
    assert ra.run_episode(function, agent).score < own
    function.entry_count = 0
    assert ra.run_episode(function, agent).score == own


def test_explain_shows_the_moves_and_what_they_saved():
    explanation = ra.explain(PARSER, "main", ["heuristic", "search"], settings=WORK, budget=0)
    own, searched = explanation.histories
    assert (
        searched.score
        == ra.run_episode(
            ra.read_trace(PARSER).function("main"), ra.Agent(ra.resolve_policy("search"), WORK)
        ).score
    )
    assert searched.score < own.score and sum(move.saved for move in searched.searched.moves) > 0
    assert all(move.kind in str(explanation) for move in searched.searched.moves[:1])


@pytest.mark.parametrize("settings", [None, WORK])
def test_a_note_says_when_it_is_judged_by_the_score(settings):
    notes = []
    ra.compare([PARSER], ["search:1"], settings=settings, workers=1, on_note=notes.append)
    assert ["lowers work" in note for note in notes] == [True] * (settings is None)


@pytest.mark.parametrize("name", ["search", "unguided:4", "fixed"])
def test_it_lowers_work_unless_a_cost_is_chosen(name):
    def total(lowered, judged):
        agent = ra.Agent(ra.resolve_policy(name), ra.Settings(cost=lowered))
        return sum(
            judged.price(each, ra.run_episode(each, agent).code).score for each in ra.read_trace(PARSER)
        )

    work, score = ra.WorkWeights(), ra.ScoreWeights()
    assert total(None, work) == total("work", work) != total("score", work)
    assert name == "fixed" or total("score", score) < total(None, score)


def test_a_name_wins_over_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("fixed", "unguided", "search"):
        Path(name).mkdir()
        assert isinstance(ra.resolve_policy(name), ra.Allocator)


def test_the_loop_says_why_it_stopped():
    function = ra.read_trace(PARSER).function("main")
    search = Search(prepare(function), WORK, Guide(function, WORK.weights))
    assert search.run([TryStrategies(4), Refine(2, 2)]) == StopReason.BUDGET_SPENT
    assert search.run([TryStrategies(4)]) == StopReason.NOTHING_TO_TRY


def test_it_has_no_decisions_to_log(tmp_path):
    with pytest.raises(ra.RegallocError, match="search"):
        ra.collect([PARSER], tmp_path, "search")


@pytest.mark.llvm
def test_the_compiler_takes_only_what_lowers_final_work(tmp_path):
    ra.capture([SOURCES / "parser.c", SOURCES / "sparse.c"], tmp_path, ["-O2"])
    figures = ra.compare([tmp_path], ["search"], backend="llvm", settings=WORK, workers=1).figures("search")
    assert figures.wins and not figures.losses


@pytest.mark.llvm
def test_the_compiler_takes_all_of_what_fixed_gives(tmp_path):
    ra.capture([SOURCES / "parser.c"], tmp_path, ["-O2"])
    twin, real = (
        ra.compare([tmp_path], ["fixed"], backend=backend, workers=1).figures("fixed")
        for backend in ("twin", "llvm")
    )
    assert real.wins and real.losses and (real.wins, real.losses) == (twin.wins, twin.losses)


def test_every_run_gives_the_same_bytes(llvm, tmp_path):
    command = [llvm.clang, "-O2", "-mllvm", "-verify-machineinstrs", "-c", SOURCES / "parser.c", "-o"]
    run(*command, tmp_path / "stock.o", check=True)
    for name in ("first.o", "second.o"):
        result = cc("search", *command, tmp_path / name, flags=["--strict"])
        assert (result.returncode, result.stderr) == (0, "")
    stock, first, second = (Path(tmp_path, f"{name}.o").read_bytes() for name in ("stock", "first", "second"))
    assert stock != first == second


@pytest.mark.parametrize("level", ["-Os", "-Oz"])
@pytest.mark.parametrize(
    "target", [pytest.param(target, marks=pytest.mark.needs(f"{target} headers")) for target in TARGET_FLAGS]
)
def test_code_that_is_optimized_for_size_does_not_grow(llvm, tmp_path, target, level):
    def size():
        sections = run(llvm.llc.with_name("llvm-size"), "-A", tmp_path / "a.o", check=True).stdout
        return sum(int(line.split()[1]) for line in sections.splitlines() if line.startswith(".text"))

    for source in ("parser.c", "sparse.c"):
        words = [llvm.clang, *TARGET_FLAGS[target], level, "-c", SOURCES / source, "-o", tmp_path / "a.o"]
        subprocess.run(words, check=True)
        stock = size()
        assert ra.launch(list(map(str, words)), "search:2", strict=True) == 0
        assert size() <= stock
