"""Tables and paragraphs, and their form as text; `pages` has their form as HTML. Every string in them is text.

Columns are padded here, because rich's tables take 60 times as long for a row, and 0.1 s to import and start.
"""

import io
import itertools
import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Final, NamedTuple, TextIO

from rich.cells import cell_len

from regalloc_ml.commands.report.formats import printable

_PIPE_WIDTH: Final = 160
_NOTE_WIDTH: Final = 50
_NARROWEST: Final = 12
_GAP: Final = "  "


class TextTable(NamedTuple):
    title: str
    headers: list[str]
    rows: list[list[str]]
    # How many columns, from the left and from the right, hold words rather than numbers.
    names: int = 1
    notes: int = 0
    # The rows that stand out.
    marked: Collection[int] = ()

    def sides(self) -> list[bool]:
        """For each column, whether it is set to the left."""
        count = len(self.headers)
        return [not self.names <= number < count - self.notes for number in range(count)]


# A string is a paragraph.
Block = TextTable | str


def print_blocks(blocks: Iterable[Block], file: TextIO | None = None) -> None:
    stream = file or sys.stdout
    width = shutil.get_terminal_size().columns if stream.isatty() else _PIPE_WIDTH
    is_unicode = (getattr(stream, "encoding", None) or "utf").lower().startswith("utf")
    rule = "\N{BOX DRAWINGS LIGHT HORIZONTAL}" if is_unicode else "-"
    is_styled = (stream.isatty() or os.environ.get("FORCE_COLOR")) and os.environ.get("TERM") != "dumb"
    bold = "\x1b[1m{}\x1b[0m".format if is_styled else str
    for block in (part for whole in blocks for part in _fitted(whole, width)):
        lines = (
            _wrapped(printable(block), width)
            if isinstance(block, str)
            else table_lines(block, width, rule, bold)
        )
        print(*lines, sep="\n", file=file, flush=True)


def as_text(blocks: Iterable[Block]) -> str:
    text = io.StringIO()
    print_blocks(blocks, text)
    return text.getvalue()


def table_lines(
    table: TextTable, width: int = sys.maxsize, rule: str = "-", bold: Callable[[str], str] = str
) -> Iterator[str]:
    """The title, the headers, a rule, the rows and an empty line."""
    rows = [list(map(printable, row)) for row in (table.headers, *table.rows)]
    sides = table.sides()
    widths = _column_widths(rows, sides, width)
    if table.title:
        yield from map(bold, _wrapped(printable(table.title), width))
    yield from map(bold, _row_lines(rows[0], widths, sides))
    yield rule * (sum(widths) + len(_GAP) * (len(widths) - 1))
    for number, row in enumerate(rows[1:]):
        yield from map(bold if number in table.marked else str, _row_lines(row, widths, sides))
    yield ""


def _column_widths(rows: list[list[str]], sides: list[bool], width: int) -> list[int]:
    """The widest columns give way until the table fits. A number is never broken."""
    lengths = [list(map(cell_len, column)) for column in zip(*rows, strict=True)]
    widths = [max(column) for column in lengths]
    least = [
        max([_NARROWEST, *(() if is_left else own[1:])]) for own, is_left in zip(lengths, sides, strict=True)
    ]
    for _ in range(sum(widths) + len(_GAP) * (len(widths) - 1) - width):
        if shrinkable := [at for at, own in enumerate(widths) if own > least[at]]:
            widths[max(shrinkable, key=widths.__getitem__)] -= 1
    return widths


def _row_lines(row: list[str], widths: list[int], sides: list[bool]) -> Iterator[str]:
    for line in itertools.zip_longest(*map(_wrapped, row, widths), fillvalue=""):
        yield _GAP.join(map(_padded, line, widths, sides)).rstrip()


def _padded(text: str, width: int, is_left: bool) -> str:
    padding = " " * (width - cell_len(text))
    return text + padding if is_left else padding + text


def _wrapped(text: str, width: int) -> list[str]:
    return [text] if len(text) <= width else textwrap.wrap(text, width, break_on_hyphens=False)


def _fitted(block: Block, width: int) -> Iterator[Block]:
    """Where sentences in the last column would be squeezed, they follow the table instead."""
    if isinstance(block, str) or not block.notes:
        yield block
        return
    *widths, longest = (max(map(len, column)) + 2 for column in zip(block.headers, *block.rows, strict=True))
    if width - sum(widths) >= min(longest, _NOTE_WIDTH):
        yield block
        return
    rows = [row[:-1] for row in block.rows]
    yield block._replace(headers=block.headers[:-1], rows=rows, notes=block.notes - 1)
    yield from (*(f"{row[0]}: {row[-1]}" for row in block.rows if row[-1]), "")
