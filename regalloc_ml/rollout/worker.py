"""The worker's side of a rollout, whatever carries the messages."""

import pickle
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

from regalloc_ml.rollout.interface import Failure, Resident
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.trace.module import StoredFunction


class Call(NamedTuple):
    # The name under which the worker keeps the function, or None to drop it after this call.
    key: int | None
    # None if the worker has it already.
    function: StoredFunction | None
    argument: Any


class Batch(NamedTuple):
    # The pickled task, or None if it is the last batch's.
    task: bytes | None
    calls: list[Call]


class Worker:
    def __init__(self) -> None:
        self.task: Callable[[Resident, Any], Any]
        self._residents: dict[int, Resident] = {}

    def run(self, batch: Batch) -> list[Any]:
        if batch.task is not None:
            self.task = pickle.loads(batch.task)
        return [self.call(call) for call in batch.calls]

    def call(self, call: Call) -> Any:
        if call.function is None:
            assert call.key is not None
            resident = self._residents[call.key]
        else:
            resident = Resident(call.function)
            if call.key is not None:
                self._residents[call.key] = resident
        name = resident.stored.name
        try:
            return self.task(resident, call.argument)
        except RegallocError as error:
            return Failure(str(error) if name in str(error) else f"{name}: {error}")
        except Exception:
            # A bug, ours or in a user's advisor: whoever mends it needs the traceback.
            return Failure(f"{name}: {traceback.format_exc().strip()}")
