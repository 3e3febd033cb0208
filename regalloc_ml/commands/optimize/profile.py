"""Make one profile of a run's raw ones, such that a function which has not changed keeps its counts."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_path, atomic_write
from regalloc_ml.support.process import run_supervised

# In the text format: a function's name and the hash of its control flow, its counters, and then the rest.
_RECORD: Final = re.compile(
    rb"^(.*\n# Func Hash:\n\d+\n)# Num Counters:\n\d+\n# Counter Values:\n((?:\d+\n)*)(?:.+\n)*", re.MULTILINE
)
# Counts that have moved by less than this part of their sum are the same behaviour.
_DRIFT: Final = 0.2


def merge_profile(tool: Path, raw: Sequence[Path], output: Path) -> None:
    """A plan knows a function by its frequencies too, and many programs count a little differently each time."""
    text, kept = _merge(tool, "--text", *map(str, raw), "-o", "-"), output.with_suffix(".proftext")
    earlier = {record[1]: record for record in _RECORD.finditer(kept.read_bytes())} if kept.exists() else {}

    def steadied(record: re.Match[bytes]) -> bytes:
        old = earlier.get(record[1], record)
        before, after = (list(map(int, each[2].split())) for each in (old, record))
        drift = sum(abs(first - second) for first, second in zip(before, after, strict=False))
        return (old if len(before) == len(after) and drift <= _DRIFT * sum(before) else record)[0]

    with atomic_write(kept) as stream:
        stream.write(_RECORD.sub(steadied, text))
    with atomic_path(output) as scratch:
        _merge(tool, str(kept), "-o", str(scratch))


def _merge(tool: Path, *arguments: str) -> bytes:
    result = run_supervised([str(tool), "merge", *arguments])
    if result.returncode:
        raise RegallocError(f"{tool.name} failed: {result.stderr.decode(errors='replace').strip():.500}")
    return result.stdout
