"""Read files that anyone may have written: within limits, and in the encodings that editors and shells save."""

import json
import os
from pathlib import Path
from typing import Any, BinaryIO, Final, TypeVar

import webencodings

from regalloc_ml.support.errors import RegallocError

MAX_JSON_DEPTH: Final = 100
# A value of three bytes, such as `{},`, takes some twenty times that in memory.
MAX_JSON_VALUES: Final = 10_000_000

_CHUNK_SIZE: Final = 1 << 20

_T = TypeVar("_T")


def read_rest(stream: BinaryIO, limit: int) -> bytes:
    """All that is left of a file, a pipe or a device, unless that is more than `limit` bytes."""
    chunks: list[bytes] = []
    room = limit
    is_too_large = stream.seekable() and os.fstat(stream.fileno()).st_size - stream.tell() > limit
    while not is_too_large and (chunk := stream.read(_CHUNK_SIZE)):
        chunks.append(chunk)
        room -= len(chunk)
        is_too_large = room < 0
    if is_too_large:
        raise RegallocError(f"it is larger than the limit of {limit >> 20} MiB")
    return b"".join(chunks)


def decode_text(raw: bytes) -> str:
    """UTF-8, or UTF-16 after a byte-order mark, as PowerShell writes it. Other bytes are kept, as in a path."""
    try:
        text: str = webencodings.decode(raw, "utf-8", "surrogateescape")[0]
    except UnicodeDecodeError as error:
        raise RegallocError(f"it is damaged UTF-16: {error.reason}") from None
    return text


def read_text(path: str | Path, limit: int) -> str:
    """With plain line ends. An error other than an OSError does not name the file; the caller does."""
    with open(path, "rb") as stream:
        return decode_text(read_rest(stream, limit)).replace("\r\n", "\n")


def parse_json(text: str) -> Any:
    if not text.strip():
        raise RegallocError("it is empty, so it is not JSON")
    if len(text) > MAX_JSON_VALUES and sum(map(text.count, ",:[{")) > MAX_JSON_VALUES:
        raise RegallocError(f"it holds more than the limit of {MAX_JSON_VALUES:,} JSON values")
    too_deep = RegallocError(f"its JSON is nested deeper than the limit of {MAX_JSON_DEPTH} levels")
    try:
        document = json.loads(text)
    except ValueError as error:
        raise RegallocError(f"it is cut or not JSON: {error}") from None
    except RecursionError:
        raise too_deep from None
    # What the parser can just hold would still overflow the stack of whoever pickles or writes it later.
    level: list[Any] = [[document]]
    for _ in range(MAX_JSON_DEPTH + 1):
        level = [
            item
            for parent in level
            for item in (parent.values() if type(parent) is dict else parent)
            if type(item) in (dict, list)
        ]
        if not level:
            return document
    raise too_deep


def read_json(path: str | Path, limit: int) -> Any:
    return parse_json(read_text(path, limit))


def validated(document: object, schema: type[_T]) -> _T:
    """Parsed JSON as an instance of its schema. The error names the field, and the caller adds the file."""
    # Most calls of `cc` have nothing to validate.
    import msgspec

    try:
        return msgspec.convert(document, schema)
    except msgspec.ValidationError as error:
        raise RegallocError(str(error)) from None
    except UnicodeEncodeError:
        raise RegallocError("it holds text that is not valid Unicode") from None


def system_text(text: str) -> str:
    """Text from a file as a path or an argument: its UTF-8 bytes, whatever the locale."""
    if "\0" in text:
        raise RegallocError("it holds a null character")
    try:
        return os.fsdecode(text.encode("utf-8", "surrogateescape"))
    except UnicodeEncodeError:
        raise RegallocError(f"{text!a:.80} is not valid Unicode") from None
