"""Find the one function that a user means by a name."""

import difflib
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Final

from regalloc_ml.commands.report.demangle import demangle
from regalloc_ml.commands.report.formats import printable, shortened
from regalloc_ml.episode.work import Work
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.reporter import Reporter

_SHOWN: Final = 8
_ARGUMENTS: Final = re.compile(r"\([^()]*\)|<[^<>]*>|\[abi:\w+\]")


def plain_name(symbol: str) -> str:
    """`Graph::ranks`: without result, parameters and template arguments."""
    text = demangle(symbol)
    if text == symbol:
        return symbol
    text, operator, rest = text.partition("operator")
    if text.count("(") > text.count(")") or text.count("<") > text.count(">"):
        text, operator = text + operator + rest, ""
    while (shorter := _ARGUMENTS.sub("", text)) != text:
        text = shorter
    if operator:
        return text.rpartition(" ")[2].lstrip(":") + operator + rest[:1] + rest[1:].partition("(")[0]
    words = [word for word in text.split("[clone")[0].split() if word not in ("const", "volatile", "&", "&&")]
    return words[-1].lstrip(":") if words else symbol


def _is_called(symbol: str, name: str) -> bool:
    full = demangle(symbol)
    if full == symbol:
        return False
    # What stands before a parameter list, such as `process<float, 3>`, or after a scope, such as `ranks`.
    written = re.search(rf"(?:^|::| ){re.escape(name)}(?:\(|$)", full) and ("<" in name or "(" in name)
    return bool(written) or f"::{plain_name(symbol)}".endswith(f"::{name}")


def narrow(work: Iterable[Work], module: str | None, target: str | None) -> Iterator[Work]:
    """The functions of this module and target. It is an error if there are none."""
    modules: dict[str, None] = {}
    targets: dict[str, None] = {}
    is_empty = True
    for piece in work:
        targets[piece.function.target] = None
        if target in (None, piece.function.target):
            modules[piece.label.module] = None
            if module in (None, piece.label.module):
                is_empty = False
                yield piece
    if not targets:
        raise RegallocError("these traces hold no function")
    if not modules:
        raise RegallocError(f"no trace is for the target {target!r}; they are for {', '.join(targets)}")
    if is_empty:
        raise RegallocError(f"there is no module {module!r}{_suggestions(str(module), modules)}")


def find_function(work: Iterable[Work], name: str | None, reporter: Reporter) -> Work:
    """By its symbol, or else by its C++ name with as much of its scope and parameters as tells it apart."""
    if name is None:
        only, *others = itertools.islice(work, 2)
        if others:
            raise RegallocError(
                f"these traces hold several functions; name one, such as {only.function.name!r}"
            )
        return only
    exact: list[Work] = []
    loose: list[Work] = []
    symbols: dict[str, None] = {}
    for piece in work:
        symbol = piece.function.name
        symbols[symbol] = None
        if symbol == name:
            exact.append(piece)
        elif not exact and _is_called(symbol, name):
            loose.append(piece)
    first, *others = found = exact or loose or _unknown(name, symbols)
    if any(piece.function != first.function for piece in others):
        raise RegallocError(_ambiguity(name, found))
    if others:
        reporter.note(
            f"{len(found)} traces hold the same {printable(name)}; this is the one in {first.label.path}"
        )
    return first


def _unknown(name: str, symbols: Iterable[str]) -> list[Work]:
    names = dict.fromkeys(symbols if name.startswith("_Z") else map(plain_name, symbols))
    raise RegallocError(f"there is no function {name!r}{_suggestions(name, names)}")


def _suggestions(name: str, known: dict[str, None]) -> str:
    by_tail: dict[str, list[str]] = {}
    for each in known:
        by_tail.setdefault((each if "::" in name else each.rpartition("::")[2]).lower(), []).append(each)
    tails = difflib.get_close_matches(name.lower(), by_tail, _SHOWN)
    containing = sorted((each for each in known if name.lower() in each.lower()), key=len)
    near = list(dict.fromkeys([*(each for tail in tails for each in by_tail[tail]), *containing]))
    listed = ", ".join(shortened(printable(each), 100) for each in (near or list(known))[:_SHOWN])
    if near:
        return f"; did you mean {listed}?"
    return f"; there {'is' if len(known) == 1 else 'are'} {listed}" + (", ..." if len(known) > _SHOWN else "")


def _ambiguity(name: str, found: list[Work]) -> str:
    ways = [
        way
        for way, values in (
            ("--target", {piece.function.target for piece in found}),
            ("--module", {piece.label.module for piece in found}),
            ("its symbol", {piece.function.name for piece in found}),
            ("its trace file alone", {piece.label.path for piece in found}),
        )
        if len(values) > 1
    ]
    lines = [
        f"{len(found)} functions are called {name!r}; choose one with {' or '.join(ways) or 'a new capture'}"
    ]
    for piece in found[:_SHOWN]:
        symbol, place = piece.function.name, piece.label
        called = "" if symbol == name else f": {symbol}, {shortened(demangle(symbol), 100)}"
        lines.append(printable(f"  {place.path} (module {place.module}, {piece.function.target}){called}"))
    return "\n".join(lines + ([f"  and {len(found) - _SHOWN} more"] if len(found) > _SHOWN else []))
