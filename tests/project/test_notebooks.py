"""The notebooks run from top to bottom, and show what their text promises."""

import nbformat
import pytest
from episode_samples import ROOT
from run_notebook import run_notebook


@pytest.fixture
def shown_by(tmp_path, monkeypatch):
    """Runs a notebook, and gives what its cells display."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def run(name):
        outputs = run_notebook(ROOT / "notebooks" / f"{name}.ipynb", tmp_path)
        return [
            each["data"].get("text/html", each["data"]["text/plain"]) for each in outputs if "data" in each
        ]

    return run


def test_every_notebook_has_a_test_but_the_one_that_needs_pytorch():
    wanted = {f"test_{path.stem}" for path in (ROOT / "notebooks").glob("*.ipynb")}
    assert wanted - set(globals()) == {"test_maskable_ppo"}


def test_a_kernel_shows_a_cells_value(tmp_path, monkeypatch):
    """This one is quick enough for tools/check_lowest_versions.py, which has no compiled build."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cell = nbformat.v4.new_code_cell("import regalloc_ml as ra\nra.Measurement(('a', 'b'), [], [])")
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), tmp_path / "one.ipynb")
    (output,) = run_notebook(tmp_path / "one.ipynb", tmp_path)
    assert "<table" in output["data"]["text/html"]


def test_compare(shown_by):
    comparison, table, plot = shown_by("compare")
    assert "<table>" in comparison and "<img" in comparison
    assert "<table" in table
    assert "<img" in plot


def test_explain(shown_by):
    explanation, decision, picture, added = shown_by("explain")
    assert (
        "<svg" in explanation
        and "They part by their priorities" in explanation
        and ">digests<" in explanation
    )
    assert "use_def_density" in decision and "given" in decision
    assert "rows 76 to 99" in picture
    assert "reload" in added and "hash.c:" in added


def test_advisor(shown_by):
    comparison, importance, explanation = shown_by("advisor")
    assert "lightest" in comparison and "quietest" in comparison and "<img" in comparison
    assert importance.index(">traffic<") < importance.index(">use_def_density<")
    assert "<svg" in explanation and "quietest" in explanation


@pytest.mark.needs("import tensorflow")
def test_train(shown_by):
    log, exported, comparison = shown_by("train")
    assert "is_free" in log
    assert "model.tflite" in exported and "saved_model.pb" in exported
    assert "my-policy" in comparison and "<img" in comparison


@pytest.mark.llvm
@pytest.mark.needs("import tensorflow", "clang-22")
def test_own_model(shown_by):
    comparison, verdict = shown_by("own_model")
    assert ">run<" in comparison and "Both builds print" in verdict


@pytest.mark.llvm
@pytest.mark.needs("clang-22")
def test_spill_weights(shown_by):
    comparison, log, verdict = shown_by("spill_weights")
    assert "size_matters_less" in comparison and "parser.spill_weight.log" in log
    assert "Both builds print" in verdict
