"""Keep names from users' files from steering a terminal."""

import re
from typing import Final

_CONTROL: Final = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def harmless(text: str) -> str:
    """With its control characters spelled out, except for tabs and line breaks."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)
