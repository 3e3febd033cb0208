"""Recognize a function that a project builds more than once, so that statistics count it once."""

import hashlib
from typing import Final

from regalloc_ml.trace.columns import ColumnReader
from regalloc_ml.trace.module import StoredFunction

# A function's first number is the position of its register file, which depends on the rest of its module.
_POSITION_BYTES: Final = 4
# The source lines depend on -g, and on which header first declared an inlined function.
_COLUMNS_BEFORE_LINES: Final = 19


def function_identity(function: StoredFunction) -> bytes:
    """Equal for functions with the same name, code, block frequencies and registers."""
    reader = ColumnReader(function.body)
    name, numbers = reader.raw(), reader.raw()
    start = reader.offset
    for _ in range(_COLUMNS_BEFORE_LINES):
        reader.raw()
    before = function.body[start : reader.offset]
    reader.raw()
    after = function.body[reader.offset :]
    return hashlib.sha256(name + numbers[_POSITION_BYTES:] + before + after + function.register_file).digest()
