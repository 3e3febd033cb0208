"""The `explain` command: finding the function, and what it prints and draws."""

import json
import re
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from episode_samples import ROOT, crowded, toy_corpus, write_module
from page_samples import HOSTILE, read_page

from regalloc_ml import Observation, RegallocError, Settings, explain
from regalloc_ml.cli.main import main
from regalloc_ml.commands.explain.history import OtherDecision
from regalloc_ml.commands.explain.lookup import plain_name
from regalloc_ml.trace.builder import FunctionBuilder

X86 = str(ROOT / "traces" / "x86-64")
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "symbol"),
    [
        ("_ZNK5Graph5ranksEdi", "_ZNK5Graph5ranksEdi"),
        ("ranks", "_ZNK5Graph5ranksEdi"),
        ("Graph::ranks", "_ZNK5Graph5ranksEdi"),
        ("Graph::ranks(double, int) const", "_ZNK5Graph5ranksEdi"),
        ("process<float, 3>", "_Z7processIfLi3EEmiim"),
        ("Median<float>::apply", "_ZNK6MedianIfE5applyERK5ImageIfE"),
    ],
)
def test_a_cpp_function_is_found_by_its_name(name, symbol):
    assert explain(X86, name, "heuristic", budget=0).function == symbol


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_ZN1a1BclEi", "a::B::operator()"),
        ("_ZltRK1AS1_", "operator<"),
        ("_ZN12_GLOBAL__N_14hideEv", "hide"),
        ("_Z4sortIiESt6vectorIT_SaIS1_EES3_", "sort"),
        ("_Z3foov.cold", "foo"),
        ("_Zbroken", "_Zbroken"),
    ],
)
def test_plain_names(symbol, name):
    assert plain_name(symbol) == name


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ([X86, "--function", "cut_chunk"], 1, "did you mean cut_chunks"),
        ([X86, "--function", "rank"], 1, "did you mean Graph::ranks"),
        (
            [X86, "--function", "Median::apply"],
            1,
            "2 functions are called 'Median::apply'; choose one with its symbol",
        ),
        (["--function", "cut_chunks"], 1, "choose one with --target"),
        ([X86, "--function", "main"], 1, "choose one with --module"),
        ([X86, "--function", "main", "--module", "hsah"], 1, "did you mean hash"),
        ([X86, "--function", "main", "--target", "arm"], 1, "they are for x86-64"),
        ([X86, "--function", "grow", "--decision", "999"], 1, "no eviction decision 999"),
        ([X86, "--function", "grow", "--output", "a.pdf"], 1, "must end in .html"),
        ([X86, "--function", "grow", "--output", "no/a.svg"], 1, "there is no folder"),
        ([X86, "--function", "grow", "--output", "a.svg", "--rows", "900:999"], 1, "nothing to draw"),
        ([X86, "--function", "grow", "--output", "a.svg", "--rows", "9"], 2, "FIRST:LAST"),
        ([X86, "--function", "grow", *["--policy", "random"] * 3], 2, "one --policy or two"),
        ([X86, "--function", "grow", "--importance"], 2, "does not go with"),
        ([X86], 2, "needs --function"),
    ],
)
def test_a_mistake_gets_one_message(capsys, words, status, message):
    assert main(["explain", *words]) == status
    output, errors = capsys.readouterr()
    assert message in errors and not output and not list(Path().iterdir())


def test_equal_names_are_told_apart_unless_the_functions_are_equal(tmp_path):
    corpus, notes = toy_corpus(tmp_path), []
    with pytest.raises(RegallocError, match=r"(?s)its trace file alone.*a/one\.trace.*b/one\.trace"):
        explain(corpus, "f")
    assert explain(corpus / "a", "f").scores != explain(corpus / "b", "f").scores
    write_module(corpus / "c" / "again.trace", crowded("g", 9))
    assert explain(corpus, "g", on_note=notes.append).module == "one"
    assert "2 traces hold the same g" in notes[0]
    assert explain([], "main", module="hash", target="riscv64", budget=0).records()[0]["target"] == "riscv64"


