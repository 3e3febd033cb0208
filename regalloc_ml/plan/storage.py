"""A plan: the allocations of particular functions, as `tune` found them. docs/formats.md describes the folder.

`plan.json` names two tables by their hashes, so replacing that one file replaces the plan at once. A build reads only
the allocations, by digest. The other table, by name, has what the search and the channels need.
"""

import contextlib
import hashlib
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Final

from regalloc_ml.plan.entry import Entry
from regalloc_ml.plan.folder import PLAN_FILE as PLAN_FILE
from regalloc_ml.plan.folder import check_free_for_plan
from regalloc_ml.plan.table import Table, pack_table
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_write, write_if_changed
from regalloc_ml.support.reading import read_json
from regalloc_ml.support.symbols import logged_name

if TYPE_CHECKING:
    from regalloc_ml.trace.module import StoredFunction

FORMAT: Final = "regalloc-ml plan"
VERSION: Final = 2
# Of `plan.json`, which in version 1 held everything.
MAX_FILE_SIZE: Final = 256 * 2**20

_TABLES: Final = ("allocations", "search")
_TABLE_FILE: Final = re.compile(rf"({'|'.join(_TABLES)})-[0-9a-f]{{32}}\.table")


@dataclass(frozen=True)
class Plan:
    """An open plan. Opening takes the same time whatever its size.

    Attributes:
        allocations: Edit lists by digest. An empty one stands for LLVM's own allocation.
        search: Packed entries, by `_name_key`.
        target: That of its first function.
        has_answers_only: Some entries have no allocation, so greedy must replay their answers.
        needs_capture: The compiler's own digests do not find all entries.
        identity: Equal for two plans only if they give the same allocations and answers.
    """

    allocations: Table
    search: Table
    target: str | None
    has_answers_only: bool
    needs_capture: bool
    identity: str

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> "Plan":
        """Of one name, a channel prefers the earlier entry where it cannot tell them apart."""
        from regalloc_ml.plan.entry_json import entry_to_json

        allocations = {
            bytes.fromhex(entry.trace): entry.edits for entry in entries if entry.edits is not None
        }
        by_name: dict[bytes, list[Entry]] = {}
        for entry in entries:
            by_name.setdefault(_name_key(entry.name), []).append(entry)
        search = {
            key: zlib.compress(json.dumps(list(map(entry_to_json, own))).encode(), 1)
            for key, own in by_name.items()
        }
        tables = Table(pack_table(allocations)), Table(pack_table(search))
        return cls(
            *tables,
            entries[0].target if entries else None,
            any(entry.edits is None for entry in entries),
            not all(entry.has_llvm_digest for entry in entries),
            "".join(map(_hash, tables)),
        )

    def named(self, name: str) -> list[Entry]:
        """The entries whose names a channel spells as it does this one."""
        packed = self.search.get(_name_key(name))
        return self._unpack(packed) if packed is not None else []

    def entries(self) -> list[Entry]:
        found = [entry for packed in self.search.values() for entry in self._unpack(packed)]
        return sorted(found, key=lambda entry: entry.name)

    def _unpack(self, packed: bytes) -> list[Entry]:
        from regalloc_ml.plan.entry_json import parse_entries

        try:
            entries = parse_entries(json.loads(zlib.decompress(packed)))
        except (zlib.error, ValueError):
            raise RegallocError("the plan's search table is damaged") from None
        return [entry._replace(edits=self.allocations.get(_key_bytes(entry.trace))) for entry in entries]


def save_plan(entries: Sequence[Entry], folder: Path) -> None:
    check_free_for_plan(folder)
    plan = Plan.of(entries)
    folder.mkdir(parents=True, exist_ok=True)
    files = {}
    for name, table in zip(_TABLES, (plan.allocations, plan.search), strict=True):
        files[name] = f"{name}-{_hash(table)}.table"
        with atomic_write(folder / files[name]) as stream:
            stream.write(table.data)
    facts = {name: getattr(plan, name) for name in ("target", "has_answers_only", "needs_capture")}
    document = {"format": FORMAT, "version": VERSION, "functions": len(entries), **facts, **files}
    # Builds depend on this file, so it keeps its time unless the plan has changed.
    write_if_changed(folder / PLAN_FILE, json.dumps(document, indent=1).encode() + b"\n")
    for path in folder.iterdir():
        if _TABLE_FILE.fullmatch(path.name) and path.name not in files.values():
            path.unlink()


def open_plan(folder: Path) -> Plan:
    with _blaming(folder / PLAN_FILE):
        try:
            return _open(folder)
        except FileNotFoundError:
            # `tune` has just replaced the tables.
            return _open(folder)


def load_plan(folder: Path) -> list[Entry]:
    """All entries, of a plan that has been read in full and found whole."""
    plan = open_plan(folder)
    with _blaming(folder / PLAN_FILE):
        require_whole(plan)
        return plan.entries()


def require_whole(plan: Plan) -> None:
    if _hash(plan.allocations) + _hash(plan.search) != plan.identity:
        raise RegallocError("the plan's tables are damaged; tune into a new folder")


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RegallocError(f"{error.filename or path}: {error.strerror}") from None
    except RegallocError as error:
        raise RegallocError(f"{path}: {error}") from None


def _open(folder: Path) -> Plan:
    document = read_json(folder / PLAN_FILE, MAX_FILE_SIZE)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise RegallocError(f"it is not a plan: `format` is not {FORMAT!r}")
    if (version := document.get("version")) == 1:
        from regalloc_ml.plan.entry_json import parse_entries

        # It held everything in this file, and had answers but no allocations.
        return Plan.of(parse_entries(document.get("functions")))
    if version != VERSION:
        raise RegallocError(
            f"it has format version {version!r:.40}, but this regalloc-ml reads up to {VERSION}"
        )
    match document:
        case {
            "allocations": str(allocations),
            "search": str(search),
            "target": str() | None as target,
            "has_answers_only": bool(has_answers_only),
            "needs_capture": bool(needs_capture),
        } if _TABLE_FILE.fullmatch(allocations) and _TABLE_FILE.fullmatch(search):
            identity = "".join(Path(name).stem.partition("-")[2] for name in (allocations, search))
            tables = Table.open(folder / allocations), Table.open(folder / search)
            return Plan(*tables, target, has_answers_only, needs_capture, identity)
    raise RegallocError("it is damaged: a field is missing or has another type")


def trace_keys(function: "StoredFunction") -> list[str]:
    """Under which an entry may have been made: from this trace, from one without a digest, or in version 1."""
    first_version = hashlib.sha256(function.register_file + function.body_without_encodings).hexdigest()[:32]
    return [function.digest.hex(), function.identity.hex(), first_version]


def _name_key(name: str) -> bytes:
    return hashlib.sha256(logged_name(name).encode()).digest()[:16]


def _key_bytes(trace: str) -> bytes:
    """Version 1 took any text."""
    return bytes.fromhex(trace) if re.fullmatch("[0-9a-f]{32}", trace) else b""


def _hash(table: Table) -> str:
    return hashlib.sha256(table.data).hexdigest()[:32]
