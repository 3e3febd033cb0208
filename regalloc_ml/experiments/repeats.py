"""Recognize a function that a project builds more than once, so that statistics count it once."""

import hashlib
from typing import Final

from regalloc_ml.trace.columns import ColumnReader
from regalloc_ml.trace.module import StoredFunction

# A function's first number is the position of its register file, which depends on the rest of its module.
_POSITION_BYTES: Final = 4


def function_identity(function: StoredFunction) -> bytes:
    """Equal for functions with the same name, code, block frequencies and registers."""
    reader = ColumnReader(function.body)
    name, numbers = reader.raw(), reader.raw()
    digest = hashlib.sha256(name + numbers[_POSITION_BYTES:])
    digest.update(function.body[reader.offset :])
    digest.update(function.register_file)
    return digest.digest()
