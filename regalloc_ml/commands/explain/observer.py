"""Listen to one episode, and write its history."""

from collections.abc import Sequence
from typing import Any, Final

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.commands.explain import history as kinds
from regalloc_ml.commands.explain.history import (
    Candidate,
    Event,
    Eviction,
    History,
    OtherDecision,
    Priority,
    Searched,
    Turn,
)
from regalloc_ml.commands.explain.provenance import Provenance
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.episode.episode import Episode
from regalloc_ml.features.observation import Observation, record_type
from regalloc_ml.features.tensor_spec import TensorSpec
from regalloc_ml.greedy.events import CALLEE_SAVED, HINT, NO_ROOM, RECOLORING, Events
from regalloc_ml.greedy.liveness.indexes import row_of
from regalloc_ml.greedy.liveness.ranges import END, SEGMENT, LiveInterval
from regalloc_ml.greedy.order import AllocationOrder
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.numbers import NONE

_WHY_EVICTED: Final = {NO_ROOM: "", HINT: kinds.FOR_HINT, RECOLORING: kinds.FOR_RECOLORING}
_WHY_GONE: Final = {**_WHY_EVICTED, HINT: kinds.BY_CHOICE, CALLEE_SAVED: kinds.BY_CHOICE}


def observe(start: State, history: History) -> None:
    """Allocate a copy of `start` under the history's agent, and write down what happens."""
    _Observer(start, history).run()


def _spans(segments: vec[i64]) -> list[tuple[int, int]]:
    return [(row_of(segments[at]), row_of(segments[at + END])) for at in range(0, len(segments), SEGMENT)]


def _tabular(signature: Sequence[TensorSpec]) -> Any:
    """The record's type, without the features that have shapes: no table has room for them."""
    return record_type(signature)[[spec.name for spec in signature if not spec.inner_shape]]


class _Observer(Events):
    def __init__(self, start: State, history: History) -> None:
        self.history, agent = history, history.agent
        self.episode = Episode(start, agent, (), listener=self._carried_out, events=self)
        self.state = self.episode.greedy.state
        self.provenance = Provenance(self.state)
        self._record_types = {kind: _tabular(layout.signature) for kind, layout in agent.layouts.items()}
        # By register: its latest event, its latest priority decision, and its segments when its turn came.
        self._latest: dict[int, Event] = {}
        self._queued: dict[int, int] = {}
        self._segments: dict[int, vec[i64]] = {}

    def run(self) -> None:
        outcome, state, history = self.episode.finish(), self.state, self.history
        history.outcome = outcome._replace(code=state.code)
        history.added, history.roots = self.provenance.added(), self.provenance.roots
        history.assigned = {
            each.register: (each.physical, _spans(state.intervals.get(each.register).segments))
            for each in state.intervals.all
            if each.physical and not state.is_unused(each.register)
        }
        refining = self.episode.greedy.advisors.refining
        if refining and outcome.code is not state.code:
            history.searched = Searched(outcome.score, outcome.code, refining.moves, history.cost.noun)

    # Decisions.

    def answered(self, kind: str, ordinal: i64, observation: bytes, answer: Any) -> None:
        self.history.answers[kind, ordinal] = answer
        self._seen = Observation(observation, self._record_types[kind], self.state.function.name, ordinal)

    def _carried_out(self, kind: str, observation: bytes, answer: float) -> None:
        """The allocator's own events tell more about evictions and priorities."""
        if kind not in (EVICT, PRIORITY):
            self.history.others.append(OtherDecision(kind, self._seen.ordinal, answer, self._seen, {}))

    def queued(self, interval: LiveInterval, priority: i64) -> None:
        ordinal = self._queued[interval.register] = len(self.history.priorities)
        answer = self.history.answers[PRIORITY, ordinal]
        self.history.priorities.append(Priority(ordinal, interval.register, priority, answer, self._seen))

    def advised(self, interval: LiveInterval, order: AllocationOrder, physical: i64) -> None:
        register, ordinal = interval.register, len(self.history.evictions)
        is_decision = self.episode.asked(EVICT) > ordinal
        if not physical:
            self._note(kinds.REFUSED, interval, decision=ordinal if is_decision else None)
        if not is_decision:
            return
        decision = Eviction(ordinal, register, physical, [], None, None, [])
        if (EVICT, ordinal) in self.history.answers:
            decision.answer, decision.observation = self.history.answers[EVICT, ordinal], self._seen
            observer = self.episode.greedy.advisors.by_kind[EVICT].observer
            for at, column in enumerate(observer.legal):
                cleared = 0 if column == observer.columns - 1 else order.registers[column]
                decision.candidates.append(Candidate(column, cleared, list(observer.members(at))))
        self.history.evictions.append(decision)
        self.history.turns.append(Turn(register, self._queued[register], ordinal))

    # What happens to ranges.

    def _note(self, kind: str, interval: LiveInterval, **details: Any) -> Event:
        register = interval.register
        previous = self._latest.get(register)
        event = Event(kind, register, previous, physical=interval.physical, **details)
        self._latest[register] = event
        return event

    def dequeued(self, interval: LiveInterval) -> None:
        self._segments[interval.register] = interval.segments
        self.history.turns.append(Turn(interval.register, self._queued[interval.register]))

    def assigned(self, interval: LiveInterval) -> None:
        self._note(kinds.ASSIGNED, interval)

    recolored = assigned

    def evicted(self, victim: LiveInterval, taker: LiveInterval, reason: str) -> None:
        # Recoloring deals with its victims at once, without the queue.
        self._segments[victim.register] = victim.segments
        decision = None
        if reason == NO_ROOM:
            decision = self.history.evictions[-1].ordinal
            self.history.evictions[-1].victims.append(victim.register)
        self._note(
            kinds.EVICTED, victim, decision=decision, other=taker.register, reason=_WHY_EVICTED[reason]
        )

    def requeued(self, interval: LiveInterval) -> None:
        self._note(kinds.REQUEUED, interval)

    def separated(self, whole: LiveInterval, piece: LiveInterval) -> None:
        self.provenance.wholes[piece.register] = whole.register

    def split(self, interval: LiveInterval, created: list[LiveInterval], reason: str) -> None:
        made = [each.register for each in created]
        # What was cut off an older range is no piece of this one.
        pieces = tuple(each for each in made if self.provenance.wholes.get(each, each) in made)
        self._replace(self._note(kinds.SPLIT, interval, reason=_WHY_GONE[reason], pieces=pieces), created)

    def spilled(self, interval: LiveInterval, created: list[LiveInterval], reason: str) -> None:
        self._replace(self._note(kinds.SPILLED, interval, reason=_WHY_GONE[reason]), created)
        if interval.slot != NONE:
            root = self.provenance.roots[interval.register]
            self.history.on_stack.setdefault(root, []).extend(_spans(self._segments[interval.register]))

    def _replace(self, event: Event, created: list[LiveInterval]) -> None:
        self.history.events.append(event)
        self.provenance.blame(event)
        for each in created:
            if each.original == self.state.intervals.all[event.register].original:
                self._latest.setdefault(each.register, event)

    def hoisted(self, spills: list[int]) -> None:
        self.provenance.blame_hoisting(spills)

    def pass_ran(self, number: i64) -> None:
        self.provenance.add_roots()
