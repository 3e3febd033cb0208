"""One description of a table, as text and as HTML; and the numbers in it."""

import io
import math

import pytest
from page_samples import HOSTILE, read_page

from regalloc_ml.commands.report.changes import geomean_change
from regalloc_ml.commands.report.formats import format_change, format_frequency
from regalloc_ml.commands.report.pages import Details, write_page
from regalloc_ml.commands.report.tables import TextTable, as_text, print_blocks, table_lines


def test_words_go_left_and_numbers_right():
    table = TextTable(
        "Title", ["Name", "Score", "Note"], [["a", "1.5", "fine"], ["名前", "1,000.0", ""]], notes=1
    )
    assert list(table_lines(table)) == [
        "Title",
        "Name    Score  Note",
        "-------------------",
        "a         1.5  fine",
        "名前  1,000.0",
        "",
    ]


@pytest.mark.parametrize("width", [10, 45, 80])
def test_a_narrow_table_folds_names_and_never_numbers(width):
    number = "+22.03% [+3.67, +46.12]"
    lines = list(table_lines(TextTable("", ["Name", "Change"], [["x" * 100, number]]), width))
    assert max(map(len, lines)) == max(width, 37)
    assert number in lines[2] and "".join(lines).count("x") == 100


def test_notes_that_would_be_squeezed_follow_the_table():
    note = "a long story " * 10
    assert f"\n{'k' * 20}: a long" in as_text(
        [TextTable("", ["", "", ""], [["k" * 20, "n" * 130, note]], 2, 1)]
    )


def test_only_a_terminal_gets_bold_and_ascii_gets_an_ascii_rule(monkeypatch):
    table = TextTable("", ["Name"], [["a"], ["b"]], marked=[1])
    monkeypatch.setenv("TERM", "xterm")
    stream = io.TextIOWrapper(io.BytesIO(), "ascii")
    print_blocks([table], stream)
    assert stream.buffer.getvalue() == b"Name\n----\na\nb\n\n"
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "\na\n\x1b[1mb\x1b[0m\n" in as_text([table])


def test_every_block_keeps_a_name_as_text(tmp_path):
    blocks = [HOSTILE, TextTable(HOSTILE, [HOSTILE], [[HOSTILE]])]
    assert as_text(blocks).count("[bold]\\x1b[31m & \\udcff") == 4
    write_page(tmp_path / "page.html", HOSTILE, [Details(HOSTILE, blocks)])
    assert read_page(tmp_path / "page.html").text.count(ascii(HOSTILE)[1:-1]) == 7


@pytest.mark.parametrize(
    ("scores", "baselines", "ratio"),
    [([5, 80], [10, 10], 2), ([0, 4], [0, 1], 2), ([0], [0.99], 0.01), ([0.99], [0], 100)],
)
def test_only_a_pair_with_a_zero_is_offset(scores, baselines, ratio):
    assert math.isclose(geomean_change(scores, baselines) + 1, ratio)


def test_no_scores_have_no_mean():
    assert format_change(geomean_change([], [])) == "-"


def test_a_frequency_takes_the_unit_of_its_rounded_value():
    texts = {0.25: "0.25", 9999: "9999", 12_345: "12.3k", 999_999: "1M", 2.5e9: "2.5G", 999.9e9: "1e+12"}
    assert {frequency: format_frequency(frequency) for frequency in texts} == texts
