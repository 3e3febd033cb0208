"""The notebooks run from top to bottom, and show what their text promises."""

import importlib.util

import nbclient
import nbformat
import pytest
from episode_samples import ROOT
from jupyter_client.manager import AsyncKernelManager


@pytest.fixture
def shown_by(tmp_path, monkeypatch):
    """Runs a notebook, and gives what its cells display."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def run(name):
        notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)
        # Files, not ports, and this Python whatever kernels the user has installed.
        kernel = AsyncKernelManager(transport="ipc", connection_file=str(tmp_path / "kernel.json"))
        kernel.kernel_spec_manager.kernel_dirs = []
        nbclient.NotebookClient(notebook, km=kernel, timeout=600).execute(cwd=tmp_path, cleanup_kc=True)
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
        return [
            each["data"].get("text/html", each["data"]["text/plain"]) for each in outputs if "data" in each
        ]

    return run


def test_every_notebook_has_a_test():
    assert {f"test_{path.stem}" for path in (ROOT / "notebooks").glob("*.ipynb")} <= set(globals())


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


@pytest.mark.skipif(
    not importlib.util.find_spec("tensorflow"), reason="needs TensorFlow: pip install '.[train]'"
)
def test_train(shown_by):
    log, exported, comparison = shown_by("train")
    assert "is_free" in log
    assert "model.tflite" in exported and "saved_model.pb" in exported
    assert "my-policy" in comparison and "<img" in comparison
