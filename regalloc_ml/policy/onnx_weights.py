"""Read an ONNX model together with the weights that it keeps in other files.

They are put into the model itself. ONNX Runtime would look for them in the working directory, and its way of taking
them from memory fails in some of its releases.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.extras import require

# Protocol Buffers hold no more.
_MAX_SIZE: Final = 2**31 - 2**20


def read_onnx(file: Path) -> bytes:
    content = file.read_bytes()
    # Each such tensor has this key. Other models are spared the time that onnx takes to import.
    if b"location" not in content:
        return content
    require("onnx", "onnx", "an ONNX model with weights in other files")
    import onnx

    try:
        model = onnx.load_model_from_string(content)
    except Exception as error:  # Its class depends on the library beneath.
        raise RegallocError(f"it is no ONNX model: {error}") from None
    size = len(content)
    # onnx's own loader refuses the links that download caches are made of, and misses sparse tensors.
    for tensor in _tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            weights = _weights(file, tensor, _MAX_SIZE - size)
            tensor.raw_data, tensor.data_location = weights, onnx.TensorProto.DEFAULT
            del tensor.external_data[:]
            size += len(weights)
    return bytes(model.SerializeToString())


def _tensors(message: Any) -> Iterator[Any]:
    """Also those of attributes, subgraphs and functions."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for each in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors(each)


def _weights(file: Path, tensor: Any, room: int) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, subject = os.path.normpath(entries.get("location", "")), f"the weights {tensor.name!r}"
    if os.path.isabs(location) or location.split(os.sep)[0] == os.pardir:
        raise RegallocError(f"{subject} are in {location}, which is outside the model's folder")
    # A link to a model may have the weights beside it, or beside its target.
    places = [each.parent / location for each in (file, file.resolve())]
    if (path := next(filter(os.path.isfile, places), None)) is None:
        raise RegallocError(f"{subject} are in {places[0]}, which is missing")
    size = path.stat().st_size
    try:
        start = int(entries.get("offset") or 0)
        length = int(entries.get("length") or 0) or size - start
    except ValueError:
        raise RegallocError(f"{subject} have an offset or a length that is no number") from None
    if not 0 <= start <= start + length <= size:
        raise RegallocError(f"{subject} reach beyond the end of {path}")
    if length > room:
        raise RegallocError("with its weights it has more than 2 GB")
    with open(path, "rb") as stream:
        stream.seek(start)
        return stream.read(length)
