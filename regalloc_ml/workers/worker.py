"""The worker's side of a rollout, and the messages that it takes, whatever carries them."""

import collections
import dataclasses
import pickle
import traceback
from collections.abc import Iterable
from typing import Any, Final, NamedTuple

from regalloc_ml.support.errors import RegallocError
from regalloc_ml.trace.module import StoredFunction
from regalloc_ml.workers.interface import Failure, OnInterim, Resident, ignore_interim
from regalloc_ml.workers.shipping import Task, unpack_task

# A worker keeps this many rows decoded, those used last. Each takes about 800 bytes.
DECODED_ROWS: Final = 1_000_000


class Call(NamedTuple):
    # The name under which the worker keeps the function, or None to drop it after this call.
    key: int | None
    # None if the worker has it already.
    function: StoredFunction | None
    argument: Any
    # The keys of functions to let go first.
    dropped: tuple[int, ...] = ()


class Encoder:
    """Makes one worker's batches. A register file outweighs most functions, so each is sent only once."""

    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {}

    def encode(self, calls: Iterable[Call]) -> bytes:
        new_files, entries = [], []
        for call in calls:
            function, number = call.function, None
            if function is not None:
                if (number := self._numbers.get(function.register_file)) is None:
                    number = self._numbers[function.register_file] = len(self._numbers)
                    new_files.append(function.register_file)
                # Not `replace`, which would make another of a spool's stand-ins.
                fields = (function.body, function.llvm_score, function.source)
                function = StoredFunction(function.name, function.rows, b"", *fields)
            entries.append((call.key, function, number, call.argument, call.dropped))
        return pickle.dumps((new_files, entries))


def decode_results(reply: bytes) -> list[Any]:
    results: list[Any] | RegallocError = pickle.loads(reply)
    if isinstance(results, RegallocError):
        raise results
    return results


class Worker:
    def __init__(self, report: OnInterim = ignore_interim) -> None:
        self.task: Task
        self.report = report
        self._register_files: list[bytes] = []
        self._residents: dict[int, Resident] = {}
        # Keys, the least recently used first.
        self._decoded: collections.OrderedDict[int, None] = collections.OrderedDict()
        self._decoded_rows = 0

    def run(self, task: bytes | None, batch: bytes) -> bytes:
        """Answer an `Encoder`'s batch, with the last batch's task if there is none."""
        try:
            if task is not None:
                self.task = unpack_task(task)
            return pickle.dumps([self.call(call) for call in self._decode(batch)])
        except Exception as error:  # Loading runs the user's imports, which may raise anything.
            cause = f"{type(error).__name__}: {error}"
            return pickle.dumps(RegallocError(f"a worker cannot run this policy or these features: {cause}"))

    def _decode(self, batch: bytes) -> Iterable[Call]:
        new_files, entries = pickle.loads(batch)
        self._register_files += new_files
        for key, function, number, argument, dropped in entries:
            if function is not None:
                function = dataclasses.replace(function, register_file=self._register_files[number])
            yield Call(key, function, argument, dropped)

    def call(self, call: Call) -> Any:
        for key in call.dropped:
            self._shrink(key)
            del self._residents[key]
        if call.function is None:
            assert call.key is not None
            resident = self._residents[call.key]
        else:
            resident = Resident(call.function)
            if call.key is not None:
                self._residents[call.key] = resident
        name, resident.report = resident.stored.name, self.report
        try:
            return self.task(resident, call.argument)
        except RegallocError as error:
            return Failure(str(error) if name in str(error) else f"{name}: {error}")
        except MemoryError:
            return Failure(f"{name}: out of memory")
        except Exception:
            # A bug, ours or in a user's advisor: whoever mends it needs the traceback.
            return Failure(f"{name}: {traceback.format_exc().strip()}")
        finally:
            if call.key is not None and resident.is_decoded:
                self._note_use(call.key)

    def _note_use(self, key: int) -> None:
        if key not in self._decoded:
            self._decoded[key] = None
            self._decoded_rows += self._residents[key].stored.rows
        self._decoded.move_to_end(key)
        while self._decoded_rows > DECODED_ROWS and len(self._decoded) > 1:
            self._shrink(next(iter(self._decoded)))

    def _shrink(self, key: int) -> None:
        if key in self._decoded:
            del self._decoded[key]
            self._decoded_rows -= self._residents[key].stored.rows
            self._residents[key].shrink()
