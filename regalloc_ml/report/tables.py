"""Tables and paragraphs, for the terminal and as HTML. Every string in them is text, whatever it holds."""

import html
from collections.abc import Collection, Iterable, Iterator
from typing import Final, NamedTuple, TextIO

_PIPE_WIDTH: Final = 160
_NOTE_WIDTH: Final = 50


class Table(NamedTuple):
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


def print_blocks(blocks: Iterable[Table | str], file: TextIO | None = None) -> None:
    import rich.table
    from rich import box
    from rich.console import Console
    from rich.text import Text

    console = Console(file=file, force_jupyter=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    for block in (part for whole in blocks for part in _fitted(whole, console.width)):
        if isinstance(block, str):
            console.print(Text(printable(block)))
            continue
        shown = rich.table.Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False, show_edge=False)
        for header, is_left in zip(block.headers, block.sides(), strict=True):
            shown.add_column(Text(printable(header)), justify="left" if is_left else "right", overflow="fold")
        for number, row in enumerate(block.rows):
            style = "bold" if number in block.marked else None
            shown.add_row(*(Text(printable(cell)) for cell in row), style=style)
        if block.title:
            console.print(Text(printable(block.title), "bold"))
        console.print(shown, "", sep="\n")


def _fitted(block: Table | str, width: int) -> Iterator[Table | str]:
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


def html_blocks(blocks: Iterable[Table | str]) -> str:
    return "\n".join(
        f"<p>{escaped(block)}</p>" if isinstance(block, str) else _html_table(block)
        for block in blocks
        if block
    )


def _html_table(table: Table) -> str:
    sides = [' class="words"' if is_left else "" for is_left in table.sides()]

    def line(tag: str, cells: list[str], is_marked: bool = False) -> str:
        row = "".join(
            f"<{tag}{side}>{escaped(cell)}</{tag}>" for cell, side in zip(cells, sides, strict=True)
        )
        return f'<tr class="marked">{row}</tr>' if is_marked else f"<tr>{row}</tr>"

    body = "".join(line("td", row, number in table.marked) for number, row in enumerate(table.rows))
    title = f"<h4>{escaped(table.title)}</h4>" if table.title else ""
    return f"{title}<table><thead>{line('th', table.headers)}</thead><tbody>{body}</tbody></table>"


def format_score(score: float) -> str:
    return f"{score:,.1f}" if score < 1e6 else f"{score:.3e}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}..."


def path_end(path: str, length: int) -> str:
    """Of a long path, the end says the most."""
    return path if len(path) <= length else f"...{path[-length:]}"


def printable(text: str) -> str:
    return text if text.isprintable() else ascii(text)[1:-1]


def escaped(text: str) -> str:
    return html.escape(printable(text))
