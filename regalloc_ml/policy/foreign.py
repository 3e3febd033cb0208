"""Find and read the files of models from elsewhere: ONNX, TFLite and SavedModel."""

import hashlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Final

import msgspec

from regalloc_ml.decisions.registry import known_kinds
from regalloc_ml.policy.onnx_weights import read_onnx
from regalloc_ml.policy.policy import FrozenPolicy
from regalloc_ml.support.cache import cached_library
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.process import run_supervised
from regalloc_ml.support.reading import read_json, validated

if TYPE_CHECKING:
    from regalloc_ml.policy.network.foreign import StoredGraph

TFLITE_FILE: Final = "model.tflite"
SAVED_MODEL: Final = "saved_model.pb"
OUTPUT_SPEC: Final = "output_spec.json"
_SUFFIXES: Final = (".onnx", ".tflite")
_MAX_SPEC_SIZE: Final = 2**20


class _OutputTensor(msgspec.Struct):
    name: str
    port: int


class _LoggedOutput(msgspec.Struct):
    """An entry of `output_spec.json`."""

    logging_name: str
    tensor_spec: _OutputTensor


def model_files(path: Path) -> list[Path]:
    """The one model that a path stands for, or those in it that are named after kinds of decision; or none."""
    if own := _model_file(path) or _model_file(path / "saved_policy"):
        return [own]
    places = ([path / f"{kind}{suffix}" for suffix in ("", *_SUFFIXES)] for kind in known_kinds())
    return [file for each in places if (file := next(filter(None, map(_model_file, each)), None))]


def _model_file(path: Path) -> Path | None:
    if os.path.isfile(path):
        return path if path.suffix.lower() in _SUFFIXES or path.name == SAVED_MODEL else None
    files = (path / name for name in (TFLITE_FILE, "model.onnx", SAVED_MODEL))
    return next(filter(os.path.isfile, files), None)


def load_foreign(files: list[Path], name: str) -> FrozenPolicy:
    from regalloc_ml.policy.network.foreign import ForeignModel

    models = []
    for file in files:
        is_nameless = file.stem in ("model", "saved_model")
        named = file.absolute().parent.name if is_nameless else file.stem
        try:
            models.append(ForeignModel.of(_read(file), named if named in known_kinds() else None))
        except OSError as error:
            raise RegallocError(f"{error.filename or file}: {error.strerror}") from None
        except RegallocError as error:
            raise RegallocError(f"{file}: {error}") from None
    return FrozenPolicy(name, models)


def _read(file: Path) -> "StoredGraph":
    from regalloc_ml.policy.network.foreign import ONNX, TFLITE, StoredGraph

    if file.suffix.lower() == ".onnx":
        return StoredGraph(ONNX, read_onnx(file), {})
    if file.name == SAVED_MODEL:
        return StoredGraph(TFLITE, _converted(file.parent).read_bytes(), {})
    return StoredGraph(TFLITE, file.read_bytes(), logging_names(file.parent))


def logging_names(folder: Path) -> dict[str, str]:
    """What a folder's `output_spec.json` calls each output, by the name of the tensor."""
    path = folder / OUTPUT_SPEC
    try:
        entries = validated(read_json(path, _MAX_SPEC_SIZE) if path.exists() else [], list[_LoggedOutput])
        return {f"{each.tensor_spec.name}:{each.tensor_spec.port}": each.logging_name for each in entries}
    except RegallocError as error:
        raise RegallocError(f"{OUTPUT_SPEC}: {error}") from None


def _converted(folder: Path) -> Path:
    """A SavedModel as TFLite. TensorFlow takes seconds to start, so that is done once, in a process of its own."""

    def convert() -> bytes:
        command = [sys.executable, "-m", "regalloc_ml.training.export.conversion", str(folder)]
        result = run_supervised(command, b"", None)
        if result.returncode:
            cause = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise RegallocError(
                cause.removeprefix(f"{RegallocError.__module__}.RegallocError: ")
                or f"converting it to TFLite failed with status {result.returncode}"
            )
        return result.stdout

    parts = [folder / SAVED_MODEL, *sorted(folder.glob("variables/*"))]
    key = hashlib.sha256(
        b"".join([*map(Path.read_bytes, parts), ascii(logging_names(folder)).encode()])
    ).hexdigest()[:32]
    return cached_library("models", key, convert, ".tflite")
