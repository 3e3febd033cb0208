"""Rules as a policy, from text or from a file."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Final

from regalloc_ml.policy.network.model import Model
from regalloc_ml.policy.policy import FrozenPolicy
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.reading import read_text

_MAX_FILE_SIZE: Final = 2**20


class Rule(FrozenPolicy):
    """A policy made of formulas over the features. `str` gives it as the text of a `.rule` file.

    Args:
        text: Lines `KIND = EXPRESSION`, or the `Path` of a file that has them.
        name: What reports and errors call it; by default `rule`, or the path.
        **expressions: More of them, by kind of decision, as in `Rule(priority="li_size")`.
    """

    def __init__(
        self, text: str | os.PathLike[str] = "", *, name: str | None = None, **expressions: str
    ) -> None:
        # Late, since most calls of `cc` read no rule.
        from regalloc_ml.policy.rule.parser import parse_rules

        source = name or "rule"
        if isinstance(text, os.PathLike):
            source, self.file = name or os.fspath(text), Path(text).absolute()
            text = _read(text)
        if not all(isinstance(each, str) for each in (text, *expressions.values())):
            raise RegallocError("a Rule is made of text; for Python functions, make an Advisor")
        lines = [text] if text else []
        lines += [f"{kind} = {expression.strip()}" for kind, expression in expressions.items()]
        super().__init__(source, parse_rules("\n".join(lines), source))

    def __str__(self) -> str:
        return rules_text(self.models.values())


def rules_text(models: Iterable[Model]) -> str:
    return "".join(f"{model}\n" for model in models)


def _read(path: os.PathLike[str]) -> str:
    try:
        return read_text(Path(path), _MAX_FILE_SIZE)
    except (OSError, RegallocError) as error:
        raise RegallocError(f"cannot read {os.fspath(path)}: {getattr(error, 'strerror', error)}") from None
