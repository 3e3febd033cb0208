"""The examples of docs/rules.md run."""

import re
import shlex
from pathlib import Path

import gin
import pytest
from cc_runs import PROGRAM, run
from episode_samples import ROOT

import regalloc_ml as ra
from regalloc_ml.cli.main import main

BLOCKS = re.findall(
    r"^```(\w*)\n(.*?)^```", (ROOT / "docs" / "rules.md").read_text(), re.DOTALL | re.MULTILINE
)
BRIEFLY = [
    "Evolution.rounds = 1",
    "Evolution.perturbations = 4",
    "Data.traces = ['traces/x86-64/parser.trace']",
]


def blocks(language):
    return [block for own, block in BLOCKS if own == language]


def commands(name):
    lines = "".join(blocks("sh")).replace("\\\n", "").splitlines()
    return [words[1:] for words in map(shlex.split, lines) if words[:2] == ["regalloc-ml", name]]


@pytest.fixture(autouse=True)
def _with_the_rule(tmp_path, monkeypatch):
    (tmp_path / "traces").symlink_to(ROOT / "traces")
    (tmp_path / "my.rule").write_text(blocks("toml")[0])
    monkeypatch.chdir(tmp_path)
    yield
    gin.clear_config()


def test_it_is_compared_and_exported(capsys):
    assert main([*commands("compare")[0], "--workers", "1"]) == 0 and "my.rule" in capsys.readouterr().out
    exec(blocks("python")[0], {})
    assert main([*commands("export")[0], "--traces", "traces/x86-64/parser.trace"]) == 0
    assert blocks("cpp")[0] in Path("my-rule/evict/model.inc").read_text()


@pytest.mark.needs("clang-22")
def test_its_plugin_gives_the_object_of_cc(llvm):
    (compiling,), (linking,) = commands("cc"), commands("plugin")
    run(*PROGRAM, *compiling, check=True)
    through_cc = Path("parser.o").read_bytes()
    assert main(linking) == 0
    run(*compiling[compiling.index("--") + 1 :], "-fplugin=./my-rule.so", check=True)
    assert Path("parser.o").read_bytes() == through_cc


@pytest.mark.needs("import tensorflow")
@pytest.mark.parametrize("number", [0, 1])
def test_it_is_trained(number):
    words = commands("train")[number]
    assert main([*words, "--workers", "1", *(f"--gin_param={each}" for each in BRIEFLY)]) == 0
    assert "evict" in ra.resolve_policy(f"{words[-1]}/policy.rule").decisions
