"""An allocation's history as JSON. NaN and infinity, which JSON lacks, become null."""

import math
from typing import Any

import numpy as np

from regalloc_ml.commands.explain.report.history import Added, Event, Eviction, History
from regalloc_ml.commands.explain.report.parting import Parting
from regalloc_ml.commands.explain.report.ranges import Names, added_by_root
from regalloc_ml.commands.explain.report.wording import story
from regalloc_ml.machine.numbers import NONE

Record = dict[str, Any]


def _number(value: Any) -> Any:
    """A Python or NumPy number, or an array of them as a list."""
    if np.ndim(value):
        return list(map(_number, value))
    return np.asarray(value).item() if math.isfinite(value) else None


def parting_record(names: Names, parting: Parting | None) -> Record | None:
    if parting is None:
        return None
    return {
        "kind": parting.kind,
        "served": parting.served,
        "ranges": [names.virtual(register) for register in parting.registers],
        "decisions": list(parting.ordinals),
    }


class Recorder:
    def __init__(self, names: Names, history: History) -> None:
        self.names, self.history = names, history
        self._event_numbers = {id(event): number for number, event in enumerate(history.events)}

    def record(self) -> Record:
        names, history = self.names, self.history
        return {
            "ranges": [
                {
                    "range": names.virtual(root),
                    "variables": names.variables(root),
                    "defined": str(names.defined_at(root) or "") or None,
                }
                for root in dict.fromkeys([*added_by_root(history), *sorted(set(history.roots))])
            ],
            "evictions": [self._eviction(each) for each in history.evictions],
            "priorities": [
                {
                    "decision": each.ordinal,
                    **self._range(each.register),
                    "priority": each.value,
                    "features": {name: _number(value) for name, value in each.observation.items()},
                }
                for each in history.priorities
            ],
            "other_decisions": [
                {
                    "kind": each.kind,
                    "decision": each.ordinal,
                    "answer": _number(each.answer),
                    "features": {name: _number(value) for name, value in each.observation.items()},
                    "scores": {str(column): _number(score) for column, score in each.scores.items()},
                }
                for each in history.others
            ],
            "moves": [
                {**move._asdict(), "values": list(map(names.virtual, move.values))}
                for move in (history.searched.moves if history.searched else ())
            ],
            "events": [self._event(each) for each in history.events],
            "added": [self._added(each) for each in history.added],
        }

    def _range(self, register: int) -> Record:
        return {
            "range": self.names.virtual(register),
            "original": self.names.virtual(self.history.roots[register]),
        }

    def _physical(self, register: int) -> str | None:
        return self.names.physical(register) if register else None

    def _eviction(self, decision: Eviction) -> Record:
        features = dict(decision.observation or {})
        return {
            "decision": decision.ordinal,
            **self._range(decision.register),
            "register": self._physical(decision.physical),
            "evicted": [self._range(each) for each in decision.victims],
            "tried": decision.is_tried,
            "features": {name: _number(value) for name, value in features.items() if not np.ndim(value)},
            "candidates": [
                {
                    "column": each.column,
                    "register": self._physical(each.physical),
                    "ranges": [self._range(register) for register in each.ranges],
                    "given": each.physical == decision.physical,
                    "score": each.score,
                    "error": each.error,
                    "features": {
                        name: _number(value[each.column])
                        for name, value in features.items()
                        if np.ndim(value)
                    },
                }
                for each in decision.candidates
            ],
        }

    def _event(self, event: Event) -> Record:
        return {
            "kind": event.kind,
            **self._range(event.register),
            "pieces": [self.names.virtual(piece) for piece in event.pieces],
            "decision": event.cause(),
            "decisions": event.decisions(),
            "story": story(self.names, self.history, event),
        }

    def _added(self, added: Added) -> Record:
        function, code = self.names.function, self.history.outcome.code
        row = added.row
        while row >= function.row_count or function.code.form[row] == NONE:
            if code.next[row] == NONE or code.block[code.next[row]] != code.block[row]:
                break
            row = code.next[row]
        return {
            "kind": added.kind,
            "original": self.names.virtual(added.root),
            "block": code.block[added.row],
            "line": str(self.names.place(row) or "") or None,
            "frequency": added.frequency,
            "folded": added.is_folded,
            "hoisted": added.is_hoisted,
            "event": self._event_numbers[id(added.event)],
            "decision": added.event.cause(),
        }
