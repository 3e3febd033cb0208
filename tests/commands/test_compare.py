"""Comparing policies: the figures, the gate and the outputs."""

import csv
import html
import json
import math
import os
import re
import subprocess
import sys

import numpy as np
import pandas
import pytest
from episode_samples import PARSER, crowded, toy_corpus, write_module
from page_samples import read_page

from regalloc_ml import (
    Advisor,
    Comparison,
    Options,
    RegallocError,
    ScoreWeights,
    Settings,
    WorkWeights,
    allocate,
    capture,
    compare,
)
from regalloc_ml.cli.main import main
from regalloc_ml.commands.compare.plot import plot_spread
from regalloc_ml.commands.compare.scores import ALL, PolicyResult, ScoredFunction
from regalloc_ml.commands.report.statistics import figures
from regalloc_ml.cost.model import Cost

PARTS = ScoreWeights().part_names


def made_up(*pairs, work=(10, 10), backend="twin"):
    """Functions whose scores, before and after, are all stores, and whose work is all instructions."""

    def results(pair):
        return [
            PolicyResult(Cost(score, (0, score, 0, 0)), Cost(own, (own, 0, 0)))
            for score, own in zip(pair, work, strict=True)
        ]

    functions = [ScoredFunction(f"f{number}", True, results(pair)) for number, pair in enumerate(pairs)]
    return Comparison(["before", "after"], functions, ScoreWeights(), backend)


@pytest.mark.parametrize(
    ("backend", "noun", "field"), [("twin", "Estimated work", "work"), ("llvm", "Final work", "final_work")]
)
def test_every_output_has_work_beside_the_score(tmp_path, backend, noun, field):
    comparison = made_up((100, 107.5), work=(1000, 979), backend=backend)
    comparison.write_markdown(tmp_path / "out.md")
    comparison.write_html(tmp_path / "out.html")
    markdown = (tmp_path / "out.md").read_text().replace("|", "")
    pages = (
        read_page(tmp_path / "out.html").text,
        html.unescape(re.sub("<.*?>", " ", comparison._repr_html_())),
    )
    for text in (" ".join(each.split()) for each in (str(comparison), markdown, *pages)):
        assert "after LLVM's score +7.50%" in text and f"after {noun} -2.10%" in text
    assert "100.0 107.5 +7.50% -2.10%" in " ".join(str(comparison).split())

    assert all(row["cost"] == "score" and row[field] for row in comparison.records())
    record = comparison.summary().iloc[1]
    assert list(record[["geomean", field, f"{field}_geomean"]]) == pytest.approx([0.075, 979, -0.021])
    comparison.write_csv(tmp_path / "out.csv")
    for row in (comparison.dataframe().iloc[1], pandas.read_csv(tmp_path / "out.csv").iloc[1]):
        assert list(row[[field, f"{field}_baseline", f"{field}_change"]]) == pytest.approx(
            [979, 1000, -0.021]
        )
        assert row["cost"] == "score"

    for figure in (comparison.plot(), plot_spread(comparison)):
        half = len(figure.axes) // 2
        for axes, name in zip(figure.axes, ["LLVM's score"] * half + [noun] * half, strict=True):
            assert axes.get_title().startswith(name)
            assert name.lower() in (axes.get_xlabel() + axes.get_ylabel()).lower()


def test_work_is_the_same_under_any_cost_and_is_shown_once_where_it_is_the_cost(tmp_path):
    corpus = toy_corpus(tmp_path)
    by_score, by_work, reweighted = (
        compare(corpus, ["random"], settings=Settings(cost=cost), workers=1)
        for cost in ("score", "work", WorkWeights(read=5))
    )
    for comparison in (by_score, by_work, reweighted):
        assert comparison.figures("random", measure="work") == by_work.figures("random")
    assert all((row["cost"], row["work"]) == ("work", row["score"]) for row in by_work.records())
    assert [len(each.plot().axes) for each in (by_score, by_work, reweighted)] == [6, 3, 6]
    assert 2 * str(by_work).count("made of") == str(by_score).count("made of") == 2
    assert "read 5" in str(reweighted) and "LLVM's score" not in str(by_work)
    with pytest.raises(RegallocError, match="the measure must be score or work"):
        by_score.figures("random", measure="time")


def test_work_that_a_compiler_did_not_count_is_called_unknown():
    comparison = made_up((1, 2), work=(math.nan, math.nan), backend="llvm")
    assert "final work is unknown" in str(comparison) and comparison.final_work("after") is None
    json.dumps(comparison.records(), allow_nan=False)


def test_the_figures_of_known_scores():
    found = made_up((10, 5), (10, 40), (7, 7), (0, 0)).figures("after")
    assert (found.functions, found.wins, found.ties, found.losses) == (4, 1, 2, 1)
    assert (found.geomean, found.sum) == pytest.approx((2**0.25 - 1, 52 / 27 - 1))
    assert found.geomean_low < found.geomean < found.geomean_high
    assert found.sum_low < found.sum < found.sum_high


