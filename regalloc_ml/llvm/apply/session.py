"""What one run of a compiler tells its host and asks of it, record by record."""

import collections
import os
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Final, NamedTuple

from regalloc_ml.llvm.apply.messages import FAULT, LOST, MODULE, REFUSAL, REQUEST, TALLY, UNSERVED
from regalloc_ml.llvm.launch.rerun import RerunError
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.terminal import printable_name
from regalloc_ml.trace.columns import ColumnReader, ColumnWriter, pack_record, split_records

if TYPE_CHECKING:
    from regalloc_ml.trace.module import StoredFunction

NOT_IN_PLAN: Final = "the plan does not match it"
_CAPTURED_LATER: Final = "it has AMX tiles, which an earlier run of greedy assigns"


class UnservedError(RegallocError):
    """Why a function must keep LLVM's own allocation."""


class Request(NamedTuple):
    """The compiler waits for a function's allocation. `capture` gives the function, or raises UnservedError."""

    name: str
    digest: bytes
    capture: Callable[[], "StoredFunction"]


class Answer(NamedTuple):
    """An edit list and the digest that it carries. An empty list stands for LLVM's own allocation.

    With the `weights` of an instruction, a read, a write and a byte, the compiler takes it only if it costs less.
    """

    digest: bytes
    edits: bytes
    weights: tuple[float, ...] = ()


# Gives a function its allocation, or raises UnservedError.
Serve = Callable[[Request], Answer]


def keep_own_allocation(request: Request) -> Answer:
    return Answer(request.digest, b"")


class Unserved(NamedTuple):
    function: str
    cause: str

    def __str__(self) -> str:
        return f"{printable_name(self.function)}: {self.cause}"


def answer_request(serve: Serve, body: bytes) -> bytes:
    """The reply to a request, which holds all that its function's allocation depends on."""
    reader, writer = ColumnReader(body), ColumnWriter()
    name, digest, description = reader.text(), reader.raw(), reader.raw()
    try:
        answer, cause = serve(Request(name, digest, lambda: _described(description))), ""
    except UnservedError as error:
        answer, cause = Answer(b"", b""), str(error)
    except SystemExit as error:
        # With the status 0, it would pass for a compile that has succeeded.
        raise RegallocError(
            f"{printable_name(name)}: the policy has called sys.exit({error.code!r})"
        ) from None
    writer.raw(answer.digest)
    writer.raw(answer.edits)
    writer.raw(struct.pack(f"={len(answer.weights)}d", *answer.weights))
    writer.text(cause)
    return bytes(writer.body)


def _described(description: bytes) -> "StoredFunction":
    from regalloc_ml.trace.module import parse_records

    if not description:
        raise UnservedError(_CAPTURED_LATER)
    if description[0] == REFUSAL:
        reader = ColumnReader(next(split_records(description))[1])
        reader.text()
        raise UnservedError(f"it cannot be captured: {reader.text()}")
    return parse_records(description)[0]


class Module:
    def __init__(self) -> None:
        self.source = ""
        # What the plugin has captured and priced.
        self.records: list[bytes] = []


class Session:
    """The host's side of one run of a compiler.

    Attributes:
        functions: How many the policy was asked about.
        unserved: Those that got LLVM's own allocation instead of the policy's.
        decisions: How many a network in the compiler made, by kind.
    """

    def __init__(self, serve: Serve = keep_own_allocation, *, strict: bool = False) -> None:
        self.modules: list[Module] = []
        self.functions = 0
        self.unserved: list[Unserved] = []
        self.decisions: collections.Counter[str] = collections.Counter()
        self._serve, self._strict = serve, strict

    def hear(self, module: Module, message: bytes) -> bytes | None:
        """The reply to a module's message, or None if the compiler waits for none."""
        records = list(split_records(message))
        tag, body = records[-1]
        reader = ColumnReader(body)
        if tag == REQUEST:
            return answer_request(self._serve, body)
        if tag == UNSERVED:
            self._count_unserved(Unserved(reader.text(), reader.text()))
            return b""
        if tag == LOST:
            lost = Unserved(reader.text(), reader.text())
            self._count_unserved(lost)
            raise RerunError(str(lost), *(pack_record(*record) for record in records))
        if tag == FAULT:
            raise RegallocError(reader.text())
        if tag == MODULE:
            module.source = os.fsdecode(reader.raw())
            self.modules.append(module)
        elif tag == TALLY:
            kinds, (functions, *counts) = reader.names(), reader.numbers()
            self.functions += functions
            self.decisions.update(dict(zip(kinds, counts, strict=False)))
        else:
            module.records.append(message)
        return None

    def _count_unserved(self, function: Unserved) -> None:
        if self._strict:
            raise RegallocError(f"with --strict, no function may keep LLVM's own allocation; {function}")
        self.unserved.append(function)
