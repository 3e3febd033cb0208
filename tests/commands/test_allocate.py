"""The allocate command."""

import json
import shutil

import gin
import pytest

from regalloc_ml.cli.main import main
from regalloc_ml.commands.allocate import allocate as release_mode
from regalloc_ml.support.files import bundled
from regalloc_ml.trace.builder import FunctionBuilder
from regalloc_ml.trace.files import read_trace, write_trace
from regalloc_ml.trace.module import Trace

PARSER = bundled("traces") / "x86-64" / "parser.trace"


@pytest.fixture(autouse=True)
def fresh_bindings():
    yield
    gin.clear_config()


def run(capsys, *words):
    status = main(["allocate", "--workers=1", *map(str, words)])
    output, messages = capsys.readouterr()
    rows = [json.loads(line) for line in output.splitlines()] if "--json" in words else output
    return status, rows, messages


def test_json_has_one_object_for_every_function(capsys):
    status, rows, messages = run(capsys, PARSER, "--policy=heuristic", "--json")
    stored = read_trace(PARSER).stored
    assert status == 0
    assert [row["function"] for row in rows] == [function.name for function in stored]
    assert [row["score"] for row in rows] == pytest.approx([function.llvm_score.total for function in stored])
    assert {(row["module"], row["policy"], row["valid"]) for row in rows} == {("parser", "heuristic", True)}
    assert any(row["decisions"] for row in rows)
    assert all(row["seconds"] >= 0 for row in rows)
    assert "policy heuristic" in messages


def test_nocheck_claims_nothing(capsys):
    _, rows, _ = run(capsys, PARSER, "--nocheck", "--json")
    assert {row["valid"] for row in rows} == {None}


def test_the_table_sets_the_policy_against_the_heuristic(capsys):
    status, table, messages = run(capsys, PARSER, "--policy=linear")
    baseline = sum(function.llvm_score.total for function in read_trace(PARSER).stored)
    assert status == 0
    assert all(word in table for word in ("parser", "heuristic", "linear", f"{baseline:,.1f}"))
    assert "policy linear (eviction: " in messages


@pytest.mark.parametrize(("cost", "noun"), [("score", "LLVM's score"), ("work", "work")])
def test_the_output_names_its_cost(capsys, cost, noun):
    words = PARSER, "--policy=heuristic", "--nocheck", f"--cost={cost}"
    assert f"sums of {noun};" in run(capsys, *words)[1]
    assert {row["cost"] for row in run(capsys, *words, "--json")[1]} == {cost}


def test_results_do_not_depend_on_the_workers(capsys):
    found = [run(capsys, PARSER, "--policy=random:5", "--json", f"--workers={count}")[1] for count in (1, 3)]
    assert [{**row, "seconds": 0} for row in found[0]] == [{**row, "seconds": 0} for row in found[1]]


def test_score_weights_come_from_gin(capsys):
    zeros = [
        f"--gin_param=ScoreWeights.{name}=0" for name in ("load", "store", "cheap_remat", "expensive_remat")
    ]
    _, rows, _ = run(capsys, PARSER, "--json", "--gin_param=ScoreWeights.copy=1", *zeros)
    assert [row["score"] for row in rows] == [row["counts"]["copies"] for row in rows]
    assert any(row["score"] for row in rows)


def test_bad_files_and_impossible_functions_do_not_stop_the_rest(capsys, tmp_path):
    shutil.copy(PARSER, tmp_path / "good.trace")
    (tmp_path / "cut.trace").write_bytes(PARSER.read_bytes()[:999])
    write_trace(Trace("empty", {}, []), tmp_path / "empty.trace")
    builder = FunctionBuilder("crowded", registers=2)
    entry = builder.block("entry")
    for name in "abc":
        entry.load(name)
    entry.store("a, b, c")
    write_trace(Trace("toy", {}, [builder.store()]), tmp_path / "toy.trace")

    status, rows, messages = run(capsys, tmp_path, "--json")
    assert status == 1
    assert [row["valid"] for row in rows] == [True] * len(read_trace(PARSER)) + [False]
    assert rows[-1]["score"] is None
    assert "cut.trace" in messages
    assert "crowded: ran out of gpr registers for `STORE" in messages


def test_a_wrong_allocation_is_reported(capsys, monkeypatch):
    real = release_mode.run_episode

    def with_one_register(function, agent):
        outcome = real(function, agent)
        virtual = [at for at, register in enumerate(outcome.code.virtual) if register >= 0]
        for operand in virtual:
            outcome.code.physical[operand] = outcome.code.physical[virtual[0]]
        return outcome

    monkeypatch.setattr(release_mode, "run_episode", with_one_register)
    status, rows, messages = run(capsys, PARSER, "--json")
    assert status == 1
    assert not any(row["valid"] for row in rows)
    assert "wrongly allocated" in messages


def test_an_unknown_policy_lists_the_known_ones(capsys):
    status, output, messages = run(capsys, "--policy=linaer")
    assert (status, output) == (1, "")
    assert "linear" in messages
