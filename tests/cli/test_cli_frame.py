"""Dispatch, help, errors and gin flags: what every command shares."""

import errno
import subprocess
import sys
import types
from collections.abc import Iterator
from pathlib import Path

import gin
import pytest
from absl import flags as absl_flags

from regalloc_ml.cli import gin_flags
from regalloc_ml.cli.flags import define_settings_flags
from regalloc_ml.cli.main import COMMANDS, main
from regalloc_ml.support.errors import RegallocError


@gin.configurable(module="frame_test")
def knobs(first: int = 0, second: int = 0) -> tuple[int, int]:
    return first, second


@pytest.fixture
def probe(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[types.SimpleNamespace]:
    """A command that takes the gin flags and records its arguments."""

    def run(flags: absl_flags.FlagValues, arguments: list[str], passthrough: list[str]) -> int:
        if command.error:
            raise command.error
        gin_flags.apply_gin_flags(flags)
        command.seen = (arguments, passthrough)
        return 0

    command = types.SimpleNamespace(define_flags=define_settings_flags, run=run, error=None, __spec__=None)
    monkeypatch.setitem(sys.modules, "regalloc_ml.cli.probe", command)
    monkeypatch.setitem(COMMANDS, "probe", "A test's command")
    monkeypatch.chdir(tmp_path)
    yield command
    gin.clear_config()


@pytest.mark.parametrize("name", COMMANDS)
def test_help_is_short_and_has_an_example(name: str, capsys: pytest.CaptureFixture[str]) -> None:
    assert main([name, "--help"]) == 0
    output, errors = capsys.readouterr()
    assert f"regalloc-ml {name}" in output and "example" in output.lower()
    assert len(output.splitlines()) <= 45 and "absl" not in output and errors == ""


def test_the_overview_imports_no_command() -> None:
    script = "import sys; from regalloc_ml.cli.main import main; main(['--help']); print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert all(summary in output for summary in COMMANDS.values())
    assert not {"numpy", "gin", "rich", "regalloc_ml.llvm"} & set(output.split())


def test_all_after_the_first_separator_passes_through(probe: types.SimpleNamespace) -> None:
    assert main(["probe", "a", "--gin_param", "knobs.first=1", "b", "--", "--help", "--", "-c"]) == 0
    assert probe.seen == (["a", "b"], ["--help", "--", "-c"])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["captur"], "the commands are optimize"),
        (["probe", "--gin_fil=a"], "gin_fil"),
        (["probe", "--gin_file"], "gin_file"),
    ],
)
def test_a_wrong_command_line_is_one_line(
    probe: types.SimpleNamespace, capsys: pytest.CaptureFixture[str], words: list[str], cause: str
) -> None:
    assert main(words) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (RegallocError("a.trace is cut short"), 1, "a.trace is cut short"),
        (OSError(errno.ENOSPC, "No space left on device", "a.log"), 1, "a.log: No space left on device"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_a_failure_is_one_line(
    probe: types.SimpleNamespace,
    capsys: pytest.CaptureFixture[str],
    error: Exception,
    status: int,
    message: str,
) -> None:
    probe.error = error
    assert main(["probe"]) == status
    assert capsys.readouterr().err == f"regalloc-ml: {message}\n"


def test_gin_files_as_people_save_them(probe: types.SimpleNamespace) -> None:
    Path("settings").mkdir()
    Path("settings/base.gin").write_bytes(b"\xef\xbb\xbfknobs.first = 1\r\nknobs.second = 1\r\n")
    Path("settings/own.gin").write_bytes(b"\xef\xbb\xbfinclude 'base.gin'\r\nknobs.second = \\\r\n  2\r\n")
    assert main(["probe", "--gin_file", "settings/own.gin"]) == 0
    assert knobs() == (1, 2)
    assert main(["probe", "--gin_param", "knobs.first=3", "--gin_file", "settings/own.gin"]) == 0
    assert knobs() == (3, 2)


@pytest.mark.parametrize("name", ["quick", "quick.gin", "configs/quick.gin"])
def test_a_bundled_gin_file_is_found_by_name(
    probe: types.SimpleNamespace, monkeypatch: pytest.MonkeyPatch, name: str
) -> None:
    Path("shipped").mkdir()
    Path("shipped/quick.gin").write_text("knobs.first = 7")
    monkeypatch.setattr(gin_flags, "bundled", lambda _: Path("shipped"))
    assert main(["probe", "--gin_file", name]) == 0
    assert knobs() == (7, 0)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (b"\nknobs.frist = 1", ["bad.gin:2", "frist"]),
        (b"nobs.first = 1", ["bad.gin:1", "nobs"]),
        (b"\n\nknobs.first 1", ["bad.gin:3"]),
        (b"knobs.first = (1,", ["bad.gin"]),
        (b"import no_such_module", ["bad.gin", "no_such_module"]),
        (b"include 'bad.gin'", ["bad.gin includes itself"]),
        (b"include 'gone.gin'", ["there is no gin file gone.gin"]),
        (b"\n# gr\xf6\xdfe", ["bad.gin is not UTF-8", "line 2"]),
    ],
)
def test_a_gin_typo_is_one_line(
    probe: types.SimpleNamespace, capsys: pytest.CaptureFixture[str], text: bytes, parts: list[str]
) -> None:
    Path("bad.gin").write_bytes(text)
    assert main(["probe", "--gin_file", "bad.gin"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert all(part in line for part in parts)
