"""Events and decisions in words."""

from collections.abc import Sequence
from typing import Final

from regalloc_ml.commands.explain.history import (
    COPY,
    EVICTED,
    REFUSED,
    REQUEUED,
    SPLIT,
    Added,
    Event,
    History,
)
from regalloc_ml.commands.explain.names import Names
from regalloc_ml.greedy.events import CALLEE_SAVED, HINT, NO_ROOM, RECOLORING

_RANGES_SHOWN: Final = 3
_STEPS_SHOWN: Final = 7
_BY_CHOICE: Final = " though a register was free, for a hint or to spare a callee-saved one"
_REASONS: Final = {HINT: _BY_CHOICE, CALLEE_SAVED: _BY_CHOICE, RECOLORING: " in recoloring", NO_ROOM: ""}


def list_ranges(history: History, registers: Sequence[int]) -> str:
    shown = ", ".join(history.range_name(register) for register in registers[:_RANGES_SHOWN])
    return shown + (f" and {len(registers) - _RANGES_SHOWN} more" if len(registers) > _RANGES_SHOWN else "")


def describe_answer(history: History, physical: int, victims: Sequence[int]) -> str:
    if not physical:
        return "evict nothing"
    if not victims:
        return f"take the free {history.names.physical(physical)}"
    return f"evict {list_ranges(history, victims)} from {history.names.physical(physical)}"


def describe_added(names: Names, added: Added) -> str:
    """`folded reload of %12 sum, decision 5`."""
    manner = "folded " * added.is_folded + "hoisted " * added.is_hoisted + "split " * (added.kind == COPY)
    cause = "no decision" if added.event.cause() is None else f"decision {added.event.cause()}"
    return f"{manner}{added.kind} of {names.root(added.root)}, {cause}"


def story(history: History, event: Event) -> str:
    """How a split or a spill came about."""
    steps: list[str] = []
    register = history.roots[event.register]
    for each in event.chain():
        subject = "" if each.register == register else f"piece {history.names.virtual(each.register)} "
        register = each.register
        step = _describe_event(history, each)
        if subject or not steps or step != steps[-1]:
            steps.append(subject + step)
    if len(steps) > _STEPS_SHOWN:
        steps[2 : 3 - _STEPS_SHOWN] = ["..."]
    text = "; ".join(steps)
    return text if event.cause() is not None else f"No eviction decision: {text}"


def _describe_event(history: History, event: Event) -> str:
    names = history.names
    if event.kind == EVICTED:
        assert event.other is not None
        how = {HINT: "as its hint", RECOLORING: "in recoloring"}.get(event.reason)
        taker = names.root(history.roots[event.other])
        return f"lost {names.physical(event.physical)} to {taker} {how or f'in decision {event.decision}'}"
    if event.kind == REFUSED:
        if event.decision is None:
            return "could evict nothing"
        return f"got no register in decision {event.decision}"
    if event.kind == REQUEUED:
        return f"lost a use, and {names.physical(event.physical)} with it"
    return ("split" if event.kind == SPLIT else "spilled") + _REASONS[event.reason]
