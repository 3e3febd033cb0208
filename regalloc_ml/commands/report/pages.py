"""Results for notebooks and browsers. All markup is in templates/, and all that goes into it is escaped."""

import abc
import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

from regalloc_ml.commands.report.formats import printable
from regalloc_ml.commands.report.tables import Block, as_text, print_blocks
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.extras import require
from regalloc_ml.support.files import atomic_write

if TYPE_CHECKING:
    import jinja2
    import pandas


class Heading(NamedTuple):
    text: str
    level: int = 2


class Details(NamedTuple):
    """Blocks that are folded away under a line of text."""

    summary: str
    blocks: Iterable["PageBlock"]
    is_open: bool = False


class Included(NamedTuple):
    """A block with a template of its own, which knows it as `part`."""

    template: str
    part: Any


PageBlock = Block | Heading | Details | Included


class Printable(abc.ABC):
    """A result that shows as the same blocks in a terminal and in a notebook."""

    @abc.abstractmethod
    def _blocks(self) -> Iterable[Block]: ...

    def print(self, file: TextIO | None = None) -> None:
        """Write the tables to `file`, by default the standard output."""
        print_blocks(self._blocks(), file)

    def __str__(self) -> str:
        return as_text(self._blocks())

    def _repr_html_(self) -> str:
        return fragment(self._blocks())


def fragment(blocks: Iterable[PageBlock]) -> str:
    """For a notebook."""
    return render("fragment.html", blocks=blocks)


def write_page(path: str | os.PathLike[str], title: str, blocks: Iterable[PageBlock]) -> None:
    """One file that needs no other."""
    write_output(path, render("page.html", title=title, blocks=[Heading(title, 1), *blocks]).encode())


def data_frame(rows: Sequence[Any], columns: list[str] | None = None) -> "pandas.DataFrame":
    require("pandas", "notebook", "a DataFrame")
    import pandas

    return pandas.DataFrame(rows, columns=columns)


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@functools.cache
def _environment() -> "jinja2.Environment":
    import jinja2

    return jinja2.Environment(
        loader=jinja2.PackageLoader("regalloc_ml.commands.report"),
        autoescape=True,
        # XML allows no control characters, and UTF-8 no surrogates. What a macro returns is a subclass of str.
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def write_output(path: str | os.PathLike[str], content: bytes) -> None:
    try:
        with atomic_write(Path(path)) as stream:
            stream.write(content)
    except OSError as error:
        raise RegallocError(f"cannot write {path}: {error.strerror}") from error
