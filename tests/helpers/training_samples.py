"""Small runs on the bundled traces. Importing this skips a test module where TensorFlow is missing."""

import importlib.util
import tempfile
from pathlib import Path

import pytest

from regalloc_ml.support.files import bundled
from regalloc_ml.support.reporter import ignore
from regalloc_ml.trace.files import read_trace, write_trace
from regalloc_ml.trace.module import Trace
from regalloc_ml.training.config import Data, Networks, Training

if importlib.util.find_spec("tensorflow") is None:
    pytest.skip("needs TensorFlow: pip install '.[train]'", allow_module_level=True)

from regalloc_ml.training.loop import train

TRACES = bundled("traces") / "x86-64"
_SCRATCH = tempfile.TemporaryDirectory()


def _small_functions(*modules: str) -> str:
    """A trace of those whose episodes are quick."""
    traces = [read_trace(TRACES / f"{module}.trace") for module in modules]
    path = Path(_SCRATCH.name, f"{modules[0]}.trace")
    write_trace(
        Trace(modules[0], {}, [one for trace in traces for one in trace.stored if one.rows < 220]), path
    )
    return str(path)


FEW = (_small_functions("compressor", "dense", "parser"), _small_functions("sparse", "graph", "image"))
# Whether a method learns shows on the functions that it trains on.
DATA = Data(traces=FEW, validation=FEW)
SMALL = Networks(evict=(8,), priority=(4,))


def rounds_of(folder: Path, *stages, settings=None, workers=1, on_note=ignore, **fields):
    """The rounds of a run, as they finish."""
    networks = Networks() if fields.get("start") else SMALL
    training = Training(stages=stages, **{"data": DATA, "networks": networks, **fields})
    return train(training, folder, settings, workers=workers, on_note=on_note)


def run(folder: Path, *stages, **options):
    return list(rounds_of(folder, *stages, **options))


def last_checkpoint(folder: Path) -> Path:
    return max((folder / "checkpoints").glob("round-*"))
