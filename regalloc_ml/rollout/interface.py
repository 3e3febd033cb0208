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


class Work(NamedTuple):
    """One call of a task. `label` stays with the caller, for telling results apart; the rest travels."""

    function: StoredFunction
    argument: Any = None
    label: Any = None


class Failure(NamedTuple):
    """In place of a result. The message names the function."""

    message: str


class Resident:
    """A function in a worker. What is derived from it is kept as long as it is."""

    def __init__(self, stored: StoredFunction) -> None:
        self.stored = stored
        self._prepared: dict[Options, State] = {}

    @functools.cached_property
    def function(self) -> Function:
        return self.stored.decode()

    def prepared(self, options: Options) -> State:
        """The starting point of its episodes."""
        if options not in self._prepared:
            self._prepared[options] = prepare(self.function, options)
        return self._prepared[options]


class Rollout(abc.ABC):
    """A set of workers. Use it in a `with` block."""

    @abc.abstractmethod
    def map(
        self, task: Callable[[Resident, Any], Result], work: Iterable[Work], *, keep: bool = False
    ) -> Iterator[tuple[Work, Result | Failure]]:
        """Call `task(function, argument)` for each piece of work, and yield the results in the same order.

        The task is pickled once for each worker, which may cache things on its copy. `work` is read a window
        at a time, so it may be larger than memory. With `keep`, functions stay in the workers for later calls.
        """

    @abc.abstractmethod
    def close(self) -> None:
        """Stop the workers."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
