"""How work reaches workers. Nothing here assumes that they share memory or a disk with the caller."""

import abc
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Self, TypeVar

from regalloc_ml.greedy.allocator import prepare
from regalloc_ml.greedy.options import Options
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.function import Function
from regalloc_ml.trace.module import StoredFunction

Result = TypeVar("Result")
OnInterim = Callable[[Any], None]


def ignore_interim(interim: object) -> None:
    pass


class Work(NamedTuple):
    """One call of a task. `label` stays with the caller, for telling results apart; the rest travels."""

    function: StoredFunction
    argument: Any = None
    label: Any = None
    # About how many episodes the call takes, where calls differ in that. Only the schedule depends on it.
    episodes: int = 1


class Failure(NamedTuple):
    """In place of a result. The message names the function."""

    message: str


class Resident:
    """A function in a worker. What is derived from it is kept until the worker needs the room."""

    def __init__(self, stored: StoredFunction) -> None:
        self.stored = stored
        self._prepared: dict[Options, State] = {}
        # A long task calls this with what it has so far, for the rollout's `on_interim`.
        self.report: OnInterim = ignore_interim

    @functools.cached_property
    def function(self) -> Function:
        return self.stored.decode()

    def prepared(self, options: Options) -> State:
        """The starting point of its episodes."""
        if options not in self._prepared:
            self._prepared[options] = prepare(self.function, options)
        return self._prepared[options]

    @property
    def is_decoded(self) -> bool:
        return "function" in vars(self)

    def shrink(self) -> None:
        """Go back to the bytes alone."""
        vars(self).pop("function", None)
        self._prepared.clear()


class Rollout(abc.ABC):
    """A set of workers. Use it in a `with` block."""

    # Hears, at once and in any order, what tasks on this machine give to `Resident.report`.
    on_interim: OnInterim = staticmethod(ignore_interim)

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """How many workers to plan for."""

    @abc.abstractmethod
    def map(
        self, task: Callable[[Resident, Any], Result], work: Iterable[Work], *, keep: bool = False
    ) -> Iterator[tuple[Work, Result | Failure]]:
        """Call `task(function, argument)` for each piece of work, and yield the results in the same order.

        The task goes once to each worker, which may cache things on its copy. `work` is read a window at a
        time, so it may be larger than memory. With `keep`, it is read at once, and functions stay in the
        workers for later calls; those of a `Spool` then take no memory here.
        """

    @abc.abstractmethod
    def close(self) -> None:
        """Stop the workers."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