def test_the_interval_is_that_of_a_normal_mean():
    logarithms = np.random.default_rng(1).normal(0, 0.1, 2500)
    found = figures(np.exp(logarithms), np.ones(2500))
    assert found.geomean_high - found.geomean_low == pytest.approx(2 * 1.96 * 0.1 / 50, rel=0.1)


def test_tiny_winners_do_not_hide_a_hot_loser():
    comparison = made_up(*[(10, 8)] * 100, (1, 3), (1e6, 1.1e6))
    assert comparison.figures("after").geomean < -0.15
    assert [each.function for each in comparison.regressions("after")] == ["f101", "f100"]
    assert comparison.regressions("after", by_ratio=True)[0].function == "f100"
    assert "LOSES in the sum, most of all in f101" in str(comparison)
    assert [reason.split(" gains")[0] for reason in comparison.shortfalls(5)] == ["after: the sum"]
    assert not comparison.shortfalls(-10)


def test_nothing_to_compare_fails_the_gate():
    comparison = made_up()
    assert comparison.figures("after").geomean is None and comparison.shortfalls(0)
    assert "<img" in comparison._repr_html_()


def test_the_scores_are_those_of_allocate(tmp_path):
    corpus, settings = toy_corpus(tmp_path), Settings(weights=ScoreWeights(load=3))
    comparison = compare(corpus, ["random", "heuristic", "linear"], settings=settings, workers=1)
    assert (comparison.policies, comparison.projects) == (("heuristic", "random", "linear"), ("a", "b"))
    for policy in comparison.policies:
        scores = [result.score for result in allocate([corpus], policy, settings=settings, workers=1)]
        assert comparison.scores(policy).tolist() == scores
        assert sum(comparison.split(policy, ALL).values()) == pytest.approx(sum(scores))
    counts = [
        (record["scope"], record["project"], record["functions"]) for record in comparison.records()[::3]
    ]
    assert counts[:4] == [("deciding", None, 4), ("all", None, 5), ("deciding", "a", 2), ("all", "a", 3)]
    assert (
        comparison.records() == compare(corpus, ["random", "linear"], settings=settings, workers=2).records()
    )
    table = comparison.dataframe()
    assert len(table) == 15 and np.allclose(table[list(PARTS)].sum(axis=1), table["score"])
    assert len(comparison.summary()) == 18


def test_a_function_that_is_built_twice_counts_once(tmp_path, capsys):
    functions = [crowded("f"), crowded("g", 9), crowded("hot", 8, frequency=1000)]
    once = write_module(tmp_path / "once" / "a.trace", *functions, crowded("f", 6, registers=3))
    write_module(tmp_path / "all" / "static" / "a.trace", *functions)
    write_module(tmp_path / "all" / "static" / "b.trace", *functions[:2])
    # Another f, which also moves g to the module's second register file.
    write_module(tmp_path / "all" / "with" / "a.trace", crowded("f", 6, registers=3), functions[1])
    right, found = (compare(place, ["random"], workers=1) for place in (once, tmp_path / "all"))
    assert found.figures("random") == right.figures("random") and right.figures("random").functions == 4
    assert found.split("random") == right.split("random")
    assert [each.function for each in found.regressions("random")] == [
        each.function for each in right.regressions("random")
    ]
    counts = [(each["project"], each["functions"], each["repeats"]) for each in found.records()[::4]]
    assert counts == [(None, 4, 3), ("static", 3, 2), ("with", 2, 0)]
    assert "3 repeats" in str(found) and "repeat" not in str(right)
    assert found.dataframe()["repeat"][::2].tolist() == [False] * 3 + [True, True, False, True]

    assert main(["allocate", str(tmp_path / "all"), "--policy=random", "--workers=1"]) == 0
    table = " ".join(capsys.readouterr().out.split())
    assert f"{right.figures('random').geomean:+.2%} Scores" in table and "without 3 repeats" in table


@pytest.mark.llvm
@pytest.mark.parametrize("backend", ["twin", "llvm"])
def test_a_template_counts_once_and_a_namesake_does_not_repeat(tmp_path, backend):
    template = "template <class T> [[gnu::noinline]] T cube(T x) { return x * x * x; }\n"
    for name, body in (("a", "x + 1"), ("b", "x / y")):
        own = f"[[gnu::noinline]] static int own(int x, int y) {{ return {body}; }}\n"
        (tmp_path / f"{name}.cpp").write_text(
            f"{template}{own}int {name}(int x) {{ return own(x, cube(x)); }}"
        )
    capture([tmp_path], tmp_path / "static", workers=1)
    capture([tmp_path], tmp_path / "shared", ["-fPIC", "-g"], workers=1)
    comparison = compare(tmp_path, ["linear"], backend=backend, workers=1)
    assert (comparison.figures("linear", ALL).functions, comparison.repeats()) == (5, 7)


