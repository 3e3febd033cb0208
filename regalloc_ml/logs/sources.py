"""What the logs of `collect` were made from. A log has only its functions' names, so the folder's journal tells."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Final

import msgspec

JOURNAL: Final = ".collect.jsonl"


class LogSource(msgspec.Struct):
    """A line of the journal."""

    # The logs' path in the folder, without `.evict.log`.
    logs: str
    is_for_testing: bool
    identities: list[bytes]


def sources_of(logs: Iterable[Path]) -> Iterator[tuple[Path, LogSource]]:
    """For those that are still beside their journal."""
    journals: dict[Path, dict[str, LogSource]] = {}
    for log in logs:
        path = log.resolve()
        for folder in path.parents:
            if folder not in journals:
                journals[folder] = _read(folder / JOURNAL)
            if source := journals[folder].get(str(path.relative_to(folder)).rsplit(".", 2)[0]):
                yield log, source
                break


def _read(journal: Path) -> dict[str, LogSource]:
    sources = {}
    with contextlib.suppress(OSError), journal.open("rb") as lines:
        for line in lines:
            # The journal has other lines too.
            with contextlib.suppress(msgspec.ValidationError, ValueError, RecursionError):
                source = msgspec.convert(json.loads(line), LogSource)
                sources[source.logs] = source
    return sources
