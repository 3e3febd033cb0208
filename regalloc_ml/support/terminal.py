"""Keep names from users' files from steering a terminal."""

import re
from typing import Final

_CONTROL: Final = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# Python reads a byte that is not UTF-8 as one of these surrogates, whose low half is the byte.
_UNPRINTABLE: Final = re.compile(r"[\x00-\x1f\x7f-\x9f\udc80-\udcff]")


def harmless(text: str) -> str:
    """With its control characters spelled out, except for tabs and line breaks."""
    return _CONTROL.sub(_spelled_out, text)


def printable_name(name: str) -> str:
    """On one line: with every control character spelled out, and every byte that is not UTF-8."""
    return _UNPRINTABLE.sub(_spelled_out, name)


def _spelled_out(found: re.Match[str]) -> str:
    return f"\\x{ord(found[0]) & 0xFF:02x}"
