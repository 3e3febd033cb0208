"""The examples in docs/traces.md run, and print what the page shows."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "traces.md").read_text()
READING, BUILDING = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def test_reading_a_bundled_trace(capsys: pytest.CaptureFixture[str]) -> None:
    exec(READING, {})
    assert re.match(r"function \S+ \(\S+\)\nbb\.0 \(frequency 1", capsys.readouterr().out)


def test_building_and_allocating(capsys: pytest.CaptureFixture[str]) -> None:
    exec(BUILDING, {})
    assert f"```text\n{capsys.readouterr().out.rstrip()}\n```" in PAGE
