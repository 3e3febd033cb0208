"""How a command tells its user what happens along the way: notes, errors that need not stop it, and progress."""

from collections.abc import Callable, Iterator, Sequence
from typing import Final, NamedTuple, TypeVar

from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.progress import track

Item = TypeVar("Item")
OnMessage = Callable[[str], None]


def ignore(message: str) -> None:
    pass


def raise_error(message: str) -> None:
    raise RegallocError(message)


class Reporter(NamedTuple):
    """A public function makes one of its arguments `on_note`, `on_error` and `progress`, and hands only that on."""

    note: OnMessage = ignore
    error: OnMessage = raise_error
    shows_progress: bool = False

    def track(self, items: Sequence[Item], description: str) -> Iterator[Item]:
        return track(items, description if self.shows_progress else None)


# Says nothing, and stops at the first error.
SILENT: Final = Reporter()
