"""Events and decisions in words."""

from collections.abc import Sequence
from typing import Final

from regalloc_ml.workflows.explain.history import (
    BY_CHOICE,
    COPY,
    EVICTED,
    FOR_HINT,
    FOR_RECOLORING,
    REFUSED,
    REQUEUED,
    SPLIT,
    Added,
    Event,
    History,
)
from regalloc_ml.workflows.explain.lookup import demangle
from regalloc_ml.workflows.explain.ranges import Names, burden

_RANGES_SHOWN: Final = 3
_STEPS_SHOWN: Final = 7
_REASONS: Final = {
    BY_CHOICE: " though a register was free, for a hint or to spare a callee-saved one",
    FOR_RECOLORING: " in recoloring",
    "": "",
}


def format_frequency(frequency: float) -> str:
    """Short, from 0.001 to 18e18."""
    if frequency >= 1e12 or 0 < frequency < 0.001:
        return f"{frequency:.0e}"
    for limit, suffix in ((1e9, "G"), (1e6, "M"), (1e4, "k")):
        if frequency >= limit:
            return f"{frequency / (1e3 if suffix == 'k' else limit):.3g}{suffix}"
    return f"{frequency:.0f}" if frequency >= 10 else f"{frequency:.2g}"


def format_change(score: float, reference: float) -> str:
    if score == reference:
        return "0"
    change = score / reference - 1 if reference else None
    return f"{score - reference:+.3g}" if change is None else f"{change:+.2%}"


def title(names: Names) -> str:
    where = f"{names.source.declared}, " if names.source else ""
    return f"{demangle(names.function.name)} ({where}{names.function.target})"


def list_ranges(names: Names, history: History, registers: Sequence[int]) -> str:
    shown = ", ".join(names.range(history, register) for register in registers[:_RANGES_SHOWN])
    return shown + (f" and {len(registers) - _RANGES_SHOWN} more" if len(registers) > _RANGES_SHOWN else "")


def describe_answer(names: Names, history: History, physical: int, victims: Sequence[int]) -> str:
    if not physical:
        return "evict nothing"
    if not victims:
        return f"take the free {names.physical(physical)}"
    return f"evict {list_ranges(names, history, victims)} from {names.physical(physical)}"


def main_cause(added: Sequence[Added]) -> int | None:
    """The decision behind the costliest part of this code."""
    by_cause: dict[int | None, list[Added]] = {}
    for each in added:
        by_cause.setdefault(each.event.cause(), []).append(each)
    return max(by_cause, key=lambda cause: burden(by_cause[cause]))


def describe_added(names: Names, added: Added) -> str:
    """`folded reload of %12 sum, decision 5`."""
    manner = "folded " * added.is_folded + "hoisted " * added.is_hoisted + "split " * (added.kind == COPY)
    cause = "no decision" if added.event.cause() is None else f"decision {added.event.cause()}"
    return f"{manner}{added.kind} of {names.root(added.root)}, {cause}"


def story(names: Names, history: History, event: Event) -> str:
    """How a split or a spill came about."""
    steps: list[str] = []
    register = None
    for each in event.chain():
        subject = "" if register in (None, each.register) else f"piece {names.virtual(each.register)} "
        if register is None and each.register != history.roots[each.register]:
            subject = f"piece {names.virtual(each.register)} "
        register = each.register
        step = _describe_event(names, history, each)
        if subject or not steps or step != steps[-1]:
            steps.append(subject + step)
    if len(steps) > _STEPS_SHOWN:
        steps[2 : 3 - _STEPS_SHOWN] = ["..."]
    text = "; ".join(steps)
    return text if event.cause() is not None else f"No eviction decision: {text}"


def _describe_event(names: Names, history: History, event: Event) -> str:
    if event.kind == EVICTED:
        assert event.other is not None
        how = {FOR_HINT: "as its hint", FOR_RECOLORING: "in recoloring"}.get(event.reason)
        taker = names.root(history.roots[event.other])
        return f"lost {names.physical(event.physical)} to {taker} {how or f'in decision {event.decision}'}"
    if event.kind == REFUSED:
        return (
            "could evict nothing"
            if event.decision is None
            else f"got no register in decision {event.decision}"
        )
    if event.kind == REQUEUED:
        return f"lost a use, and {names.physical(event.physical)} with it"
    return ("split" if event.kind == SPLIT else "spilled") + _REASONS[event.reason]