def test_a_function_that_fails_under_one_policy_is_left_out_for_all(tmp_path):
    advisors = [Advisor(lambda seen: None), Advisor(lambda seen: 20 if seen.function == "g" else None)]
    errors = []
    comparison = compare(toy_corpus(tmp_path), advisors, workers=1, on_error=errors.append)
    assert comparison.policies == ("heuristic", "<lambda>", "<lambda> (2)")
    assert len(comparison.scores("heuristic")) == 4
    assert len(errors) == 1 and "evict decision 0 of g" in errors[0]


def test_the_command_prints_json_and_gates(tmp_path, capsys):
    command = ["compare", str(toy_corpus(tmp_path)), "--policy=heuristic", "--baseline=random", "--workers=1"]
    assert main([*command, "--json"]) == 0
    record = json.loads(capsys.readouterr().out.splitlines()[1])
    gain = -100 * record["geomean"]
    assert (record["policy"], record["baseline"]) == ("heuristic", "random") and gain > 0
    assert main([*command, f"--min_gain={gain - 0.01}"]) == 0
    assert f"{record['geomean']:+.2%}" in capsys.readouterr().out
    assert main([*command, f"--min_gain={gain + 0.01}"]) == 1
    assert "the geometric mean gains" in capsys.readouterr().err
    assert main([*command, f"--min_gain={math.nan}"]) == 2


def test_names_stay_text(tmp_path):
    name = '=<b>"[red],$\\x$\x1b'
    path = write_module(tmp_path / "$\\bad$" / "one.trace", crowded(name))
    comparison = compare(path, [Advisor(lambda seen: seen.legal[0], name="_$\\no$")], workers=1)
    assert "[red]" in str(comparison) and "\x1b" not in str(comparison)
    page = comparison._repr_html_()
    assert "&lt;b&gt;" in page and "<b>" not in page and "<img" in page
    comparison.write_csv(tmp_path / "scores.csv")
    with (tmp_path / "scores.csv").open(newline="") as stream:
        assert [row["function"] for row in csv.DictReader(stream)] == [f"'{name}"] * 2


@pytest.mark.parametrize("flag", ["--csv", "--html"])
def test_an_output_replaces_any_file_but_our_stored_data(tmp_path, capsys, flag):
    command = ["compare", str(toy_corpus(tmp_path)), "--policy=linear", "--workers=1"]
    (tmp_path / "notes.txt").write_text("mine")
    assert main([*command, "--csv", str(tmp_path / "notes.txt")]) == 0
    assert "linear" in (tmp_path / "notes.txt").read_text()
    for name in ("one.trace", "one.evict.log", "plan.json"):
        (tmp_path / name).write_text("mine")
        assert main([*command, flag, str(tmp_path / name)]) == 1
        assert "is not replaced" in capsys.readouterr().err and (tmp_path / name).read_text() == "mine"
    assert main([*command, flag, str(tmp_path)]) == 1
    assert "it is a folder" in capsys.readouterr().err


def test_a_missing_library_names_the_extra(monkeypatch):
    comparison = made_up((1, 2))
    for module, method in (("pandas", comparison.dataframe), ("matplotlib", comparison.plot)):
        monkeypatch.setitem(sys.modules, module, None)
        with pytest.raises(RegallocError, match=rf"needs {module}.*pip install .\.\[notebook\]"):
            method()
    assert "<table>" in comparison._repr_html_()


@pytest.mark.llvm
def test_the_compiler_follows_what_if_settings():
    twin, built = (
        compare(PARSER, ["linear"], backend=backend, settings=Settings(Options(register_limit=10))).scores(
            "linear"
        )
        for backend in ("twin", "llvm")
    )
    assert built == pytest.approx(twin) != compare(PARSER, ["linear"]).scores("linear")


@pytest.mark.llvm
def test_both_backends_agree_and_a_bad_module_is_named(tmp_path):
    policies, errors = ["linear", Advisor(lambda seen: seen.legal[0], lambda seen: seen["li_size"])], []
    twin = compare(PARSER, policies, workers=1).dataframe()
    traces = [PARSER, write_module(tmp_path / "toy.trace", crowded())]
    real = compare(traces, policies, backend="llvm", workers=2, on_error=errors.append).dataframe()
    assert np.allclose(real[["score", *PARTS]], twin[["score", *PARTS]], rtol=1e-6)
    assert real["deciding"].equals(twin["deciding"])
    assert len(errors) == 1 and "toy.trace does not record the compiler command" in errors[0]


def test_a_closed_output_loses_no_file(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    files = [f"--csv={tmp_path / 'scores.csv'}", f"--html={tmp_path / 'report.html'}"]
    command = [
        sys.executable,
        "-m",
        "regalloc_ml.cli",
        "compare",
        PARSER,
        "--policy=linear",
        "--workers=1",
        *files,
    ]
    assert subprocess.run(command, stdout=writing).returncode != 0
    os.close(writing)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["report.html", "scores.csv"]
