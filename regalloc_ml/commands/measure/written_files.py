"""What a run has left in the files that it wrote or deleted, and how two runs differ in that."""

import hashlib
import os
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Final, NamedTuple

from regalloc_ml.commands.measure.tracer import APPENDS, REMOVES, REPLACES, Touched

DELETED: Final = "deleted"


class Written(NamedTuple):
    """`content` is a hash, of the new part alone if the run has only appended."""

    content: str
    is_appended: bool = False


Files = Mapping[str, Written]


def content_of(path: str, start: int = 0) -> str:
    try:
        if os.path.islink(path):
            return f"link to {os.readlink(path)}"
        if not os.path.isfile(path):
            return "no file" if os.path.exists(path) else DELETED
        with open(path, "rb") as stream:
            stream.seek(start)
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except PermissionError:
        return "unreadable"


def written_files(touched: Mapping[str, Touched]) -> dict[str, Written]:
    # Only the first run of a Python program fills that cache.
    return {
        path: written
        for each, before in touched.items()
        for path, written in _results(each, before)
        if "/__pycache__/" not in path
    }


def _results(path: str, before: Touched) -> Iterator[tuple[str, Written]]:
    try:
        now = os.lstat(path)
    except OSError:
        # An attempt to delete counts, since the other command's run may have taken the file already.
        if before.size >= 0 or before.action == REMOVES:
            yield path, Written(DELETED)
        return
    if stat.S_ISDIR(now.st_mode):
        # It was filled under another name.
        if before.action == REPLACES and now.st_ctime_ns != before.changed:
            inside = (str(each) for each in Path(path).rglob("*") if not each.is_dir())
            yield from ((each, Written(content_of(each))) for each in inside)
    elif stat.S_ISREG(now.st_mode) or stat.S_ISLNK(now.st_mode):
        if before.action == APPENDS:
            if now.st_size > max(before.size, 0):
                yield path, Written(content_of(path, max(before.size, 0)), is_appended=True)
        elif before.action == REPLACES or (now.st_size, now.st_ctime_ns) != (before.size, before.changed):
            yield path, Written(content_of(path))


def varying(once: Files, again: Files) -> set[str]:
    return {path for path in {*once, *again} if once.get(path) != again.get(path)}


def difference(baseline: Files, candidate: Files, commands: Sequence[str]) -> str | None:
    """What the candidate does otherwise, if anything.

    Each may have a file of its own, as in `-o plain.txt` and `-o tuned.txt`, or one name in a folder of its own.
    """
    for path in sorted(baseline.keys() & candidate.keys()):
        if baseline[path].content != candidate[path].content:
            return f"does not leave in {path} what the baseline does"
    words = {_stem(word) for command in commands for word in re.split(r"""[\s/=;&|<>()'"]+""", command)}
    spare: dict[str, list[str]] = {}
    for path in sorted(candidate.keys() - baseline.keys()):
        spare.setdefault(candidate[path].content, []).append(path)
    for path in sorted(baseline.keys() - candidate.keys()):
        name, alike = os.path.basename(path), spare.get(baseline[path].content, [])
        partners = [each for each in alike if os.path.basename(each) == name] or [
            each for each in alike if words & {_stem(name), _stem(os.path.basename(each))} - {""}
        ]
        if not partners:
            if baseline[path].content == DELETED:
                return f"does not delete {path}, as the baseline does"
            return f"writes no file like the baseline's {path}"
        alike.remove(partners[0])
    extra = min((path for paths in spare.values() for path in paths), default=None)
    return (
        extra
        and f"{'deletes' if candidate[extra].content == DELETED else 'writes'} {extra}, unlike the baseline"
    )


def _stem(name: str) -> str:
    return name.lstrip(".").partition(".")[0]