def test_the_terminal_and_json(capsys):
    command = ["explain", X86, "--function", "cut_chunks", "--policy", "heuristic", "--policy", "x86-64"]

    def printed(*words):
        assert main([*command, *words]) == 0
        return capsys.readouterr().out

    records = [json.loads(line) for line in printed("--json").splitlines()]
    assert [each["policy"] for each in records] == ["heuristic", "x86-64"]
    assert f"They part by their priorities, after {records[0]['parting']['served']} ranges" in printed()
    decision = printed("--decision", "3")
    for candidate in records[0]["evictions"][3]["candidates"]:
        assert f"{candidate['score']:.1f}" in decision
    assert printed("--all").count("progress is") == sum(each["decisions"] for each in records)
    code = printed("--code")
    assert all(text in code for text in (records[0]["before"], records[0]["after"], records[1]["after"]))


@pytest.mark.parametrize(("cost", "noun"), [("score", "LLVM's score"), ("work", "Work")])
def test_every_form_names_its_cost(tmp_path, cost, noun):
    explanation = explain(toy_corpus(tmp_path), "hot", "heuristic", settings=Settings(cost=cost), budget=0)
    assert f"{noun} (lower is better)" in str(explanation) and noun in str(explanation.decision(0))
    assert f"{noun} ".lower() in "".join(ElementTree.fromstring(explanation.svg()).itertext()).lower()
    assert explanation.records()[0]["cost"] == cost


def tips(svg):
    return [title.text for title in ElementTree.fromstring(svg).iter(f"{SVG}title")]


def test_the_picture_marks_all_spill_code_in_order():
    explanation = explain(X86, "cut_chunks", "heuristic", budget=0)
    shapes = [
        (float(path.get("d")[1:].split()[0]), path[0].text)
        for path in ElementTree.fromstring(explanation.svg()).iter(f"{SVG}path")
        if len(path) and "decision" in path[0].text
    ]
    added = explanation.records()[0]["added"]
    assert len(shapes) == len(added) > 5
    for kind in ("spill", "reload"):
        drawn = [tip.split(" of ")[1].split()[0] for _, tip in sorted(shapes) if f"{kind} of" in tip]
        assert drawn == [each["original"] for each in added if each["kind"] == kind]
    assert not any("spill of" in tip for tip in tips(explanation.svg((76, 99))))


def test_a_large_function_gets_a_picture_of_bounded_size_and_a_closer_look(tmp_path):
    def long_function(count):
        builder = FunctionBuilder("f", registers=3)
        for number in range(count):
            following = f"b{number + 1}" if number + 1 < count else ""
            block = builder.block(f"b{number}", frequency=100 if number == 300 else 1, to=following)
            for name in "abcd":
                block.load(name)
            for name in "abcd":
                block.store(name)
        block.ret("")
        return explain(write_module(tmp_path / "m.trace", builder), "f", "heuristic", budget=0)

    small, large = long_function(400), long_function(900)
    assert len(large.svg()) < 1.3 * len(small.svg()) and len(large.svg()) < 500_000
    small.save("page.html")
    page = read_page("page.html")
    first, last = map(int, page.text.partition(", rows ")[2].split("\n")[0].split(" to "))
    assert first < 300 * 9 < last < first + 250


def test_names_stay_text_everywhere(tmp_path, capsys):
    trace = str(write_module(tmp_path / "m.trace", crowded(HOSTILE)))
    outputs = [word for suffix in ("html", "svg", "png") for word in ("--output", f"out.{suffix}")]
    assert main(["explain", trace, "--function", HOSTILE, "--all", "--code", *outputs]) == 0
    assert "\x1b" not in capsys.readouterr().out
    page = read_page("out.html")
    assert "<script>" in page.text and "svg" in page.tags
    assert "<script>" in ElementTree.parse("out.svg").find(f"{SVG}desc").text
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "start"), [("out.html", b"<!DOC"), ("out.svg", b"<svg"), ("out.png", b"\x89PNG")]
)
def test_a_file_is_replaced_and_a_folder_is_not(tmp_path, name, start):
    explanation = explain(toy_corpus(tmp_path), "easy")
    Path(name).write_text("earlier")
    explanation.save(name)
    assert Path(name).read_bytes().startswith(start)
    Path(name).unlink()
    Path(name).mkdir()
    with pytest.raises(RegallocError, match="it is a folder"):
        explanation.save(name)


