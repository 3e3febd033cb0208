"""A generated program: free of undefined behaviour, and with the same output at every run."""

from pathlib import Path
from typing import Final, NamedTuple

PRELUDE: Final = Path(__file__).with_name("prelude.h").read_text()


class Program(NamedTuple):
    """It defines `run`, which `runtime.c` calls. `flags` are those that it cannot do without."""

    text: str
    is_cpp: bool = False
    flags: tuple[str, ...] = ()
