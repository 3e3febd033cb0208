"""What one run of a compiler tells its host and asks of it, record by record."""

import collections
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Final, NamedTuple

from regalloc_ml.decisions.answers import ModelError
from regalloc_ml.llvm.launch.rerun import RerunError
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.terminal import printable_name
from regalloc_ml.trace.columns import (
    FUNCTION,
    REGISTER_FILE,
    ColumnReader,
    ColumnWriter,
    pack_record,
    split_records,
)

if TYPE_CHECKING:
    from regalloc_ml.trace.module import StoredFunction

REFUSAL: Final = 5
REQUEST: Final = 9
UNSERVED: Final = 10
LOST: Final = 11
TALLY: Final = 12
FAULT: Final = 13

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

    With the `weights` of an instruction, a read and a write, the compiler takes it only if its final work is less.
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


class Module:
    def __init__(self, source: str) -> None:
        self.source = source
        # All that the plugin has described, if the session keeps it.
        self.records: list[bytes] = []
        self.register_files: list[bytes] = []
        # The records of the function that is in the allocator now.
        self.latest = b""

    def capture(self, name: str) -> "StoredFunction":
        from regalloc_ml.trace.module import parse_records

        for tag, body in split_records(self.latest):
            reader = ColumnReader(body)
            if tag in (REFUSAL, FUNCTION) and reader.text() == name:
                if tag == REFUSAL:
                    raise UnservedError(f"it cannot be captured: {reader.text()}")
                return parse_records(b"".join([*self.register_files, self.latest]))[0]
        raise UnservedError(_CAPTURED_LATER)


class Session:
    """The host's side of one run of a compiler.

    Attributes:
        functions: How many the policy was asked about.
        unserved: Those that got LLVM's own allocation instead of the policy's.
        decisions: How many a network in the compiler made, by kind.
    """

    def __init__(
        self, serve: Serve = keep_own_allocation, *, strict: bool = False, keeps_records: bool = False
    ) -> None:
        self.modules: dict[tuple[int, int], Module] = {}
        self.functions = 0
        self.unserved: list[Unserved] = []
        self.decisions: collections.Counter[str] = collections.Counter()
        self._serve, self._strict, self._keeps_records = serve, strict, keeps_records

    def hear(self, sender: tuple[int, int], source: str, message: bytes) -> bytes:
        """The reply to a message. `sender` tells all modules apart, even those with the same `source`."""
        module = self.modules.setdefault(sender, Module(source))
        records = list(split_records(message))
        tag, body = records[-1]
        reader = ColumnReader(body)
        if tag == REQUEST:
            return self._answer(module, reader.text(), reader.raw())
        if tag == UNSERVED:
            self._count_unserved(Unserved(reader.text(), reader.text()))
        elif tag == LOST:
            lost = Unserved(reader.text(), reader.text())
            self._count_unserved(lost)
            raise RerunError(str(lost), *(pack_record(*record) for record in records))
        elif tag == FAULT:
            raise ModelError(str(Unserved(reader.text(), reader.text())))
        elif tag == TALLY:
            kinds, (functions, *counts) = reader.names(), reader.numbers()
            self.functions += functions
            self.decisions.update(dict(zip(kinds, counts, strict=False)))
        else:
            module.records += [message] * self._keeps_records
            module.register_files += [
                pack_record(*record) for record in records if record[0] == REGISTER_FILE
            ]
            module.latest = b"".join(pack_record(*record) for record in records if record[0] != REGISTER_FILE)
        return b""

    def _answer(self, module: Module, name: str, digest: bytes) -> bytes:
        self.functions += 1
        writer = ColumnWriter()
        try:
            answer = self._serve(Request(name, digest, lambda: module.capture(name)))
            writer.raw(answer.digest)
            writer.raw(answer.edits)
            writer.raw(struct.pack(f"={len(answer.weights)}d", *answer.weights))
        except UnservedError as error:
            self._count_unserved(Unserved(name, str(error)))
        return bytes(writer.body)

    def _count_unserved(self, function: Unserved) -> None:
        if self._strict:
            raise RegallocError(f"with --strict, no function may keep LLVM's own allocation; {function}")
        self.unserved.append(function)