def test_decisions_of_other_kinds_are_shown_in_every_form(tmp_path):
    explanation = explain(toy_corpus(tmp_path), "hot", "heuristic", budget=0)
    assert (
        explanation.records()[0]["other_decisions"] == []
        and "other decision" not in explanation._repr_html_()
    )
    (history,) = explanation.histories
    score, layout = history.outcome.score, np.dtype([("mask", "int64", (3,)), ("<b>", "float32")])

    def seen(weight):
        return Observation(np.array([([1, 0, 1], weight)], layout).tobytes(), layout, "hot", 0)

    history.others += [
        OtherDecision("rehome", 0, 2, seen(0.5), {0: score / 2, 2: score}, turns=0),
        OtherDecision("<script>", 0, 1.25, seen(np.inf), {}, turns=0),
        *(OtherDecision("rehome", ordinal, 0, seen(1), {}, turns=0) for ordinal in range(1, 10)),
    ]
    assert json.loads(json.dumps(explanation.records(), allow_nan=False))[0]["other_decisions"][:2] == [
        {
            "kind": "rehome",
            "decision": 0,
            "answer": 2,
            "features": {"mask": [1, 0, 1], "<b>": 0.5},
            "scores": {"0": score / 2, "2": score},
        },
        {
            "kind": "<script>",
            "decision": 0,
            "answer": 1.25,
            "features": {"mask": [1, 0, 1], "<b>": None},
            "scores": {},
        },
    ]
    explanation.save("page.html")
    text, page = (" ".join(each.split()) for each in (str(explanation), read_page("page.html").text))
    for form in (text, page):
        assert "0 2 0: -50.00%, 2: 0 mask 1 0 1, <b> 0.5" in form
        assert "0 1.25 - mask 1 0 1, <b> inf" in form.partition("<script> decisions")[2]
    assert "were asked, 8 of 10" in text and "9 0 - mask" not in text
    assert "11 other decisions" in page and "9 0 - mask" in page


def test_the_page_has_every_line_of_the_code():
    explanation = explain(X86, "cut_chunks", "heuristic", budget=0)
    explanation.save("page.html")
    shown = " ".join(read_page("page.html").text.partition("Side by side")[2].split())
    for line in (explanation.code() + explanation.code("heuristic")).splitlines():
        assert " ".join(line.split()[0 if line.startswith("bb.") else 1 :]) in shown


def test_the_summary_comes_first_and_the_source_stands_beside_the_picture():
    explain(X86, "cut_chunks", "heuristic", budget=0).save("page.html")
    page = read_page("page.html")
    assert page.tags.index("table") < page.tags.index("svg")
    lines = (ROOT / "traces" / "src" / "hash.c").read_text().splitlines()
    assert next(line for line in lines if "cut_chunks(" in line) in page.text and "1 reload" in page.text


def test_a_trace_without_its_source_has_only_the_picture():
    explain(shutil.copy(f"{X86}/hash.trace", "."), "cut_chunks", "heuristic", budget=0).save("page.html")
    assert 'class="pictures"' in (page := Path("page.html").read_text()) and 'class="source"' not in page


def test_inlined_code_has_the_line_of_its_call_in_picture_and_code():
    lines = (ROOT / "traces" / "src" / "compressor.c").read_text().splitlines()
    explanation = explain(X86, "invent_text", "heuristic", budget=0)
    explanation.save("picture.svg")
    drawn, listed = (
        set(map(int, re.findall(r"compressor\.c:(\d+) \(from sample\.h:", text)))
        for text in (Path("picture.svg").read_text(), explanation.code())
    )
    assert drawn and drawn <= listed and all("random" in lines[number - 1] for number in drawn)


def test_only_png_needs_matplotlib(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    explanation = explain(toy_corpus(tmp_path), "hot", ["heuristic", "linear"])
    assert "<svg" in explanation._repr_html_()
    with pytest.raises(RegallocError, match="needs matplotlib"):
        explanation.save("out.png")


def test_the_readmes_picture_is_what_its_command_draws():
    (line,) = [
        line for line in (ROOT / "README.md").read_text().splitlines() if "--output docs/explain.svg" in line
    ]
    Path("docs").mkdir()
    Path("traces").symlink_to(ROOT / "traces")
    assert main(line.split()[1:]) == 0
    assert Path("docs/explain.svg").read_text() == (ROOT / "docs" / "explain.svg").read_text(), (
        f"run `{line}`"
    )
