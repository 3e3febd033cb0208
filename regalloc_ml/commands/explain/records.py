"""An allocation's history as JSON. NaN and infinity, which JSON lacks, become null."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from regalloc_ml.commands.explain.history import Added, Event, Eviction, History, Parting
from regalloc_ml.commands.explain.names import Names
from regalloc_ml.commands.explain.wording import story
from regalloc_ml.machine.numbers import NONE

Record = dict[str, Any]


def _number(value: Any) -> Any:
    """A Python or NumPy number, or an array of them as a list."""
    if np.ndim(value):
        return list(map(_number, value))
    return np.asarray(value).item() if math.isfinite(value) else None


def _numbers(by_name: Mapping[Any, Any]) -> Record:
    return {str(name): _number(value) for name, value in by_name.items()}


def parting_record(names: Names, parting: Parting | None) -> Record | None:
    if parting is None:
        return None
    return {
        "kind": parting.kind,
        "served": parting.served,
        "ranges": [names.virtual(register) for register in parting.registers],
        "decisions": list(parting.ordinals),
    }


def history_record(history: History) -> Record:
    names = history.names
    event_numbers = {id(event): number for number, event in enumerate(history.events)}
    return {
        "ranges": [
            {
                "range": names.virtual(root),
                "variables": names.variables(root),
                "defined": str(names.defined_at(root) or "") or None,
            }
            for root in dict.fromkeys([*history.added_by_root(), *sorted(set(history.roots))])
        ],
        "evictions": [_eviction(history, each) for each in history.evictions],
        "priorities": [
            {
                "decision": each.ordinal,
                **_range(history, each.register),
                "priority": each.value,
                "features": _numbers(each.observation),
            }
            for each in history.priorities
        ],
        "other_decisions": [
            {
                "kind": each.kind,
                "decision": each.ordinal,
                "answer": _number(each.answer),
                "features": _numbers(each.observation),
                "scores": _numbers(each.scores),
            }
            for each in history.others
        ],
        "moves": [
            {**move._asdict(), "values": list(map(names.virtual, move.values))}
            for move in (history.searched.moves if history.searched else ())
        ],
        "events": [_event(history, each) for each in history.events],
        "added": [_added(history, each, event_numbers[id(each.event)]) for each in history.added],
    }


def _range(history: History, register: int) -> Record:
    return {
        "range": history.names.virtual(register),
        "original": history.names.virtual(history.roots[register]),
    }


def _physical(history: History, register: int) -> str | None:
    return history.names.physical(register) if register else None


def _eviction(history: History, decision: Eviction) -> Record:
    features = dict(decision.observation or {})
    vectors = {name: values for name, values in features.items() if np.ndim(values)}
    return {
        "decision": decision.ordinal,
        **_range(history, decision.register),
        "register": _physical(history, decision.physical),
        "evicted": [_range(history, each) for each in decision.victims],
        "tried": decision.is_tried,
        "features": {name: _number(value) for name, value in features.items() if not np.ndim(value)},
        "candidates": [
            {
                "column": each.column,
                "register": _physical(history, each.physical),
                "ranges": [_range(history, register) for register in each.ranges],
                "given": each.physical == decision.physical,
                "score": each.score,
                "error": each.error,
                "features": _numbers({name: values[each.column] for name, values in vectors.items()}),
            }
            for each in decision.candidates
        ],
    }


def _event(history: History, event: Event) -> Record:
    return {
        "kind": event.kind,
        **_range(history, event.register),
        "pieces": [history.names.virtual(piece) for piece in event.pieces],
        "decision": event.cause(),
        "decisions": event.decisions(),
        "story": story(history, event),
    }


def _added(history: History, added: Added, event_number: int) -> Record:
    function, code = history.names.function, history.outcome.code
    row = added.row
    while row >= function.row_count or function.code.form[row] == NONE:
        if code.next[row] == NONE or code.block[code.next[row]] != code.block[row]:
            break
        row = code.next[row]
    return {
        "kind": added.kind,
        "original": history.names.virtual(added.root),
        "block": code.block[added.row],
        "line": str(history.names.place(row) or "") or None,
        "frequency": added.frequency,
        "folded": added.is_folded,
        "hoisted": added.is_hoisted,
        "event": event_number,
        "decision": added.event.cause(),
    }
