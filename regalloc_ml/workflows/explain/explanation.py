"""The result of `explain`."""

import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Final, TextIO

from regalloc_ml.report.pages import check_replaceable, fragment, page, write_output
from regalloc_ml.report.tables import Table, html_blocks, print_blocks, printable
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.extras import require
from regalloc_ml.support.outputs import check_writable
from regalloc_ml.workflows.explain import sections
from regalloc_ml.workflows.explain.history import History
from regalloc_ml.workflows.explain.listing import listing
from regalloc_ml.workflows.explain.page import NOTEBOOK, PAGE, html_body
from regalloc_ml.workflows.explain.parting import Parting
from regalloc_ml.workflows.explain.picture import draw
from regalloc_ml.workflows.explain.ranges import Names
from regalloc_ml.workflows.explain.records import Recorder, parting_record
from regalloc_ml.workflows.explain.wording import title

_SUFFIXES: Final = (".html", ".svg", ".png")
_TERMINAL_ROWS: Final = 8


def check_output(path: Path) -> None:
    """Whatever `Explanation.save` would refuse, before the work rather than after it."""
    if path.suffix.lower() not in _SUFFIXES:
        raise RegallocError(f"{path} must end in .html for the page, or in .svg or .png for the picture")
    if path.suffix.lower() == ".png":
        require("matplotlib", "notebook", "a PNG file, unlike an SVG one,")
    check_replaceable(path)
    check_writable(path)


class Shown:
    """Text that a notebook shows as it is meant: `print` gives the plain form."""

    def __init__(self, text: str, html: str) -> None:
        self._text, self._html = text, html

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return fragment(self._html)


class Explanation:
    """One function under one or two policies. Printed, it is tables; in a notebook, also the picture and the code."""

    def __init__(
        self,
        module: str,
        names: Names,
        histories: Sequence[History],
        heuristic_score: float,
        parting: Parting | None,
        notes: Sequence[str],
    ) -> None:
        self.module = module
        self.function = names.function.name
        self.policies = tuple(history.policy for history in histories)
        self.scores = {history.policy: history.outcome.score for history in histories}
        self.heuristic_score = heuristic_score
        self.notes = list(notes)
        self.names, self.histories, self.parting = names, list(histories), parting

    def records(self) -> list[dict[str, Any]]:
        """Everything, as JSON: an object for each policy."""
        before = self.code()
        return [
            {
                "module": self.module,
                "function": self.function,
                "target": self.names.function.target,
                "policy": history.policy,
                "score": history.outcome.score,
                "heuristic_score": self.heuristic_score,
                "decisions": len(history.evictions),
                "notes": self.notes,
                "parting": parting_record(self.names, self.parting),
                **Recorder(self.names, history).record(),
                "before": before,
                "after": self.code(history.policy),
            }
            for history in self.histories
        ]

    def code(self, policy: str | None = None) -> str:
        """The code before allocation, or after it under one of `policies`."""
        history = None if policy is None else self._history(policy)
        return "".join(f"{printable(str(line))}\n" for line in listing(self.names, history))

    def decision(self, ordinal: int, policy: str | None = None) -> Shown:
        """One eviction decision's candidates, scores and features; by default under the last policy."""
        blocks = list(self._decision_blocks(self._history(policy or self.policies[-1]), ordinal))
        text = io.StringIO()
        print_blocks(blocks, text)
        return Shown(text.getvalue(), html_blocks(blocks))

    def picture(self, rows: tuple[int, int] | None = None) -> Shown:
        """The picture alone, of the whole function or from one row to another."""
        return Shown(f"<The live ranges of {printable(self.function)}>", self.svg(rows))

    def svg(self, rows: tuple[int, int] | None = None) -> str:
        return draw(self.names, self.histories, rows).svg(f"The live ranges of {title(self.names)}")

    def save(self, path: str | os.PathLike[str], rows: tuple[int, int] | None = None) -> None:
        """The page as .html, or the picture as .svg or .png. With `rows`, the picture is of those."""
        path = Path(path)
        check_output(path)
        if path.suffix.lower() == ".png":
            content = draw(self.names, self.histories, rows).png()
        elif path.suffix.lower() == ".svg":
            content = self.svg(rows).encode()
        else:
            content = page(title(self.names), html_body(self, PAGE, rows)).encode()
        write_output(path, content)

    def print(
        self, file: TextIO | None = None, *, decisions: Sequence[int] = (), everything: bool = False
    ) -> None:
        """The costliest ranges and decisions or, with `everything`, all. Or else only these `decisions`."""
        print_blocks(list(self._blocks(decisions, None if everything else _TERMINAL_ROWS)), file)

    def __str__(self) -> str:
        text = io.StringIO()
        self.print(text)
        return text.getvalue()

    def __repr__(self) -> str:
        return f"<Explanation of {printable(self.function)} under {' and '.join(self.policies)}>"

    def _repr_html_(self) -> str:
        return fragment(html_body(self, NOTEBOOK))

    def _history(self, policy: str) -> History:
        if policy not in self.policies:
            raise RegallocError(f"{policy!r} was not explained; the policies are {', '.join(self.policies)}")
        return self.histories[self.policies.index(policy)]

    def _decision_blocks(self, history: History, ordinal: int) -> Iterator[Table | str]:
        decision = sections.find_decision(history, ordinal)
        yield f"Under {history.policy}. {sections.headline(self.names, history, decision)}"
        yield from sections.decision_details(self.names, history, decision)
        yield ""

    def _blocks(self, decisions: Sequence[int], limit: int | None) -> Iterator[Table | str]:
        names = self.names
        yield from (title(names), "")
        if decisions:
            for ordinal in decisions:
                # Where only one policy gets that far, the other is left out.
                reaching = [each for each in self.histories if ordinal < len(each.evictions)]
                for history in reaching or self.histories:
                    yield from self._decision_blocks(history, ordinal)
            return
        yield from (*sections.summary(self.histories, self.heuristic_score), *self.notes, "")
        if len(self.histories) == 2:
            yield from sections.parting(names, self.histories, self.parting)
        for history in self.histories:
            yield from sections.ranges(names, history, limit)
            yield from sections.decisions(names, history, limit)
            for decision in history.evictions if limit is None else ():
                yield from self._decision_blocks(history, decision.ordinal)
