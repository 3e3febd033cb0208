"""A comparison as an HTML report."""

import sys

import pytest
from episode_samples import crowded, toy_corpus, write_module
from page_samples import HOSTILE, read_page

from regalloc_ml import Advisor, Settings, WorkWeights, compare
from regalloc_ml.cli.main import main


@pytest.mark.filterwarnings("ignore:Glyph")
def test_the_report_has_the_figures_plots_and_functions_as_text(tmp_path):
    write_module(toy_corpus(tmp_path) / "<b>$a$" / "<i>.trace", crowded(HOSTILE, 9))
    wasteful = Advisor(split=lambda seen: seen.legal[-1], name="<script>$^$")
    comparison = compare(
        tmp_path, [wasteful, "heuristic"], settings=Settings(weights=WorkWeights()), workers=1
    )
    comparison.write_html(tmp_path / "report.html")
    page = read_page(tmp_path / "report.html")
    assert len(page.sources) == 2 and not {"b", "i"} & set(page.tags)
    assert f"{comparison.figures(wasteful.name).geomean:+.2%}" in page.text
    assert "Instructions" in page.text and "Copies" not in page.text
    worst = comparison.regressions(wasteful.name, 1)[0]
    assert (
        f"{worst.function}\n{worst.baseline:,.1f}\n{worst.score:,.1f}"
        in page.text.partition("largest losses")[2]
    )
    assert "<script>alert" in page.text


def test_the_command_writes_it_with_or_without_plots(tmp_path, capsys, monkeypatch):
    report = tmp_path / "report.html"
    command = [
        "compare",
        str(toy_corpus(tmp_path)),
        "--policy",
        "random",
        "--workers",
        "1",
        "--html",
        str(report),
    ]
    assert main(command) == 0 and len(read_page(report).sources) == 2
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert main(command) == 0
    assert "has no plots" in capsys.readouterr().err
    assert not read_page(report).sources and "Win/tie/loss" in read_page(report).text
    report.unlink()
    report.mkdir()
    assert main(command) == 1
    output, errors = capsys.readouterr()
    assert "it is a folder" in errors and not output


def test_a_report_without_decisions_says_so(tmp_path):
    comparison = compare(write_module(tmp_path / "easy.trace", crowded("easy", 1)), ["linear"], workers=1)
    comparison.write_html(tmp_path / "report.html")
    assert "no function meets an eviction decision" in read_page(tmp_path / "report.html").text
