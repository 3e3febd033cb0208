"""How work reaches workers. Nothing here assumes that they share memory or a disk with the caller."""

import abc
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Final, NamedTuple, Protocol, Self, TypeVar

# Sizes are in units of about 100 bytes, on which a task spends a few microseconds. This many make a batch.
BATCH_COST: Final = 24_000


def ignore_interim(interim: object) -> None:
    pass


class Item:
    """What a task is called on. A subclass adds the data, and may cache what it derives from that.

    Args:
        name: For the message of a `Failure`.
        size: By default, so large that it goes to a worker alone.
    """

    def __init__(self, name: str, size: int = BATCH_COST) -> None:
        self.name, self.size = name, size
        # A long task calls this with what it has so far, for the pool's `on_interim`.
        self.report: Callable[[Any], None] = ignore_interim

    @property
    def has_cache(self) -> bool:
        return False

    def clear_cache(self) -> None:
        """Called when the worker needs the room."""


class Shared(NamedTuple):
    """Large data that many items have in common. Pickled as a part of one, it goes to each worker only once."""

    data: bytes


class Piece(Protocol):
    """One call of a task. Only its item and its argument travel."""

    @property
    def item(self) -> Item: ...

    @property
    def argument(self) -> Any: ...

    @property
    def repeats(self) -> int:
        """About how often the call goes over its item. Only the schedule depends on it."""


class _PlainPiece(NamedTuple):
    item: Item
    argument: Any
    repeats: int = 1


class Failure(NamedTuple):
    """In place of a result. The message names the item."""

    message: str


AnyPiece = TypeVar("AnyPiece", bound=Piece)
Value = TypeVar("Value")
Result = TypeVar("Result")
Task = Callable[[Any, Any], Result]


class Pool(abc.ABC):
    """A set of workers. Use it in a `with` block."""

    # Hears, at once and in any order, what tasks on this machine give to `Item.report`.
    on_interim: Callable[[Any], None] = staticmethod(ignore_interim)

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """How many workers to plan for."""

    @abc.abstractmethod
    def map(
        self, task: Task[Result], work: Iterable[AnyPiece], *, keep: bool = False, ordered: bool = True
    ) -> Iterator[tuple[AnyPiece, Result | Failure]]:
        """Call `task(item, argument)` for each piece of work, and yield the piece with its result.

        Args:
            task: Goes once to each worker, which may cache things on its copy.
            work: Read a window at a time, so it may be larger than memory.
            keep: Read it at once instead, and leave the items in the workers for later calls on equal ones.
            ordered: Yield in the order of the work, rather than as the calls finish.
        """

    def map_values(
        self,
        task: Callable[[Value], Result],
        values: Iterable[Value],
        describe: Callable[[Value], Item],
        *,
        ordered: bool = True,
    ) -> Iterator[tuple[Value, Result | Failure]]:
        """`map` for a task of one argument. `describe` gives each value's name and size."""
        work = (_PlainPiece(describe(value), value) for value in values)
        for piece, result in self.map(lambda _, value: task(value), work, ordered=ordered):
            yield piece.argument, result

    @abc.abstractmethod
    def close(self) -> None:
        """Stop the workers."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
