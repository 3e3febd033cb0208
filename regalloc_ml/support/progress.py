"""Progress bars, on standard error and only on a terminal."""

import sys
from collections.abc import Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")


def track(items: Sequence[Item], description: str | None) -> Iterator[Item]:
    """Yield the items, showing how far along they are unless there is no description or only one."""
    if description is None or len(items) < 2 or not sys.stderr.isatty():
        yield from items
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    # No refresh thread, because workers are forked meanwhile; and results keep going to standard output.
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console = Console(stderr=True)
    with Progress(
        *columns, console=console, transient=True, auto_refresh=False, redirect_stdout=False
    ) as bar:
        task = bar.add_task(description, total=len(items))
        for item in items:
            bar.refresh()
            yield item
            bar.advance(task)
