"""Tables and paragraphs as Markdown, in which every string stays text."""

import re
from collections.abc import Iterable, Iterator
from typing import Final

from regalloc_ml.commands.report.formats import printable
from regalloc_ml.commands.report.tables import Block, TextTable

# A bracket alone is no markup, so intervals stay readable in the source.
_MARKUP: Final = re.compile(r"[\\`*_<>|&~$#]|(?<=\])[(:]")


def markdown(title: str, blocks: Iterable[Block], command: str = "") -> str:
    parts = [f"# {_escaped(title)}"]
    if command:
        parts.append(f"This page is the output of:\n\n    {printable(command)}")
    parts += [_escaped(block) if isinstance(block, str) else "\n".join(_table(block)) for block in blocks]
    return "\n\n".join(parts) + "\n"


def _table(table: TextTable) -> Iterator[str]:
    yield f"## {_escaped(table.title)}\n"
    rule = [":--" if is_left else "--:" for is_left in table.sides()]
    header, *rows = ([_escaped(cell) for cell in row] for row in (table.headers, *table.rows))
    yield from (f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
