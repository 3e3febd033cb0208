"""The result of `explain`."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, TextIO

from regalloc_ml.commands.explain import page, sections
from regalloc_ml.commands.explain.history import History, Parting
from regalloc_ml.commands.explain.listing import listing
from regalloc_ml.commands.explain.picture import draw
from regalloc_ml.commands.explain.records import history_record, parting_record
from regalloc_ml.commands.report.formats import printable
from regalloc_ml.commands.report.pages import (
    Heading,
    Included,
    PageBlock,
    Printable,
    fragment,
    write_output,
    write_page,
)
from regalloc_ml.commands.report.tables import Block, as_text, print_blocks
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.extras import require
from regalloc_ml.support.outputs import check_replaceable

_SUFFIXES: Final = (".html", ".svg", ".png")
_TERMINAL_ROWS: Final = 8


def check_output(path: Path) -> None:
    """Whatever `Explanation.save` would refuse, before the work rather than after it."""
    if path.suffix.lower() not in _SUFFIXES:
        raise RegallocError(f"{path} must end in .html for the page, or in .svg or .png for the picture")
    if path.suffix.lower() == ".png":
        require("matplotlib", "notebook", "a PNG file, unlike an SVG one,")
    check_replaceable(path)


@dataclass(repr=False)
class Shown:
    """Printed, it is `text`; in a notebook, `html`."""

    text: str
    html: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return self.html


class Explanation(Printable):
    """One function under one or two policies. Printed, it is tables; in a notebook, also the picture and the code.

    Attributes:
        module, function: The function's module and symbol.
        policies: The policies' names.
        cost: The cost model that the scores are in.
        scores: The score under each of them, by name.
        heuristic_score: The score under LLVM's heuristic.
        notes: What to know when reading it, such as which answers were not tried.
    """

    def __init__(
        self,
        module: str,
        histories: Sequence[History],
        heuristic_score: float,
        parting: Parting | None,
        notes: Sequence[str],
    ) -> None:
        self.names, self.histories, self.parting = histories[0].names, list(histories), parting
        self.module = module
        self.function = self.names.function.name
        self.cost = histories[0].cost
        self.policies = tuple(history.policy for history in histories)
        self.scores = {history.policy: history.score for history in histories}
        self.heuristic_score = heuristic_score
        self.notes = list(notes)

    def records(self) -> list[dict[str, Any]]:
        """Everything, as JSON: an object for each policy."""
        before = self.code()
        return [
            {
                "module": self.module,
                "function": self.function,
                "target": self.names.function.target,
                "policy": history.policy,
                "cost": self.cost.name,
                "score": history.score,
                "heuristic_score": self.heuristic_score,
                "decisions": len(history.evictions),
                "notes": self.notes,
                "parting": parting_record(self.names, self.parting),
                **history_record(history),
                "before": before,
                "after": self.code(history.policy),
            }
            for history in self.histories
        ]

    def code(self, policy: str | None = None) -> str:
        """The code before allocation, or after it under `policy`, one of `policies`."""
        history = None if policy is None else self._history(policy)
        return "".join(f"{printable(str(line))}\n" for line in listing(self.names, history))

    def decision(self, ordinal: int, policy: str | None = None) -> Shown:
        """The candidates, scores and features of eviction decision `ordinal` under `policy`, by default the last."""
        blocks = list(sections.decision_alone(self._history(policy or self.policies[-1]), ordinal))
        return Shown(as_text(blocks), fragment(blocks))

    def picture(self, rows: tuple[int, int] | None = None) -> Shown:
        """The picture alone, of the whole function or of `rows`: the first and the last."""
        picture = Included("canvas.svg", draw(self.histories, rows))
        return Shown(f"<The live ranges of {printable(self.function)}>", fragment([picture]))

    def svg(self, rows: tuple[int, int] | None = None) -> str:
        """`picture` as the text of an SVG file."""
        return draw(self.histories, rows).svg()

    def save(self, path: str | os.PathLike[str], rows: tuple[int, int] | None = None) -> None:
        """Write to `path` the page as .html, or the picture as .svg or .png. With `rows`, the picture is of those."""
        path = Path(path)
        check_output(path)
        if path.suffix.lower() == ".html":
            write_page(path, self.names.title, self._page_blocks(page.PAGE, rows))
        else:
            canvas = draw(self.histories, rows)
            write_output(path, canvas.png() if path.suffix.lower() == ".png" else canvas.svg().encode())

    def print(
        self, file: TextIO | None = None, *, decisions: Sequence[int] = (), everything: bool = False
    ) -> None:
        """Write to `file` the costliest ranges and decisions, or `everything`, or only these `decisions`."""
        print_blocks(list(self._blocks(decisions, None if everything else _TERMINAL_ROWS)), file)

    def print_code(self, file: TextIO | None = None) -> None:
        """Write to `file` the code before allocation, and after it under each policy."""
        after = (f"After {printable(policy)}:\n{self.code(policy)}" for policy in self.policies)
        print(f"Before allocation:\n{self.code()}", *after, sep="\n", end="", file=file)

    def __repr__(self) -> str:
        return f"<Explanation of {printable(self.function)} under {' and '.join(self.policies)}>"

    def _repr_html_(self) -> str:
        return fragment([Heading(self.names.title, 1), *self._page_blocks(page.NOTEBOOK)])

    def _history(self, policy: str) -> History:
        if policy not in self.policies:
            raise RegallocError(f"{policy!r} was not explained; the policies are {', '.join(self.policies)}")
        return self.histories[self.policies.index(policy)]

    def _blocks(self, decisions: Sequence[int] = (), limit: int | None = _TERMINAL_ROWS) -> Iterator[Block]:
        yield from (self.names.title, "")
        if decisions:
            for ordinal in decisions:
                # Where only one policy gets that far, the other is left out.
                reaching = [each for each in self.histories if ordinal < len(each.evictions)]
                for history in reaching or self.histories:
                    yield from sections.decision_alone(history, ordinal)
            return
        yield sections.summary(self.histories, self.heuristic_score)
        yield from (*self.notes, "")
        if len(self.histories) == 2:
            yield from sections.parting(self.histories, self.parting)
        for history in self.histories:
            yield from sections.moves(history, limit)
            yield from sections.ranges(history, limit)
            yield from sections.decisions(history, limit)
            yield from sections.other_decisions(history, limit)
            for decision in history.evictions if limit is None else ():
                yield from sections.decision_alone(history, decision.ordinal)

    def _page_blocks(self, limits: page.Limits, rows: tuple[int, int] | None = None) -> Iterator[PageBlock]:
        histories = self.histories
        yield sections.summary(histories, self.heuristic_score)
        yield from self.notes
        yield from page.pictures(histories, rows)
        if len(histories) == 2:
            yield Heading("Where the policies part")
            yield from sections.parting(histories, self.parting)
        for history in histories:
            yield from page.policy_blocks(history, limits)
        yield from page.code_blocks(histories, limits)
